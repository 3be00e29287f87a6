//! Who wants which channel: a loop's connections, or a node's loops.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

/// A set of ids that is never empty. A single id, as in a personal channel, needs no allocation.
#[derive(Debug)]
enum Ids {
    One(u32),
    #[expect(clippy::box_collection, reason = "it halves the size of `One`")]
    Many(Box<BTreeSet<u32>>),
}

impl Ids {
    fn iter(&self) -> impl Iterator<Item = u32> {
        let (one, many) = match self {
            Self::One(id) => (Some(*id), None),
            Self::Many(ids) => (None, Some(ids.iter().copied())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Many(ids) => ids.len(),
        }
    }

    fn insert(&mut self, id: u32) {
        match self {
            Self::One(only) if *only == id => {}
            Self::One(only) => *self = Self::Many(Box::new([*only, id].into())),
            Self::Many(ids) => _ = ids.insert(id),
        }
    }
}

#[derive(Debug, Default)]
pub struct IdsByChannel(BTreeMap<Arc<str>, Ids>);

impl IdsByChannel {
    /// Adds `id` to the channel, and returns the table's own copy of the name.
    pub fn insert(&mut self, channel: Arc<str>, id: u32) -> Arc<str> {
        let entry = self.0.entry(channel);
        let name = Arc::clone(entry.key());
        entry.or_insert(Ids::One(id)).insert(id);
        name
    }

    /// Removes `id`, and returns whether it was the channel's last.
    pub fn remove(&mut self, channel: &str, id: u32) -> bool {
        let Some(ids) = self.0.get_mut(channel) else { return false };
        match ids {
            Ids::One(only) => return *only == id && self.0.remove(channel).is_some(),
            Ids::Many(many) => {
                many.remove(&id);
                if let (1, Some(&only)) = (many.len(), many.first()) {
                    *ids = Ids::One(only);
                }
            }
        }
        false
    }

    pub fn contains(&self, channel: &str) -> bool {
        self.0.contains_key(channel)
    }

    /// The channel's ids, in ascending order.
    pub fn get(&self, channel: &str) -> impl Iterator<Item = u32> {
        self.0.get(channel).into_iter().flat_map(Ids::iter)
    }

    pub fn channels(&self) -> usize {
        self.0.len()
    }

    /// The channels whose names sort after `name`, each with its number of ids.
    pub fn after(&self, name: &str) -> impl Iterator<Item = (&Arc<str>, usize)> {
        let range = (Bound::Excluded(name), Bound::Unbounded);
        self.0.range::<str, _>(range).map(|(name, ids)| (name, ids.len()))
    }
}
