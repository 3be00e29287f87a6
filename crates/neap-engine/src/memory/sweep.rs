//! Frees what has expired.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use super::{MemoryStore, ORIGIN, SHARDS, micros};

/// What has expired is ignored at once, but freed this much later, so that one wake-up frees a lot.
pub(super) const SWEEP_DELAY: Duration = Duration::from_secs(1);

/// How many entries are freed under one lock, before callers may take it.
pub(super) const SWEEP_SLICE: usize = 256;

const NEVER: u64 = u64::MAX;

/// The earliest expiry of all shards, which the sweep waits for.
#[derive(Debug)]
pub(super) struct Alarm {
    micros: AtomicU64,
    moved: Notify,
}

impl Alarm {
    /// Brings the alarm forward to `expiry`. Call it after storing something that expires.
    pub(super) fn advance(&self, expiry: Option<Instant>) {
        // It reads first, so that most publications write nothing that other threads read.
        if let Some(expiry) = expiry.map(micros).filter(|&it| it < self.micros.load(SeqCst)) {
            self.micros.fetch_min(expiry, SeqCst);
            self.moved.notify_one();
        }
    }

    pub(super) fn time(&self) -> Option<Instant> {
        let micros = self.micros.load(SeqCst);
        (micros != NEVER).then(|| *ORIGIN + Duration::from_micros(micros))
    }
}

impl Default for Alarm {
    fn default() -> Self {
        Self { micros: AtomicU64::new(NEVER), moved: Notify::new() }
    }
}

impl MemoryStore {
    /// Sleeps until something expires, which on an idle node is for ever.
    pub(super) async fn sweep(&self) {
        loop {
            let moved = self.alarm.moved.notified();
            let Some(alarm) = self.alarm.time() else {
                moved.await;
                continue;
            };
            if timeout_at(alarm + SWEEP_DELAY, moved).await.is_err() {
                // Each table advances the alarm again as it is swept.
                self.alarm.micros.store(NEVER, SeqCst);
                while self.sweep_slice(Instant::now()) {
                    yield_now().await;
                }
            }
        }
    }

    /// Frees a limited number of expired entries from each table, and returns whether more may be
    /// left.
    fn sweep_slice(&self, now: Instant) -> bool {
        let slice = |expire_one: &mut dyn FnMut() -> bool| (0..SWEEP_SLICE).all(|_| expire_one());
        let mut has_more = false;
        for index in 0..SHARDS {
            has_more |= self.edit_shard(index, |it| slice(&mut || it.streams.expire_one(now))).0;
            let mut keys = self.keys.lock(index);
            has_more |= slice(&mut || keys.expire_one(now));
            self.alarm.advance(keys.next_expiry());
        }
        let mut users = self.users.lock();
        has_more |= slice(&mut || users.expire_one(now));
        self.alarm.advance(users.next_expiry());
        has_more
    }
}
