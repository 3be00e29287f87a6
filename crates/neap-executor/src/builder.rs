use std::num::NonZero;
use std::{io, thread};

use crate::driver::Parking;
use crate::shared::Shared;
use crate::{Driver, Executor, ExecutorGroup};

/// Builds an [`Executor`] or an [`ExecutorGroup`].
///
/// Building starts no thread. A setting that is out of range makes it fail with
/// [`io::ErrorKind::InvalidInput`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    name: String,
    threads: Option<usize>,
    io_ratio: u32,
    queue_capacity: usize,
}

impl Default for Builder {
    fn default() -> Self {
        Self { name: "neap".to_owned(), threads: None, io_ratio: 50, queue_capacity: 65_536 }
    }
}

impl Builder {
    /// A builder with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the thread. A group's threads are `name-0`, `name-1` and so on. Default: `neap`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Sets the number of loops in a group. Default: one for each CPU that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Sets the share of a busy turn that goes to I/O, from 1 to 100 percent. Default: 50.
    ///
    /// At 100 nothing is timed, and each turn runs all the work that was waiting.
    pub fn io_ratio(mut self, percent: u32) -> Self {
        self.io_ratio = percent;
        self
    }

    /// Sets how many tasks may wait for each loop, besides the batch of up to 64 that it is
    /// running. More are refused as [`Full`](crate::Rejected::Full). Default: 65,536.
    pub fn queue_capacity(mut self, tasks: usize) -> Self {
        self.queue_capacity = tasks;
        self
    }

    /// Builds one loop without I/O.
    pub fn build(&self) -> io::Result<Executor> {
        self.build_with(Parking::default())
    }

    /// Builds a group of loops without I/O.
    pub fn build_group(&self) -> io::Result<ExecutorGroup> {
        self.build_group_with(|| Ok(Parking::default()))
    }

    /// Builds one loop on `driver`.
    pub fn build_with(&self, driver: impl Driver) -> io::Result<Executor> {
        self.executor(self.name.clone(), Box::new(driver))
    }

    /// Builds a group, calling `driver` once for each loop.
    pub fn build_group_with<D: Driver>(
        &self,
        mut driver: impl FnMut() -> io::Result<D>,
    ) -> io::Result<ExecutorGroup> {
        let threads =
            self.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get));
        require(threads > 0, "threads must be at least 1")?;
        (0..threads)
            .map(|index| self.executor(format!("{}-{index}", self.name), Box::new(driver()?)))
            .collect::<io::Result<_>>()
            .map(ExecutorGroup::new)
    }

    fn executor(&self, name: String, driver: Box<dyn Driver>) -> io::Result<Executor> {
        require(!name.contains('\0'), "name must not contain a NUL character")?;
        require((1..=100).contains(&self.io_ratio), "io_ratio must be from 1 to 100")?;
        require(self.queue_capacity > 0, "queue_capacity must be at least 1")?;
        Ok(Executor::of(&Shared::new(name, self.io_ratio, self.queue_capacity, driver)))
    }
}

fn require(holds: bool, rule: &'static str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidInput, rule)) }
}
