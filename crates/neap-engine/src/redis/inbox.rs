//! The messages of all shards that the loops have yet to be given, in the order of their arrival.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::catch_up::Fetched;
use super::connection::ConnectionId;
use super::wire;
use crate::Refusal;

/// Beyond this, channels' messages are dropped, and fetched from history later. Those for the node
/// itself have as much room again.
const MAX_BYTES: usize = 64 << 20;

/// Anybody may post commands, so those are dropped long before a publication would be.
const MAX_BYTES_FOR_POSTS: usize = MAX_BYTES / 4;

const POST_DROPPED: Refusal =
    Refusal::new("this node is behind, so a client's posted commands are dropped", "threads");

/// How long the heartbeat's probes may stay away.
const SILENCE: Duration = Duration::from_secs(4);

const OVERFLOW: Refusal = Refusal::new("Redis sends more than this node can deliver", "threads");

#[derive(Debug)]
pub(super) enum Inbound {
    Message {
        topic: Vec<u8>,
        payload: Bytes,
    },
    /// Messages of these channels may be missing at this place.
    Gaps(Vec<Arc<str>>),
    /// Any messages may be missing at this place.
    GapEverywhere,
    Fetched(Fetched),
    /// It is dropped once all before it has been handled.
    Mark {
        _held: oneshot::Sender<Infallible>,
    },
}

impl Inbound {
    fn bytes(&self) -> usize {
        match self {
            Self::Message { topic, payload } => size_of::<Self>() + topic.len() + payload.len(),
            _ => 0,
        }
    }
}

/// Which messages this process delivers. In an upgrade, a cut divides each connection's messages.
#[derive(Debug, Default)]
enum Share {
    #[default]
    All,
    /// A successor drops what comes before the cut.
    AfterCut,
    /// A predecessor keeps what comes after it, in case the upgrade fails.
    BeforeCut(Vec<Inbound>),
    Nothing,
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    queue: Mutex<Queue>,
    filled: Notify,
    probed: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    items: VecDeque<Inbound>,
    bytes: usize,
    /// Channels' messages are dropped until all that is queued has been taken.
    has_overflowed: bool,
    share: Share,
    /// The connections on which the cut has arrived.
    cut: HashSet<ConnectionId>,
}

impl Inbox {
    pub(super) fn put_message(&self, connection: ConnectionId, topic: Vec<u8>, payload: Bytes) {
        if payload == wire::PROBE {
            return self.probed.notify_one();
        }
        let Queue { items, bytes, has_overflowed, share, cut } = &mut *self.queue.lock();
        let withheld = match share {
            Share::Nothing => return,
            Share::AfterCut if !cut.contains(&connection) => return,
            Share::BeforeCut(withheld) if cut.contains(&connection) => Some(withheld),
            _ => None,
        };
        if wire::is_posted(&payload) && *bytes >= MAX_BYTES_FOR_POSTS {
            return POST_DROPPED.log(Instant::now());
        }
        let limit = if wire::is_for_node(&payload) { 2 * MAX_BYTES } else { MAX_BYTES };
        if *bytes >= limit || (*has_overflowed && limit == MAX_BYTES) {
            *has_overflowed = true;
            return OVERFLOW.log(Instant::now());
        }
        let message = Inbound::Message { topic, payload };
        *bytes += message.bytes();
        match withheld {
            Some(withheld) => withheld.push(message),
            None => items.push_back(message),
        }
        self.filled.notify_one();
    }

    pub(super) fn push(&self, item: Inbound) {
        self.queue.lock().items.push_back(item);
        self.filled.notify_one();
    }

    /// Waits until all that is in the inbox now has been handled.
    pub(super) async fn flushed(&self) {
        let (_held, dropped) = oneshot::channel();
        self.push(Inbound::Mark { _held });
        _ = dropped.await;
    }

    pub(super) async fn next(&self) -> Inbound {
        loop {
            if let Some(item) = self.take() {
                return item;
            }
            self.filled.notified().await;
        }
    }

    fn take(&self) -> Option<Inbound> {
        let mut queue = self.queue.lock();
        // The messages that were kept have all been taken, though other items may keep coming.
        if queue.has_overflowed && queue.bytes == 0 && matches!(queue.share, Share::All) {
            queue.has_overflowed = false;
            return Some(Inbound::GapEverywhere);
        }
        let Some(item) = queue.items.pop_front() else {
            queue.items.shrink_to(1024);
            return None;
        };
        queue.bytes -= item.bytes();
        Some(item)
    }

    /// Ends when the probes have stopped coming.
    pub(super) async fn silence(&self) {
        while timeout(SILENCE, self.probed.notified()).await.is_ok() {}
    }
}

/// The steps of an upgrade.
impl Inbox {
    pub(super) fn accept_only_after_cut(&self) {
        self.queue.lock().share = Share::AfterCut;
    }

    pub(super) fn accept_only_before_cut(&self) {
        let mut queue = self.queue.lock();
        queue.cut.clear();
        queue.share = Share::BeforeCut(Vec::new());
    }

    pub(super) fn note_cut(&self, connection: ConnectionId) {
        self.queue.lock().cut.insert(connection);
    }

    /// Whether the cut has arrived on each of `connections`, and no message was dropped.
    pub(super) fn is_cut_cleanly(
        &self,
        mut connections: impl Iterator<Item = ConnectionId>,
    ) -> bool {
        let queue = self.queue.lock();
        !queue.has_overflowed && connections.all(|it| queue.cut.contains(&it))
    }

    /// With `has_gap`, messages may be missing before those that the inbox has.
    pub(super) fn accept_all(&self, has_gap: bool) {
        let mut queue = self.queue.lock();
        if let Share::BeforeCut(withheld) = std::mem::take(&mut queue.share) {
            queue.items.extend(withheld);
        }
        if has_gap {
            queue.items.push_front(Inbound::GapEverywhere);
        }
        self.filled.notify_one();
    }

    pub(super) fn accept_nothing(&self) {
        *self.queue.lock() = Queue { share: Share::Nothing, ..Queue::default() };
    }
}
