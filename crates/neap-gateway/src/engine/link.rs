//! The queue from the loops and the API to the engine.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use neap_protocol::{Error, Publication};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::{Engine, Fanout, Feed, check_deadline};

/// Requests that may wait for the engine to take them up.
const CAPACITY: usize = 1024;

/// A request that has not been carried out this long after it was made is refused. SDKs wait 5 s
/// for a reply.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug)]
struct Caller {
    deadline: Instant,
    answer: oneshot::Sender<Result<(), Error>>,
}

#[derive(Debug)]
enum Request {
    Publish(Arc<str>, Publication, Caller),
    Subscribe(Arc<str>, Feed, Caller),
    Release(Arc<str>, Feed),
}

/// The way to the engine from any thread. Its futures run on any executor, and wait while the queue
/// is full.
#[derive(Debug, Clone)]
pub(crate) struct Link(mpsc::Sender<Request>);

impl Link {
    pub(crate) fn new() -> (Self, Requests) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), Requests(receiver))
    }

    pub(crate) async fn publish(
        &self,
        channel: Arc<str>,
        publication: Publication,
    ) -> Result<(), Error> {
        self.ask(|caller| Some(Request::Publish(channel, publication, caller))).await
    }

    /// Routes `channel` to `feed`, unless it is no longer `wanted` once the queue has room.
    pub(crate) async fn subscribe(
        &self,
        channel: &Arc<str>,
        feed: &Feed,
        wanted: impl FnOnce() -> bool,
    ) -> Result<(), Error> {
        let request = |caller| Request::Subscribe(Arc::clone(channel), feed.clone(), caller);
        self.ask(|caller| wanted().then(|| request(caller))).await
    }

    /// Ends that route, unless it is `wanted` again once the queue has room. Both calls decide at
    /// the last moment, so the engine's last word from a loop is always true.
    pub(crate) async fn release(
        &self,
        channel: &Arc<str>,
        feed: &Feed,
        wanted: impl FnOnce() -> bool,
    ) {
        if let Ok(room) = self.0.reserve().await
            && !wanted()
        {
            room.send(Request::Release(Arc::clone(channel), feed.clone()));
        }
    }

    async fn ask(&self, request: impl FnOnce(Caller) -> Option<Request>) -> Result<(), Error> {
        let deadline = Instant::now() + PATIENCE;
        let room = self.0.reserve().await.map_err(|_| Error::internal())?;
        let (answer, answered) = oneshot::channel();
        room.send(request(Caller { deadline, answer }).ok_or_else(Error::internal)?);
        answered.await.unwrap_or_else(|_| Err(Error::internal()))
    }
}

/// The engine's end of the queue.
#[derive(Debug)]
pub(crate) struct Requests(mpsc::Receiver<Request>);

impl Requests {
    /// Runs until every [`Link`] is gone. One wake-up serves all the requests that are waiting.
    ///
    /// It works on any number at once, or delayed publishers would keep everyone else out. Each has
    /// a caller that waits for it, and a deadline.
    pub(crate) async fn serve(mut self, engine: &impl Engine, fanout: &Fanout) {
        stream::poll_fn(|cx| self.0.poll_recv(cx))
            .for_each_concurrent(None, |request| request.serve(engine, fanout))
            .await;
    }
}

impl Request {
    /// An answer can fail to send only because its caller has stopped waiting.
    async fn serve(self, engine: &impl Engine, fanout: &Fanout) {
        match self {
            Self::Publish(channel, publication, Caller { deadline, answer }) => {
                let _ = answer.send(engine.publish(channel, publication, deadline).await);
            }
            Self::Subscribe(channel, feed, Caller { deadline, answer }) => {
                let subscribe = async {
                    check_deadline(deadline)?;
                    fanout.add(Arc::clone(&channel), feed);
                    engine.subscribe(&channel).await
                };
                let _ = answer.send(subscribe.await);
            }
            Self::Release(channel, feed) => {
                if fanout.remove(&channel, &feed) {
                    engine.unsubscribe(&channel).await;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use futures::future::{join, join_all};
    use tokio::time::sleep;

    use super::*;
    use crate::engine::{MemoryEngine, feed};

    /// Runs `callers` against an engine that begins to serve after `stall`.
    async fn run(stall: Duration, callers: impl AsyncFnOnce(&Link)) {
        let ((link, requests), fanout) = (Link::new(), Rc::<Fanout>::default());
        let engine = async {
            sleep(stall).await;
            requests.serve(&MemoryEngine::new(Rc::clone(&fanout)), &fanout).await;
        };
        join(engine, async move { callers(&link).await }).await;
    }

    async fn publish(link: &Link, channel: &str) -> Result<(), Error> {
        link.publish(channel.into(), Publication::default()).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_loop_delays_only_its_own_channels_and_only_for_the_patience() {
        let ((stuck, _stuck_queue), (idle, mut idle_queue)) = (Feed::new(), Feed::new());
        run(Duration::ZERO, async |link| {
            link.subscribe(&"slow".into(), &stuck, || true).await.unwrap();
            let start = Instant::now();
            let flood = join_all((0..5 * CAPACITY).map(|_| publish(link, "slow")));
            let others = async {
                sleep(PATIENCE / 3).await;
                link.subscribe(&"fast".into(), &idle, || true).await.unwrap();
                publish(link, "fast").await.unwrap();
                assert!(start.elapsed() < PATIENCE / 2);
            };
            let (results, ()) = join(flood, others).await;
            assert_eq!(results.iter().flatten().count(), feed::CAPACITY);
            assert!(start.elapsed() < PATIENCE * 3 / 2);
        })
        .await;
        assert!(idle_queue.try_next().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_reach_the_engine_too_late_are_refused() {
        let ((feed, _queue), channel) = (Feed::new(), "c".into());
        run(2 * PATIENCE, async |link| {
            // Half of them wait for room in the link.
            let flood = join_all((0..2 * CAPACITY).map(|_| publish(link, "c")));
            let (subscribed, published) =
                join(link.subscribe(&channel, &feed, || true), flood).await;
            assert!(subscribed.unwrap_err().temporary);
            assert!(published.into_iter().all(|result| result.unwrap_err().temporary));
            publish(link, "c").await.unwrap();
        })
        .await;
        assert_eq!(feed.pushed(), 0);
    }
}
