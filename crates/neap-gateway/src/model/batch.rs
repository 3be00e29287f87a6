//! One channel's items for a loop in one round. They are encoded once for all subscribers.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use neap_engine::{Item, MemberChange, Position};
use neap_protocol::{ClientInfo, Join, Leave, Publication, Push, Reply};
use parking_lot::Mutex;

use super::format::{Format, Frames};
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
    members: Vec<(MemberChange, Arc<ClientInfo>)>,
    bytes: usize,
    frames: Encoded,
    /// The same for subscribers who have a [`View`]. A view that leaves nothing has `None`.
    viewed: OnceLock<Box<Mutex<Viewed>>>,
}

/// The number in the key is how many publications are left out at the start.
type Viewed = HashMap<(Format, ViewKey, usize), Option<Arc<Frames>>>;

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
        let (publications, members, frames, viewed) = Default::default();
        Self { channel, first: None, publications, members, bytes: 0, frames, viewed }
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

    /// The approximate size of the encoded batch.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The whole batch, ready to be written.
    ///
    /// `compresses` is the node's setting, and so the same in every call.
    pub(crate) fn frames(&self, format: Format, compresses: bool) -> &Frames {
        self.frames.get_or_insert(format, || {
            let frames = Frames::new(format, self.bytes, self.replies());
            if compresses { frames.with_deflate() } else { frames }
        })
    }

    /// All but the first `known` publications, as `view` shows them.
    pub(crate) fn frames_in(
        &self,
        view: &View,
        known: usize,
        format: Format,
        compresses: bool,
    ) -> Option<Arc<Frames>> {
        let encode = || {
            let shown = view.apply(&self.publications[known..], format.encoding());
            let push =
                |it| Reply::default().push(Push::default().channel(&*self.channel).r#pub(it));
            (!shown.is_empty()).then(|| {
                let frames = Frames::new(format, 0, shown.into_iter().map(push).collect());
                Arc::new(if compresses { frames.with_deflate() } else { frames })
            })
        };
        let mut viewed = self.viewed.get_or_init(Box::default).lock();
        viewed.entry((format, view.key(), known)).or_insert_with(encode).clone()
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

    pub(crate) fn kind(&self) -> BatchKind {
        if self.members.is_empty() { BatchKind::Publications } else { BatchKind::Members }
    }

    pub(crate) fn is_continued_by(&self, item: &Item) -> bool {
        let Item::Publication(_, epoch, next) = item else {
            return matches!(item, Item::Member(..)) && !self.members.is_empty();
        };
        let follows = |last: &Arc<Publication>| epoch.is_none() || next.offset == last.offset + 1;
        *epoch == self.first.map(|first| first.epoch)
            && self.publications.last().is_some_and(follows)
    }

    pub(crate) fn push(&mut self, item: Item) {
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
            | Item::Barrier { .. } => {
                unreachable!("they belong to no channel")
            }
        }
    }
}
