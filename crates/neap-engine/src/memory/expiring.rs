//! A table of keys, each kept for a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use tokio::time::Instant;

use crate::digest::Digest;

#[derive(Debug, Clone)]
pub(super) struct Expiring<V, K = Digest> {
    entries: BTreeMap<K, (Instant, V)>,
    ends: BTreeSet<(Instant, K)>,
    capacity: usize,
    /// The keys that were inserted since a successor got a copy.
    pub(super) journal: Option<Vec<K>>,
}

impl<V: Copy, K: Ord + Clone> Default for Expiring<V, K> {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl<V: Copy, K: Ord + Clone> Expiring<V, K> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { entries: BTreeMap::new(), ends: BTreeSet::new(), capacity, journal: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Each key with its value and its end.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (K, V, Instant)> {
        self.entries.iter().map(|(key, &(end, value))| (key.clone(), value, end))
    }

    /// The entries after `last` that have not expired, in order.
    pub(super) fn after(&self, last: Option<K>, now: Instant) -> impl Iterator<Item = (&K, V)> {
        let rest =
            self.entries.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        rest.filter(move |(_, (end, _))| now < *end).map(|(key, &(_, value))| (key, value))
    }

    /// Copies the table. With `begins_journal`, it notes what is inserted from now on.
    pub(super) fn copy(&mut self, begins_journal: bool) -> Self {
        self.journal = None;
        let copy = self.clone();
        self.journal = begins_journal.then(Vec::new);
        copy
    }

    /// Ends the journal, and copies the entries that it names.
    pub(super) fn copy_changes(&mut self, other: &mut Self) {
        for key in self.journal.take().unwrap_or_default() {
            if let Some(&(end, value)) = self.entries.get(&key) {
                other.insert(key, value, end);
            }
        }
    }

    /// Inserts all of `other`'s entries.
    pub(super) fn merge(&mut self, other: Self) {
        if self.is_empty() && self.journal.is_none() {
            (self.entries, self.ends) = (other.entries, other.ends);
        } else {
            other.iter().for_each(|(key, value, end)| self.insert(key, value, end));
        }
    }

    pub(super) fn get(&self, key: &K, now: Instant) -> Option<V> {
        self.entry(key).and_then(|(value, end)| (now < end).then_some(value))
    }

    /// The value and its end, even if that has passed.
    pub(super) fn entry(&self, key: &K) -> Option<(V, Instant)> {
        self.entries.get(key).map(|&(end, value)| (value, end))
    }

    /// Returns whether `key` may be inserted. Only an expired entry is removed to make room.
    pub(super) fn make_room(&mut self, key: &K, now: Instant) -> bool {
        self.entries.len() < self.capacity || self.entries.contains_key(key) || self.expire_one(now)
    }

    pub(super) fn insert(&mut self, key: K, value: V, end: Instant) {
        if let Some((earlier, _)) = self.entries.insert(key.clone(), (end, value)) {
            self.ends.remove(&(earlier, key.clone()));
        }
        self.journal.iter_mut().for_each(|journal| journal.push(key.clone()));
        self.ends.insert((end, key));
    }

    /// The journal does not note it.
    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        let (key, (end, value)) = self.entries.remove_entry(key)?;
        self.ends.remove(&(end, key));
        Some(value)
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.ends.first().map(|&(end, _)| end)
    }

    /// Removes the entry that expired first.
    pub(super) fn pop_expired(&mut self, now: Instant) -> Option<(K, V)> {
        self.next_expiry().filter(|&end| end <= now)?;
        let (_, key) = self.ends.pop_first()?;
        self.entries.remove(&key).map(|(_, value)| (key, value))
    }

    /// Removes the entry that expired first, and returns whether there was one.
    pub(super) fn expire_one(&mut self, now: Instant) -> bool {
        self.pop_expired(now).is_some()
    }
}
