//! Reads from history what channels may have missed. Channels with waiting messages come first.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use neap_protocol::{Publication, StreamPosition};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::RedisStore;
use super::client::op;
use super::inbox::Inbound;
use super::names::tag;
use super::progress::GapId;
use super::streams::SLICE;
use crate::{Item, Position, Result, default_deadline};

/// The most that all channels together hold back. What is dropped beyond that is read again.
const MAX_HELD_BYTES: usize = 64 << 20;

/// The pause before a read that has failed is repeated.
const RETRY: Duration = Duration::from_millis(100);

/// How long a command waits for the channels that are catching up. Its sender waits 3 s.
const COMMAND_DELAY: Duration = Duration::from_millis(500);
const COMMAND_POLL: Duration = Duration::from_millis(5);

/// How often the positions of subscribed channels are touched, so that they do not expire.
const LEASE_INTERVAL: Duration = Duration::from_mins(20);

#[derive(Debug)]
pub(super) struct CatchUps {
    /// The channels whose messages wait. One that needs no read any more is skipped.
    urgent: Mutex<VecDeque<Arc<str>>>,
    /// The same for the channels that have been quiet since their gap.
    idle: Mutex<VecDeque<Arc<str>>>,
    queued: Notify,
    last_gap: AtomicU64,
    /// Each channel that is catching up holds a reference.
    counted: Arc<()>,
    room: Arc<Semaphore>,
}

/// What history had after a gap.
#[derive(Debug)]
pub(super) struct Fetched {
    channel: Arc<str>,
    gap: GapId,
    top: Position,
    /// It is empty also if history no longer had all of it.
    missed: Vec<Publication>,
}

impl CatchUps {
    pub(super) fn new() -> Self {
        let (urgent, idle, queued, last_gap, counted) = Default::default();
        Self {
            urgent,
            idle,
            queued,
            last_gap,
            counted,
            room: Semaphore::new(MAX_HELD_BYTES).into(),
        }
    }

    pub(super) fn are_done(&self) -> bool {
        Arc::strong_count(&self.counted) == 1
    }

    pub(super) fn reserve(&self, item: &Item) -> Option<OwnedSemaphorePermit> {
        let bytes = u32::try_from(size_of::<Item>() + item.bytes()).ok()?;
        Arc::clone(&self.room).try_acquire_many_owned(bytes).ok()
    }

    pub(super) fn hurry(&self, channel: Arc<str>) {
        self.urgent.lock().push_back(channel);
        self.queued.notify_one();
    }
}

impl RedisStore {
    /// Returns whether the channel has a position to catch up from.
    fn note_gap(&self, channel: &str) -> bool {
        let CatchUps { last_gap, counted, .. } = &self.catch_ups;
        let gap = last_gap.fetch_add(1, Relaxed) + 1;
        self.subscriptions.lock().progress(channel).is_some_and(|it| it.note_gap(gap, counted))
    }

    pub(super) fn begin_catch_ups(&self, mut channels: Vec<Arc<str>>) {
        channels.retain(|channel| self.note_gap(channel));
        self.catch_ups.idle.lock().extend(channels);
        self.catch_ups.queued.notify_one();
    }

    /// Returns the items to deliver. A read from before a later gap is of no use.
    pub(super) fn end_catch_up(&self, fetched: Fetched) -> (Arc<str>, Vec<Item>) {
        let Fetched { channel, gap, top, missed } = fetched;
        let (items, has_gap) = match self.subscriptions.lock().progress(&channel) {
            Some(progress) if progress.last_gap == gap => {
                progress.end_catch_up(&channel, top, missed)
            }
            _ => Default::default(),
        };
        if has_gap && self.note_gap(&channel) {
            self.catch_ups.hurry(Arc::clone(&channel));
        }
        (channel, items)
    }

    pub(super) async fn read_gaps(&self) {
        let (CatchUps { urgent, idle, queued, .. }, mut reads) =
            (&self.catch_ups, FuturesUnordered::new());
        loop {
            for (queue, limit) in [(urgent, 2 * SLICE), (idle, SLICE)] {
                while reads.len() < limit {
                    let Some(channel) = queue.lock().pop_front() else { break };
                    let mut subscriptions = self.subscriptions.lock();
                    let progress = subscriptions.progress(&channel);
                    let due = progress.and_then(|it| Some((it.begin_read()?, it.last_gap)));
                    reads.extend(due.map(|(since, gap)| self.read_gap(channel, since, gap)));
                }
            }
            tokio::select! {
                Some(()) = reads.next() => {}
                () = queued.notified() => {}
            }
            if reads.is_empty() {
                idle.lock().shrink_to_fit();
            }
        }
    }

    async fn read_gap(&self, channel: Arc<str>, since: Position, gap: GapId) {
        let is_current =
            || self.subscriptions.lock().progress(&channel).is_some_and(|it| it.last_gap == gap);
        while is_current() {
            let Ok((top, missed)) = self.read_since(&channel, since).await else {
                sleep(RETRY).await;
                continue;
            };
            let owner = self.topology().owner(self.slot_of_channel(&channel)).cloned();
            if let Some(connection) = owner.filter(|_| top != since).and_then(|it| it.connection())
            {
                // Joins and leaves from before the read must be held by then, to keep their places.
                _ = connection.round_trip().await;
            }
            self.inbox.push(Inbound::Fetched(Fetched { channel, gap, top, missed }));
            // It counts as a read until it has been delivered, which bounds what is held for it.
            return self.inbox.flushed().await;
        }
    }

    async fn read_since(
        &self,
        channel: &str,
        since: Position,
    ) -> Result<(Position, Vec<Publication>)> {
        loop {
            let place =
                StreamPosition::default().offset(since.offset).epoch(since.epoch.to_string());
            let (top, missed) = self.recover(channel, Some(place), self.max_fill).await?;
            if top.epoch != since.epoch || top.offset >= since.offset {
                return Ok((top, missed.unwrap_or_default()));
            }
            // Redis has lost publications without noticing, and would use their offsets again.
            self.client.run::<()>(op!("distrust", tag(channel), 0), default_deadline()).await?;
        }
    }

    /// Waits until the loops have every publication that was acknowledged before a command that has
    /// arrived. It does not wait long for a channel that is catching up, or for a frozen master.
    pub(super) async fn await_earlier_publications(&self) {
        let delivered = async {
            if self.names.is_cluster() {
                self.round_trip_to_all().await;
            }
            self.inbox.flushed().await;
            if !self.catch_ups.are_done() {
                while !self.catch_ups.are_done() {
                    sleep(COMMAND_POLL).await;
                }
                self.inbox.flushed().await;
            }
        };
        _ = timeout(COMMAND_DELAY, delivered).await;
    }

    pub(super) async fn extend_leases(&self) {
        let slice_after = |channel: &str| -> Vec<Arc<str>> {
            let subscriptions = self.subscriptions.lock();
            let positioned = subscriptions.after(channel).filter(|(_, it)| it.position().is_some());
            positioned.take(SLICE).map(|(name, _)| Arc::clone(name)).collect()
        };
        loop {
            sleep(LEASE_INTERVAL).await;
            let mut slice = slice_after("");
            while let Some(last) = slice.last() {
                // After an outage, catching up touches them all.
                join_all(slice.iter().map(|channel| self.recover(channel, None, 0))).await;
                slice = slice_after(last);
            }
        }
    }
}
