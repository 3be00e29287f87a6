//! Which loop wants which channel, and the publishers that wait for one of those loops.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use neap_protocol::{Error, Publication};
use tokio::sync::Mutex;
use tokio::task::unconstrained;
use tokio::time::{Instant, timeout_at};

use super::{Feed, Published, check_deadline};

#[derive(Debug, Default)]
pub(crate) struct Fanout {
    routes: RefCell<HashMap<Arc<str>, Vec<Feed>>>,
    /// The channels that have delayed publishers. The locks are fair, which keeps them in order.
    lines: RefCell<HashMap<Arc<str>, Rc<Mutex<()>>>>,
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
    /// to all of them in one step. From `deadline` on, it refuses and does not call `commit`.
    pub(super) async fn deliver(
        &self,
        channel: Arc<str>,
        deadline: Instant,
        commit: impl FnOnce() -> Publication,
    ) -> Result<(), Error> {
        if self.lines.borrow().contains_key(&channel) || self.full_feed(&channel).is_some() {
            let room = timeout_at(deadline, self.wait_for_room(&channel));
            room.await.map_err(|_| Error::too_many_requests())?;
        }
        // Nothing waits from here on, so nobody can overtake or take the room.
        check_deadline(deadline)?;
        let publication = commit();
        if let Some(feeds) = self.routes.borrow().get(&channel) {
            let published = Arc::new(Published { channel, publication });
            feeds.iter().for_each(|feed| feed.push(Arc::clone(&published)));
        }
        Ok(())
    }

    /// Holds no room on one loop while it waits for another, so other channels go on.
    async fn wait_for_room(&self, channel: &Arc<str>) {
        let line = Rc::clone(self.lines.borrow_mut().entry(Arc::clone(channel)).or_default());
        let place = Place { fanout: self, channel, line };
        // Otherwise tokio may make it yield before it has joined the lock's queue.
        let _turn = unconstrained(place.line.lock()).await;
        while let Some(full) = self.full_feed(channel) {
            full.relieved().await;
        }
    }

    fn full_feed(&self, channel: &str) -> Option<Feed> {
        self.routes.borrow().get(channel)?.iter().find(|feed| feed.is_full()).cloned()
    }
}

/// A publisher in a channel's line. The last to leave removes the line.
struct Place<'a> {
    fanout: &'a Fanout,
    channel: &'a str,
    line: Rc<Mutex<()>>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        // The other one is the map's.
        if Rc::strong_count(&self.line) == 2 {
            self.fanout.lines.borrow_mut().remove(self.channel);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::{join, join_all};

    use super::*;
    use crate::engine::feed::{CAPACITY, MAX_BYTES};
    use crate::engine::link::PATIENCE;

    async fn deliver(fanout: &Fanout, publication: Publication) -> Result<(), Error> {
        fanout.deliver("c".into(), Instant::now() + PATIENCE, || publication).await
    }

    async fn publish(fanout: &Fanout, offset: u64) -> Result<(), Error> {
        deliver(fanout, Publication { offset, ..Publication::default() }).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_delays_publishers_and_keeps_their_order() {
        let (fanout, (feed, mut queue)) = (Fanout::default(), Feed::new());
        fanout.add("c".into(), feed.clone());
        fanout.add("c".into(), feed);
        let total = 3 * CAPACITY as u64;
        let reader = async {
            tokio::time::sleep(PATIENCE / 2).await;
            assert_eq!(queue.try_next().unwrap().publication.offset, 0);
            // There is room now, but a latecomer still goes last.
            let rest = async {
                for offset in 1..=total {
                    let next = tokio::time::timeout(PATIENCE, queue.next()).await.unwrap();
                    assert_eq!(next.unwrap().publication.offset, offset);
                }
            };
            join(publish(&fanout, total), rest).await.0.unwrap();
        };
        let publishers = join_all((0..total).map(|offset| publish(&fanout, offset)));
        assert!(join(publishers, reader).await.0.iter().all(Result::is_ok));
        assert!(queue.try_next().is_none());
        assert!(fanout.lines.borrow().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_publication_reaches_no_loop() {
        let fanout = Fanout::default();
        let ((stuck, _stuck_queue), (idle, mut idle_queue)) = (Feed::new(), Feed::new());
        fanout.add("c".into(), idle);
        fanout.add("c".into(), stuck.clone());
        for offset in 0..CAPACITY as u64 {
            publish(&fanout, offset).await.unwrap();
            idle_queue.try_next().unwrap();
        }
        assert!(publish(&fanout, 0).await.unwrap_err().temporary);
        assert!(idle_queue.try_next().is_none());
        assert!(fanout.lines.borrow().is_empty());

        assert!(!fanout.remove("c", &stuck));
        publish(&fanout, 0).await.unwrap();
        assert!(idle_queue.try_next().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_large_publications_fill_a_queue() {
        let (fanout, (feed, mut queue)) = (Fanout::default(), Feed::new());
        fanout.add("c".into(), feed);
        let large = Publication { data: vec![b'1'; MAX_BYTES / 4].into(), ..Default::default() };
        for _ in 0..4 {
            deliver(&fanout, large.clone()).await.unwrap();
        }
        assert!(deliver(&fanout, large.clone()).await.unwrap_err().temporary);
        queue.try_next().unwrap();
        deliver(&fanout, large).await.unwrap();
    }
}
