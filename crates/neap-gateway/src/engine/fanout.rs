//! Which loop wants which channel, and the publishers that wait for one of those loops.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, stream};
use neap_protocol::Error;
use tokio::sync::{Mutex, mpsc};
use tokio::task::unconstrained;
use tokio::time::{Instant, timeout_at};
use wildmatch::WildMatch;

use super::connections_query::MAX_CONNECTIONS;
use super::{
    ConnectionInfo, ConnectionsQuery, Feed, IdsByChannel, Item, NodeStats, Result, StatsQuery,
    Target, check_deadline,
};

#[derive(Debug, Default)]
pub(crate) struct Fanout {
    /// Every loop's, by id.
    feeds: RefCell<BTreeMap<u32, Feed>>,
    routes: RefCell<IdsByChannel>,
    /// The channels that have delayed publishers. The locks are fair, which keeps them in order.
    lines: RefCell<HashMap<Arc<str>, Rc<Mutex<()>>>>,
}

impl Fanout {
    pub(super) fn register(&self, feed: Feed) {
        self.feeds.borrow_mut().insert(feed.id, feed);
    }

    /// Returns the route's own copy of the name.
    pub(super) fn add(&self, channel: Arc<str>, feed: u32) -> Arc<str> {
        self.routes.borrow_mut().insert(channel, feed)
    }

    /// Returns whether that was the last loop to want the channel.
    pub(super) fn remove(&self, channel: &str, feed: u32) -> bool {
        self.routes.borrow_mut().remove(channel, feed)
    }

    pub(super) fn wants(&self, channel: &str) -> bool {
        self.routes.borrow().contains(channel)
    }

    pub(super) fn channels(&self) -> usize {
        self.routes.borrow().channels()
    }

    /// Waits for room on every loop that wants `channel`, and refuses from `deadline` on. A caller
    /// that then does not wait before its [`push`](Self::push) cannot be overtaken or lose the room.
    pub(super) async fn room(&self, channel: &Arc<str>, deadline: Instant) -> Result<()> {
        if self.lines.borrow().contains_key(channel) || self.full_feed(channel).is_some() {
            let room = timeout_at(deadline, self.wait_for_room(channel));
            room.await.map_err(|_| Error::too_many_requests())?;
        }
        check_deadline(deadline)
    }

    /// Runs `engine`, and wakes the loops each time that it has done all it can. A loop that was woken
    /// for the first of a burst would write to every subscriber twice.
    pub(super) async fn waking<T>(&self, engine: impl Future<Output = T>) -> T {
        let mut engine = pin!(engine);
        poll_fn(|cx| {
            let polled = engine.as_mut().poll(cx);
            self.feeds.borrow().values().for_each(Feed::wake);
            polled
        })
        .await
    }

    /// Queues `item` to every loop that wants `channel`, in one step.
    pub(super) fn push(&self, channel: &str, item: &Item) {
        let feeds = self.feeds.borrow();
        self.routes.borrow().get(channel).for_each(|id| feeds[&id].push(item.clone()));
    }

    /// Queues `item` to every loop, or refuses.
    pub(super) fn offer_to_all(&self, item: Item) -> Result<()> {
        if self.feeds.borrow().values().any(Feed::is_full_for_controls) {
            return Err(Error::too_many_requests());
        }
        self.push_to_all(item);
        Ok(())
    }

    pub(super) fn push_to_all(&self, item: Item) {
        self.feeds.borrow().values().for_each(|feed| feed.push(item.clone()));
    }

    /// Waits until the loops have handed on all that they were given.
    pub(super) async fn handed_on(&self) {
        let (_held, mut dropped) = mpsc::channel(1);
        self.push_to_all(Item::Mark { _held });
        dropped.recv().await;
    }

    /// This node's counts, with the channels that match `pattern` or else the users.
    pub(super) async fn node_stats(
        &self,
        pattern: Option<&str>,
        deadline: Instant,
    ) -> Result<NodeStats> {
        let (answers, mut answered) = mpsc::unbounded_channel();
        let query = StatsQuery { pattern: pattern.map(WildMatch::new), answers };
        self.offer_to_all(Item::StatsQuery(Arc::new(query)))?;
        let sum = async {
            let mut sum = NodeStats::default();
            while let Some(stats) = answered.recv().await {
                sum.add(stats);
            }
            sum
        };
        timeout_at(deadline, sum).await.map_err(|_| Error::too_many_requests())
    }

    /// The connections that `user` has on this node, up to [`MAX_CONNECTIONS`].
    pub(super) async fn connections(
        &self,
        user: &str,
        deadline: Instant,
    ) -> Result<Vec<ConnectionInfo>> {
        let (answers, mut answered) = mpsc::channel(MAX_CONNECTIONS);
        let target = Target { user: user.into(), ..Target::default() };
        self.offer_to_all(Item::ConnectionsQuery(Arc::new(ConnectionsQuery { target, answers })))?;
        let found = stream::poll_fn(|cx| answered.poll_recv(cx)).take(MAX_CONNECTIONS).collect();
        timeout_at(deadline, found).await.map_err(|_| Error::too_many_requests())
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
        let feeds = self.feeds.borrow();
        // There are few feeds, and many routes to search.
        feeds.values().find(|feed| feed.is_full())?;
        self.routes.borrow().get(channel).map(|id| &feeds[&id]).find(|feed| feed.is_full()).cloned()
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
    use neap_protocol::Publication;

    use super::*;
    use crate::engine::feed::{CAPACITY, MAX_BYTES};
    use crate::engine::link::ENGINE_TIMEOUT;

    async fn deliver(fanout: &Fanout, publication: Publication) -> Result<(), Error> {
        fanout.room(&"c".into(), Instant::now() + ENGINE_TIMEOUT).await?;
        fanout.push("c", &Item::Publication("c".into(), None, Arc::new(publication)));
        Ok(())
    }

    fn route(fanout: &Fanout, feed: &Feed) {
        fanout.register(feed.clone());
        fanout.add("c".into(), feed.id);
    }

    fn offset_of(item: Option<Item>) -> u64 {
        let Some(Item::Publication(.., publication)) = item else { panic!("got {item:?}") };
        publication.offset
    }

    async fn publish(fanout: &Fanout, offset: u64) -> Result<(), Error> {
        deliver(fanout, Publication::default().offset(offset)).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_delays_publishers_and_keeps_their_order() {
        let (fanout, (feed, mut queue)) = (Fanout::default(), Feed::new());
        route(&fanout, &feed);
        route(&fanout, &feed);
        let total = 3 * CAPACITY as u64;
        let reader = async {
            tokio::time::sleep(ENGINE_TIMEOUT / 2).await;
            assert_eq!(offset_of(queue.try_next()), 0);
            // There is room now, but a latecomer still goes last.
            let rest = async {
                for offset in 1..=total {
                    let next = tokio::time::timeout(ENGINE_TIMEOUT, queue.next()).await.unwrap();
                    assert_eq!(offset_of(Some(next)), offset);
                }
            };
            join(fanout.waking(publish(&fanout, total)), rest).await.0.unwrap();
        };
        let publishers = join_all((0..total).map(|offset| publish(&fanout, offset)));
        assert!(join(fanout.waking(publishers), reader).await.0.iter().all(Result::is_ok));
        assert!(queue.try_next().is_none());
        assert!(fanout.lines.borrow().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_publication_reaches_no_loop() {
        let fanout = Fanout::default();
        let ((stuck, _stuck_queue), (idle, mut idle_queue)) = (Feed::new(), Feed::new());
        route(&fanout, &idle);
        route(&fanout, &stuck);
        for offset in 0..CAPACITY as u64 {
            publish(&fanout, offset).await.unwrap();
            idle_queue.try_next().unwrap();
        }
        assert!(publish(&fanout, 0).await.unwrap_err().temporary);
        assert!(idle_queue.try_next().is_none());
        assert!(fanout.lines.borrow().is_empty());

        assert!(!fanout.remove("c", stuck.id));
        publish(&fanout, 0).await.unwrap();
        assert!(idle_queue.try_next().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_large_publications_fill_a_queue() {
        let (fanout, (feed, mut queue)) = (Fanout::default(), Feed::new());
        route(&fanout, &feed);
        let large = Publication::default().data(vec![b'1'; MAX_BYTES / 4]);
        for _ in 0..4 {
            deliver(&fanout, large.clone()).await.unwrap();
        }
        assert!(deliver(&fanout, large.clone()).await.unwrap_err().temporary);
        queue.try_next().unwrap();
        deliver(&fanout, large).await.unwrap();
    }
}
