//! A loop's futures. They never leave its thread: a waker carries only a future's name.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Poll, Wake, Waker};

use slab::Slab;

use crate::local::Local;
use crate::shared::Shared;

#[derive(Default)]
pub(crate) struct RunQueue {
    /// A slot is `None` while its future is being polled.
    slots: RefCell<Slab<Option<Spawned>>>,
    woken: RefCell<VecDeque<FutureId>>,
    spawned: Cell<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FutureId {
    slot: usize,
    /// Tells a future from an earlier one in the same slot, whose wakers may still be about.
    serial: u64,
}

struct Spawned {
    future: Pin<Box<dyn Future<Output = ()>>>,
    signal: Arc<Signal>,
    waker: Waker,
}

impl RunQueue {
    pub(crate) fn spawn(&self, future: Pin<Box<dyn Future<Output = ()>>>, shared: &Arc<Shared>) {
        let mut slots = self.slots.borrow_mut();
        let id = FutureId { slot: slots.vacant_key(), serial: self.spawned.get() };
        self.spawned.set(id.serial + 1);
        let signal = Arc::new(Signal { id, queued: AtomicBool::new(true), shared: shared.clone() });
        slots.insert(Some(Spawned { future, waker: signal.clone().into(), signal }));
        self.woken.borrow_mut().push_back(id);
    }

    /// Collects the wake-ups from other threads, and returns how many futures are waiting to run.
    pub(crate) fn collect_woken(&self, shared: &Shared) -> usize {
        let mut woken = self.woken.borrow_mut();
        shared.gate.take_woken(&mut woken);
        woken.len()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.woken.borrow().is_empty()
    }

    /// Polls the future that has waited longest.
    pub(crate) fn poll_next(&self, local: &Local) {
        let Some(mut spawned) = self.take_next() else { return };
        let slot = spawned.signal.id.slot;
        // A swap, not a store: it must see what was written before a wake-up that found this set.
        spawned.signal.queued.swap(false, AcqRel);
        let mut cx = Context::from_waker(&spawned.waker);
        if local.guard(|| spawned.future.as_mut().poll(&mut cx)) == Some(Poll::Pending) {
            self.slots.borrow_mut()[slot] = Some(spawned);
        } else {
            self.slots.borrow_mut().remove(slot);
            local.guard(|| drop(spawned));
        }
    }

    fn take_next(&self) -> Option<Spawned> {
        let id = self.woken.borrow_mut().pop_front()?;
        self.slots.borrow_mut().get_mut(id.slot)?.take_if(|spawned| spawned.signal.id == id)
    }

    /// Drops every future, and returns how many there were.
    pub(crate) fn clear(&self, local: &Local) -> usize {
        local.discard(self.slots.take())
    }
}

struct Signal {
    id: FutureId,
    /// Stays set after a finished future's first stray wake-up, so the rest cost nothing.
    queued: AtomicBool,
    shared: Arc<Shared>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.queued.swap(true, AcqRel) {
            return;
        }
        if Local::runs(&self.shared) {
            Local::with(|local| local.futures.woken.borrow_mut().push_back(self.id));
        } else {
            self.shared.wake(self.shared.gate.wake_future(self.id));
        }
    }
}
