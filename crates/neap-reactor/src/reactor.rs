//! A reactor as other threads see it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use neap_executor::{Executor, ExecutorGroup, Remote, Task};
use parking_lot::Mutex;

use crate::driver::SelectorDriver;
use crate::selector::Selector;

/// A handle to the selector of one loop, for any thread.
#[derive(Clone, Debug)]
pub struct Reactor {
    executor: Executor,
    shared: Arc<Shared>,
}

impl Reactor {
    /// Starts building loops that are driven by a selector.
    pub fn builder() -> Builder {
        Builder { executor: neap_executor::Builder::new(), rebuild_threshold: 512 }
    }

    /// The reactor that drives `executor`, or `None` if it has another driver.
    pub fn of(executor: &Executor) -> Option<Self> {
        Some(Self { shared: executor.remote()?, executor: executor.clone() })
    }

    /// Replaces the selector. If that fails, the old one stays in use.
    pub fn rebuild(&self) -> Task<io::Result<()>> {
        self.executor
            .call(|| Selector::with(|selector| selector.rebuild("requested")).unwrap_or(Ok(())))
    }

    /// The selector's counters. Reading them does not wait for the loop or wake it.
    pub fn stats(&self) -> Stats {
        let counters = &self.shared.counters;
        Stats {
            registered: counters.registered.load(Relaxed),
            polls: counters.polls.load(Relaxed),
            events: counters.events.load(Relaxed),
            empty_polls: counters.empty_polls.load(Relaxed),
            dead_events: counters.dead_events.load(Relaxed),
            interrupts: counters.interrupts.load(Relaxed),
            poll_errors: counters.poll_errors.load(Relaxed),
            rebuilds: counters.rebuilds.load(Relaxed),
            failed_rebuilds: counters.failed_rebuilds.load(Relaxed),
            accept_errors: counters.accept_errors.load(Relaxed),
        }
    }
}

/// Builds an [`Executor`] or an [`ExecutorGroup`] whose loops each have a selector.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    executor: neap_executor::Builder,
    rebuild_threshold: u32,
}

impl Builder {
    /// See [`neap_executor::Builder::name`].
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { executor: self.executor.name(name), ..self }
    }

    /// See [`neap_executor::Builder::threads`].
    pub fn threads(self, threads: usize) -> Self {
        Self { executor: self.executor.threads(threads), ..self }
    }

    /// See [`neap_executor::Builder::io_ratio`].
    pub fn io_ratio(self, percent: u32) -> Self {
        Self { executor: self.executor.io_ratio(percent), ..self }
    }

    /// See [`neap_executor::Builder::queue_capacity`].
    pub fn queue_capacity(self, tasks: usize) -> Self {
        Self { executor: self.executor.queue_capacity(tasks), ..self }
    }

    /// Sets how many useless polls lead to a [rebuild](crate#rebuilds). Default: 512.
    ///
    /// Below 3 they never do, though a poll error still does.
    pub fn rebuild_threshold(self, polls: u32) -> Self {
        Self { rebuild_threshold: polls, ..self }
    }

    /// Builds one loop. Its selector is opened now, and its thread starts on first use.
    pub fn build(&self) -> io::Result<Executor> {
        self.executor.build_with(SelectorDriver::open(self.rebuild_threshold)?)
    }

    /// Builds a group of loops.
    pub fn build_group(&self) -> io::Result<ExecutorGroup> {
        self.executor.build_group_with(|| SelectorDriver::open(self.rebuild_threshold))
    }
}

/// A selector's counters, from [`Reactor::stats`]. All but the first are totals.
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

#[derive(Debug)]
pub(crate) struct Shared {
    /// Replaced with the selector. The loop is awake then, and looks at its queue before it sleeps
    /// again, so a wake-up that reaches the old one is not missed.
    pub(crate) waker: Mutex<mio::Waker>,
    pub(crate) counters: Counters,
}

impl Remote for Shared {
    fn wake(&self) {
        let result = self.waker.lock().wake();
        if let Err(error) = result {
            tracing::error!(%error, "cannot wake a loop");
        }
    }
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

/// Only the loop writes its counters, so they need no atomic addition.
pub(crate) fn count(counter: &AtomicU64, more: u64) {
    counter.store(counter.load(Relaxed) + more, Relaxed);
}
