//! The engine of a node that stands alone.
//!
//! Channels are sharded by name. A caller locks the channel's shard on its own thread, so a
//! publication changes threads only to reach a subscriber on another loop.

mod blank_positions;
mod budget;
mod channels;
mod cluster;
mod consumed;
mod contents;
mod denial_file;
mod denials;
mod expiring;
#[cfg(feature = "__fuzz")]
pub mod fuzz;
mod hand_over;
mod heap;
mod presence;
mod snapshot;
mod status;
mod status_records;
mod stream;
mod streams;
mod sweep;
#[cfg(test)]
mod tests;
mod users;

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::blank_positions::BlankPositions;
use crate::feed::batch_wakes;
use crate::shards::{SHARDS, Shards, shard_of};
use crate::timer::Timer;
use crate::{Engine, Fanout, NodeId, Position, Profile};
use budget::Budget;
use consumed::Partitions;
pub use contents::Contents;
use contents::max_keys;
use denial_file::DenialFile;
use expiring::Expiring;
use presence::PresenceTable;
pub use snapshot::ReadError;
use status::Status;
use streams::Streams;
use sweep::Alarm;
use users::Users;

const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

/// Before every time that the engine holds.
static ORIGIN: LazyLock<Instant> = LazyLock::new(|| {
    let now = Instant::now();
    now.checked_sub(CENTURY).unwrap_or(now)
});

/// Like `time + duration`, which could overflow.
fn after(time: Instant, duration: Duration) -> Instant {
    time + duration.min(CENTURY)
}

/// A time as a number that fits into an atomic, with its two highest bits to spare.
fn micros(time: Instant) -> u64 {
    time.saturating_duration_since(*ORIGIN).as_micros() as u64
}

/// Whoever holds several of its locks takes them in the order of these fields.
#[derive(Debug)]
pub struct MemoryStore {
    shards: Shards<Shard>,
    /// The idempotency keys. A snapshot does not name their channels, so they are sharded by digest.
    keys: Shards<Expiring<Option<Position>>>,
    consumed: Mutex<Partitions>,
    users: Mutex<Users>,
    denial_file: OnceLock<Arc<DenialFile>>,
    status: Status,
    blank_positions: Mutex<BlankPositions>,
    fanout: Arc<Fanout>,
    budget: Budget,
    alarm: Alarm,
    id: NodeId,
    profile: Mutex<Profile>,
    started: Instant,
}

#[derive(Debug, Default)]
struct Shard {
    streams: Streams,
    presence: PresenceTable,
    /// The bytes that the budget counts for the streams.
    charged: usize,
}

impl MemoryStore {
    /// `max_history` applies only once the engine is started, when the subscribers are known.
    pub fn new(id: NodeId, max_history: usize, contents: Contents, runtime: Handle) -> Arc<Self> {
        let store = Self {
            shards: Shards::new(Shard::default),
            // The spare eighth allows for one shard getting more keys than another.
            keys: Shards::new(|| Expiring::new(max_keys(max_history) / SHARDS * 9 / 8)),
            consumed: Mutex::default(),
            users: Mutex::default(),
            denial_file: OnceLock::new(),
            status: Status::default(),
            blank_positions: blank_positions::within(max_history).into(),
            fanout: Fanout::new(Timer(runtime)),
            budget: Budget::new(max_history),
            alarm: Alarm::default(),
            id,
            profile: Mutex::default(),
            started: Instant::now(),
        };
        store.load(contents);
        Arc::new(store)
    }

    /// The engine that this store is behind. Make only one.
    pub fn engine(self: &Arc<Self>) -> Engine {
        Engine::new(Arc::clone(self), Arc::clone(&self.fanout))
    }

    /// Works on the shard of `channel`, and then keeps the whole history within its budget.
    fn with_shard<T>(&self, channel: &str, work: impl FnOnce(&mut Shard) -> T) -> T {
        let (output, has_grown) = batch_wakes(|| self.edit_shard(shard_of(channel), work));
        if has_grown {
            self.evict();
        }
        output
    }

    /// Also returns whether the shard now counts for more in the budget.
    fn edit_shard<T>(&self, index: usize, work: impl FnOnce(&mut Shard) -> T) -> (T, bool) {
        let mut shard = self.shards.lock(index);
        let output = work(&mut shard);
        self.alarm.advance(shard.streams.next_expiry());
        (output, self.budget.account(index, &mut shard))
    }

    fn evict(&self) {
        while let Some(index) = self.budget.shard_to_evict_from() {
            self.edit_shard(index, |shard| shard.streams.evict_one(self.budget.blank_share()));
        }
    }
}
