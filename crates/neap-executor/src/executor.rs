use std::any::Any;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::lifecycle::after;
use crate::local::Local;
use crate::shared::Shared;
use crate::{Rejected, Remote, State, Stats, Task, Terminated, sleep_until, yield_now};

/// Netty's quiet period for [`Executor::shutdown_gracefully`]: 2 seconds.
pub const DEFAULT_QUIET_PERIOD: Duration = Duration::from_secs(2);

/// Netty's timeout for [`Executor::shutdown_gracefully`]: 15 seconds.
pub const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);

/// A handle to one event loop, for any thread.
///
/// Dropping the last handle requests a shutdown with no quiet period and the default timeout, and
/// does not wait for it. Handles that the loop's own tasks hold count too: a loop that keeps one
/// runs until [`shutdown_gracefully`](Self::shutdown_gracefully) is called.
#[derive(Clone)]
pub struct Executor(Arc<Owner>);

/// Dropped with the last handle. The loop and its wakers hold only the `Shared` inside.
pub(crate) struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        if self.0.gate.state() < State::ShuttingDown {
            self.0.shut_down(Duration::ZERO, DEFAULT_SHUTDOWN_TIMEOUT);
        }
    }
}

impl Executor {
    pub(crate) fn of(shared: &Arc<Shared>) -> Self {
        let mut known = shared.owner.lock();
        let owner = known.upgrade().unwrap_or_else(|| Arc::new(Owner(shared.clone())));
        *known = Arc::downgrade(&owner);
        Self(owner)
    }

    /// The executor whose thread this is.
    pub fn current() -> Option<Self> {
        Local::try_with(|local| Self::of(&local.shared))
    }

    /// Whether this is the executor's own thread.
    pub fn in_loop(&self) -> bool {
        Local::runs(self.shared())
    }

    /// Queues `task`. Tasks run in the order they were accepted, and never inside this call.
    pub fn execute(&self, task: impl FnOnce() + Send + 'static) -> Result<(), Rejected> {
        self.execute_with((), |()| task()).map_err(|(cause, ())| cause)
    }

    /// Queues `task(value)`. A refusal gives `value` back, so that it can be offered elsewhere.
    pub fn execute_with<T: Send + 'static>(
        &self,
        value: T,
        task: impl FnOnce(T) + Send + 'static,
    ) -> Result<(), (Rejected, T)> {
        self.shared().submit((value, task)).map_err(|(cause, (value, _))| (cause, value))
    }

    /// Queues `task`, and returns a future of its result.
    pub fn call<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        Task::call(self, task)
    }

    /// Calls `make` on the loop and runs the future that it returns, which need not be `Send`.
    pub fn spawn<F>(&self, make: impl FnOnce() -> F + Send + 'static) -> Task<F::Output>
    where
        F: Future<Output: Send> + 'static,
    {
        Task::spawn(self, make)
    }

    /// Runs `task` once, no sooner than `delay` from now.
    pub fn schedule<T: Send + 'static>(
        &self,
        delay: Duration,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        let due = after(Instant::now(), delay);
        self.spawn(move || async move {
            sleep_until(due).await;
            task()
        })
    }

    /// Runs `task` after `delay`, and then once for each `period`, until it is cancelled or panics.
    /// Runs that are late follow one another, one in each turn, until they have caught up.
    pub fn schedule_at_fixed_rate(
        &self,
        delay: Duration,
        period: Duration,
        task: impl FnMut() + Send + 'static,
    ) -> Task<Infallible> {
        self.repeat(delay, task, move |due| after(due, period))
    }

    /// Runs `task` after `delay`, and again `pause` after each run ends, until it is cancelled or
    /// panics.
    pub fn schedule_with_fixed_delay(
        &self,
        delay: Duration,
        pause: Duration,
        task: impl FnMut() + Send + 'static,
    ) -> Task<Infallible> {
        self.repeat(delay, task, move |_| after(Instant::now(), pause))
    }

    fn repeat(
        &self,
        delay: Duration,
        mut task: impl FnMut() + Send + 'static,
        next: impl Fn(Instant) -> Instant + Send + 'static,
    ) -> Task<Infallible> {
        let mut due = after(Instant::now(), delay);
        self.spawn(move || async move {
            loop {
                sleep_until(due).await;
                // A series that is always late never waits on a timer, so shutdown cannot cancel it.
                if Local::with(|local| local.shared.gate.state()) >= State::ShuttingDown {
                    return std::future::pending().await;
                }
                task();
                due = next(due);
                yield_now().await;
            }
        })
    }

    /// Asks the loop to end once nothing has run for `quiet`, and within `timeout` in any case.
    /// It does not block. The [crate documentation](crate#shutdown) describes the steps.
    ///
    /// Tasks accepted before this call run before the driver's sources are closed, if `timeout`
    /// allows. A later call can shorten either duration, but cannot lengthen it.
    pub fn shutdown_gracefully(&self, quiet: Duration, timeout: Duration) -> Terminated {
        self.shared().shut_down(quiet, timeout);
        self.terminated()
    }

    /// A future of the loop's end. It does not keep the loop alive.
    pub fn terminated(&self) -> Terminated {
        Terminated::new([self])
    }

    /// Where the loop is in its life.
    pub fn state(&self) -> State {
        self.shared().gate.state()
    }

    /// The name of the loop's thread.
    pub fn name(&self) -> &str {
        &self.shared().name
    }

    /// The loop's counters. Reading them does not wait for the loop or wake it.
    pub fn stats(&self) -> Stats {
        self.shared().counters.read(self.shared().gate.queued())
    }

    /// The driver's [`Remote`], if it is an `R`. Drivers build their own handles on this.
    pub fn remote<R: Remote>(&self) -> Option<Arc<R>> {
        let remote: Arc<dyn Any + Send + Sync> = self.shared().remote.clone();
        remote.downcast().ok()
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }
}

/// Handles are equal if they lead to the same loop.
impl PartialEq for Executor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.shared(), other.shared())
    }
}

impl Eq for Executor {}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("name", &self.name())
            .field("state", &self.state())
            .finish()
    }
}
