//! The five states and the rules of shutdown, as pure functions: time is always an argument.

use std::time::{Duration, Instant};

/// Where a loop is in its life. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum State {
    /// The loop has no thread yet.
    NotStarted,
    /// The loop is running.
    Started,
    /// Shutdown was requested. Tasks are still accepted.
    ShuttingDown,
    /// Tasks are refused. Those already accepted are finishing.
    Shutdown,
    /// The loop has ended.
    Terminated,
}

impl State {
    pub(crate) const ALL: [Self; 5] =
        [Self::NotStarted, Self::Started, Self::ShuttingDown, Self::Shutdown, Self::Terminated];

    /// The state after an attempt to enter `wanted`.
    pub(crate) fn advance(self, wanted: Self) -> Self {
        self.max(wanted)
    }

    pub(crate) fn accepts_tasks(self) -> bool {
        self < Self::Shutdown
    }
}

/// A request to shut down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stop {
    pub(crate) requested: Instant,
    pub(crate) quiet: Duration,
    pub(crate) deadline: Instant,
}

impl Stop {
    pub(crate) fn new(now: Instant, quiet: Duration, timeout: Duration) -> Self {
        Self { requested: now, quiet, deadline: after(now, timeout) }
    }

    /// Adds a later request, which can hurry the shutdown but not delay it.
    pub(crate) fn merge(self, later: Self) -> Self {
        Self {
            requested: self.requested,
            quiet: self.quiet.min(later.quiet),
            deadline: self.deadline.min(later.deadline),
        }
    }

    pub(crate) fn step(self, now: Instant, last_task: Instant) -> Step {
        let quiet_at = after(self.requested.max(last_task), self.quiet);
        if now >= quiet_at {
            Step::Quiet
        } else if now >= self.deadline {
            Step::TimedOut
        } else {
            Step::WaitUntil(quiet_at.min(self.deadline))
        }
    }
}

/// What a loop that is shutting down does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    WaitUntil(Instant),
    Quiet,
    TimedOut,
}

/// `start + delay`, with delays cut to a century so that the sum cannot overflow.
pub(crate) fn after(start: Instant, delay: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
    start + delay.min(CENTURY)
}
