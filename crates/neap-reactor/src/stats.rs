use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// A selector's counters, from [`Reactor::stats`](crate::Reactor::stats). All but the first are totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Sources registered now.
    pub registered: usize,
    /// Polls that have returned.
    pub polls: u64,
    /// Events for registered sources.
    pub events: u64,
    /// Polls that returned early with nothing to serve.
    pub empty_polls: u64,
    /// Events for registrations that no longer exist.
    pub dead_events: u64,
    /// Polls that a signal interrupted.
    pub interrupts: u64,
    /// Polls that failed.
    pub poll_errors: u64,
    /// Times that the selector was replaced.
    pub rebuilds: u64,
    /// Times that it could not be.
    pub failed_rebuilds: u64,
    /// Times that an [`Acceptor`](crate::Acceptor) had to pause, usually for lack of descriptors.
    pub accept_errors: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) registered: AtomicUsize,
    pub(crate) polls: AtomicU64,
    pub(crate) events: AtomicU64,
    pub(crate) empty_polls: AtomicU64,
    pub(crate) dead_events: AtomicU64,
    pub(crate) interrupts: AtomicU64,
    pub(crate) poll_errors: AtomicU64,
    pub(crate) rebuilds: AtomicU64,
    pub(crate) failed_rebuilds: AtomicU64,
    pub(crate) accept_errors: AtomicU64,
}

impl Counters {
    pub(crate) fn read(&self) -> Stats {
        Stats {
            registered: self.registered.load(Relaxed),
            polls: self.polls.load(Relaxed),
            events: self.events.load(Relaxed),
            empty_polls: self.empty_polls.load(Relaxed),
            dead_events: self.dead_events.load(Relaxed),
            interrupts: self.interrupts.load(Relaxed),
            poll_errors: self.poll_errors.load(Relaxed),
            rebuilds: self.rebuilds.load(Relaxed),
            failed_rebuilds: self.failed_rebuilds.load(Relaxed),
            accept_errors: self.accept_errors.load(Relaxed),
        }
    }
}

/// Only the loop writes its counters, so they need no atomic addition.
pub(crate) fn count(counter: &AtomicU64, more: u64) {
    counter.store(counter.load(Relaxed) + more, Relaxed);
}
