#![doc = include_str!("../README.md")]

mod builder;
mod driver;
mod event_loop;
mod executor;
mod gate;
mod group;
mod lifecycle;
mod local;
mod manual_clock;
mod report;
mod run_queue;
mod shared;
mod stats;
mod task;
mod termination;
mod timeout;
mod timer;

pub use builder::Builder;
pub use driver::{Driver, Remote};
pub use executor::{DEFAULT_QUIET_PERIOD, DEFAULT_SHUTDOWN_TIMEOUT, Executor};
pub use group::ExecutorGroup;
pub use lifecycle::State;
pub use local::{on_shutdown, spawn_local, yield_now};
pub use manual_clock::ManualClock;
pub use report::{LoopReport, Outcome, Report};
pub use stats::Stats;
pub use task::{Rejected, Task, TaskError};
pub use termination::Terminated;
pub use timeout::{TimedOut, timeout};
pub use timer::{Sleep, Timer, sleep, sleep_until};

/// The primitives of `gate`. The model checker compiles that module against its own.
mod sync {
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8};
    pub(crate) use std::sync::{Mutex, MutexGuard};
}
