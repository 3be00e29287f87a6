//! Frees what has expired.

use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use super::MemoryEngine;

/// What has expired is ignored at once, but freed this much later, so that one wake-up frees a lot.
pub(super) const SWEEP_DELAY: Duration = Duration::from_secs(1);

/// How many things are freed before requests get a turn.
pub(super) const SWEEP_SLICE: usize = 256;

impl MemoryEngine {
    /// Sleeps until something expires, which on an idle node is for ever.
    pub(super) async fn sweep(&self) {
        loop {
            self.alarm.set(self.next_expiry());
            let moved = self.alarm_moved.notified();
            let Some(alarm) = self.alarm.get() else {
                moved.await;
                continue;
            };
            if timeout_at(alarm + SWEEP_DELAY, moved).await.is_err() {
                let now = Instant::now();
                while (0..SWEEP_SLICE).all(|_| self.expire_one(now)) {
                    yield_now().await;
                }
            }
        }
    }

    fn next_expiry(&self) -> Option<Instant> {
        let (keys, blocks) = (self.keys.borrow().next_expiry(), self.blocks.borrow().next_expiry());
        [self.streams.borrow().next_expiry(), keys, blocks].into_iter().flatten().min()
    }

    /// To be called after storing something that expires.
    pub(super) fn advance_alarm(&self) {
        let next = self.next_expiry();
        if next.is_some_and(|next| self.alarm.get().is_none_or(|alarm| next < alarm)) {
            self.alarm.set(next);
            self.alarm_moved.notify_one();
        }
    }

    fn expire_one(&self, now: Instant) -> bool {
        self.streams.borrow_mut().expire_one(now)
            || self.keys.borrow_mut().expire_one(now)
            || self.blocks.borrow_mut().expire_one(now)
    }
}
