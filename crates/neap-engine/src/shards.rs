//! Splits state so that two threads seldom want the same lock or cache line.

use std::sync::atomic::{AtomicUsize, Ordering};

use crc16::{State, XMODEM};
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

pub(crate) const SHARDS: usize = 64;

/// Threads beyond this number share their values.
const THREADS: usize = 32;

/// The shard to which a channel belongs.
pub(crate) fn shard_of(channel: &str) -> usize {
    usize::from(State::<XMODEM>::calculate(channel.as_bytes())) % SHARDS
}

/// One value for each shard, each behind a lock of its own. No lock is held across an `await`.
#[derive(Debug)]
pub(crate) struct Shards<T>(Box<[CachePadded<Mutex<T>>]>);

impl<T> Shards<T> {
    pub(crate) fn new(mut make: impl FnMut() -> T) -> Self {
        Self((0..SHARDS).map(|_| Mutex::new(make()).into()).collect())
    }

    pub(crate) fn lock(&self, index: usize) -> MutexGuard<'_, T> {
        self.0[index].lock()
    }

    /// Locks the shards one after the other.
    pub(crate) fn each(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().map(|shard| shard.lock())
    }
}

/// One value for each thread, for counters that are seldom read.
#[derive(Debug)]
pub(crate) struct PerThread<T>(Box<[CachePadded<T>]>);

impl<T> PerThread<T> {
    pub(crate) fn local(&self) -> &T {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static INDEX: usize = NEXT.fetch_add(1, Ordering::Relaxed) % THREADS;
        }
        &self.0[INDEX.with(|index| *index)]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|value| &**value)
    }
}

impl<T: Default> Default for PerThread<T> {
    fn default() -> Self {
        Self((0..THREADS).map(|_| CachePadded::default()).collect())
    }
}
