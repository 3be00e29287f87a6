//! The executor through its public API, on real threads. Times are only ever checked as lower
//! bounds, so a slow machine cannot fail a test.

mod drivers;
mod example;
mod futures;
mod groups;
mod shutdown;
mod tasks;
mod timers;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use neap_executor::{Builder, Executor, LoopReport, Outcome};

/// Longer than any test waits.
const HOUR: Duration = Duration::from_hours(1);
/// How long a test waits for something that must happen.
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn executor() -> Executor {
    Builder::new().build().unwrap()
}

#[track_caller]
fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(TEST_TIMEOUT).unwrap()
}

#[track_caller]
fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TEST_TIMEOUT, "it never happened");
        thread::sleep(ms(1));
    }
}

/// Keeps the loop inside a task until the result is dropped.
fn block(executor: &Executor) -> Sender<()> {
    let (entered, has_entered) = mpsc::channel();
    let (release, released) = mpsc::channel();
    let task = move || {
        entered.send(()).unwrap();
        _ = released.recv();
    };
    executor.execute(task).unwrap();
    next(&has_entered);
    release
}

/// The loop's own report. A starved thread may be called stuck before it gives one.
#[track_caller]
fn final_report(executor: &Executor) -> LoopReport {
    until(|| executor.state() == neap_executor::State::Terminated);
    let report = || executor.terminated().wait().loops.remove(0);
    until(|| report().outcome != Outcome::Stuck);
    report()
}

/// Runs `step` in a task that queues itself again until it is refused.
fn requeue_forever(mut step: impl FnMut() + Send + 'static) {
    step();
    _ = Executor::current().unwrap().execute(|| requeue_forever(step));
}
