//! The memory engine, used through its link, with tokio's paused clock.

mod clients;
mod history;
mod lifetimes;
mod snapshots;

use std::iter;

use neap_protocol::{ClientInfo, Disconnect, Publication, StreamPosition};

use super::calls::KEY_TTL;
use super::*;
use crate::engine::{
    Action, Feed, HistoryQuery, LeaveReason, Link, Login, LoginResult, Queue, Recovery, Result,
    Subscribed, Target, Visibility,
};

const SECOND: Duration = Duration::from_secs(1);
const RETENTION: Retention = Retention { size: 5, ttl: Duration::from_secs(60) };
const ROOMY: usize = 64 << 20;
const ALL: HistoryQuery =
    HistoryQuery { since: None, limit: usize::MAX, reverse: false, max_bytes: usize::MAX };

/// An engine and one loop.
struct Rig<'a> {
    engine: &'a MemoryEngine,
    link: Link,
    feed: Feed,
    queue: Queue,
}

fn run(max_history: usize, test: impl AsyncFnOnce(&mut Rig)) {
    let ((link, requests), (feed, queue)) = (Link::new(), Feed::new());
    link.register(&feed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let engine = MemoryEngine::new(Rc::default(), "node", max_history);
        let mut rig = Rig { engine: &engine, link, feed, queue };
        tokio::select! {
            () = requests.serve(&engine, &engine.fanout) => panic!("the engine stopped"),
            () = test(&mut rig) => {}
        }
    });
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

impl Rig<'_> {
    async fn send(&self, channel: &str, publish: Publish) -> Position {
        self.link.publish(channel.into(), publish).await.unwrap().unwrap()
    }

    /// Returns the last one's position.
    async fn publish(&self, channel: &str, count: usize) -> Position {
        for _ in 1..count {
            self.send(channel, message(1)).await;
        }
        self.send(channel, message(1)).await
    }

    async fn subscribe(&self, channel: &str, since: Option<StreamPosition>) -> Subscribed {
        let recovery = Recovery { retention: RETENTION, since, max_bytes: 1000 };
        self.link.subscribe(&channel.into(), &self.feed, Some(recovery), || true).await.unwrap()
    }

    async fn read(&self, channel: &str, query: HistoryQuery) -> Result<(Vec<u64>, Position)> {
        let (publications, top) = self.link.history(channel.into(), RETENTION, query).await?;
        Ok((offsets(&publications), top))
    }

    async fn history(&self, channel: &str) -> (Vec<u64>, Position) {
        self.read(channel, ALL).await.unwrap()
    }

    /// What has reached the loop, once the engine has served all earlier requests.
    async fn delivered(&mut self) -> Vec<Item> {
        self.link.presence_stats("any".into()).await.unwrap();
        iter::from_fn(|| self.queue.try_next()).collect()
    }

    /// How many streams there are, and their bytes.
    fn size(&self) -> (usize, usize) {
        self.engine.streams.borrow().size()
    }
}
