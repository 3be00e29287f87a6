//! Repeats each kind of disturbance on a thread of its own, and counts how they end.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::target::Target;
use super::{churn, junk, slow};

/// A disturbance fails unless the gateway reacts as it should.
type Disturbance = fn(&Target) -> Result<()>;

/// Each kind has a name, the milliseconds between two runs, and its function.
const KINDS: [(&str, u64, Disturbance); 9] = [
    ("clean leaves", 40, churn::leave_cleanly),
    ("resets", 40, churn::leave_by_reset),
    ("slow readers closed with 3008", 1000, slow::stall),
    ("runs of random bytes", 100, junk::random_bytes),
    ("bad requests", 100, junk::bad_request),
    ("bad frames", 100, junk::bad_frame),
    ("bad commands", 100, junk::bad_command),
    ("half-sent messages", 100, junk::half_message),
    ("bad API bodies", 100, junk::bad_body),
];

/// How the disturbances of one kind ended.
pub(super) struct Outcomes {
    pub(super) name: &'static str,
    pub(super) as_expected: u64,
    pub(super) otherwise: u64,
    pub(super) first_failure: Option<anyhow::Error>,
}

/// Dropping it also stops the threads, without waiting.
pub(super) struct Disturbances {
    keep_running: Vec<Sender<()>>,
    threads: Vec<JoinHandle<Outcomes>>,
}

impl Disturbances {
    pub(super) fn start(target: Target) -> Self {
        let target = Arc::new(target);
        let start = |(name, millis, disturb): (_, _, Disturbance)| {
            let (target, (keep_running, dropped)) = (Arc::clone(&target), mpsc::channel());
            let mut outcomes = Outcomes { name, as_expected: 0, otherwise: 0, first_failure: None };
            let repeat = move || {
                loop {
                    let next = Instant::now() + Duration::from_millis(millis);
                    outcomes.count(disturb(&target));
                    let pause = next.saturating_duration_since(Instant::now());
                    if dropped.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
                        return outcomes;
                    }
                }
            };
            (keep_running, thread::spawn(repeat))
        };
        let (keep_running, threads) = KINDS.into_iter().map(start).unzip();
        Self { keep_running, threads }
    }

    /// Waits for those under way, so each kind has been tried at least once.
    pub(super) fn finish(self) -> Vec<Outcomes> {
        drop(self.keep_running);
        self.threads.into_iter().map(|it| it.join().expect("no disturbance panics")).collect()
    }
}

impl Outcomes {
    fn count(&mut self, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.as_expected += 1,
            Err(error) => {
                self.otherwise += 1;
                self.first_failure.get_or_insert(error);
            }
        }
    }
}
