//! All that other threads share with a running loop: its state word, its inbox and its wake flag.
//!
//! The state changes and the flag is raised only under the inbox's lock. So a task is either in the
//! inbox before it closes or refused, and either seen before the loop sleeps or followed by a
//! wake-up. `tests/model` checks this file with loom.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, mem};

use crate::Rejected;
use crate::lifecycle::{State, Stop};
use crate::sync::{AtomicBool, AtomicU8, Mutex, MutexGuard};

/// Carries tasks `T` and the names `F` of woken futures to a loop.
pub(crate) struct Gate<T, F> {
    state: AtomicU8,
    asleep: AtomicBool,
    capacity: usize,
    inbox: CacheAligned<Mutex<Inbox<T, F>>>,
}

/// Senders write to the lock for each task, and the loop reads the state for each.
#[repr(align(128))]
struct CacheAligned<T>(T);

/// Up to this many of the tasks that the loop has taken count as running, and no longer as queued.
const RUNNING: usize = 64;

struct Inbox<T, F> {
    tasks: VecDeque<T>,
    /// How many more the loop held at the start of its turn.
    taken: usize,
    /// Bounded by the number of futures, since each is listed once.
    woken: Vec<F>,
    stop: Option<Stop>,
    stop_changed: bool,
}

/// Whether the caller must wake the driver. For each sleep, at most one caller must.
#[must_use]
#[derive(Debug)]
pub(crate) struct MustWake(pub(crate) bool);

impl<T, F> Gate<T, F> {
    pub(crate) fn new(capacity: usize) -> Self {
        let inbox = Inbox {
            tasks: VecDeque::new(),
            taken: 0,
            woken: Vec::new(),
            stop: None,
            stop_changed: false,
        };
        Self {
            state: AtomicU8::new(State::NotStarted as u8),
            asleep: AtomicBool::new(false),
            capacity,
            inbox: CacheAligned(Mutex::new(inbox)),
        }
    }

    pub(crate) fn state(&self) -> State {
        State::ALL[usize::from(self.state.load(Acquire))]
    }

    pub(crate) fn advance(&self, wanted: State) {
        self.enter(wanted, &self.lock());
    }

    /// Queues `erase(task)`, calling `start` first if the loop has no thread. A refused task is
    /// returned as it came.
    pub(crate) fn submit<U>(
        &self,
        task: U,
        erase: impl FnOnce(U) -> T,
        start: impl FnOnce() -> io::Result<()>,
    ) -> Result<MustWake, (Rejected, U)> {
        let mut inbox = self.lock();
        let state = self.state();
        if !state.accepts_tasks() {
            return Err((Rejected::ShutDown, task));
        }
        if inbox.tasks.len() + inbox.taken >= self.capacity {
            return Err((Rejected::Full, task));
        }
        if state == State::NotStarted {
            if let Err(error) = start() {
                return Err((Rejected::NoThread(error.kind()), task));
            }
            self.enter(State::Started, &inbox);
        }
        inbox.tasks.push_back(erase(task));
        Ok(self.claim_wake(&inbox))
    }

    pub(crate) fn wake_future(&self, future: F) -> MustWake {
        let mut inbox = self.lock();
        inbox.woken.push(future);
        self.claim_wake(&inbox)
    }

    /// Records `stop` and returns the state before it. If that is `NotStarted`, no other thread
    /// will start the loop: the caller must start it or end it.
    pub(crate) fn request_stop(&self, stop: Stop) -> (State, MustWake) {
        let mut inbox = self.lock();
        let before = self.state();
        inbox.stop = Some(inbox.stop.map_or(stop, |first| first.merge(stop)));
        inbox.stop_changed = true;
        self.enter(State::ShuttingDown, &inbox);
        (before, self.claim_wake(&inbox))
    }

    pub(crate) fn stop(&self) -> Option<Stop> {
        if self.state() < State::ShuttingDown {
            return None;
        }
        self.lock().stop
    }

    /// Whether a loop that holds no tasks may sleep. If so, the next thread that brings work will wake it.
    pub(crate) fn try_sleep(&self) -> bool {
        let mut inbox = self.lock();
        let idle =
            !mem::take(&mut inbox.stop_changed) && inbox.tasks.is_empty() && inbox.woken.is_empty();
        self.asleep.store(idle, Relaxed);
        inbox.taken = 0;
        idle
    }

    pub(crate) fn awake(&self) {
        self.asleep.store(false, Relaxed);
    }

    /// Moves all tasks into `batch`. The two usually swap their memory, which keeps the lock short.
    pub(crate) fn take_tasks(&self, batch: &mut VecDeque<T>) {
        let mut inbox = self.lock();
        if batch.is_empty() {
            mem::swap(batch, &mut inbox.tasks);
        } else {
            batch.append(&mut inbox.tasks);
        }
        inbox.taken = batch.len().saturating_sub(RUNNING);
    }

    pub(crate) fn take_woken(&self, into: &mut VecDeque<F>) {
        into.extend(self.lock().woken.drain(..));
    }

    pub(crate) fn queued(&self) -> usize {
        let inbox = self.lock();
        inbox.tasks.len() + inbox.taken
    }

    fn enter(&self, wanted: State, _locked: &Inbox<T, F>) {
        self.state.store(self.state().advance(wanted) as u8, Release);
    }

    fn claim_wake(&self, _locked: &Inbox<T, F>) -> MustWake {
        MustWake(self.asleep.load(Relaxed) && self.asleep.swap(false, Relaxed))
    }

    fn lock(&self) -> MutexGuard<'_, Inbox<T, F>> {
        self.inbox.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
