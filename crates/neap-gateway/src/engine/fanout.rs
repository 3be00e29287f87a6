//! The queues from the engine to the loops, and which loop wants which channel.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use neap_protocol::{Error, Publication};
use tokio::sync::{Mutex, mpsc};

/// Publications that may wait for one loop.
const CAPACITY: usize = 1024;

/// How long a full queue delays a publisher before refusing it. SDKs wait 5 s for a reply.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct Published {
    pub(crate) channel: Arc<str>,
    pub(crate) publication: Publication,
}

/// The sending end of one loop's queue.
#[derive(Debug, Clone)]
pub(crate) struct Feed(mpsc::Sender<Arc<Published>>);

impl Feed {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Arc<Published>>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    fn is_full(&self) -> bool {
        self.0.capacity() == 0 && !self.0.is_closed()
    }
}

impl PartialEq for Feed {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Fanout {
    routes: RefCell<HashMap<Arc<str>, Vec<Feed>>>,
    /// Fair, so that delayed publishers keep their order, and nobody takes the room that one found.
    turn: Mutex<()>,
}

impl Fanout {
    pub(super) fn add(&self, channel: Arc<str>, feed: Feed) {
        let mut routes = self.routes.borrow_mut();
        let feeds = routes.entry(channel).or_insert_with(|| Vec::with_capacity(1));
        if !feeds.contains(&feed) {
            feeds.push(feed);
        }
    }

    /// Returns whether that was the last loop to want the channel.
    pub(super) fn remove(&self, channel: &str, feed: &Feed) -> bool {
        let mut routes = self.routes.borrow_mut();
        let Some(feeds) = routes.get_mut(channel) else { return false };
        feeds.retain(|other| other != feed);
        feeds.is_empty() && routes.remove(channel).is_some()
    }

    /// Waits for room on every loop that wants `channel`, then calls `commit` and queues its result
    /// to all of them in one step. If the wait is too long, `commit` is not called.
    pub(super) async fn deliver(
        &self,
        channel: Arc<str>,
        commit: impl FnOnce() -> Publication,
    ) -> Result<(), Error> {
        let room = async {
            let turn = self.turn.lock().await;
            while let Some(full) = self.full_feed(&channel) {
                // An error means that the loop has stopped, and needs no room.
                let _ = full.0.reserve().await;
            }
            turn
        };
        let _turn =
            tokio::time::timeout(PATIENCE, room).await.map_err(|_| Error::too_many_requests())?;

        let publication = commit();
        if let Some(feeds) = self.routes.borrow().get(&channel) {
            let published = Arc::new(Published { channel, publication });
            for feed in feeds {
                // As above: there is room, or no loop.
                let _ = feed.0.try_send(Arc::clone(&published));
            }
        }
        Ok(())
    }

    fn full_feed(&self, channel: &str) -> Option<Feed> {
        self.routes.borrow().get(channel)?.iter().find(|feed| feed.is_full()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::{join, join_all};

    use super::*;

    async fn publish(fanout: &Fanout, offset: u64) -> Result<(), Error> {
        fanout.deliver("c".into(), || Publication { offset, ..Publication::default() }).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_delays_publishers_and_keeps_their_order() {
        let (fanout, (feed, mut queue)) = (Fanout::default(), Feed::new());
        fanout.add("c".into(), feed.clone());
        fanout.add("c".into(), feed);
        let total = 3 * CAPACITY as u64;
        let reader = async {
            tokio::time::sleep(PATIENCE / 2).await;
            for offset in 0..total {
                let next = tokio::time::timeout(PATIENCE, queue.recv()).await.unwrap();
                assert_eq!(next.unwrap().publication.offset, offset);
            }
        };
        let publishers = join_all((0..total).map(|offset| publish(&fanout, offset)));
        assert!(join(publishers, reader).await.0.iter().all(Result::is_ok));
        assert!(queue.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_publication_reaches_no_loop() {
        let fanout = Fanout::default();
        let ((stuck, _stuck_queue), (idle, mut idle_queue)) = (Feed::new(), Feed::new());
        fanout.add("c".into(), idle);
        fanout.add("c".into(), stuck.clone());
        for offset in 0..CAPACITY as u64 {
            publish(&fanout, offset).await.unwrap();
            idle_queue.try_recv().unwrap();
        }
        assert!(publish(&fanout, 0).await.unwrap_err().temporary);
        assert!(idle_queue.is_empty());

        assert!(!fanout.remove("c", &stuck));
        publish(&fanout, 0).await.unwrap();
        assert_eq!(idle_queue.len(), 1);
    }
}
