//! Groups what reaches a loop in one round by channel, to be encoded once for all subscribers.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use neap_protocol::{ClientInfo, Join, Leave, Publication, Push, Reply};

use super::Event;
use super::format::{Format, Frames};
use neap_engine::{Item, MemberChange, Position};

/// News of one channel: publications with consecutive offsets, or publications without offsets, or
/// joins and leaves, or only where its top is.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) channel: Arc<str>,
    /// That of the first publication, or of the next one if the batch only tells the top.
    first: Option<Position>,
    publications: Vec<Arc<Publication>>,
    members: Vec<(MemberChange, Arc<ClientInfo>)>,
    bytes: usize,
    /// By [`Format`].
    frames: [OnceLock<Frames>; 3],
}

impl Batch {
    fn new(channel: Arc<str>) -> Self {
        let (publications, members) = (Vec::new(), Vec::new());
        Self { channel, first: None, publications, members, bytes: 0, frames: Default::default() }
    }

    #[cfg(test)]
    pub(crate) fn of(
        channel: Arc<str>,
        epoch: Option<neap_engine::Epoch>,
        list: Vec<Publication>,
    ) -> Self {
        let mut batch = Self::new(Arc::clone(&channel));
        for publication in list {
            batch.push(Item::Publication(Arc::clone(&channel), epoch, Arc::new(publication)));
        }
        batch
    }

    #[cfg(test)]
    pub(crate) fn of_top(channel: Arc<str>, top: Position) -> Self {
        let mut batch = Self::new(Arc::clone(&channel));
        batch.push(Item::Top(channel, top));
        batch
    }

    /// Where the publications begin, if they have positions.
    pub(crate) fn first(&self) -> Option<Position> {
        self.first
    }

    /// Empty in a batch of joins and leaves.
    pub(crate) fn publications(&self) -> &[Arc<Publication>] {
        &self.publications
    }

    /// About what it takes to send.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The whole batch, ready to be written.
    pub(super) fn frames(&self, format: Format) -> &Frames {
        self.frames[format as usize].get_or_init(|| Frames::new(format, self.bytes, self.replies()))
    }

    fn replies(&self) -> Vec<Reply> {
        let blank = || Push::default().channel(self.channel.to_string());
        let publications = self
            .publications
            .iter()
            .map(|publication| blank().r#pub(Publication::clone(publication)));
        let members = self.members.iter().map(|(change, info)| {
            let info = Some(ClientInfo::clone(info));
            match change {
                MemberChange::Join => blank().join(Join::default().info(info)),
                MemberChange::Leave => blank().leave(Leave::default().info(info)),
            }
        });
        let reply = |push| Reply::default().push(push);
        publications.chain(members).map(reply).collect()
    }

    pub(super) fn event(self: &Arc<Self>) -> Event {
        let event = if self.members.is_empty() { Event::Publications } else { Event::Members };
        event(Arc::clone(self))
    }

    fn is_continued_by(&self, item: &Item) -> bool {
        let Item::Publication(_, epoch, next) = item else {
            return matches!(item, Item::Member(..)) && !self.members.is_empty();
        };
        let follows = |last: &Arc<Publication>| epoch.is_none() || next.offset == last.offset + 1;
        *epoch == self.first.map(|first| first.epoch)
            && self.publications.last().is_some_and(follows)
    }

    fn push(&mut self, item: Item) {
        self.bytes += item.bytes();
        match item {
            Item::Publication(_, epoch, publication) => {
                let position = epoch.map(|epoch| Position { epoch, offset: publication.offset });
                self.first = self.first.or(position);
                self.publications.push(publication);
            }
            Item::Top(_, top) => self.first = Some(Position { offset: top.offset + 1, ..top }),
            Item::Member(_, change, info) => self.members.push((change, info)),
            Item::UserCommand(_)
            | Item::StatsQuery(_)
            | Item::ConnectionsQuery(_)
            | Item::Mark { .. } => {
                unreachable!("they belong to no channel")
            }
        }
    }
}

/// The batches of one round, while they are being filled.
#[derive(Debug, Default)]
pub(super) struct Batcher {
    /// In the order of their first items.
    batches: Vec<Batch>,
    /// Each channel's latest.
    places: HashMap<Arc<str>, usize>,
    bytes: usize,
}

impl Batcher {
    /// Gives back an item that belongs to no channel.
    pub(super) fn add(&mut self, item: Item) -> Option<Item> {
        let (Item::Publication(channel, ..) | Item::Top(channel, _) | Item::Member(channel, ..)) =
            &item
        else {
            return Some(item);
        };
        let place = self.places.entry(Arc::clone(channel)).or_insert(usize::MAX);
        if !self.batches.get(*place).is_some_and(|batch| batch.is_continued_by(&item)) {
            *place = self.batches.len();
            self.batches.push(Batch::new(Arc::clone(channel)));
        }
        self.bytes += item.bytes();
        self.batches[*place].push(item);
        None
    }

    /// About what this round takes to send.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn finish(&mut self) -> impl Iterator<Item = Batch> {
        self.bytes = 0;
        self.places.clear();
        self.batches.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use neap_engine::Epoch;

    fn publication(channel: &str, epoch: Option<Epoch>, offset: u64) -> Item {
        let publication = Publication::default().data("1").offset(offset);
        Item::Publication(channel.into(), epoch, Arc::new(publication))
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
            format!(
                "{} {first} {}+{}",
                batch.channel,
                batch.publications.len(),
                batch.members.len()
            )
        };
        let expected =
            ["a 1 2+0", "b 0 2+0", "a 4 1+0", "a 5 1+0", "a 0 0+2", "a 0 1+0", "a 6 1+0"];
        assert_eq!(batcher.finish().map(shape).collect::<Vec<_>>(), expected);
        assert_eq!(batcher.bytes(), 0);
    }
}
