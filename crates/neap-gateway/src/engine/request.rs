//! The engine's end of the [`Link`](super::Link).

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select;
use futures::{StreamExt, stream};
use neap_protocol::{ClientInfo, Publication};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Action, Admission, Engine, Fanout, Feed, Login, NodeInfo, Parting, Position, PresenceStats,
    Publish, Query, Recovery, Result, Retention, Subscribed, Target, Visibility, check_deadline,
};

#[derive(Debug)]
pub(super) enum Request {
    Question(Question),
    Notice(Notice),
}

/// It holds room in the queue, and may be refused.
#[derive(Debug)]
pub(super) enum Question {
    Publish(Arc<str>, Box<Publish>, Caller<Option<Position>>),
    Subscribe(Arc<str>, u32, Option<Recovery>, Caller<Subscribed>),
    History(Arc<str>, Retention, Query, Caller<(Vec<Publication>, Position)>),
    HistoryRemove(Arc<str>, Caller<()>),
    Presence(Arc<str>, usize, Caller<Vec<ClientInfo>>),
    PresenceStats(Arc<str>, Caller<PresenceStats>),
    Join(Arc<str>, ClientInfo, Visibility, Caller<()>),
    Login(Login, Caller<Admission>),
    Control(Box<(Target, Action)>, Caller<()>),
    Block { user: String, device: String, duration: Duration, caller: Caller<()> },
    Channels(String, Caller<Vec<(Arc<str>, usize)>>),
    Nodes(Caller<Vec<NodeInfo>>),
    Stop(Caller<()>),
}

/// It is always carried out.
#[derive(Debug)]
pub(super) enum Notice {
    Register(Feed),
    Release(Arc<str>, u32),
    Leave(Arc<str>, Uuid, Parting),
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
    pub(crate) async fn serve(mut self, engine: &impl Engine, fanout: &Fanout) {
        let requests = stream::poll_fn(|cx| self.receiver.poll_recv(cx));
        let served = requests.for_each_concurrent(None, async |request| match request {
            Request::Question(question) => {
                self.room.add_permits(1);
                question.serve(engine, fanout).await;
            }
            Request::Notice(notice) => notice.serve(engine, fanout).await,
        });
        fanout.waking(select(pin!(served), pin!(engine.maintain()))).await;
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
            Self::Control(order, caller) => {
                let (target, action) = *order;
                caller.serve(|deadline| engine.control(target, action, deadline)).await;
            }
            Self::Block { user, device, duration, caller } => {
                caller.serve(|_| engine.block(&user, &device, duration)).await;
            }
            Self::Channels(pattern, caller) => {
                caller.serve(|deadline| engine.channels(&pattern, deadline)).await;
            }
            Self::Nodes(caller) => caller.serve(|deadline| engine.nodes(deadline)).await,
            Self::Stop(caller) => caller.serve(|_| engine.stop()).await,
        }
    }
}

impl Notice {
    async fn serve(self, engine: &impl Engine, fanout: &Fanout) {
        match self {
            Self::Register(feed) => fanout.register(feed),
            Self::Release(channel, feed) => {
                if fanout.remove(&channel, feed) {
                    engine.unsubscribe(&channel).await;
                }
            }
            Self::Leave(channel, client, parting) => engine.leave(channel, client, parting).await,
            Self::Logout { user, device, client } => engine.logout(&user, &device, client).await,
        }
    }
}
