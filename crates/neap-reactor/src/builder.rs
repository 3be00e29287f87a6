use std::io;

use neap_executor::{Executor, ExecutorGroup};

use crate::driver::SelectorDriver;

/// Builds an [`Executor`] or an [`ExecutorGroup`] whose loops each have a selector.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    executor: neap_executor::Builder,
    rebuild_threshold: u32,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self { executor: neap_executor::Builder::new(), rebuild_threshold: 512 }
    }

    /// See [`neap_executor::Builder::name`].
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { executor: self.executor.name(name), ..self }
    }

    /// See [`neap_executor::Builder::threads`].
    pub fn threads(self, threads: usize) -> Self {
        Self { executor: self.executor.threads(threads), ..self }
    }

    /// See [`neap_executor::Builder::io_ratio`].
    pub fn io_ratio(self, percent: u32) -> Self {
        Self { executor: self.executor.io_ratio(percent), ..self }
    }

    /// See [`neap_executor::Builder::queue_capacity`].
    pub fn queue_capacity(self, tasks: usize) -> Self {
        Self { executor: self.executor.queue_capacity(tasks), ..self }
    }

    /// Sets how many useless polls lead to a [rebuild](crate#rebuilds). Default: 512.
    ///
    /// Below 3 they never do, though a poll error still does.
    pub fn rebuild_threshold(self, polls: u32) -> Self {
        Self { rebuild_threshold: polls, ..self }
    }

    /// Builds one loop. Its selector is opened now, and its thread starts on first use.
    pub fn build(&self) -> io::Result<Executor> {
        self.executor.build_with(SelectorDriver::open(self.rebuild_threshold)?)
    }

    /// Builds a group of loops.
    pub fn build_group(&self) -> io::Result<ExecutorGroup> {
        self.executor.build_group_with(|| SelectorDriver::open(self.rebuild_threshold))
    }
}
