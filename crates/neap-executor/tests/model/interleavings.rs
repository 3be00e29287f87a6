//! loom runs each test in the many orders that its threads allow. A lost wake-up shows as a deadlock.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use loom::sync::{Arc, Condvar, Mutex};
use loom::thread::{self, JoinHandle};

use crate::Rejected;
use crate::gate::{Gate, MustWake};
use crate::lifecycle::{State, Stop};

/// A gate, and a driver that counts its wake-ups.
struct Model {
    gate: Gate<u8, u8>,
    wakes: Mutex<usize>,
    woken: Condvar,
}

impl Model {
    fn new() -> Arc<Self> {
        Arc::new(Self { gate: Gate::new(4), wakes: Mutex::new(0), woken: Condvar::new() })
    }

    fn submit(&self, task: u8) -> Result<(), Rejected> {
        let wake = self.gate.submit(task, |task| task, || Ok(())).map_err(|(cause, _)| cause)?;
        self.wake(wake);
        Ok(())
    }

    fn wake(&self, MustWake(needed): MustWake) {
        if needed {
            *self.wakes.lock().unwrap() += 1;
            self.woken.notify_one();
        }
    }

    /// Takes turns until `done`, and returns how often it slept.
    fn run(&self, mut done: impl FnMut(&Gate<u8, u8>) -> bool) -> usize {
        let mut sleeps = 0;
        while !done(&self.gate) {
            if self.gate.try_sleep() {
                sleeps += 1;
                let mut wakes = self.wakes.lock().unwrap();
                while *wakes < sleeps {
                    wakes = self.woken.wait(wakes).unwrap();
                }
            }
            self.gate.awake();
        }
        sleeps
    }
}

fn spawn<T: 'static>(model: &Arc<Model>, f: impl FnOnce(&Model) -> T + 'static) -> JoinHandle<T> {
    let model = model.clone();
    thread::spawn(move || f(&model))
}

fn stop() -> Stop {
    Stop::new(Instant::now(), Duration::ZERO, Duration::ZERO)
}

#[test]
fn no_wake_up_is_lost_and_each_sleep_costs_one() {
    // Without a bound, three threads and a loop take minutes.
    let mut bounded = loom::model::Builder::new();
    bounded.preemption_bound.get_or_insert(3);
    bounded.check(|| {
        let model = Model::new();
        let producers = [
            spawn(&model, |model| model.submit(1).unwrap()),
            spawn(&model, |model| model.wake(model.gate.wake_future(2))),
        ];
        let mut served = VecDeque::new();
        let sleeps = model.run(|gate| {
            gate.take_tasks(&mut served);
            gate.take_woken(&mut served);
            served.len() == 2
        });
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        assert_eq!(*model.wakes.lock().unwrap(), sleeps);
    });
}

#[test]
fn a_shutdown_request_wakes_the_loop_and_arrives_with_its_durations() {
    loom::model(|| {
        let model = Model::new();
        let stopper = spawn(&model, |model| model.wake(model.gate.request_stop(stop()).1));
        model.run(|gate| gate.state() == State::ShuttingDown);
        assert!(model.gate.stop().is_some());
        stopper.join().unwrap();
    });
}

#[test]
fn a_task_that_races_the_closing_of_the_queue_is_drained_or_refused() {
    loom::model(|| {
        let model = Model::new();
        let producers = [1, 2].map(|task| spawn(&model, move |model| model.submit(task)));
        model.gate.advance(State::Shutdown);
        let mut drained = VecDeque::new();
        model.gate.take_tasks(&mut drained);

        for (task, producer) in (1..).zip(producers) {
            let expected = if drained.contains(&task) { Ok(()) } else { Err(Rejected::ShutDown) };
            assert_eq!(producer.join().unwrap(), expected);
        }
        assert_eq!((model.gate.queued(), model.gate.state()), (0, State::Shutdown));
    });
}

#[test]
fn exactly_one_racing_caller_starts_the_thread() {
    loom::model(|| {
        let model = Model::new();
        let submit = |model: &Model| {
            let mut started = false;
            let start = || {
                started = true;
                Ok(())
            };
            assert!(model.gate.submit(0, |task| task, start).is_ok());
            started
        };
        let producers = [spawn(&model, submit), spawn(&model, submit)];
        let stopper_starts = model.gate.request_stop(stop()).0 == State::NotStarted;
        let starts = producers.into_iter().map(|producer| producer.join().unwrap());
        assert_eq!(starts.chain([stopper_starts]).filter(|started| *started).count(), 1);
        assert_eq!(model.gate.state(), State::ShuttingDown);
    });
}

#[test]
fn a_thread_that_fails_to_start_refuses_the_task_and_is_tried_again() {
    loom::model(|| {
        let model = Model::new();
        let no_thread = || Err(io::Error::from(ErrorKind::WouldBlock));
        let refusal = model.gate.submit(7, |task| task, no_thread).unwrap_err();
        assert_eq!(refusal, (Rejected::NoThread(ErrorKind::WouldBlock), 7));
        assert_eq!((model.gate.state(), model.gate.queued()), (State::NotStarted, 0));
        model.submit(7).unwrap();
        assert_eq!(model.gate.state(), State::Started);
    });
}
