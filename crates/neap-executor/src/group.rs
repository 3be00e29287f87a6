use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::{Executor, Terminated};

/// A fixed set of one or more loops that take work in turn. Clones share the loops and the turn.
#[derive(Clone, Debug)]
pub struct ExecutorGroup {
    loops: Arc<[Executor]>,
    turn: Arc<AtomicUsize>,
}

impl ExecutorGroup {
    pub(crate) fn new(loops: Arc<[Executor]>) -> Self {
        Self { loops, turn: Arc::default() }
    }

    /// The next loop, round robin.
    pub fn next(&self) -> &Executor {
        &self.loops[self.turn.fetch_add(1, Relaxed) % self.loops.len()]
    }

    /// The loops, in the order of their names.
    pub fn iter(&self) -> slice::Iter<'_, Executor> {
        self.loops.iter()
    }

    /// Calls [`Executor::shutdown_gracefully`] on every loop, without waiting for any.
    pub fn shutdown_gracefully(&self, quiet: Duration, timeout: Duration) -> Terminated {
        for executor in self {
            executor.shared().shut_down(quiet, timeout);
        }
        self.terminated()
    }

    /// A future of the last loop's end. It does not keep the loops alive.
    pub fn terminated(&self) -> Terminated {
        Terminated::new(self)
    }
}

/// A group of one.
impl From<Executor> for ExecutorGroup {
    fn from(executor: Executor) -> Self {
        Self::new(Arc::new([executor]))
    }
}

impl<'a> IntoIterator for &'a ExecutorGroup {
    type Item = &'a Executor;
    type IntoIter = slice::Iter<'a, Executor>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
