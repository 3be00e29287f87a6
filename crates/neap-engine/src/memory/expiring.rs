//! A table of callers' keys, each kept for a time.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{Context, SHA256};
use tokio::time::Instant;

/// Stands for a pair of texts, so that long ones cost no more than short ones. Snapshots hold these,
/// so how one is made is part of their format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Digest(pub(super) [u8; 16]);

impl Digest {
    pub(super) fn of(first: &str, second: &str) -> Self {
        let mut hash = Context::new(&SHA256);
        hash.update(&(first.len() as u64).to_le_bytes());
        hash.update(first.as_bytes());
        hash.update(second.as_bytes());
        Self(*hash.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
    }

    pub(super) fn shard(self) -> usize {
        usize::from(self.0[0]) % super::SHARDS
    }
}

#[derive(Debug, Clone)]
pub(super) struct Expiring<V> {
    entries: BTreeMap<Digest, (Instant, V)>,
    ends: BTreeSet<(Instant, Digest)>,
    capacity: usize,
    /// The keys that were inserted since a successor got a copy.
    pub(super) journal: Option<Vec<Digest>>,
}

impl<V: Copy> Expiring<V> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { entries: BTreeMap::new(), ends: BTreeSet::new(), capacity, journal: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Each key with its value and its end.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (Digest, V, Instant)> {
        self.entries.iter().map(|(&key, &(end, value))| (key, value, end))
    }

    /// Ends the journal, and copies the entries that it names.
    pub(super) fn copy_changes(&mut self, other: &mut Self) {
        for key in self.journal.take().unwrap_or_default() {
            self.entries.get(&key).inspect(|&&(end, value)| other.insert(key, value, end));
        }
    }

    pub(super) fn get(&self, key: Digest, now: Instant) -> Option<V> {
        self.entries.get(&key).and_then(|&(end, value)| (now < end).then_some(value))
    }

    /// Returns whether `key` may be inserted. Only an expired entry is removed to make room.
    pub(super) fn make_room(&mut self, key: Digest, now: Instant) -> bool {
        self.entries.len() < self.capacity
            || self.entries.contains_key(&key)
            || self.expire_one(now)
    }

    pub(super) fn insert(&mut self, key: Digest, value: V, end: Instant) {
        if let Some((earlier, _)) = self.entries.insert(key, (end, value)) {
            self.ends.remove(&(earlier, key));
        }
        self.ends.insert((end, key));
        self.journal.iter_mut().for_each(|journal| journal.push(key));
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.ends.first().map(|&(end, _)| end)
    }

    /// Removes the entry that expired first, and returns whether there was one.
    pub(super) fn expire_one(&mut self, now: Instant) -> bool {
        self.next_expiry().is_some_and(|end| end <= now)
            && self.ends.pop_first().and_then(|(_, key)| self.entries.remove(&key)).is_some()
    }
}
