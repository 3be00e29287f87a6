//! One channel's items for a loop in one round. They are encoded once for all subscribers.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use neap_engine::{Item, Marks, MemberChange, Position};
use neap_protocol::{ClientInfo, Encoding, Join, Leave, Publication, Push};
use parking_lot::Mutex;
use uuid::Uuid;

use super::format::Format;
use super::frames::Frames;
use super::view::{View, ViewKey};

/// What a batch holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BatchKind {
    Publications,
    /// Joins and leaves.
    Members,
}

/// One kind of item of one channel: publications with consecutive offsets, publications without
/// offsets, joins and leaves, or only the channel's top.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) channel: Arc<str>,
    /// The position of the first publication. In a batch with only the top, it is that of the next
    /// publication.
    first: Option<Position>,
    publications: Vec<Arc<Publication>>,
    /// The index of each publication that has marks, with those.
    marks: Vec<(usize, Marks)>,
    members: Vec<(MemberChange, Arc<ClientInfo>)>,
    bytes: usize,
    frames: Encoded,
    /// The same for each [`Variant`]. One that leaves nothing has `None`.
    variants: OnceLock<Box<Mutex<Variants>>>,
}

/// How one subscriber's copy of a batch differs from the batch itself.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Variant<'a> {
    /// How many publications are left out at the start.
    pub(crate) known: usize,
    /// The subscriber's id, if some of the publications exclude it.
    pub(crate) excluded: Option<Uuid>,
    pub(crate) view: Option<&'a View>,
    /// The number that stands for the channel, or zero if the pushes name it.
    pub(crate) channel_id: u32,
}

type Variants = HashMap<(Format, usize, Option<Uuid>, Option<ViewKey>, u32), Option<Arc<Frames>>>;

/// A batch in each format that a subscriber has needed. Most batches need one, which is inline.
#[derive(Debug, Default)]
struct Encoded {
    first: OnceLock<(Format, Frames)>,
    rest: OnceLock<Box<Encoded>>,
}

impl Encoded {
    fn get_or_insert(&self, format: Format, encode: impl Fn() -> Frames) -> &Frames {
        let mut list = self;
        loop {
            match list.first.get_or_init(|| (format, encode())) {
                (known, frames) if *known == format => return frames,
                _ => list = list.rest.get_or_init(Box::default),
            }
        }
    }
}

impl Batch {
    pub(crate) fn new(channel: Arc<str>) -> Self {
        let (publications, marks, members, frames, variants) = Default::default();
        Self { channel, first: None, publications, marks, members, bytes: 0, frames, variants }
    }

    #[cfg(test)]
    pub(crate) fn of(
        channel: Arc<str>,
        epoch: Option<neap_engine::Epoch>,
        list: Vec<Publication>,
    ) -> Self {
        let mut batch = Self::new(Arc::clone(&channel));
        for publication in list {
            batch.push(Item::Publication(
                Arc::clone(&channel),
                epoch,
                Arc::new(publication),
                Marks::default(),
            ));
        }
        batch
    }

    #[cfg(test)]
    pub(crate) fn of_top(channel: Arc<str>, top: Position) -> Self {
        let mut batch = Self::new(Arc::clone(&channel));
        batch.push(Item::Top(channel, top));
        batch
    }

    #[cfg(test)]
    pub(crate) fn members(&self) -> usize {
        self.members.len()
    }

    /// Where the publications begin, if they have positions.
    pub(crate) fn first(&self) -> Option<Position> {
        self.first
    }

    /// Empty in a batch of joins and leaves.
    pub(crate) fn publications(&self) -> &[Arc<Publication>] {
        &self.publications
    }

    pub(crate) fn marks(&self) -> &[(usize, Marks)] {
        &self.marks
    }

    /// The publications that are left once `variant` has left some out, before its view applies.
    pub(crate) fn publications_for(
        &self,
        Variant { known, excluded, .. }: Variant<'_>,
    ) -> Cow<'_, [Arc<Publication>]> {
        if excluded.is_none() {
            return self.publications[known..].into();
        }
        let is_excluded = |index| {
            let found = self.marks.binary_search_by_key(&index, |&(index, _)| index);
            found.is_ok_and(|at| self.marks[at].1.excluded == excluded)
        };
        let kept = (known..self.publications.len()).filter(|&index| !is_excluded(index));
        kept.map(|index| Arc::clone(&self.publications[index])).collect()
    }

    /// The approximate size of the encoded batch.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The whole batch, ready to be written.
    ///
    /// `compresses` is the node's setting, and so the same in every call.
    pub(crate) fn frames(&self, format: Format, compresses: bool) -> &Frames {
        self.frames.get_or_insert(format, || {
            self.encode(self.pushes(Variant::default(), format.encoding()), format, compresses)
        })
    }

    /// The same for a variant, which is also encoded once for all who share it.
    pub(crate) fn frames_of(
        &self,
        variant: Variant<'_>,
        format: Format,
        compresses: bool,
    ) -> Option<Arc<Frames>> {
        let encode = || {
            let pushes = self.pushes(variant, format.encoding());
            (!pushes.is_empty()).then(|| self.encode(pushes, format, compresses).into())
        };
        let key = (
            format,
            variant.known,
            variant.excluded,
            variant.view.map(View::key),
            variant.channel_id,
        );
        let mut variants = self.variants.get_or_init(Box::default).lock();
        variants.entry(key).or_insert_with(encode).clone()
    }

    fn encode(&self, pushes: Vec<Push>, format: Format, compresses: bool) -> Frames {
        let size_hint =
            self.bytes * pushes.len() / (self.publications.len() + self.members.len()).max(1);
        let frames = Frames::new(format, size_hint, pushes);
        if compresses { frames.with_deflate() } else { frames }
    }

    pub(crate) fn pushes(&self, variant: Variant<'_>, encoding: Encoding) -> Vec<Push> {
        let blank = || match variant.channel_id {
            0 => Push::default().channel(&*self.channel),
            id => Push::default().id(id.into()),
        };
        let new = self.publications_for(variant);
        let publications = match variant.view {
            Some(view) => view.apply(&new, encoding),
            None => new.iter().map(|it| Publication::clone(it)).collect(),
        };
        let members = self.members.iter().map(|(change, info)| {
            let info = Some(ClientInfo::clone(info));
            match change {
                MemberChange::Join => blank().join(Join::default().info(info)),
                MemberChange::Leave => blank().leave(Leave::default().info(info)),
            }
        });
        publications.into_iter().map(|it| blank().r#pub(it)).chain(members).collect()
    }

    pub(crate) fn kind(&self) -> BatchKind {
        if self.members.is_empty() { BatchKind::Publications } else { BatchKind::Members }
    }

    pub(crate) fn is_continued_by(&self, item: &Item) -> bool {
        let Item::Publication(_, epoch, next, _) = item else {
            return matches!(item, Item::Member(..)) && !self.members.is_empty();
        };
        let follows = |last: &Arc<Publication>| epoch.is_none() || next.offset == last.offset + 1;
        *epoch == self.first.map(|first| first.epoch)
            && self.publications.last().is_some_and(follows)
    }

    pub(crate) fn push(&mut self, item: Item) {
        self.bytes += item.bytes();
        match item {
            Item::Publication(_, epoch, publication, marks) => {
                if marks != Marks::default() {
                    self.marks.push((self.publications.len(), marks));
                }
                let position = epoch.map(|epoch| Position { epoch, offset: publication.offset });
                self.first = self.first.or(position);
                self.publications.push(publication);
            }
            Item::Top(_, top) => self.first = Some(Position { offset: top.offset + 1, ..top }),
            Item::Member(_, change, info) => self.members.push((change, info)),
            Item::StatusChange(_)
            | Item::Notice(_)
            | Item::UserCommand(_)
            | Item::StatsQuery(_)
            | Item::ConnectionsQuery(_)
            | Item::Barrier { .. } => {
                unreachable!("they belong to no channel")
            }
        }
    }
}
