//! Decides which epochs survive a change of master.
//!
//! A master gets a new replication id with every restart and failover, which is whenever it may
//! have lost writes. The script stamps each channel's position with that id, and begins a new epoch
//! when it finds another. It keeps the epoch only of a channel that has migrated undisturbed:
//!
//! - The master that stamped it still has that id, so it lost nothing before the move.
//! - The present master has been seen under its present id without the slot, so it has lost nothing
//!   since the move. Nodes share these sightings, since a node may start after a migration.
//! - No master that had the slot in between has lost writes, which `first_sightings.rs` records.
//!
//! One loss leaves no trace in Redis: a master that has been replaced may go on acknowledging. So
//! each node remembers where it has published lately, and renews those epochs when the master goes.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::RedisStore;
use super::blocks::Disconnects;
use super::client::op;
use super::shard::Shard;
use super::slots::{Slot, SlotSet};
use super::streams::SLICE;
use crate::{Result, default_deadline};

/// How long a master may have been deposed when it was last confirmed. One was seen to go on
/// acknowledging writes for 11 s.
pub(super) const DOUBT: Duration = Duration::from_secs(30);

/// While nothing confirms a master, what it acknowledged longer ago than this counts as safe.
const LONGEST_DOUBT: Duration = Duration::from_hours(1);

/// How often the sightings are stored again although they have not changed, to extend their lease.
const SHARING_INTERVAL: Duration = Duration::from_hours(1);

/// A channel's tag, and when a publication to it was last acknowledged.
type Acknowledgement = (Vec<u8>, Instant);

/// What this node knows of a master under its present replication id.
#[derive(Debug, Default)]
pub(super) struct MasterState {
    pub(super) replid: String,
    /// When a script last read that id, in milliseconds of the master's clock.
    pub(super) replid_read_at: u64,
    /// When this node first saw that id, by the same clock.
    pub(super) first_seen_at: Option<u64>,
    /// When each channel last had a publication acknowledged, by its tag.
    pub(super) acknowledged: HashMap<Vec<u8>, Instant>,
    /// The disconnects that this node has sent to its log.
    pub(super) disconnects: Disconnects,
    /// The slots that it last claimed. A lone Redis has none.
    claimed: Option<SlotSet>,
    /// The slots that it has been seen without.
    seen_without: SlotSet,
    /// When Redis last had all of `seen_without`.
    shared_at: Option<Instant>,
    /// When most of its Cluster last agreed that it is a master.
    confirmed: Option<Instant>,
}

/// What former masters may have lost.
#[derive(Debug, Default)]
pub(super) struct Doubts {
    publications: Vec<Acknowledgement>,
    pub(super) disconnects: Disconnects,
    /// The slots of a Cluster in which this node's members and devices must be entered again.
    pub(super) slots: SlotSet,
}

impl MasterState {
    pub(super) fn note_slots(&mut self, claimed: SlotSet) {
        let before = self.seen_without.clone();
        self.seen_without.insert_all(&claimed.complement());
        self.shared_at = self.shared_at.filter(|_| self.seen_without == before);
        self.claimed = Some(claimed);
        self.confirmed.get_or_insert_with(Instant::now);
    }

    pub(super) fn confirm(&mut self) {
        self.confirmed = Some(Instant::now());
    }

    /// Whether the slot has come to this master since it got its replication id.
    pub(super) fn has_imported(&self, slot: Slot) -> bool {
        self.seen_without.contains(slot)
    }
}

impl RedisStore {
    pub(super) fn note_replid(&self, shard: &Shard, replid: &str, now: u64) {
        if shard.master.lock().replid != replid {
            self.doubt(shard);
            shard.master.lock().replid = replid.into();
        }
        let first_seen_at = &mut shard.master.lock().first_seen_at;
        *first_seen_at = Some(now.min(first_seen_at.unwrap_or(now)));
    }

    /// The master has gone or has a new id, so its latest writes may be lost.
    pub(super) fn doubt(&self, shard: &Shard) {
        let MasterState { replid, acknowledged, disconnects, claimed, .. } =
            std::mem::take(&mut *shard.master.lock());
        if replid.is_empty() {
            return;
        }
        // A slot that it had given away took its writes along.
        let had = |(tag, _): &Acknowledgement| {
            claimed.as_ref().is_none_or(|slots| slots.contains(self.names.slot_of_tag(tag)))
        };
        let mut doubts = self.doubts.lock();
        doubts.publications.extend(acknowledged.into_iter().filter(had));
        doubts.disconnects.extend(disconnects);
        claimed.inspect(|slots| doubts.slots.insert_all(slots));
        self.out_of_step.notify_one();
        self.survey_wanted.notify_one();
    }

    /// Gives each channel a new epoch if a former master acknowledged something during its present one.
    pub(super) async fn settle_doubts(&self) -> Result<()> {
        let (doubtful, mut outcome) =
            (std::mem::take(&mut self.doubts.lock().publications), Ok(()));
        for slice in doubtful.chunks(SLICE) {
            let distrust = |(tag, acknowledged): &Acknowledgement| {
                let age = acknowledged.elapsed().as_millis() as u64;
                self.client.run::<()>(op!("distrust", tag, age), default_deadline())
            };
            for (entry, result) in slice.iter().zip(join_all(slice.iter().map(distrust)).await) {
                if result.is_err() {
                    self.doubts.lock().publications.push(entry.clone());
                    outcome = result;
                }
            }
        }
        outcome
    }

    /// Forgets the writes that a master acknowledged well before it was last confirmed.
    pub(super) fn forget_safe_writes(&self) {
        let by_sentinels = self.server.confirmed();
        if by_sentinels.elapsed() > DOUBT {
            tracing::warn!("no majority of the sentinels has confirmed the master lately");
        }
        for shard in &self.topology().shards {
            let MasterState { acknowledged, disconnects, confirmed, .. } =
                &mut *shard.master.lock();
            let confirmed = confirmed.unwrap_or(by_sentinels);
            let is_doubtful = |at: Instant| at + DOUBT > confirmed && at.elapsed() < LONGEST_DOUBT;
            disconnects.retain(|_, (_, at)| is_doubtful(*at));
            acknowledged.retain(|_, at| is_doubtful(*at));
            acknowledged.shrink_to(2 * acknowledged.len());
        }
    }

    /// Merges this node's sightings of each master with those that are stored in Redis.
    pub(super) async fn share_sightings(&self) {
        join_all(self.topology().shards.iter().map(|shard| self.share_sightings_of(shard))).await;
        self.share_first_sightings().await;
    }

    async fn share_sightings_of(&self, shard: &Shard) -> Option<()> {
        let (replid, sent) = {
            let master = shard.master.lock();
            let is_due = master.shared_at.is_none_or(|at| at.elapsed() > SHARING_INTERVAL);
            let is_due = is_due && master.claimed.is_some();
            is_due.then(|| (master.replid.clone(), master.seen_without.clone()))?
        };
        let swap = op!("swap_sightings", replid, sent.as_bytes());
        let stored: Option<Vec<u8>> = self.client.run(swap, default_deadline()).await.ok()?;
        let mut master = Some(shard.master.lock()).filter(|master| master.replid == replid)?;
        master.seen_without.insert_all(&stored.and_then(SlotSet::from_bytes).unwrap_or_default());
        // If Redis knew more than it was sent, it gets that back the next time.
        master.shared_at = (master.seen_without == sent).then(Instant::now);
        Some(())
    }
}
