//! How far one channel's subscribers have been served, and what waits while a gap is filled.

use std::sync::Arc;

use neap_protocol::Publication;
use tokio::sync::OwnedSemaphorePermit;

use crate::{Item, Marks, Position};

/// Tells one gap from all others.
pub(super) type GapId = u64;

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// Subscribers have had everything up to here. A channel without history has none.
    position: Option<Position>,
    /// Messages up to this offset were fetched from history, and are repeats.
    fetched: u64,
    /// The number that the node has given to the channel's latest message.
    pub(super) last_message: u64,
    pub(super) last_gap: GapId,
    catch_up: Option<Box<CatchUp>>,
}

/// Messages may be missing, and history has yet to show which.
#[derive(Debug)]
struct CatchUp {
    is_reading: bool,
    /// The messages that have come since, each with its share of the room for all such.
    held: Vec<(Item, OwnedSemaphorePermit)>,
    /// A message was dropped for lack of that room.
    has_dropped: bool,
    /// The node counts the channels that are catching up by these references.
    _counted: Arc<()>,
}

/// What to do with a message.
#[derive(Debug)]
pub(super) enum Verdict {
    Deliver(Item),
    /// It is the first to wait for the catch-up, which is therefore urgent.
    FirstHeld,
    Nothing,
}

fn position_of(item: &Item) -> Option<Position> {
    match item {
        Item::Publication(_, Some(epoch), it, _) => {
            Some(Position { epoch: *epoch, offset: it.offset })
        }
        Item::Top(_, top) => Some(*top),
        _ => None,
    }
}

impl Progress {
    pub(super) fn position(&self) -> Option<Position> {
        self.position
    }

    /// Notes where a subscriber has begun, unless the position is known. Returns whether it did.
    pub(super) fn begin_at(&mut self, position: Position) -> bool {
        let is_unknown = self.position.is_none();
        self.position.get_or_insert(position);
        is_unknown
    }

    /// Notes where a predecessor's subscribers stand, unless others are further behind.
    pub(super) fn go_back_to(&mut self, position: Position) {
        if self.position.is_none_or(|known| position.offset < known.offset) {
            self.position = Some(position);
        }
    }

    /// Returns whether history must be read.
    pub(super) fn note_gap(&mut self, gap: GapId, counted: &Arc<()>) -> bool {
        self.last_gap = gap;
        if self.position.is_some() {
            let (held, _counted) = (Vec::new(), Arc::clone(counted));
            let new = || CatchUp { is_reading: false, held, has_dropped: false, _counted }.into();
            self.catch_up.get_or_insert_with(new).is_reading = false;
        }
        self.position.is_some()
    }

    /// Returns where to read from, unless no read is due.
    pub(super) fn begin_read(&mut self) -> Option<Position> {
        self.catch_up.as_mut().filter(|it| !it.is_reading)?.is_reading = true;
        self.position
    }

    /// During a catch-up, only the very next publication passes: nothing can be missing before it.
    pub(super) fn take(
        &mut self,
        item: Item,
        reserve: impl FnOnce(&Item) -> Option<OwnedSemaphorePermit>,
    ) -> Verdict {
        let next = self.position.map(|it| Position { offset: it.offset + 1, ..it });
        let Some(catch_up) = self.catch_up.as_mut().filter(|catch_up| {
            !catch_up.held.is_empty() || catch_up.has_dropped || position_of(&item) != next
        }) else {
            return if self.advance(&item) { Verdict::Deliver(item) } else { Verdict::Nothing };
        };
        let is_first = catch_up.held.is_empty() && !catch_up.has_dropped;
        match reserve(&item).filter(|_| !catch_up.has_dropped) {
            Some(room) => catch_up.held.push((item, room)),
            None => catch_up.has_dropped = true,
        }
        if is_first { Verdict::FirstHeld } else { Verdict::Nothing }
    }

    /// Merges what history had up to `top` with what was held. Returns the items to deliver, and
    /// whether messages are missing after them.
    ///
    /// If history lacked something, the sessions see that from the offsets, or from the last item.
    pub(super) fn end_catch_up(
        &mut self,
        channel: &Arc<str>,
        top: Position,
        missed: Vec<Publication>,
    ) -> (Vec<Item>, bool) {
        let (Some(catch_up), Some(known)) = (self.catch_up.take(), self.position) else {
            return (Vec::new(), false);
        };
        let is_new = |it: &Publication| top.epoch != known.epoch || it.offset > known.offset;
        let mut missed = missed.into_iter().filter(is_new).peekable();
        let mut items = Vec::new();
        let mut fill = |items: &mut Vec<Item>, before: u64| {
            while let Some(publication) = missed.next_if(|it| it.offset < before) {
                let epoch = Some(top.epoch);
                let marks = Marks::default();
                items.push(Item::Publication(
                    Arc::clone(channel),
                    epoch,
                    publication.into(),
                    marks,
                ));
            }
            missed.next_if(|it| it.offset == before);
        };
        let offset_of =
            |item: &Item| Some(position_of(item).filter(|it| it.epoch == top.epoch)?.offset);
        fill(&mut items, catch_up.held.iter().find_map(|it| offset_of(&it.0)).unwrap_or(u64::MAX));
        for (item, _room) in catch_up.held {
            offset_of(&item).inspect(|&offset| fill(&mut items, offset));
            items.push(item);
        }
        fill(&mut items, u64::MAX);
        // In a migration, the former master's last publications may come after the new one's first.
        let mut last: Option<Position> = None;
        items.retain(|item| {
            if let (Item::Publication(..), Some(position)) = (item, position_of(item)) {
                if last.is_some_and(|it| it.epoch == position.epoch && position.offset <= it.offset)
                {
                    return false;
                }
                last = Some(position);
            }
            self.advance(item)
        });

        let reached = self.position.unwrap_or(known);
        // A third epoch has begun since the read, and has been announced.
        if reached.epoch == top.epoch || reached.epoch == known.epoch {
            if reached.epoch != top.epoch || reached.offset < top.offset {
                items.push(Item::Top(Arc::clone(channel), top));
                self.position = Some(top);
            }
            self.fetched = top.offset;
        }
        (items, catch_up.has_dropped)
    }

    /// Returns whether the item is news.
    fn advance(&mut self, item: &Item) -> bool {
        let Some(position) = position_of(item) else { return true };
        if self.position.is_none_or(|known| known.epoch != position.epoch) {
            self.fetched = 0;
        } else if position.offset <= self.fetched {
            return false;
        }
        self.position = Some(position);
        true
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;

    use super::*;
    use crate::Epoch;

    fn at(offset: u64) -> Position {
        Position { epoch: Epoch::from_letters(*b"abcdefgh").unwrap(), offset }
    }

    /// Offset 0 stands for a publication without history, and a negative number for a top.
    fn number(item: &Item) -> i64 {
        let offset = position_of(item).map_or(0, |it| it.offset as i64);
        if matches!(item, Item::Top(..)) { -offset } else { offset }
    }

    /// What subscribers at offset 2 get, if `live` comes during a catch-up that reads `read`.
    fn delivered(live: &[u64], read: &[u64], top: u64, room: usize) -> (Vec<i64>, bool) {
        let (mut progress, channel) = (Progress::default(), Arc::from("c"));
        let (room, mut items) = (Arc::new(Semaphore::new(room)), Vec::new());
        progress.begin_at(at(2));
        progress.note_gap(1, &Arc::default());
        let publication = |&offset: &u64| Publication::default().offset(offset);
        for offset in live {
            let epoch = (*offset > 0).then_some(at(0).epoch);
            let item = Item::Publication(
                Arc::clone(&channel),
                epoch,
                publication(offset).into(),
                Marks::default(),
            );
            let verdict = progress.take(item, |_| Arc::clone(&room).try_acquire_owned().ok());
            if let Verdict::Deliver(item) = verdict {
                items.push(item);
            }
        }
        let missed = read.iter().map(publication).collect();
        let (rest, has_gap) = progress.end_catch_up(&channel, at(top), missed);
        (items.iter().chain(&rest).map(number).collect(), has_gap)
    }

    #[test]
    fn held_and_fetched_messages_are_merged_in_their_order() {
        assert_eq!(delivered(&[], &[], 2, 9), (vec![], false));
        assert_eq!(delivered(&[3, 4], &[3], 3, 0), (vec![3, 4], false));
        assert_eq!(delivered(&[5, 0, 6, 7], &[3, 4, 5, 6], 6, 9), (vec![3, 4, 5, 0, 6, 7], false));
        assert_eq!(delivered(&[0], &[3], 3, 9), (vec![3, 0], false));
    }

    #[test]
    fn what_a_former_master_delivers_late_is_not_repeated() {
        assert_eq!(delivered(&[5, 3, 0, 4, 6], &[3, 4, 5], 5, 9), (vec![3, 4, 5, 0, 6], false));
    }

    #[test]
    fn what_cannot_be_filled_is_shown_or_read_again() {
        assert_eq!(delivered(&[], &[], 9, 9), (vec![-9], false));
        assert_eq!(delivered(&[4, 5, 6], &[3, 4, 5], 5, 1), (vec![3, 4, 5], true));
    }
}
