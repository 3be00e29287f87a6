//! One channel's position and history.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use neap_protocol::{Error, Publication, StreamPosition};
use tokio::time::Instant;

use super::{after, heap};
use crate::digest::Digest;
use crate::{Epoch, HistoryQuery, Position, Result, Retention, publication_bytes};

/// A publication's version, and the digest of its version epoch if it names one.
#[derive(Debug, Clone, Copy)]
pub(super) struct Version(pub(super) u64, pub(super) Option<Digest>);

#[derive(Debug, Clone)]
pub(super) struct Stream {
    pub(super) top: Position,
    /// `None` for a subscribed channel without history, as most personal ones are.
    details: Option<Box<Details>>,
}

#[derive(Debug, Clone, Default)]
struct Details {
    /// The publications, each with when it was stored. The offsets are consecutive, and the last is
    /// the top.
    log: VecDeque<(Instant, Arc<Publication>)>,
    /// The memory that the log's publications take.
    bytes: usize,
    ttl: Duration,
    version: Option<Version>,
    /// When the position may be forgotten, if the channel has no subscriber.
    lease: Option<Instant>,
}

/// What the table of streams keeps track of for one.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Summary {
    /// When the oldest publication was stored.
    pub(super) oldest: Option<Instant>,
    /// When the oldest publication expires.
    pub(super) expiry: Option<Instant>,
    /// When to forget a stream that has neither publications nor subscribers.
    pub(super) end: Option<Instant>,
    /// Nothing was ever published to it.
    pub(super) is_blank: bool,
    /// What counts towards `engine.max_history`.
    pub(super) bytes: usize,
}

impl Stream {
    pub(super) fn new(epoch: Epoch) -> Self {
        Self { top: Position { epoch, offset: 0 }, details: None }
    }

    /// A stream that continues from `top`, and has no subscriber.
    pub(super) fn resume(top: Position, version: Option<Version>, lease: Instant) -> Self {
        Self {
            top,
            details: Some(Box::new(Details { version, lease: Some(lease), ..Details::default() })),
        }
    }

    /// A copy without the publications up to `copied`.
    pub(super) fn after(&self, copied: Option<Position>, lease: Instant) -> Self {
        let copied = copied.filter(|at| at.epoch == self.top.epoch).map_or(0, |at| at.offset);
        let known = copied.clamp(self.forgotten(), self.top.offset);
        let mut copy = Self::resume(Position { offset: known, ..self.top }, self.version(), lease);
        copy.extend(self, known);
        copy
    }

    /// Puts the publications of `earlier` in front of its own if they lead up to them, and then keeps
    /// the last `length`.
    pub(super) fn prepend(self, earlier: Option<Self>, length: usize) -> Self {
        let start = Position { offset: self.forgotten(), ..self.top };
        let Some(mut whole) = earlier.filter(|earlier| earlier.top == start) else { return self };
        whole.extend(&self, start.offset);
        whole.set_lease(self.lease());
        whole.details.get_or_insert_default().version = self.version();
        while whole.log_len() > length && whole.drop_oldest() {}
        whole
    }

    /// Appends the publications that `other` has above `offset`.
    fn extend(&mut self, other: &Self, offset: u64) {
        let retention = Retention { size: usize::MAX, ttl: other.ttl() };
        for (stored, publication) in other.log().skip((offset - other.forgotten()) as usize) {
            self.append(Publication::clone(publication), None, retention, *stored);
        }
    }

    /// The publications, oldest first, each with when it was stored.
    pub(super) fn log(&self) -> impl ExactSizeIterator<Item = &(Instant, Arc<Publication>)> {
        self.details.as_ref().map(|details| details.log.iter()).unwrap_or_default()
    }

    /// How long each publication is kept.
    pub(super) fn ttl(&self) -> Duration {
        self.details
            .as_ref()
            .filter(|details| !details.log.is_empty())
            .map_or(Duration::ZERO, |it| it.ttl)
    }

    pub(super) fn version(&self) -> Option<Version> {
        self.details.as_ref().and_then(|details| details.version)
    }

    pub(super) fn lease(&self) -> Option<Instant> {
        self.details.as_ref().and_then(|details| details.lease)
    }

    /// A subscribed channel with only a position counts as zero bytes, since that memory belongs to
    /// the subscription.
    pub(super) fn summary(&self, name: &str) -> Summary {
        const FIXED: usize = heap::tree_entry::<(Arc<str>, Stream)>()
            + 2 * heap::tree_entry::<(Instant, Arc<str>)>()
            + heap::block(size_of::<Details>());
        let Some(details) = &self.details else { return Summary::default() };
        let oldest = details.log.front().map(|&(stored, _)| stored);
        let log = heap::block(details.log.capacity() * size_of::<(Instant, Arc<Publication>)>());
        Summary {
            oldest,
            expiry: oldest.map(|stored| after(stored, details.ttl)),
            end: details.lease.filter(|_| oldest.is_none()),
            is_blank: self.top.offset == 0,
            bytes: FIXED + heap::block(heap::ARC + name.len()) + log + details.bytes,
        }
    }

    pub(super) fn set_lease(&mut self, lease: Option<Instant>) {
        if lease.is_some() || self.details.is_some() {
            self.details.get_or_insert_default().lease = lease;
        }
    }

    /// Gives back memory that is no longer needed.
    pub(super) fn shrink(&mut self) {
        let Some(details) = &mut self.details else { return };
        if details.log.is_empty() && details.version.is_none() && details.lease.is_none() {
            self.details = None;
        } else if details.log.len() <= details.log.capacity() / 4 {
            details.log.shrink_to(2 * details.log.len());
        }
    }

    pub(super) fn has_seen(&self, Version(number, epoch): Version) -> bool {
        let stored = self.version();
        stored.is_some_and(|stored| number <= stored.0 && (epoch.is_none() || epoch == stored.1))
    }

    pub(super) fn append(
        &mut self,
        publication: Publication,
        version: Option<Version>,
        retention: Retention,
        now: Instant,
    ) -> Arc<Publication> {
        // Room is made first, or a full log would double for nothing.
        while self.log_len() >= retention.size && self.drop_oldest() {}
        self.top.offset += 1;
        let publication = Arc::new(publication.offset(self.top.offset));
        let details = self.details.get_or_insert_default();
        details.ttl = retention.ttl;
        details.version = version.or(details.version);
        details.bytes += heap::publication(&publication);
        details.log.push_back((now, Arc::clone(&publication)));
        publication
    }

    /// Drops the oldest publication, and returns whether there was one.
    pub(super) fn drop_oldest(&mut self) -> bool {
        let Some(details) = &mut self.details else { return false };
        let oldest = details.log.pop_front();
        oldest.inspect(|(_, publication)| details.bytes -= heap::publication(publication)).is_some()
    }

    pub(super) fn drop_expired(&mut self, now: Instant) {
        while let Some(details) = &self.details
            && details.log.front().is_some_and(|&(stored, _)| after(stored, details.ttl) <= now)
        {
            self.drop_oldest();
        }
    }

    /// All publications after `since`, or `None` if some are gone or they exceed `max_bytes`.
    pub(super) fn recover(
        &self,
        since: &StreamPosition,
        max_bytes: usize,
    ) -> Option<Vec<Publication>> {
        let whole = self.top.epoch.accepts(&since.epoch)
            && (self.forgotten()..=self.top.offset).contains(&since.offset);
        whole.then(|| copy(self.between(since.offset, self.top.offset), max_bytes)).flatten()
    }

    pub(super) fn read(&self, query: &HistoryQuery) -> Result<Vec<Publication>> {
        let HistoryQuery { since, limit, reverse, max_bytes, .. } = query;
        let offset = match since {
            Some(since) if *reverse && since.offset == 0 => return Err(Error::bad_request()),
            Some(since) if !self.top.epoch.accepts(&since.epoch) => {
                return Err(Error::unrecoverable_position());
            }
            since => since.as_ref().map(|since| since.offset),
        };
        let found = if *reverse {
            let last = offset.map_or(u64::MAX, |offset| offset - 1);
            copy(self.between(0, last).rev().take(*limit), *max_bytes)
        } else {
            copy(self.between(offset.unwrap_or(0), u64::MAX).take(*limit), *max_bytes)
        };
        found.ok_or_else(Error::limit_exceeded)
    }

    fn log_len(&self) -> usize {
        self.details.as_ref().map_or(0, |details| details.log.len())
    }

    /// The last offset that is no longer in the log.
    fn forgotten(&self) -> u64 {
        self.top.offset - self.log_len() as u64
    }

    /// What the log has of the offsets above `since`, up to and including `last`.
    fn between(
        &self,
        since: u64,
        last: u64,
    ) -> impl DoubleEndedIterator<Item = &Publication> + Clone {
        let forgotten = self.forgotten();
        let index = |offset: u64| (offset.clamp(forgotten, self.top.offset) - forgotten) as usize;
        let range = index(since)..index(last);
        let entries = self.details.iter().flat_map(move |details| details.log.range(range.clone()));
        entries.map(|(_, publication)| &**publication)
    }
}

/// Copies the publications, unless they take more than `max_bytes`.
fn copy<'a>(
    publications: impl Iterator<Item = &'a Publication> + Clone,
    max_bytes: usize,
) -> Option<Vec<Publication>> {
    let mut sizes = publications.clone().map(publication_bytes);
    sizes.try_fold(max_bytes, usize::checked_sub).map(|_| publications.cloned().collect())
}
