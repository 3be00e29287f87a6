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

    pub(crate) fn admin(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.admin)
    }

    pub(crate) fn admin_work(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.admin_work)
    }

    pub(crate) fn control_task(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.control_tasks)
    }

    /// Drops the guard but keeps its count. [`restore`](Self::restore) must follow.
    pub(crate) fn forget(self) {
        (self.counter)(&self.status).fetch_add(1, SeqCst);
    }

    /// Makes this guard stand for a count that [`forget`](Self::forget) kept, and not for a new one.
    pub(crate) fn restore(self) -> Self {
        (self.counter)(&self.status).fetch_sub(1, SeqCst);
        self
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
