//! How loops ended.

use std::fmt;

/// How each loop of an executor or group ended. It displays as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// One entry for each loop, in the group's order.
    pub loops: Vec<LoopReport>,
}

/// How one loop ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoopReport {
    /// The name of its thread.
    pub name: String,
    /// What ended it.
    pub outcome: Outcome,
    /// Tasks and hooks that were accepted but never ran. For a stuck loop, the tasks in its queue.
    pub dropped_tasks: usize,
    /// Futures that were unfinished, including those of scheduled tasks.
    pub dropped_futures: usize,
}

/// What ended a loop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It became quiet in time, and ran every task that it had accepted.
    Finished,
    /// It still had work at the timeout.
    TimedOut,
    /// It had not returned from user code 100 ms after the timeout. Its thread is still running.
    Stuck,
    /// Its driver panicked, with this message.
    Panicked(String),
    /// The system would not start its thread.
    NoThread(std::io::ErrorKind),
}

impl Report {
    /// Whether every loop [`Finished`](Outcome::Finished).
    pub fn is_clean(&self) -> bool {
        self.loops.iter().all(|report| report.outcome == Outcome::Finished)
    }

    /// The tasks that never ran, over all loops.
    pub fn dropped_tasks(&self) -> usize {
        self.loops.iter().map(|report| report.dropped_tasks).sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let finished = |report: &&LoopReport| report.outcome == Outcome::Finished;
        let count = self.loops.iter().filter(finished).count();
        write!(f, "{count} of {} loops finished", self.loops.len())?;
        self.loops
            .iter()
            .filter(|report| !finished(report))
            .try_for_each(|bad| write!(f, "; {bad}"))
    }
}

impl fmt::Display for LoopReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.name)?;
        match &self.outcome {
            Outcome::Finished => f.write_str("finished"),
            Outcome::TimedOut => f.write_str("timed out"),
            Outcome::Stuck => f.write_str("is stuck"),
            Outcome::Panicked(message) => write!(f, "panicked with {message:?}"),
            Outcome::NoThread(cause) => write!(f, "could not start: {cause}"),
        }?;
        match self.dropped_tasks {
            0 => Ok(()),
            tasks => write!(f, " (tasks not run: {tasks})"),
        }
    }
}
