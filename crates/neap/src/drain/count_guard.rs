use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::Status;

/// Counts one thing that the drain waits for, until it is dropped.
#[derive(Debug)]
pub(crate) struct CountGuard {
    status: Arc<Status>,
    counter: fn(&Status) -> &AtomicUsize,
}

impl CountGuard {
    pub(crate) fn connection(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.open)
    }

    pub(crate) fn work(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.work)
    }

    pub(crate) fn outgoing(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.outgoing)
    }

    pub(crate) fn control_task(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.control_tasks)
    }

    /// Drops the guard but keeps its count. [`restore`](Self::restore) must follow.
    pub(crate) fn forget(self) {
        (self.counter)(&self.status).fetch_add(1, SeqCst);
    }

    /// Makes the guard again for a count that [`forget`](Self::forget) kept.
    pub(crate) fn restore(status: &Arc<Status>, is_outgoing: bool) -> Self {
        let guard = if is_outgoing { Self::outgoing(status) } else { Self::connection(status) };
        (guard.counter)(status).fetch_sub(1, SeqCst);
        guard
    }

    fn new(status: &Arc<Status>, counter: fn(&Status) -> &AtomicUsize) -> Self {
        counter(status).fetch_add(1, SeqCst);
        Self { status: status.clone(), counter }
    }
}

impl Drop for CountGuard {
    fn drop(&mut self) {
        let was_last = (self.counter)(&self.status).fetch_sub(1, SeqCst) == 1;
        if was_last && self.status.is_draining() {
            self.status.wake();
        }
    }
}
