use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use neap_executor::Executor;
use neap_reactor::Reactor;

/// One worker loop's counters, from [`ServerHandle::stats`](crate::ServerHandle::stats). They cover
/// accepted and outgoing connections.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoopStats {
    /// The name of the loop's thread.
    pub name: String,
    /// Connections that are open now.
    pub connections: u64,
    /// Connections that have been opened.
    pub opened: u64,
    /// Connections that have ended in other than an [orderly](crate::CloseReason::is_orderly) way.
    pub failed: u64,
    /// Bytes read from sockets.
    pub bytes_read: u64,
    /// Bytes that sockets have taken.
    pub bytes_written: u64,
    /// Turns, tasks, busy time, and the lag with which the loop gets to new events.
    pub executor: neap_executor::Stats,
    /// Polls, events and selector rebuilds.
    pub reactor: neap_reactor::Stats,
}

/// Aligned so that two loops never write to one cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    pub(crate) opened: Counter,
    pub(crate) closed: Counter,
    pub(crate) failed: Counter,
    pub(crate) bytes_read: Counter,
    pub(crate) bytes_written: Counter,
}

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Only one loop writes it, so this needs no atomic addition.
    #[inline]
    pub(crate) fn add(&self, more: u64) {
        self.0.store(self.get() + more, Relaxed);
    }

    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Reads a loop's counters from other threads.
#[derive(Debug)]
pub(crate) struct Meter {
    pub(crate) executor: Executor,
    counters: Arc<Counters>,
}

impl Meter {
    pub(crate) fn new(executor: &Executor, counters: Arc<Counters>) -> Self {
        Self { executor: executor.clone(), counters }
    }

    pub(crate) fn reactor(&self) -> Option<Reactor> {
        Reactor::of(&self.executor)
    }

    pub(crate) fn read(&self) -> LoopStats {
        let Counters { opened, closed, failed, bytes_read, bytes_written } = &*self.counters;
        let (closed, opened) = (closed.get(), opened.get());
        LoopStats {
            name: self.executor.name().to_owned(),
            connections: opened.saturating_sub(closed),
            opened,
            failed: failed.get(),
            bytes_read: bytes_read.get(),
            bytes_written: bytes_written.get(),
            executor: self.executor.stats(),
            reactor: self.reactor().map(|reactor| reactor.stats()).unwrap_or_default(),
        }
    }
}
