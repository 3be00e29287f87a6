use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use neap_executor::Timer;

/// The deadlines of a table's connections, behind one timer of the loop.
#[derive(Debug)]
pub(super) struct Deadlines {
    origin: Instant,
    entries: BTreeSet<(Tick, u32)>,
    timer: Option<(Tick, Timer)>,
}

/// Nanoseconds from the origin, in half the room of an `Instant`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(NonZeroU64);

impl Default for Deadlines {
    fn default() -> Self {
        Self { origin: Instant::now(), entries: BTreeSet::new(), timer: None }
    }
}

impl Deadlines {
    #[inline]
    pub(super) fn tick(&self, at: Instant) -> Tick {
        let nanos = (at - self.origin).as_nanos().try_into().unwrap_or(u64::MAX);
        Tick(NonZeroU64::new(nanos).unwrap_or(NonZeroU64::MIN))
    }

    /// Moves the entry of connection `key` from `armed` to `wanted`.
    pub(super) fn arm(&mut self, key: u32, armed: Option<Tick>, wanted: Tick) {
        self.disarm(key, armed);
        self.entries.insert((wanted, key));
    }

    pub(super) fn disarm(&mut self, key: u32, armed: Option<Tick>) {
        if let Some(at) = armed {
            self.entries.remove(&(at, key));
        }
        if self.entries.is_empty() {
            self.cancel_timer();
        }
    }

    /// Removes the entries that are due, `most` at most, and gives their keys.
    pub(super) fn take_due(&mut self, now: Instant, most: usize) -> Vec<u32> {
        self.cancel_timer();
        let now = self.tick(now);
        let pop = || {
            self.entries.first().filter(|(at, _)| *at <= now)?;
            self.entries.pop_first().map(|(_, key)| key)
        };
        std::iter::from_fn(pop).take(most).collect()
    }

    /// Has the loop call `expire` at the first entry, unless it will by then anyway.
    pub(super) fn set_timer(&mut self, expire: impl FnOnce() + 'static) {
        let Some(&(first, _)) = self.entries.first() else { return };
        if self.timer.as_ref().is_none_or(|(at, _)| first < *at) {
            self.cancel_timer();
            self.timer =
                Some((first, Timer::at(self.origin + Duration::from_nanos(first.0.get()), expire)));
        }
    }

    fn cancel_timer(&mut self) {
        if let Some((_, timer)) = self.timer.take() {
            timer.cancel();
        }
    }
}
