//! A clock for tests, which moves only when it is told to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Instant;

thread_local! {
    static ENTERED: RefCell<Option<ManualClock>> = const { RefCell::new(None) };
}

/// A pretend clock for [`sleep`](crate::sleep), [`sleep_until`](crate::sleep_until) and
/// [`timeout`](crate::timeout), which then need no loop. Clones are the same clock.
///
/// ```
/// use std::time::{Duration, Instant};
/// use futures::FutureExt;
/// use neap_executor::{ManualClock, sleep};
///
/// let (clock, hour) = (ManualClock::new(Instant::now()), Duration::from_secs(3600));
/// let mut alarm = clock.enter(|| sleep(hour));
/// assert_eq!(clock.enter(|| (&mut alarm).now_or_never()), None);
/// clock.advance_to(clock.now() + hour);
/// assert_eq!(clock.enter(|| alarm.now_or_never()), Some(()));
/// ```
#[derive(Debug, Clone)]
pub struct ManualClock(Rc<Inner>);

#[derive(Debug)]
struct Inner {
    now: Cell<Instant>,
    sleepers: RefCell<BTreeMap<Instant, Vec<Waker>>>,
}

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: Instant) -> Self {
        Self(Rc::new(Inner { now: Cell::new(now), sleepers: RefCell::default() }))
    }

    /// The pretend time.
    pub fn now(&self) -> Instant {
        self.0.now.get()
    }

    /// Runs `code`. The sleeps that it makes or polls follow this clock.
    pub fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        struct Restore(Option<ManualClock>);

        impl Drop for Restore {
            fn drop(&mut self) {
                ENTERED.set(self.0.take());
            }
        }

        let _former = Restore(ENTERED.replace(Some(self.clone())));
        code()
    }

    /// The earliest time that a sleep has asked to be woken at.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.sleepers.borrow().keys().next().copied()
    }

    /// Moves the clock on to `time`, and wakes the sleeps that end by then. It never goes back.
    pub fn advance_to(&self, time: Instant) {
        self.0.now.set(self.now().max(time));
        while self.next_deadline().is_some_and(|deadline| deadline <= time) {
            let due = self.0.sleepers.borrow_mut().pop_first();
            due.into_iter().flat_map(|(_, wakers)| wakers).for_each(Waker::wake);
        }
    }

    pub(crate) fn entered() -> Option<Self> {
        ENTERED.try_with(|clock| clock.borrow().clone()).ok()?
    }

    pub(crate) fn poll_until(&self, deadline: Instant, waker: &Waker) -> Poll<()> {
        if self.now() >= deadline {
            return Poll::Ready(());
        }
        let mut sleepers = self.0.sleepers.borrow_mut();
        let wakers = sleepers.entry(deadline).or_default();
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        Poll::Pending
    }
}
