use std::collections::BTreeSet;
use std::time::Instant;

use neap_executor::Timer;

/// The deadlines of a table's connections, behind one timer of the loop.
#[derive(Debug, Default)]
pub(super) struct Deadlines {
    entries: BTreeSet<(Instant, u32)>,
    timer: Option<(Instant, Timer)>,
}

impl Deadlines {
    /// Moves the entry of connection `key` from `armed` to `wanted`.
    pub(super) fn arm(&mut self, key: u32, armed: Option<Instant>, wanted: Instant) {
        self.disarm(key, armed);
        self.entries.insert((wanted, key));
    }

    pub(super) fn disarm(&mut self, key: u32, armed: Option<Instant>) {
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
            self.timer = Some((first, Timer::at(first, expire)));
        }
    }

    fn cancel_timer(&mut self) {
        if let Some((_, timer)) = self.timer.take() {
            timer.cancel();
        }
    }
}
