//! The memory engine, with tokio's paused clock.

mod clients;
mod gate;
mod history;
mod lifetimes;
mod snapshots;
mod status;

use std::iter;
use std::time::SystemTime;

use neap_protocol::{ClientInfo, Disconnect, Publication, StreamPosition};
use uuid::Uuid;

use super::channels::KEY_TTL;
use super::*;
use crate::hand_over::Lifecycle;
use crate::*;

const SECOND: Duration = Duration::from_secs(1);
const RETENTION: Retention = Retention { size: 5, ttl: Duration::from_secs(60) };
const ROOMY: usize = 64 << 20;
const ALL: HistoryQuery = HistoryQuery {
    since: None,
    limit: usize::MAX,
    reverse: false,
    max_bytes: usize::MAX,
    user: None,
};

/// An engine and one loop.
struct Rig {
    store: Arc<MemoryStore>,
    engine: Engine,
    feed: Feed,
    queue: Queue,
}

fn run(max_history: usize, test: impl AsyncFnOnce(&mut Rig)) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { test(&mut Rig::start(max_history, Contents::default()).await).await });
}

fn message(bytes: usize) -> Publish {
    let publication = Publication::default().data(vec![b'1'; bytes]);
    Publish { publication, history: Some(RETENTION), ..Publish::default() }
}

fn since(top: Position, offset: u64) -> StreamPosition {
    StreamPosition::default().offset(offset).epoch(top.epoch.to_string())
}

fn offsets(publications: &[Publication]) -> Vec<u64> {
    publications.iter().map(|publication| publication.offset).collect()
}

impl Rig {
    async fn start(max_history: usize, contents: Contents) -> Self {
        let store = MemoryStore::new(NodeId::default(), max_history, contents, Handle::current());
        let (engine, sweeping) = (store.engine(), Arc::clone(&store));
        tokio::spawn(async move { sweeping.run().await });
        engine.start(None).await.unwrap();
        let (feed, queue) = engine.add_feed();
        Self { store, engine, feed, queue }
    }

    async fn send(&self, channel: &str, publish: Publish) -> Position {
        self.engine.publish(channel.into(), publish).await.unwrap().unwrap()
    }

    /// Returns the last one's position.
    async fn publish(&self, channel: &str, count: usize) -> Position {
        for _ in 1..count {
            self.send(channel, message(1)).await;
        }
        self.send(channel, message(1)).await
    }

    async fn subscribe(&self, channel: &str, since: Option<StreamPosition>) -> Subscribed {
        let recovery = Recovery {
            retention: RETENTION,
            since,
            max_bytes: 1000,
            user: String::new(),
            is_personal: false,
        };
        self.engine.subscribe(&channel.into(), &self.feed, Some(recovery)).await.unwrap()
    }

    async fn read(&self, channel: &str, query: HistoryQuery) -> Result<(Vec<u64>, Position)> {
        let (publications, top) = self.store.history(channel.into(), RETENTION, query).await?;
        Ok((offsets(&publications), top))
    }

    async fn history(&self, channel: &str) -> (Vec<u64>, Position) {
        self.read(channel, ALL).await.unwrap()
    }

    /// What has reached the loop.
    fn delivered(&mut self) -> Vec<Item> {
        iter::from_fn(|| self.queue.try_next()).collect()
    }

    /// How many streams there are, and their bytes.
    fn size(&self) -> (usize, usize) {
        let sizes =
            self.store.shards.each().map(|it| (it.streams.iter().len(), it.streams.bytes()));
        sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1))
    }
}
