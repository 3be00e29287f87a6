//! What a loop asks of its driver.

use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use neap_executor::{Builder, Driver, Executor, Rejected, Remote, spawn_local, yield_now};

use crate::{HOUR, block, ms, until};

/// A driver without sources that records how it is used.
pub(crate) struct Probe {
    signal: Arc<Signal>,
    faulty: bool,
}

#[derive(Default)]
pub(crate) struct Log {
    raised: bool,
    asleep: bool,
    sleeps: usize,
    wakes: usize,
    dispatches: usize,
    closes: usize,
    io_time: Duration,
    pub(crate) dropped: bool,
}

struct Signal {
    log: Arc<Mutex<Log>>,
    changed: Condvar,
}

impl Probe {
    pub(crate) fn new(faulty: bool) -> (Self, Arc<Mutex<Log>>) {
        let log = Arc::default();
        let signal = Arc::new(Signal { log: Arc::clone(&log), changed: Condvar::new() });
        (Self { signal, faulty }, log)
    }
}

impl Driver for Probe {
    fn remote(&self) -> Arc<dyn Remote> {
        self.signal.clone()
    }

    fn wait(&mut self, timeout: Option<Duration>) {
        assert!(!self.faulty, "faulty driver");
        let Signal { log, changed } = &*self.signal;
        let mut log = log.lock().unwrap();
        if timeout != Some(Duration::ZERO) {
            log.sleeps += 1;
            log.asleep = true;
            let timeout = timeout.unwrap_or(HOUR);
            log = changed.wait_timeout_while(log, timeout, |log| !log.raised).unwrap().0;
        }
        (log.raised, log.asleep) = (false, false);
    }

    fn dispatch(&mut self) {
        let mut log = self.signal.log.lock().unwrap();
        log.dispatches += 1;
        thread::sleep(log.io_time);
    }

    fn close_all(&mut self) {
        self.signal.log.lock().unwrap().closes += 1;
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.signal.log.lock().unwrap().dropped = true;
    }
}

impl Remote for Signal {
    fn wake(&self) {
        let mut log = self.log.lock().unwrap();
        log.wakes += 1;
        log.raised = true;
        self.changed.notify_one();
    }
}

/// A loop that has started and gone to sleep.
fn sleeping(builder: Builder) -> (Executor, Arc<Mutex<Log>>) {
    let (probe, log) = Probe::new(false);
    let executor = builder.build_with(probe).unwrap();
    executor.call(|| ()).wait().unwrap();
    until(|| log.lock().unwrap().asleep);
    (executor, log)
}

#[test]
fn many_submitters_wake_a_sleeping_loop_once() {
    let (executor, log) = sleeping(Builder::new());
    let _release = block(&executor);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..1_000).for_each(|_| executor.execute(|| ()).unwrap()));
        }
    });
    assert_eq!((log.lock().unwrap().wakes, executor.stats().wakeups), (1, 1));
}

#[test]
fn work_made_on_the_loop_needs_no_wake_up() {
    let (executor, log) = sleeping(Builder::new());
    let work = executor.spawn(|| async {
        for _ in 0..100 {
            Executor::current().unwrap().call(|| spawn_local(yield_now())).await.unwrap();
        }
    });
    work.wait().unwrap();
    assert_eq!(log.lock().unwrap().wakes, 1);
}

#[test]
fn a_future_that_wakes_itself_is_polled_once_in_each_turn() {
    for io_ratio in [1, 50, 100] {
        let (executor, log) = sleeping(Builder::new().io_ratio(io_ratio));
        let turns = executor.spawn(|| async move {
            let before = log.lock().unwrap().dispatches;
            for _ in 0..100 {
                yield_now().await;
            }
            log.lock().unwrap().dispatches - before
        });
        assert_eq!(turns.wait(), Ok(100));
    }
}

#[test]
fn a_task_and_the_future_it_wakes_run_in_the_same_turn() {
    let (executor, log) = sleeping(Builder::new());
    let turn = move || log.lock().unwrap().dispatches;
    let (sender, receiver) = futures::channel::oneshot::channel();
    let later = turn.clone();
    let turns = executor.spawn(|| async move { (receiver.await.unwrap(), later()) });
    executor.call(|| ()).wait().unwrap();
    executor.execute(move || sender.send(turn()).unwrap()).unwrap();
    let (of_task, of_future) = turns.wait().unwrap();
    assert_eq!(of_task, of_future);
}

/// How many turns 640 waiting tasks take, if each lasts `task_time` and I/O lasts `io_time`.
fn turns_for_backlog(io_ratio: u32, io_time: Duration, task_time: Duration) -> usize {
    let (executor, log) = sleeping(Builder::new().io_ratio(io_ratio));
    let release = block(&executor);
    log.lock().unwrap().io_time = io_time;
    let task = || {
        let log = log.clone();
        executor.call(move || {
            if !task_time.is_zero() {
                thread::sleep(task_time);
            }
            log.lock().unwrap().dispatches
        })
    };
    let tasks: Vec<_> = (0..640).map(|_| task()).collect();
    drop(release);
    let mut turns: Vec<_> = tasks.into_iter().map(|task| task.wait().unwrap()).collect();
    turns.dedup();
    turns.len()
}

#[test]
fn io_ratio_shares_a_turn_between_io_and_tasks() {
    // Tasks get 1/99 of 2 ms, so only the one batch that is always allowed.
    assert_eq!(turns_for_backlog(99, ms(2), ms(1) / 10), 10);
    // They get 99 times 100 ms.
    assert_eq!(turns_for_backlog(1, ms(100), ms(0)), 1);
    assert_eq!(turns_for_backlog(100, ms(0), ms(1) / 10), 1);
}

#[test]
fn a_cancelled_sleep_leaves_nothing_to_wake_for() {
    let (executor, log) = sleeping(Builder::new());
    let abandon = || async { _ = futures::poll!(neap_executor::sleep(ms(10))) };
    executor.spawn(abandon).wait().unwrap();
    until(|| log.lock().unwrap().sleeps == 2);
    thread::sleep(ms(40));
    assert_eq!(log.lock().unwrap().sleeps, 2);
}

#[test]
fn tasks_accepted_before_shutdown_run_before_sources_close() {
    let (executor, log) = sleeping(Builder::new());
    let release = block(&executor);
    (0..500).for_each(|_| executor.execute(|| ()).unwrap());
    let seen = log.clone();
    let closes = executor.call(move || seen.lock().unwrap().closes);
    let terminated = executor.shutdown_gracefully(ms(0), HOUR);
    drop(release);
    assert_eq!(closes.wait(), Ok(0));
    terminated.wait();
    assert!(log.lock().unwrap().closes > 0);
}

#[test]
fn a_loop_whose_driver_panics_closes_its_sources_and_refuses_tasks() {
    let (probe, log) = Probe::new(true);
    let executor = Builder::new().name("loop").build_with(probe).unwrap();
    executor.execute(|| ()).unwrap();
    let report = executor.terminated().wait();
    assert_eq!(report.loops[0].to_string(), r#"loop panicked with "faulty driver""#);
    assert_eq!(executor.execute(|| ()), Err(Rejected::ShutDown));
    let log = log.lock().unwrap();
    assert!(log.closes > 0 && log.dropped);
}
