//! One loop as its own thread sees it.
//!
//! No `RefCell` here is borrowed while user code runs or is dropped, since that code may call back.

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::{mem, ptr};

use crate::run_queue::RunQueue;
use crate::shared::Shared;
use crate::timer::Timers;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Local>>> = const { RefCell::new(None) };
}

/// Runs `future` on this thread's loop. It is first polled later in this turn, or in the next.
///
/// Its waker works from any thread. If it is unfinished when the loop ends, it is dropped there.
///
/// # Panics
///
/// If this is not a loop's thread.
pub fn spawn_local(future: impl Future<Output = ()> + 'static) {
    Local::with(|local| local.futures.spawn(Box::pin(future), &local.shared));
}

/// Lets the loop serve I/O, timers and tasks. The caller goes on in the next turn.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs `hook` when this thread's loop shuts down, after its sources are closed.
///
/// Hooks run once, in the order they were added, even if the shutdown timed out. They may add
/// hooks and tasks, and running one restarts the quiet period.
///
/// # Panics
///
/// If this is not a loop's thread.
pub fn on_shutdown(hook: impl FnOnce() + 'static) {
    Local::with(|local| local.hooks.borrow_mut().push(Box::new(hook)));
}

pub(crate) struct Local {
    pub(crate) shared: Arc<Shared>,
    pub(crate) futures: RunQueue,
    pub(crate) timers: RefCell<Timers>,
    pub(crate) hooks: RefCell<Vec<Box<dyn FnOnce()>>>,
}

impl Local {
    /// Makes this thread the loop's until [`leave`](Self::leave).
    pub(crate) fn enter(shared: Arc<Shared>) -> Rc<Self> {
        let local = Rc::new(Self {
            shared,
            futures: RunQueue::default(),
            timers: RefCell::new(Timers::new()),
            hooks: RefCell::default(),
        });
        CURRENT.set(Some(local.clone()));
        local
    }

    pub(crate) fn leave() {
        CURRENT.take();
    }

    #[track_caller]
    pub(crate) fn with<R>(f: impl FnOnce(&Self) -> R) -> R {
        Self::try_with(f).expect("this must be called on the thread of a neap executor")
    }

    pub(crate) fn try_with<R>(f: impl FnOnce(&Self) -> R) -> Option<R> {
        CURRENT.try_with(|current| current.borrow().as_deref().map(f)).ok().flatten()
    }

    /// Whether this thread runs that loop.
    pub(crate) fn runs(shared: &Shared) -> bool {
        Self::try_with(|local| ptr::eq(&*local.shared, shared)) == Some(true)
    }

    /// Runs user code, whose panic must not end the loop.
    pub(crate) fn guard<R>(&self, code: impl FnOnce() -> R) -> Option<R> {
        catch_unwind(AssertUnwindSafe(code)).map_err(|payload| self.note_panic(&*payload)).ok()
    }

    /// Drops user values, whose destructors may panic too, and returns how many there were.
    pub(crate) fn discard(&self, values: impl IntoIterator) -> usize {
        let mut count = 0;
        for value in values {
            self.guard(|| drop(value));
            count += 1;
        }
        count
    }

    pub(crate) fn cancel_timers(&self) {
        let actions = self.timers.borrow_mut().take_all();
        self.discard(actions);
    }

    /// Counts and logs a panic, and returns its message.
    pub(crate) fn note_panic(&self, payload: &(dyn Any + Send)) -> String {
        let message = payload
            .downcast_ref::<&str>()
            .copied()
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
            .unwrap_or("no message");
        // Logged at the 1st, 2nd, 4th and so on, so that a task that always panics cannot flood.
        let panics = self.shared.counters.panics.fetch_add(1, Relaxed) + 1;
        if panics.is_power_of_two() {
            tracing::error!(executor = self.shared.name, panics, panic = message, "caught a panic");
        }
        message.to_owned()
    }
}
