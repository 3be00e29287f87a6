//! The queue from the loops and the API to the engine.

use std::sync::Arc;

use futures::{StreamExt, stream};
use neap_protocol::{Error, Publication};
use tokio::sync::{mpsc, oneshot};

use super::{Engine, Fanout, Feed};

/// Requests that may wait for the engine, and also how many it works on at once.
const CAPACITY: usize = 1024;

type Answer = oneshot::Sender<Result<(), Error>>;

#[derive(Debug)]
enum Request {
    Publish(Arc<str>, Publication, Answer),
    Subscribe(Arc<str>, Feed, Answer),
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
        self.ask(|answer| Some(Request::Publish(channel, publication, answer))).await
    }

    /// Routes `channel` to `feed`, unless it is no longer `wanted` once the queue has room.
    pub(crate) async fn subscribe(
        &self,
        channel: &Arc<str>,
        feed: &Feed,
        wanted: impl FnOnce() -> bool,
    ) -> Result<(), Error> {
        let request = |answer| Request::Subscribe(Arc::clone(channel), feed.clone(), answer);
        self.ask(|answer| wanted().then(|| request(answer))).await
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

    async fn ask(&self, request: impl FnOnce(Answer) -> Option<Request>) -> Result<(), Error> {
        let room = self.0.reserve().await.map_err(|_| Error::internal())?;
        let (answer, answered) = oneshot::channel();
        room.send(request(answer).ok_or_else(Error::internal)?);
        answered.await.unwrap_or_else(|_| Err(Error::internal()))
    }
}

/// The engine's end of the queue.
#[derive(Debug)]
pub(crate) struct Requests(mpsc::Receiver<Request>);

impl Requests {
    /// Runs until every [`Link`] is gone. One wake-up serves all the requests that are waiting.
    pub(crate) async fn serve(mut self, engine: &impl Engine, fanout: &Fanout) {
        stream::poll_fn(|cx| self.0.poll_recv(cx))
            .for_each_concurrent(CAPACITY, |request| request.serve(engine, fanout))
            .await;
    }
}

impl Request {
    /// An answer can fail to send only because its caller has stopped waiting.
    async fn serve(self, engine: &impl Engine, fanout: &Fanout) {
        match self {
            Self::Publish(channel, publication, answer) => {
                let _ = answer.send(engine.publish(channel, publication).await);
            }
            Self::Subscribe(channel, feed, answer) => {
                fanout.add(Arc::clone(&channel), feed);
                let _ = answer.send(engine.subscribe(&channel).await);
            }
            Self::Release(channel, feed) => {
                if fanout.remove(&channel, &feed) {
                    engine.unsubscribe(&channel).await;
                }
            }
        }
    }
}
