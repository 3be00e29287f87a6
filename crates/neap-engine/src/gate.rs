//! Lets calls through to the stores, holds them back, or refuses them.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use neap_protocol::Error;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::shards::PerThread;
use crate::{Result, Stores, check_deadline};

type Deferred = Box<dyn FnOnce(&Stores) + Send>;

enum State {
    /// Calls wait. Calls without a result are kept here in order, to run when the gate opens.
    Holding(Vec<Deferred>),
    Open,
    Closed,
}

/// A new gate holds calls back. While it is open, calls on different threads write to no shared
/// memory.
pub(crate) struct Gate {
    state: Mutex<State>,
    /// Repeats whether the state is `Open`, so that a call needs no lock.
    is_open: AtomicBool,
    state_changed: Notify,
    in_flight: PerThread<AtomicUsize>,
    call_ended: Notify,
}

/// Counts as a call in flight until it is dropped.
pub(crate) struct InFlight<'a> {
    gate: &'a Gate,
    count: &'a AtomicUsize,
}

impl Gate {
    /// Waits until the gate is open. It fails if the gate closes, or opens only after `deadline`.
    pub(crate) async fn enter(&self, deadline: Instant) -> Result<InFlight<'_>> {
        if let Some(in_flight) = self.try_enter() {
            return Ok(in_flight);
        }
        loop {
            let changed = self.state_changed.notified();
            if let Some(in_flight) = self.try_enter() {
                return check_deadline(deadline).map(|()| in_flight);
            }
            if matches!(*self.state.lock(), State::Closed) {
                return Err(Error::internal());
            }
            changed.await;
        }
    }

    /// Runs `call` now, or else when the gate opens. A closed gate drops it.
    pub(crate) fn run_or_defer(
        &self,
        stores: &Stores,
        call: impl FnOnce(&Stores) + Send + 'static,
    ) {
        if let Some(_in_flight) = self.try_enter() {
            return call(stores);
        }
        match &mut *self.state.lock() {
            State::Holding(deferred) => deferred.push(Box::new(call)),
            State::Open => call(stores),
            State::Closed => {}
        }
    }

    /// Runs the deferred calls, and then lets others through. It does nothing unless the gate is
    /// holding.
    pub(crate) fn open(&self, stores: &Stores) {
        let mut state = self.state.lock();
        if let State::Holding(deferred) = &mut *state {
            deferred.drain(..).for_each(|call| call(stores));
            self.set(&mut state, State::Open);
        }
    }

    pub(crate) fn hold(&self) {
        let mut state = self.state.lock();
        if matches!(*state, State::Open) {
            self.set(&mut state, State::Holding(Vec::new()));
        }
    }

    pub(crate) fn close(&self) {
        self.set(&mut self.state.lock(), State::Closed);
    }

    /// Waits until no call is in flight. The gate must not be open.
    pub(crate) async fn idle(&self) {
        loop {
            let ended = self.call_ended.notified();
            if self.in_flight() == 0 {
                return;
            }
            ended.await;
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open.load(SeqCst)
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight.iter().map(|count| count.load(SeqCst)).sum()
    }

    /// Counts the call before it checks the gate, so either `idle` sees the call or the call is
    /// held back.
    fn try_enter(&self) -> Option<InFlight<'_>> {
        let count = self.in_flight.local();
        count.fetch_add(1, SeqCst);
        Some(InFlight { gate: self, count }).filter(|_| self.is_open.load(SeqCst))
    }

    fn set(&self, state: &mut State, next: State) {
        self.is_open.store(matches!(next, State::Open), SeqCst);
        *state = next;
        self.state_changed.notify_waiters();
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, SeqCst);
        if !self.gate.is_open.load(SeqCst) {
            self.gate.call_ended.notify_waiters();
        }
    }
}

impl Default for Gate {
    fn default() -> Self {
        let (is_open, state_changed, in_flight, call_ended) = Default::default();
        Self {
            state: State::Holding(Vec::new()).into(),
            is_open,
            state_changed,
            in_flight,
            call_ended,
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("is_open", &self.is_open).finish_non_exhaustive()
    }
}
