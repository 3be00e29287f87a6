//! Keeps the streams of all shards together within `engine.max_history`.
//!
//! One busy channel may use all of it, so the shards have no budgets of their own. Each reports its
//! size in coarse steps, and so most publications leave the common counter alone.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

use super::{SHARDS, Shard, micros};

const MAX_STEP: usize = 64 << 10;

/// The rank of a shard that has nothing to evict.
const NOTHING: u64 = u64::MAX;

#[derive(Debug)]
pub(super) struct Budget {
    max_bytes: usize,
    step: usize,
    is_enforced: AtomicBool,
    /// The sum of the shards' sizes, each rounded up to at most two steps more.
    charged: CachePadded<AtomicUsize>,
    /// For each shard, the kind and the age of what it would evict next. The lowest goes first.
    ranks: Box<[CachePadded<AtomicU64>]>,
}

impl Budget {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            step: (max_bytes / SHARDS / 64).clamp(1, MAX_STEP),
            is_enforced: AtomicBool::new(false),
            charged: CachePadded::default(),
            ranks: (0..SHARDS).map(|_| AtomicU64::new(NOTHING).into()).collect(),
        }
    }

    pub(super) fn enforce(&self) {
        self.is_enforced.store(true, Relaxed);
    }

    /// What the blank streams of one shard may take before they are the first to go.
    pub(super) fn blank_share(&self) -> usize {
        self.max_bytes / 4 / SHARDS
    }

    /// Notes the state of a shard that is locked. Returns whether it now counts for more.
    pub(super) fn account(&self, index: usize, shard: &mut Shard) -> bool {
        let next = shard.streams.next_eviction(self.blank_share());
        let rank = next.map_or(NOTHING, |(kind, time)| (kind as u64) << 62 | micros(time));
        if self.ranks[index].load(Relaxed) != rank {
            self.ranks[index].store(rank, Relaxed);
        }

        let (bytes, before) = (shard.streams.bytes(), shard.charged);
        if bytes <= before && before < bytes + 2 * self.step {
            return false;
        }
        shard.charged = bytes.next_multiple_of(self.step);
        self.charged.fetch_add(shard.charged.wrapping_sub(before), Relaxed);
        shard.charged > before
    }

    /// `None` if the history is within the budget, or nothing is left that could go.
    pub(super) fn shard_to_evict_from(&self) -> Option<usize> {
        if self.charged.load(Relaxed) <= self.max_bytes || !self.is_enforced.load(Relaxed) {
            return None;
        }
        let (rank, index) = self.ranks.iter().map(|rank| rank.load(Relaxed)).zip(0..).min()?;
        (rank != NOTHING).then_some(index)
    }
}
