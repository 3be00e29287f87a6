//! Every channel's stream, within `engine.max_history`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::after;
use super::stream::{Standing, Stream};
use crate::engine::{Epoch, Retention};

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

/// The sum of the streams' [`Standing`]s.
#[derive(Debug, Default)]
struct Ledger {
    oldest: Schedule,
    expiries: Schedule,
    ends: Schedule,
    bytes: usize,
    /// The same two for the blank streams alone.
    blank_ends: Schedule,
    blank_bytes: usize,
}

impl Ledger {
    fn update(&mut self, name: &Arc<str>, from: Standing, to: Standing) {
        self.oldest.update(name, from.oldest, to.oldest);
        self.expiries.update(name, from.expiry, to.expiry);
        self.ends.update(name, from.end, to.end);
        self.bytes = self.bytes + to.bytes - from.bytes;
        let [from, to] = [from, to].map(|it| if it.is_blank { it } else { Standing::default() });
        self.blank_ends.update(name, from.end, to.end);
        self.blank_bytes = self.blank_bytes + to.bytes - from.bytes;
    }
}

#[derive(Debug)]
pub(super) struct Streams {
    streams: BTreeMap<Arc<str>, Stream>,
    ledger: Ledger,
    pub(super) max_bytes: usize,
    /// It grows to the longest `history_ttl`, for which any client may count on recovering.
    blank_ttl: Duration,
    epochs: fastrand::Rng,
}

impl Streams {
    pub(super) fn new(max_bytes: usize) -> Self {
        // The system's randomness, so that no restart repeats an epoch.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self {
            streams: BTreeMap::new(),
            ledger: Ledger::default(),
            max_bytes,
            blank_ttl: BLANK_POSITION_TTL,
            epochs: fastrand::Rng::with_seed(high ^ low),
        }
    }

    /// Has blank positions last as long as a channel with `retention` may count on.
    pub(super) fn allow_for(&mut self, retention: Retention) {
        self.blank_ttl = self.blank_ttl.max(retention.ttl);
    }

    /// Gives a channel that has none a stream with a new epoch.
    pub(super) fn begin(&mut self, channel: &Arc<str>) {
        self.streams.insert(Arc::clone(channel), Stream::new(Epoch::random(&mut self.epochs)));
    }

    /// Uses the channel's stream, if it has one. That renews its position's lease.
    pub(super) fn visit<T>(
        &mut self,
        channel: &str,
        subscribed: bool,
        now: Instant,
        work: impl FnOnce(&mut Stream) -> T,
    ) -> Option<T> {
        let blank_ttl = self.blank_ttl;
        let output = self.edit(channel, |stream| {
            stream.drop_expired(now);
            let output = work(stream);
            stream.set_lease((!subscribed).then(|| new_lease(stream, blank_ttl, now)));
            output
        });
        while self.ledger.bytes > self.max_bytes && self.evict_one() {}
        output
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &Stream)> {
        self.streams.iter()
    }

    pub(super) fn get(&self, channel: &str) -> Option<&Stream> {
        self.streams.get(channel)
    }

    /// It has no ledger, so nothing in it would ever expire.
    pub(super) fn copy_for_writing(&self) -> Self {
        Self {
            streams: self.streams.clone(),
            blank_ttl: self.blank_ttl,
            ..Self::new(self.max_bytes)
        }
    }

    pub(super) fn into_streams(self) -> impl Iterator<Item = (Arc<str>, Stream)> {
        self.streams.into_iter()
    }

    /// Replaces a stream with a later part of it. See [`Stream::behind`].
    pub(super) fn continue_with(
        &mut self,
        channel: Arc<str>,
        later: Stream,
        length: usize,
        now: Instant,
    ) {
        let whole = later.behind(self.remove(&channel), length);
        self.restore(channel, whole, now);
    }

    pub(super) fn remove(&mut self, channel: &str) -> Option<Stream> {
        let (name, stream) = self.streams.remove_entry(channel)?;
        self.ledger.update(&name, stream.standing(&name), Standing::default());
        Some(stream)
    }

    /// The stream's lease, or the one that it would get if its subscribers left `now`.
    pub(super) fn lease_of(&self, stream: &Stream, now: Instant) -> Instant {
        stream.lease().unwrap_or_else(|| new_lease(stream, self.blank_ttl, now))
    }

    /// Adds a stream of an earlier process, as far as it has not expired and there is room. Returns
    /// false if the channel has one already.
    pub(super) fn restore(&mut self, channel: Arc<str>, stream: Stream, now: Instant) -> bool {
        if self.streams.contains_key(&channel) {
            return false;
        }
        self.ledger.update(&channel, Standing::default(), stream.standing(&channel));
        self.streams.insert(channel, stream);
        while self.expire_one(now) {}
        while self.ledger.bytes > self.max_bytes && self.evict_one() {}
        true
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.ledger.expiries.next().into_iter().chain(self.ledger.ends.next()).min()
    }

    /// Returns whether there was a publication or a position to forget.
    pub(super) fn expire_one(&mut self, now: Instant) -> bool {
        self.drop_one(self.ledger.expiries.due(now), self.ledger.ends.due(now))
    }

    fn evict_one(&mut self) -> bool {
        // Any client can make blank streams, and they must not push out everybody's history.
        if self.ledger.blank_bytes > self.max_bytes / 4 {
            return self.drop_one(None, self.ledger.blank_ends.first());
        }
        self.drop_one(self.ledger.oldest.first(), self.ledger.ends.first())
    }

    /// Drops the oldest publication of the one channel, or else the position of the other.
    fn drop_one(&mut self, publication: Option<Arc<str>>, position: Option<Arc<str>>) -> bool {
        if let Some(channel) = publication {
            return self.edit(&channel, Stream::drop_oldest).is_some();
        }
        position.and_then(|channel| self.remove(&channel)).is_some()
    }

    fn edit<T>(&mut self, channel: &str, work: impl FnOnce(&mut Stream) -> T) -> Option<T> {
        // Unlike `get_mut`, a range gives the table's own copy of the name, for the ledger to share.
        let from = (Bound::Included(channel), Bound::Unbounded);
        let found = self.streams.range_mut::<str, _>(from).next();
        let (name, stream) = found.filter(|(name, _)| &***name == channel)?;
        let before = stream.standing(name);
        let output = work(stream);
        stream.tidy();
        self.ledger.update(name, before, stream.standing(name));
        Some(output)
    }

    /// How many streams there are, and the bytes that they count for.
    #[cfg(test)]
    pub(super) fn size(&self) -> (usize, usize) {
        (self.streams.len(), self.ledger.bytes)
    }
}
