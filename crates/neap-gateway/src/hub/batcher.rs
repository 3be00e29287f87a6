//! Groups what reaches a loop in one round by channel.

use std::collections::HashMap;
use std::sync::Arc;

use neap_engine::Item;

use crate::model::Batch;

/// The batches of one round, while they are being filled.
#[derive(Debug, Default)]
pub(super) struct Batcher {
    /// The batches, in the order of their first items.
    batches: Vec<Batch>,
    /// The index in `batches` of each channel's latest batch.
    latest: HashMap<Arc<str>, usize>,
    bytes: usize,
}

impl Batcher {
    /// Adds `item` to its channel's batch. An item that belongs to no channel is returned.
    pub(super) fn add(&mut self, item: Item) -> Option<Item> {
        let (Item::Publication(channel, ..) | Item::Top(channel, _) | Item::Member(channel, ..)) =
            &item
        else {
            return Some(item);
        };
        let index = self.latest.entry(Arc::clone(channel)).or_insert(usize::MAX);
        if !self.batches.get(*index).is_some_and(|batch| batch.is_continued_by(&item)) {
            *index = self.batches.len();
            self.batches.push(Batch::new(Arc::clone(channel)));
        }
        self.bytes += item.bytes();
        self.batches[*index].push(item);
        None
    }

    /// The approximate size of this round's messages.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn finish(&mut self) -> impl Iterator<Item = Batch> {
        self.bytes = 0;
        self.latest.clear();
        self.batches.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use neap_engine::{Epoch, MemberChange};
    use neap_protocol::Publication;

    use super::*;

    fn publication(channel: &str, epoch: Option<Epoch>, offset: u64) -> Item {
        let publication = Publication::default().data("1").offset(offset);
        Item::Publication(channel.into(), epoch, Arc::new(publication), Default::default())
    }

    #[test]
    fn a_batch_ends_where_its_offsets_stop_following_or_its_kind_changes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (old, new) = (Some(Epoch::random(&mut rng)), Some(Epoch::random(&mut rng)));
        let member = |change| Item::Member("a".into(), change, Arc::default());
        let mut batcher = Batcher::default();
        for item in [
            publication("a", old, 1),
            publication("b", None, 0),
            publication("a", old, 2),
            publication("b", None, 0),
            publication("a", old, 4),
            publication("a", new, 5),
            member(MemberChange::Join),
            member(MemberChange::Leave),
            publication("a", None, 0),
            publication("a", new, 6),
        ] {
            assert!(batcher.add(item).is_none());
        }
        let shape = |batch: Batch| {
            let first = batch.first().map_or(0, |position| position.offset);
            format!("{} {first} {}+{}", batch.channel, batch.publications().len(), batch.members())
        };
        let expected =
            ["a 1 2+0", "b 0 2+0", "a 4 1+0", "a 5 1+0", "a 0 0+2", "a 0 1+0", "a 6 1+0"];
        assert_eq!(batcher.finish().map(shape).collect::<Vec<_>>(), expected);
        assert_eq!(batcher.bytes(), 0);
    }
}
