//! A reactor as other threads see it.

use std::io;
use std::sync::Arc;

use neap_executor::{Executor, Remote, Task};
use parking_lot::Mutex;

use crate::selector::Selector;
use crate::stats::Counters;
use crate::{Builder, Stats};

/// A handle to the selector of one loop, for any thread.
#[derive(Clone, Debug)]
pub struct Reactor {
    executor: Executor,
    shared: Arc<Shared>,
}

impl Reactor {
    /// Starts building loops that are driven by a selector.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The reactor that drives `executor`, or `None` if it has another driver.
    pub fn of(executor: &Executor) -> Option<Self> {
        Some(Self { shared: executor.remote()?, executor: executor.clone() })
    }

    /// Replaces the selector. If that fails, the old one stays in use.
    pub fn rebuild(&self) -> Task<io::Result<()>> {
        self.executor
            .call(|| Selector::with(|selector| selector.rebuild("requested")).unwrap_or(Ok(())))
    }

    /// The selector's counters. Reading them does not wait for the loop or wake it.
    pub fn stats(&self) -> Stats {
        self.shared.counters.read()
    }
}

#[derive(Debug)]
pub(crate) struct Shared {
    /// Replaced with the selector. The loop is awake then, and looks at its queue before it sleeps
    /// again, so a wake-up that reaches the old one is not missed.
    pub(crate) waker: Mutex<mio::Waker>,
    pub(crate) counters: Counters,
}

impl Remote for Shared {
    fn wake(&self) {
        let result = self.waker.lock().wake();
        if let Err(error) = result {
            tracing::error!(%error, "cannot wake a loop");
        }
    }
}
