//! Who wants which channel: a loop's connections, or a node's loops.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use slab::Slab;

/// A set of ids that is never empty. It is one word, since every personal channel has one.
#[derive(Debug, Clone, Copy)]
enum Ids {
    One(u32),
    /// The key of a set of at least two, in [`IdsByChannel::sets`].
    Many(u32),
}

#[derive(Debug, Default)]
pub struct IdsByChannel {
    channels: BTreeMap<Arc<str>, Ids>,
    sets: Slab<BTreeSet<u32>>,
}

impl IdsByChannel {
    /// Adds `id` to the channel, and returns the table's own copy of the name.
    pub fn insert(&mut self, channel: Arc<str>, id: u32) -> Arc<str> {
        let entry = self.channels.entry(channel);
        let name = Arc::clone(entry.key());
        let ids = entry.or_insert(Ids::One(id));
        match *ids {
            Ids::One(only) if only == id => {}
            Ids::One(only) => *ids = Ids::Many(self.sets.insert([only, id].into()) as u32),
            Ids::Many(key) => _ = self.sets[key as usize].insert(id),
        }
        name
    }

    /// Removes `id`, and returns whether it was the channel's last.
    pub fn remove(&mut self, channel: &str, id: u32) -> bool {
        let Some(ids) = self.channels.get_mut(channel) else { return false };
        match *ids {
            Ids::One(only) => return only == id && self.channels.remove(channel).is_some(),
            Ids::Many(key) => {
                let set = &mut self.sets[key as usize];
                set.remove(&id);
                if let (1, Some(&only)) = (set.len(), set.first()) {
                    *ids = Ids::One(only);
                    self.sets.remove(key as usize);
                }
            }
        }
        false
    }

    pub fn contains(&self, channel: &str) -> bool {
        self.channels.contains_key(channel)
    }

    /// The channel's ids, in ascending order.
    pub fn get(&self, channel: &str) -> impl Iterator<Item = u32> {
        let (one, many) = match self.channels.get(channel) {
            None => (None, None),
            Some(&Ids::One(id)) => (Some(id), None),
            Some(&Ids::Many(key)) => (None, Some(&self.sets[key as usize])),
        };
        one.into_iter().chain(many.into_iter().flatten().copied())
    }

    pub fn channels(&self) -> usize {
        self.channels.len()
    }

    /// The channels whose names sort after `name`, each with its number of ids.
    pub fn after(&self, name: &str) -> impl Iterator<Item = (&Arc<str>, usize)> {
        let range = (Bound::Excluded(name), Bound::Unbounded);
        self.channels.range::<str, _>(range).map(|(name, ids)| match *ids {
            Ids::One(_) => (name, 1),
            Ids::Many(key) => (name, self.sets[key as usize].len()),
        })
    }
}
