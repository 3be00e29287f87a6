use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use super::{HookOutcome, HookReport};
use crate::Result;

/// A named step of [`Phase::StopDependencies`](crate::Phase::StopDependencies).
pub(crate) struct Hook {
    pub(crate) name: String,
    pub(crate) action: Box<dyn FnOnce() -> Result + Send>,
}

/// Runs `hooks` from the last to the first, and returns by `end`.
pub(crate) fn run(hooks: Vec<Hook>, stop: Duration, end: Instant) -> Vec<HookReport> {
    // A hook that hangs must leave some time to each of those that follow.
    let time = stop.min(end.saturating_duration_since(Instant::now()));
    let kept_for_each = time / (2 * hooks.len().max(1) as u32);
    let run = |(following, hook): (usize, Hook)| hook.run(end - kept_for_each * following as u32);
    hooks.into_iter().enumerate().rev().map(run).collect()
}

impl Hook {
    /// Runs the hook on a thread of its own, so that a hook that never returns can be abandoned.
    fn run(self, end: Instant) -> HookReport {
        let Self { name, action } = self;
        let start = Instant::now();
        if start >= end {
            // A hook that was started now would be abandoned at once, and run beside the next hook.
            return HookReport { name, took: Duration::ZERO, outcome: HookOutcome::Skipped };
        }
        let (sender, result) = mpsc::channel();
        let thread = thread::Builder::new().name("neap-stop".into());
        let outcome = match thread.spawn(move || _ = sender.send(action())) {
            Err(error) => HookOutcome::Failed(error.to_string()),
            Ok(_) => match result.recv_timeout(end.saturating_duration_since(start)) {
                Ok(Ok(())) => HookOutcome::Finished,
                Ok(Err(error)) => HookOutcome::Failed(error.to_string()),
                Err(RecvTimeoutError::Disconnected) => HookOutcome::Panicked,
                Err(RecvTimeoutError::Timeout) => HookOutcome::TimedOut,
            },
        };
        HookReport { name, took: start.elapsed(), outcome }
    }
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hook").field(&self.name).finish()
    }
}
