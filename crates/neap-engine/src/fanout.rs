//! Which loop wants which channel, and the publishers that wait for one of those loops.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use neap_protocol::Error;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc;
use tokio::task::unconstrained;
use wildmatch::WildMatch;

use crate::connections_query::MAX_CONNECTIONS;
use crate::feed::batch_wakes;
use crate::http_streams::HttpStreams;
use crate::shards::{Shards, shard_of};
use crate::timer::Timer;
use crate::{
    ConnectionInfo, ConnectionsQuery, Feed, IdsByChannel, Item, NodeStats, Queue, Result,
    StatsQuery, Target, Tracer, Traffic, check_deadline, default_deadline,
};

/// The publishers of one channel that wait for room. The lock is fair, which keeps them in order.
type WaitQueue = Arc<tokio::sync::Mutex<()>>;

/// Routes items to the loops. It never calls a store, so a store may call it while holding its own
/// lock.
#[derive(Debug)]
pub(crate) struct Fanout {
    /// Every loop's feed, indexed by id.
    feeds: Mutex<Vec<Feed>>,
    shards: Shards<Routes>,
    pub(crate) streams: HttpStreams,
    pub(crate) tracer: Tracer,
    pub(crate) traffic: Traffic,
    timer: Timer,
}

#[derive(Debug, Default)]
struct Routes {
    /// A copy of all feeds, so that a publication needs no lock but its shard's.
    feeds: Vec<Feed>,
    wanted: IdsByChannel,
    wait_queues: HashMap<Arc<str>, WaitQueue>,
}

impl Routes {
    fn feeds_of(&self, channel: &str) -> impl Iterator<Item = &Feed> {
        self.wanted.get(channel).map(|id| &self.feeds[id as usize])
    }

    fn full_feed(&self, channel: &str) -> Option<Feed> {
        // There are few feeds and many routes, so the feeds are checked first.
        self.feeds.iter().find(|feed| feed.is_full())?;
        self.feeds_of(channel).find(|feed| feed.is_full()).cloned()
    }
}

impl Fanout {
    pub(crate) fn new(timer: Timer) -> Arc<Self> {
        Arc::new(Self {
            feeds: Mutex::default(),
            shards: Shards::new(Routes::default),
            streams: HttpStreams::default(),
            tracer: Tracer::default(),
            traffic: Traffic::default(),
            timer,
        })
    }

    pub(crate) fn timer(&self) -> &Timer {
        &self.timer
    }

    pub(crate) fn add_feed(&self) -> (Feed, Queue) {
        let mut feeds = self.feeds.lock();
        let (feed, queue) = Feed::new(feeds.len() as u32);
        feeds.push(feed.clone());
        self.shards.each().for_each(|mut routes| routes.feeds.push(feed.clone()));
        (feed, queue)
    }

    /// Routes `channel` to a feed, and returns the route's own copy of the name.
    pub(crate) fn add(&self, channel: Arc<str>, feed: u32) -> Arc<str> {
        self.routes(&channel).wanted.insert(channel, feed)
    }

    /// Removes a route, and returns whether it was the channel's last.
    pub(crate) fn remove(&self, channel: &str, feed: u32) -> bool {
        self.routes(channel).wanted.remove(channel, feed)
    }

    pub(crate) fn wants(&self, channel: &str) -> bool {
        self.routes(channel).wanted.contains(channel)
    }

    pub(crate) fn channels(&self) -> usize {
        self.shards.each().map(|routes| routes.wanted.channels()).sum()
    }

    /// Waits for room on every loop that wants `channel`, for up to the engine's timeout.
    ///
    /// If the caller then calls [`push`](Self::push) without awaiting, no later caller on its
    /// thread overtakes it. Each other thread may put one more item into a feed that has become
    /// full.
    pub(crate) async fn room(&self, channel: &Arc<str>) -> Result<()> {
        let wait_queue = {
            let mut routes = self.routes(channel);
            if !routes.wait_queues.contains_key(channel) && routes.full_feed(channel).is_none() {
                return Ok(());
            }
            Arc::clone(routes.wait_queues.entry(Arc::clone(channel)).or_default())
        };
        let deadline = default_deadline();
        let waiter = Waiter { fanout: self, channel, wait_queue: Some(wait_queue) };
        // It is boxed because it is large and rare.
        Box::pin(self.timer.timeout_at(deadline, waiter.wait())).await?;
        check_deadline(deadline)
    }

    /// Queues `item` to every loop that wants `channel`, in one step.
    pub(crate) fn push(&self, channel: &str, item: &Item) {
        batch_wakes(|| self.routes(channel).feeds_of(channel).for_each(|it| it.push(item.clone())));
    }

    /// Queues `item` to every loop, or refuses.
    pub(crate) fn offer_to_all(&self, item: Item) -> Result<()> {
        if self.feeds.lock().iter().any(Feed::is_full_for_commands) {
            return Err(Error::too_many_requests());
        }
        self.push_to_all(item);
        Ok(())
    }

    pub(crate) fn push_to_all(&self, item: Item) {
        batch_wakes(|| self.feeds.lock().iter().for_each(|feed| feed.push(item.clone())));
    }

    /// Waits until the loops have put all that they were given into their connections' mailboxes.
    pub(crate) async fn flushed(&self) {
        let (_held, mut dropped) = mpsc::channel(1);
        self.push_to_all(Item::Barrier { _held });
        dropped.recv().await;
    }

    /// This node's counts, with the channels that match `pattern` or else the users.
    pub(crate) async fn node_stats(&self, pattern: Option<&str>) -> Result<NodeStats> {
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
        self.timer.timeout_at(default_deadline(), sum).await
    }

    /// The connections that `user` has on this node, up to [`MAX_CONNECTIONS`].
    pub(crate) async fn connections(&self, user: &str) -> Result<Vec<ConnectionInfo>> {
        let (answers, mut answered) = mpsc::channel(MAX_CONNECTIONS);
        let target = Target { user: user.into(), ..Target::default() };
        self.offer_to_all(Item::ConnectionsQuery(Arc::new(ConnectionsQuery { target, answers })))?;
        let found = stream::poll_fn(|cx| answered.poll_recv(cx)).take(MAX_CONNECTIONS).collect();
        self.timer.timeout_at(default_deadline(), found).await
    }

    fn routes(&self, channel: &str) -> MutexGuard<'_, Routes> {
        self.shards.lock(shard_of(channel))
    }
}

/// A publisher in a channel's wait queue. The last to leave removes the queue.
struct Waiter<'a> {
    fanout: &'a Fanout,
    channel: &'a str,
    /// Only `drop` takes it.
    wait_queue: Option<WaitQueue>,
}

impl Waiter<'_> {
    /// Waits until none of the channel's feeds is full. It reserves nothing meanwhile, so other
    /// channels go on.
    async fn wait(self) {
        let Some(wait_queue) = &self.wait_queue else { return };
        // Otherwise tokio may make it yield before it has joined the lock's queue.
        let _guard = unconstrained(wait_queue.lock()).await;
        let full_feed = || self.fanout.routes(self.channel).full_feed(self.channel);
        while let Some(full) = full_feed() {
            full.wait_for_room().await;
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut routes = self.fanout.routes(self.channel);
        // The other reference is the map's. Counts change only under the shard's lock.
        if self.wait_queue.take().is_some_and(|wait_queue| Arc::strong_count(&wait_queue) == 2) {
            routes.wait_queues.remove(self.channel);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::{join, join_all};
    use neap_protocol::Publication;

    use super::*;
    use crate::ENGINE_TIMEOUT;
    use crate::feed::{CAPACITY, MAX_BYTES};

    async fn deliver(fanout: &Fanout, publication: Publication) -> Result<(), Error> {
        fanout.room(&"c".into()).await?;
        fanout.push(
            "c",
            &Item::Publication("c".into(), None, Arc::new(publication), Default::default()),
        );
        Ok(())
    }

    fn fanout() -> Arc<Fanout> {
        Fanout::new(Timer(tokio::runtime::Handle::current()))
    }

    fn subscribed(fanout: &Fanout) -> (Feed, Queue) {
        let (feed, queue) = fanout.add_feed();
        fanout.add("c".into(), feed.id);
        (feed, queue)
    }

    fn offset_of(item: Option<Item>) -> u64 {
        let Some(Item::Publication(_, _, publication, _)) = item else { panic!("got {item:?}") };
        publication.offset
    }

    async fn publish(fanout: &Fanout, offset: u64) -> Result<(), Error> {
        deliver(fanout, Publication::default().offset(offset)).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_delays_publishers_and_keeps_their_order() {
        let fanout = fanout();
        let (_, mut queue) = subscribed(&fanout);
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
            join(publish(&fanout, total), rest).await.0.unwrap();
        };
        let publishers = join_all((0..total).map(|offset| publish(&fanout, offset)));
        assert!(join(publishers, reader).await.0.iter().all(Result::is_ok));
        assert!(queue.try_next().is_none());
        assert!(fanout.routes("c").wait_queues.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_publication_reaches_no_loop() {
        let fanout = fanout();
        let ((stuck, _stuck_queue), (_, mut idle_queue)) =
            (subscribed(&fanout), subscribed(&fanout));
        for offset in 0..CAPACITY as u64 {
            publish(&fanout, offset).await.unwrap();
            idle_queue.try_next().unwrap();
        }
        assert!(publish(&fanout, 0).await.unwrap_err().temporary);
        assert!(idle_queue.try_next().is_none());
        assert!(fanout.routes("c").wait_queues.is_empty());

        assert!(!fanout.remove("c", stuck.id));
        publish(&fanout, 0).await.unwrap();
        assert!(idle_queue.try_next().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_large_publications_fill_a_queue() {
        let fanout = fanout();
        let (_, mut queue) = subscribed(&fanout);
        let large = Publication::default().data(vec![b'1'; MAX_BYTES / 4]);
        for _ in 0..4 {
            deliver(&fanout, large.clone()).await.unwrap();
        }
        assert!(deliver(&fanout, large.clone()).await.unwrap_err().temporary);
        queue.try_next().unwrap();
        deliver(&fanout, large).await.unwrap();
    }
}
