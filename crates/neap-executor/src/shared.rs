//! One loop as every thread sees it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use smallbox::{SmallBox, smallbox};

use crate::executor::Owner;
use crate::gate::{Gate, MustWake};
use crate::lifecycle::Stop;
use crate::run_queue::FutureId;
use crate::stats::Counters;
use crate::termination::{self, Exit};
use crate::{Driver, Rejected, Remote, State, event_loop};

pub(crate) struct Shared {
    pub(crate) name: String,
    pub(crate) io_ratio: u32,
    pub(crate) gate: Gate<Job, FutureId>,
    pub(crate) remote: Arc<dyn Remote>,
    pub(crate) counters: Counters,
    pub(crate) exit: Exit,
    pub(crate) owner: Mutex<Weak<Owner>>,
    /// Kept here until the loop takes it, so that a thread that fails to start does not lose it.
    pub(crate) driver: Mutex<Option<Box<dyn Driver>>>,
}

/// A queued task, on one cache line if it captures 40 bytes or less. A box that one thread
/// allocates and another frees would cost several times as much as the rest of the hand-off.
pub(crate) type Job = SmallBox<dyn Run, [usize; 6]>;

pub(crate) trait Run: Send {
    fn run(&mut self);
}

/// A function and its argument are kept apart, so that a refusal can return the latter.
impl<T: Send, F: FnOnce(T) + Send> Run for Option<(T, F)> {
    fn run(&mut self) {
        if let Some((value, task)) = self.take() {
            task(value);
        }
    }
}

impl Shared {
    pub(crate) fn new(
        name: String,
        io_ratio: u32,
        capacity: usize,
        driver: Box<dyn Driver>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            io_ratio,
            gate: Gate::new(capacity),
            remote: driver.remote(),
            counters: Counters::new(),
            exit: Exit::default(),
            owner: Mutex::default(),
            driver: Mutex::new(Some(driver)),
        })
    }

    #[inline]
    pub(crate) fn submit<J>(self: &Arc<Self>, job: J) -> Result<(), (Rejected, J)>
    where
        Option<J>: Run + 'static,
    {
        self.gate
            .submit(job, |job| smallbox!(Some(job)), || self.start())
            .map(|wake| self.wake(wake))
    }

    pub(crate) fn shut_down(self: &Arc<Self>, quiet: Duration, timeout: Duration) {
        let (before, wake) = self.gate.request_stop(Stop::new(Instant::now(), quiet, timeout));
        self.wake(wake);
        if before == State::NotStarted
            && let Err(error) = self.start()
        {
            return event_loop::abandon(self, &error);
        }
        if before < State::ShuttingDown {
            termination::watch(self);
        }
        self.exit.deadline_changed();
    }

    #[inline]
    pub(crate) fn wake(&self, MustWake(needed): MustWake) {
        if needed {
            self.counters.wakeups.fetch_add(1, Relaxed);
            self.remote.wake();
        }
    }

    fn start(self: &Arc<Self>) -> io::Result<()> {
        let shared = self.clone();
        thread::Builder::new().name(self.name.clone()).spawn(|| event_loop::run(shared)).map(drop)
    }
}
