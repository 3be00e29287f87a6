use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A loop's counters, from [`Executor::stats`](crate::Executor::stats). Totals are brought up to
/// date at the end of each turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Turns completed.
    pub turns: u64,
    /// Tasks, timers, polls of futures and hooks that have run.
    pub tasks: u64,
    /// Tasks waiting in the queue now.
    pub queued: usize,
    /// Times that another thread had to wake the loop.
    pub wakeups: u64,
    /// Panics caught.
    pub panics: u64,
    /// Total time spent working rather than waiting.
    pub busy: Duration,
    /// How long the current turn has kept new events waiting. Zero while the loop waits, and
    /// growing while it is blocked.
    pub lag: Duration,
}

/// Aligned so that the loop's writes do not share a cache line with the inbox.
#[repr(align(128))]
pub(crate) struct Counters {
    pub(crate) wakeups: AtomicU64,
    pub(crate) panics: AtomicU64,
    turns: AtomicU64,
    tasks: AtomicU64,
    busy: AtomicU64,
    /// Nanoseconds since `epoch`, or `WAITING`.
    turn_began: AtomicU64,
    epoch: Instant,
}

/// Later than any clock reading, which makes the lag zero.
const WAITING: u64 = u64::MAX;

impl Counters {
    pub(crate) fn new() -> Self {
        Self {
            wakeups: AtomicU64::new(0),
            panics: AtomicU64::new(0),
            turns: AtomicU64::new(0),
            tasks: AtomicU64::new(0),
            busy: AtomicU64::new(0),
            turn_began: AtomicU64::new(WAITING),
            epoch: Instant::now(),
        }
    }

    pub(crate) fn begin_turn(&self, now: Instant) {
        self.turn_began.store(nanos(now - self.epoch), Relaxed);
    }

    pub(crate) fn end_turn(&self, now: Instant, tasks: u64) {
        // Only the loop writes these, so they need no atomic addition.
        let add = |total: &AtomicU64, more| total.store(total.load(Relaxed) + more, Relaxed);
        add(&self.busy, self.lag(now));
        add(&self.turns, 1);
        self.tasks.store(tasks, Relaxed);
        self.turn_began.store(WAITING, Relaxed);
    }

    pub(crate) fn read(&self, queued: usize) -> Stats {
        Stats {
            turns: self.turns.load(Relaxed),
            tasks: self.tasks.load(Relaxed),
            queued,
            wakeups: self.wakeups.load(Relaxed),
            panics: self.panics.load(Relaxed),
            busy: Duration::from_nanos(self.busy.load(Relaxed)),
            lag: Duration::from_nanos(self.lag(Instant::now())),
        }
    }

    fn lag(&self, now: Instant) -> u64 {
        nanos(now - self.epoch).saturating_sub(self.turn_began.load(Relaxed))
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
