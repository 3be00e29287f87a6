//! What a loop waits on.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// The I/O half of a loop. It is built on any thread, then used and dropped on the loop's.
///
/// A panic in any of these methods ends the loop, and the report says so.
pub trait Driver: Send + 'static {
    /// The part of the driver that other threads use. Called once, when the executor is built.
    fn remote(&self) -> Arc<dyn Remote>;

    /// Called on the loop's thread, before its first turn.
    fn start(&mut self) {}

    /// Blocks until there are events, [`Remote::wake`] is called, or `timeout` passes. It may
    /// return early, and must leave callbacks to [`dispatch`](Self::dispatch).
    fn wait(&mut self, timeout: Option<Duration>);

    /// Serves the events that are ready.
    fn dispatch(&mut self) {}

    /// Whether `dispatch` has nothing to do, so that the loop may sleep.
    fn is_idle(&self) -> bool {
        true
    }

    /// Closes every source. Called in each turn of a shutdown.
    fn close_all(&mut self) {}
}

/// The part of a [`Driver`] that other threads use.
pub trait Remote: Any + Send + Sync {
    /// Ends the current [`Driver::wait`], or the next one if none is in progress.
    fn wake(&self);
}

/// The driver of a loop without I/O.
#[derive(Default)]
pub(crate) struct Parking(Arc<Signal>);

#[derive(Default)]
struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Driver for Parking {
    fn remote(&self) -> Arc<dyn Remote> {
        self.0.clone()
    }

    fn wait(&mut self, timeout: Option<Duration>) {
        let mut raised = self.0.raised.lock();
        match timeout {
            _ if *raised => {}
            Some(Duration::ZERO) => {}
            Some(timeout) => _ = self.0.changed.wait_for(&mut raised, timeout),
            None => self.0.changed.wait(&mut raised),
        }
        *raised = false;
    }
}

impl Remote for Signal {
    fn wake(&self) {
        *self.raised.lock() = true;
        self.changed.notify_one();
    }
}
