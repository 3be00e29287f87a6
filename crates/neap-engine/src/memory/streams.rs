//! A table of streams, which knows what expires next and what should be evicted next.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::after;
use super::stream::{Stream, Summary};
use crate::{Epoch, Position, Retention};

/// How long the position of a channel without subscribers outlives its last use,
pub(super) const POSITION_TTL: Duration = Duration::from_hours(30 * 24);

/// and the least for one that nothing was ever published to: any client can make those.
pub(super) const BLANK_POSITION_TTL: Duration = Duration::from_hours(1);

fn new_lease(stream: &Stream, blank_ttl: Duration, now: Instant) -> Instant {
    after(now, if stream.top.offset == 0 { blank_ttl } else { POSITION_TTL })
}

/// Channels in the order of one time each.
#[derive(Debug, Default)]
struct Schedule(BTreeSet<(Instant, Arc<str>)>);

impl Schedule {
    fn update(&mut self, name: &Arc<str>, from: Option<Instant>, to: Option<Instant>) {
        if from != to {
            if let Some(from) = from {
                self.0.remove(&(from, Arc::clone(name)));
            }
            self.0.extend(to.map(|to| (to, Arc::clone(name))));
        }
    }

    fn next(&self) -> Option<Instant> {
        self.0.first().map(|&(time, _)| time)
    }

    fn first(&self) -> Option<Arc<str>> {
        self.0.first().map(|(_, name)| Arc::clone(name))
    }

    fn due(&self, now: Instant) -> Option<Arc<str>> {
        self.next().filter(|&time| time <= now).and_then(|_| self.first())
    }
}

/// The sum of the streams' [`Summary`]s.
#[derive(Debug, Default)]
struct Index {
    oldest: Schedule,
    expiries: Schedule,
    ends: Schedule,
    bytes: usize,
    /// The same two for the blank streams alone.
    blank_ends: Schedule,
    blank_bytes: usize,
}

impl Index {
    fn update(&mut self, name: &Arc<str>, from: Summary, to: Summary) {
        self.oldest.update(name, from.oldest, to.oldest);
        self.expiries.update(name, from.expiry, to.expiry);
        self.ends.update(name, from.end, to.end);
        self.bytes = self.bytes + to.bytes - from.bytes;
        let [from, to] = [from, to].map(|it| if it.is_blank { it } else { Summary::default() });
        self.blank_ends.update(name, from.end, to.end);
        self.blank_bytes = self.blank_bytes + to.bytes - from.bytes;
    }
}

/// What can be evicted, from the first to go to the last.
#[derive(Debug, Clone, Copy)]
pub(super) enum Evictable {
    /// Any client can make these, and they must not push out everybody's history.
    BlankPosition,
    Publication,
    Position,
}

#[derive(Debug)]
pub(super) struct Streams {
    streams: BTreeMap<Arc<str>, Stream>,
    index: Index,
    /// It grows to the longest `history_ttl`, for which any client may count on recovering.
    blank_ttl: Duration,
    epochs: fastrand::Rng,
    /// The channels that were used since a successor got a copy, each with its top before that.
    pub(super) journal: Option<BTreeMap<Arc<str>, Option<Position>>>,
}

impl Default for Streams {
    fn default() -> Self {
        // The system's randomness, so that no restart repeats an epoch.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self {
            streams: BTreeMap::new(),
            index: Index::default(),
            blank_ttl: BLANK_POSITION_TTL,
            epochs: fastrand::Rng::with_seed(high ^ low),
            journal: None,
        }
    }
}

impl Streams {
    /// Like [`visit`](Self::visit), but gives a channel that has no stream one with a new epoch.
    pub(super) fn open<T>(
        &mut self,
        channel: &Arc<str>,
        retention: Retention,
        subscribed: bool,
        now: Instant,
        work: impl FnOnce(&mut Stream) -> T,
    ) -> T {
        self.blank_ttl = self.blank_ttl.max(retention.ttl);
        let mut work = Some(work);
        let mut visit = |this: &mut Self| {
            this.visit(channel, subscribed, now, |stream| work.take().map(|work| work(stream)))
        };
        let output = visit(self).or_else(|| {
            self.streams.insert(Arc::clone(channel), Stream::new(Epoch::random(&mut self.epochs)));
            visit(self)
        });
        output.flatten().expect("the stream was there, or has just begun")
    }

    /// Uses the channel's stream, if it has one. That renews its position's lease.
    pub(super) fn visit<T>(
        &mut self,
        channel: &str,
        subscribed: bool,
        now: Instant,
        work: impl FnOnce(&mut Stream) -> T,
    ) -> Option<T> {
        if let Some(journal) = &mut self.journal {
            let top = || self.streams.get(channel).map(|stream| stream.top);
            journal.entry(channel.into()).or_insert_with(top);
        }
        let blank_ttl = self.blank_ttl;
        self.edit(channel, |stream| {
            stream.drop_expired(now);
            let output = work(stream);
            stream.set_lease((!subscribed).then(|| new_lease(stream, blank_ttl, now)));
            output
        })
    }

    /// What counts towards `engine.max_history`.
    pub(super) fn bytes(&self) -> usize {
        self.index.bytes
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &Stream)> {
        self.streams.iter()
    }

    pub(super) fn get(&self, channel: &str) -> Option<&Stream> {
        self.streams.get(channel)
    }

    /// Leaves the index of `copy` out, so nothing in it would ever expire.
    pub(super) fn copy_for_writing(&self, copy: &mut Self) {
        copy.blank_ttl = copy.blank_ttl.max(self.blank_ttl);
        copy.streams.extend(self.streams.clone());
    }

    /// Ends the journal. Copies what each channel in it has gained, and notes its history's length.
    pub(super) fn copy_changes(
        &mut self,
        copy: &mut Self,
        lengths: &mut BTreeMap<String, u64>,
        now: Instant,
    ) {
        for (channel, copied) in self.journal.take().unwrap_or_default() {
            let stream = self.get(&channel);
            lengths.insert(channel.to_string(), stream.map_or(0, |it| it.log().len() as u64));
            if let Some(stream) = stream {
                copy.restore(channel, stream.after(copied, self.lease_of(stream, now)), now);
            }
        }
    }

    pub(super) fn into_streams(self) -> impl Iterator<Item = (Arc<str>, Stream)> {
        self.streams.into_iter()
    }

    /// Replaces a stream with a later part of it. See [`Stream::prepend`].
    pub(super) fn continue_with(
        &mut self,
        channel: &Arc<str>,
        later: Stream,
        length: usize,
        now: Instant,
    ) {
        let whole = later.prepend(self.remove(channel), length);
        self.restore(Arc::clone(channel), whole, now);
    }

    pub(super) fn remove(&mut self, channel: &str) -> Option<Stream> {
        let (name, stream) = self.streams.remove_entry(channel)?;
        self.index.update(&name, stream.summary(&name), Summary::default());
        Some(stream)
    }

    /// The stream's lease, or the one that it would get if its subscribers left `now`.
    pub(super) fn lease_of(&self, stream: &Stream, now: Instant) -> Instant {
        stream.lease().unwrap_or_else(|| new_lease(stream, self.blank_ttl, now))
    }

    /// Adds a stream of an earlier process, as far as it has not expired. Returns
    /// false if the channel has one already.
    pub(super) fn restore(&mut self, channel: Arc<str>, stream: Stream, now: Instant) -> bool {
        if self.streams.contains_key(&channel) {
            return false;
        }
        self.index.update(&channel, Summary::default(), stream.summary(&channel));
        self.streams.insert(channel, stream);
        while self.expire_one(now) {}
        true
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.index.expiries.next().into_iter().chain(self.index.ends.next()).min()
    }

    /// Returns whether there was a publication or a position to forget.
    pub(super) fn expire_one(&mut self, now: Instant) -> bool {
        self.drop_one(self.index.expiries.due(now), self.index.ends.due(now))
    }

    /// What should go next, and its place among its kind. Blank positions go first while they take
    /// more than `blank_share`.
    pub(super) fn next_eviction(&self, blank_share: usize) -> Option<(Evictable, Instant)> {
        let Index { blank_ends, blank_bytes, oldest, ends, .. } = &self.index;
        let blank = blank_ends.next().filter(|_| *blank_bytes > blank_share);
        (blank.map(|time| (Evictable::BlankPosition, time)))
            .or_else(|| Some((Evictable::Publication, oldest.next()?)))
            .or_else(|| Some((Evictable::Position, ends.next()?)))
    }

    /// Returns whether there was something to evict.
    pub(super) fn evict_one(&mut self, blank_share: usize) -> bool {
        match self.next_eviction(blank_share) {
            Some((Evictable::BlankPosition, _)) => {
                self.drop_one(None, self.index.blank_ends.first())
            }
            _ => self.drop_one(self.index.oldest.first(), self.index.ends.first()),
        }
    }

    /// Drops the oldest publication of the one channel, or else the position of the other.
    fn drop_one(&mut self, publication: Option<Arc<str>>, position: Option<Arc<str>>) -> bool {
        if let Some(channel) = publication {
            return self.edit(&channel, Stream::drop_oldest).is_some();
        }
        position.and_then(|channel| self.remove(&channel)).is_some()
    }

    fn edit<T>(&mut self, channel: &str, work: impl FnOnce(&mut Stream) -> T) -> Option<T> {
        // Unlike `get_mut`, a range gives the table's own copy of the name, for the index to share.
        let from = (Bound::Included(channel), Bound::Unbounded);
        let found = self.streams.range_mut::<str, _>(from).next();
        let (name, stream) = found.filter(|(name, _)| &***name == channel)?;
        let before = stream.summary(name);
        let output = work(stream);
        stream.shrink();
        self.index.update(name, before, stream.summary(name));
        Some(output)
    }
}
