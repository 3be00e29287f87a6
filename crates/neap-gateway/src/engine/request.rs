//! The engine's end of the [`Link`](super::Link).

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use futures::future::select;
use futures::{FutureExt, StreamExt, stream};
use neap_protocol::{ClientInfo, Publication};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Action, ConnectionInfo, Engine, Fanout, Feed, FinalState, HistoryQuery, InitialState,
    LeaveReason, Login, LoginResult, MemberUpdate, NodeInfo, Position, PresenceStats, Publish,
    Recovery, Result, Retention, Subscribed, Target, Visibility, check_deadline,
};

#[derive(Debug)]
pub(super) enum Request {
    Question(Question),
    Notice(Notice),
    Pause(Pause),
}

#[derive(Debug)]
pub(super) struct Pause {
    pub(super) answer: oneshot::Sender<FinalState>,
    pub(super) verdict: oneshot::Receiver<()>,
}

/// It holds room in the queue, and may be refused.
#[derive(Debug)]
pub(super) enum Question {
    Publish(Arc<str>, Box<Publish>, Caller<Option<Position>>),
    Subscribe(Arc<str>, u32, Option<Recovery>, Caller<Subscribed>),
    History(Arc<str>, Retention, HistoryQuery, Caller<(Vec<Publication>, Position)>),
    HistoryRemove(Arc<str>, Caller<()>),
    Presence(Arc<str>, usize, Caller<Vec<ClientInfo>>),
    PresenceStats(Arc<str>, Caller<PresenceStats>),
    Join(Arc<str>, ClientInfo, Visibility, Caller<()>),
    Login(Login, Caller<LoginResult>),
    UserCommand(Box<(Target, Action)>, Caller<()>),
    Block { user: String, device: String, duration: Duration, caller: Caller<()> },
    Channels(String, Caller<Vec<(Arc<str>, usize)>>),
    Connections(String, Caller<Vec<ConnectionInfo>>),
    Nodes(Caller<Vec<NodeInfo>>),
    Stop(Caller<()>),
    Copy(Caller<InitialState>),
}

/// It is always carried out.
#[derive(Debug)]
pub(super) enum Notice {
    Register(Feed),
    ForgetCopy,
    Release(Arc<str>, u32),
    UpdateMember(Box<MemberUpdate>),
    Leave(Arc<str>, Uuid, LeaveReason),
    Logout { user: String, device: String, client: Uuid },
}

#[derive(Debug)]
pub(super) struct Caller<T> {
    pub(super) deadline: Instant,
    pub(super) answer: oneshot::Sender<Result<T>>,
}

impl<T> Caller<T> {
    async fn serve<F: Future<Output = Result<T>>>(self, work: impl FnOnce(Instant) -> F) {
        let result = match check_deadline(self.deadline) {
            Ok(()) => work(self.deadline).await,
            Err(late) => Err(late),
        };
        // It fails only if the caller has stopped waiting.
        let _ = self.answer.send(result);
    }
}

#[derive(Debug)]
pub(crate) struct Requests {
    pub(super) receiver: mpsc::UnboundedReceiver<Request>,
    pub(super) room: Arc<Semaphore>,
}

impl Requests {
    /// Runs until every link is gone. One wake-up serves all the requests that are waiting.
    ///
    /// It works on any number at once, or delayed publishers would keep everyone else out. Each has
    /// a caller that waits for it, and a deadline.
    pub(crate) async fn serve(self, engine: &impl Engine, fanout: &Fanout) {
        fanout.waking(select(pin!(self.take_up(engine, fanout)), pin!(engine.maintain()))).await;
    }

    async fn take_up(mut self, engine: &impl Engine, fanout: &Fanout) {
        while let Some(Pause { answer, verdict }) = self.until_pause(engine, fanout).await {
            fanout.handed_on().await;
            if answer.send(engine.bequest()).is_ok() && verdict.await.is_ok() {
                engine.step_down();
                drop(self);
                return pending().await;
            }
        }
    }

    /// Returns once all requests before the pause have been served.
    async fn until_pause(&mut self, engine: &impl Engine, fanout: &Fanout) -> Option<Pause> {
        let mut pause = None;
        let requests = stream::poll_fn(|cx| {
            Poll::Ready(match ready!(self.receiver.poll_recv(cx)) {
                Some(Request::Question(question)) => {
                    self.room.add_permits(1);
                    Some(question.serve(engine, fanout).left_future())
                }
                Some(Request::Notice(notice)) => Some(notice.serve(engine, fanout).right_future()),
                Some(Request::Pause(asked)) => {
                    pause = Some(asked);
                    None
                }
                None => None,
            })
        });
        requests.for_each_concurrent(None, |served| served).await;
        pause
    }
}

impl Drop for Requests {
    /// Fails those who wait for room.
    fn drop(&mut self) {
        self.room.close();
    }
}

impl Question {
    async fn serve(self, engine: &impl Engine, fanout: &Fanout) {
        match self {
            Self::Publish(channel, publish, caller) => {
                caller.serve(|deadline| engine.publish(channel, *publish, deadline)).await;
            }
            Self::Subscribe(channel, feed, recovery, caller) => {
                caller.serve(|_| engine.subscribe(fanout.add(channel, feed), recovery)).await;
            }
            Self::History(channel, retention, query, caller) => {
                caller.serve(|_| engine.history(channel, retention, query)).await;
            }
            Self::HistoryRemove(channel, caller) => {
                caller.serve(|_| engine.history_remove(&channel)).await;
            }
            Self::Presence(channel, max_bytes, caller) => {
                caller.serve(|_| engine.presence(&channel, max_bytes)).await;
            }
            Self::PresenceStats(channel, caller) => {
                caller.serve(|_| engine.presence_stats(&channel)).await;
            }
            Self::Join(channel, info, visibility, caller) => {
                caller.serve(|deadline| engine.join(channel, info, visibility, deadline)).await;
            }
            // A closed connection replaces nobody.
            Self::Login(_, caller) if caller.answer.is_closed() => {}
            Self::Login(login, caller) => caller.serve(|_| engine.login(login)).await,
            Self::UserCommand(order, caller) => {
                let (target, action) = *order;
                caller.serve(|deadline| engine.control(target, action, deadline)).await;
            }
            Self::Block { user, device, duration, caller } => {
                caller.serve(|_| engine.block(&user, &device, duration)).await;
            }
            Self::Channels(pattern, caller) => {
                caller.serve(|deadline| engine.channels(&pattern, deadline)).await;
            }
            Self::Connections(user, caller) => {
                caller.serve(|deadline| engine.connections(&user, deadline)).await;
            }
            Self::Nodes(caller) => caller.serve(|deadline| engine.nodes(deadline)).await,
            Self::Stop(caller) => caller.serve(|_| engine.stop()).await,
            Self::Copy(caller) => caller.serve(|_| async { Ok(engine.copy()) }).await,
        }
    }
}

impl Notice {
    async fn serve(self, engine: &impl Engine, fanout: &Fanout) {
        match self {
            Self::Register(feed) => fanout.register(feed),
            Self::ForgetCopy => engine.forget_copy(),
            Self::Release(channel, feed) => {
                if fanout.remove(&channel, feed) {
                    engine.unsubscribe(&channel).await;
                }
            }
            Self::UpdateMember(update) => engine.update_member(*update).await,
            Self::Leave(channel, client, leave_reason) => {
                engine.leave(channel, client, leave_reason).await
            }
            Self::Logout { user, device, client } => engine.logout(&user, &device, client).await,
        }
    }
}
