//! A loop's timers, ordered by deadline and then by age.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem;
use std::num::NonZero;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::ManualClock;
use crate::lifecycle::after;
use crate::local::Local;
use crate::stats::nanos;

/// A one-shot timer on this thread's loop. Dropping the handle leaves the timer set.
///
/// A timer never fires early. Shutdown cancels every timer, including those set during it.
#[derive(Debug)]
pub struct Timer {
    key: Key,
    _local: PhantomData<*const ()>,
}

const _: () = assert!(size_of::<Option<Timer>>() == 16);

impl Timer {
    /// Runs `task` at `deadline`. Timers with the same deadline run in the order they were set.
    ///
    /// # Panics
    ///
    /// If this is not a loop's thread.
    pub fn at(deadline: Instant, task: impl FnOnce() + 'static) -> Self {
        Self::set(deadline, Action::Call(Box::new(task)))
    }

    /// Removes the timer, and returns whether it was still set.
    pub fn cancel(self) -> bool {
        Local::try_with(|local| local.timers.borrow_mut().entries.remove(&self.key))
            .flatten()
            .is_some()
    }

    fn set(deadline: Instant, action: Action) -> Self {
        let key = Local::with(|local| local.timers.borrow_mut().insert(deadline, action));
        Self { key, _local: PhantomData }
    }
}

/// Waits for `duration`, as [`sleep_until`] does.
pub fn sleep(duration: Duration) -> Sleep {
    let now = ManualClock::entered().map_or_else(Instant::now, |clock| clock.now());
    sleep_until(after(now, duration))
}

/// Waits until `deadline`. The future must be polled on a loop's thread or under a
/// [`ManualClock`], and panics elsewhere.
///
/// Shutdown does not wait for it: a future that is asleep then is dropped with the loop.
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline, timer: None }
}

/// The future of [`sleep`] and [`sleep_until`]. Dropping it removes its timer.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct Sleep {
    deadline: Instant,
    timer: Option<Timer>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(clock) = ManualClock::entered() {
            return clock.poll_until(self.deadline, cx.waker());
        }
        if Instant::now() >= self.deadline {
            return Poll::Ready(());
        }
        let will_wake = |timer: &Timer| {
            Local::with(|local| match local.timers.borrow().entries.get(&timer.key) {
                Some(Action::Wake(waker)) => waker.will_wake(cx.waker()),
                _ => false,
            })
        };
        if !self.timer.as_ref().is_some_and(will_wake) {
            let timer = Timer::set(self.deadline, Action::Wake(cx.waker().clone()));
            self.timer.replace(timer).map(Timer::cancel);
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.timer.take().map(Timer::cancel);
    }
}

pub(crate) struct Timers {
    entries: BTreeMap<Key, Action>,
    epoch: Instant,
    /// The time of the last `tick`, in nanoseconds since `epoch`. Timers before it are due.
    now: u64,
    serial: NonZero<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    at: u64,
    serial: NonZero<u64>,
}

pub(crate) enum Action {
    Call(Box<dyn FnOnce()>),
    Wake(Waker),
}

impl Action {
    pub(crate) fn run(self) {
        match self {
            Self::Call(task) => task(),
            Self::Wake(waker) => waker.wake(),
        }
    }
}

impl Timers {
    pub(crate) fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            epoch: Instant::now(),
            now: 0,
            serial: NonZero::<u64>::MIN,
        }
    }

    fn insert(&mut self, deadline: Instant, action: Action) -> Key {
        // A deadline in the past waits for the next tick, so a timer that sets itself again
        // cannot hold up the turn or the timers behind it.
        let key = Key { at: self.offset(deadline).max(self.now), serial: self.serial };
        self.serial = self.serial.saturating_add(1);
        self.entries.insert(key, action);
        key
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        self.now = self.offset(now);
    }

    pub(crate) fn pop_due(&mut self) -> Option<Action> {
        self.entries.first_entry().filter(|first| first.key().at < self.now).map(|due| due.remove())
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let (first, _) = self.entries.first_key_value()?;
        Some(after(self.epoch, Duration::from_nanos(first.at)))
    }

    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = Action> + use<> {
        mem::take(&mut self.entries).into_values()
    }

    fn offset(&self, time: Instant) -> u64 {
        nanos(time.saturating_duration_since(self.epoch))
    }
}
