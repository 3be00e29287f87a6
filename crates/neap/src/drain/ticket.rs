use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::Status;

/// Counts one thing that the drain waits for, until it is dropped.
#[derive(Debug)]
pub(crate) struct Ticket {
    status: Arc<Status>,
    counter: fn(&Status) -> &AtomicUsize,
}

impl Ticket {
    pub(crate) fn connection(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.open)
    }

    pub(crate) fn work(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.work)
    }

    pub(crate) fn outgoing(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.outgoing)
    }

    pub(crate) fn errand(status: &Arc<Status>) -> Self {
        Self::new(status, |status| &status.errands)
    }

    /// Lets a connection's count stand without the ticket.
    pub(crate) fn deposit(self) {
        (self.counter)(&self.status).fetch_add(1, SeqCst);
    }

    /// The ticket for a count that was deposited.
    pub(crate) fn withdraw(status: &Arc<Status>, is_outgoing: bool) -> Self {
        let ticket = if is_outgoing { Self::outgoing(status) } else { Self::connection(status) };
        (ticket.counter)(status).fetch_sub(1, SeqCst);
        ticket
    }

    fn new(status: &Arc<Status>, counter: fn(&Status) -> &AtomicUsize) -> Self {
        counter(status).fetch_add(1, SeqCst);
        Self { status: status.clone(), counter }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let was_last = (self.counter)(&self.status).fetch_sub(1, SeqCst) == 1;
        if was_last && self.status.is_draining() {
            self.status.wake();
        }
    }
}
