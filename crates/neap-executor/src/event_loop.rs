//! The loop's thread, from its first turn to its report.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::lifecycle::{Step, Stop};
use crate::local::Local;
use crate::shared::{Job, Shared};
use crate::{DEFAULT_SHUTDOWN_TIMEOUT, Driver, LoopReport, Outcome, State, termination};

/// How many timers, tasks or futures run between two readings of the clock.
const BATCH: usize = 64;

/// How many rounds of follow-up work a stopping loop runs, as when closing a source wakes a future.
/// Without a bound, a future that always wakes itself would keep the loop alive until its timeout.
const LAST_ROUNDS: usize = 64;

/// A turn with this many tasks shows that another thread is sending a stream of them. Taking each
/// few as they come would move the inbox between two cores all the time, so the loop lets them
/// gather for a moment, if it has nothing else to do.
const COALESCE_THRESHOLD: usize = 4;
const COALESCE_DELAY: Duration = Duration::from_micros(10);

pub(crate) fn run(shared: Arc<Shared>) {
    let driver = shared.driver.lock().take().expect("a loop starts once");
    let local = Local::enter(shared.clone());
    let mut event_loop = EventLoop { local, driver, batch: VecDeque::new(), ran: 0 };
    let outcome = catch_unwind(AssertUnwindSafe(|| event_loop.live())).unwrap_or_else(|payload| {
        let message = event_loop.local.note_panic(&*payload);
        let stop = Stop::new(Instant::now(), Duration::ZERO, DEFAULT_SHUTDOWN_TIMEOUT);
        if shared.gate.request_stop(stop).0 < State::ShuttingDown {
            termination::watch(&shared);
        }
        Outcome::Panicked(message)
    });
    let report = event_loop.finish(outcome);
    Local::leave();
    terminate(&shared, report);
}

/// Ends a loop whose thread could not be started for its shutdown.
pub(crate) fn abandon(shared: &Shared, error: &io::Error) {
    shared.gate.advance(State::Shutdown);
    let mut tasks = VecDeque::new();
    shared.gate.take_tasks(&mut tasks);
    let report = LoopReport {
        name: shared.name.clone(),
        outcome: Outcome::NoThread(error.kind()),
        dropped_tasks: tasks.len(),
        dropped_futures: 0,
    };
    terminate(shared, report);
}

fn terminate(shared: &Shared, report: LoopReport) {
    shared.gate.advance(State::Terminated);
    shared.exit.publish(report);
}

struct EventLoop {
    local: Rc<Local>,
    driver: Box<dyn Driver>,
    /// Tasks taken from the inbox.
    batch: VecDeque<Job>,
    /// How many timers, tasks, polls and hooks have run.
    ran: u64,
}

/// When a kind of work must give way, judged after each batch. `None` lets all that waits run.
type Budget = Option<Instant>;

impl EventLoop {
    fn live(&mut self) -> Outcome {
        self.local.shared.counters.begin_turn(Instant::now());
        self.driver.start();
        let mut budget = Some(Instant::now());
        while self.shared().gate.state() < State::ShuttingDown {
            self.run_timers(budget);
            let tasks = self.run_tasks(budget);
            self.run_futures(budget);
            if tasks >= COALESCE_THRESHOLD && self.is_idle() {
                let end = Instant::now() + COALESCE_DELAY;
                while Instant::now() < end {
                    std::hint::spin_loop();
                }
            }
            let next_timer = self.local.timers.borrow().next_deadline();
            budget = self.serve_io(next_timer);
        }
        self.wait_until_quiet()
    }

    /// Ends one turn and begins the next, whose budget it returns.
    fn serve_io(&mut self, wake_at: Option<Instant>) -> Budget {
        let Shared { gate, counters, io_ratio, .. } = &*self.local.shared;
        let now = Instant::now();
        counters.end_turn(now, self.ran);

        let timeout = wake_at.map(|time| time.saturating_duration_since(now));
        let sleep = timeout != Some(Duration::ZERO) && self.is_idle() && gate.try_sleep();
        self.driver.wait(if sleep { timeout } else { Some(Duration::ZERO) });
        gate.awake();

        let began = Instant::now();
        counters.begin_turn(began);
        self.driver.dispatch();
        let now = Instant::now();
        self.local.timers.borrow_mut().tick(now);
        (*io_ratio < 100).then(|| now + (now - began) * (100 - io_ratio) / *io_ratio)
    }

    fn is_idle(&self) -> bool {
        self.batch.is_empty() && self.local.futures.is_idle() && self.driver.is_idle()
    }

    fn run_timers(&mut self, budget: Budget) {
        for done in 0.. {
            if self.must_pause(done, budget) {
                return;
            }
            let Some(action) = self.local.timers.borrow_mut().pop_due() else { return };
            self.local.guard(|| action.run());
            self.ran += 1;
        }
    }

    /// Runs tasks that were waiting when it began. Those that they add wait for the next turn.
    /// Returns how many ran.
    fn run_tasks(&mut self, budget: Budget) -> usize {
        self.local.shared.gate.take_tasks(&mut self.batch);
        let waiting = self.batch.len();
        for done in 0..waiting {
            if self.must_pause(done, budget) {
                return done;
            }
            if let Some(mut job) = self.batch.pop_front() {
                self.local.guard(|| job.run());
                self.ran += 1;
            }
        }
        waiting
    }

    /// Polls futures that were woken when it began.
    fn run_futures(&mut self, budget: Budget) {
        for done in 0..self.local.futures.collect_woken(self.shared()) {
            if self.must_pause(done, budget) {
                return;
            }
            self.local.futures.poll_next(&self.local);
            self.ran += 1;
        }
    }

    fn must_pause(&self, done: usize, budget: Budget) -> bool {
        let spent = |end| done > 0 && done.is_multiple_of(BATCH) && Instant::now() >= end;
        budget.is_some_and(spent) || self.is_overdue()
    }

    /// Whether the shutdown's timeout has passed. Until one is requested, this reads no clock.
    fn is_overdue(&self) -> bool {
        self.shared().gate.stop().is_some_and(|stop| Instant::now() >= stop.deadline)
    }

    fn wait_until_quiet(&mut self) -> Outcome {
        let mut last_task = self.stop().requested;
        loop {
            let worked = self.wind_down();
            let mut now = Instant::now();
            if worked {
                last_task = now;
            }
            let is_last_turn = !matches!(self.stop().step(now, last_task), Step::WaitUntil(_));
            if (!worked || is_last_turn) && self.run_hooks() {
                now = Instant::now();
                last_task = now;
            }
            match self.stop().step(now, last_task) {
                Step::Quiet => return Outcome::Finished,
                Step::TimedOut => return Outcome::TimedOut,
                Step::WaitUntil(time) => {
                    let has_hooks = !self.local.hooks.borrow().is_empty();
                    self.serve_io(Some(if has_hooks { last_task } else { time }));
                }
            }
        }
    }

    /// One round of a shutdown. Returns whether anything ran.
    fn wind_down(&mut self) -> bool {
        let before = self.ran;
        self.run_tasks(None);
        self.run_futures(None);
        self.local.cancel_timers();
        self.driver.close_all();
        self.ran > before
    }

    fn run_hooks(&mut self) -> bool {
        let hooks = self.local.hooks.take();
        let count = hooks.len();
        hooks.into_iter().for_each(|hook| _ = self.local.guard(hook));
        self.ran += count as u64;
        count > 0
    }

    /// Refuses new tasks, runs the accepted ones while there is time, and drops the rest.
    fn finish(mut self, outcome: Outcome) -> LoopReport {
        let local = self.local.clone();
        let Shared { name, gate, counters, .. } = &*local.shared;
        gate.advance(State::Shutdown);
        for _ in 0..LAST_ROUNDS {
            // The driver may be what panicked, and may do so again.
            let worked = local.guard(|| self.wind_down()).unwrap_or(true) | self.run_hooks();
            if (!worked && local.futures.is_idle()) || self.is_overdue() {
                break;
            }
        }

        gate.take_tasks(&mut self.batch);
        let (mut dropped_tasks, mut dropped_futures) = (local.discard(self.batch.drain(..)), 0);
        let Self { driver, ran, .. } = self;
        // Futures go first, since they may own the driver's sources. The second pass is for what
        // destructors left behind, which must also go while this is still a loop's thread.
        for driver in [Some(driver), None] {
            dropped_futures += local.futures.clear(&local);
            dropped_tasks += local.discard(local.hooks.take());
            local.cancel_timers();
            local.discard(driver);
        }
        counters.end_turn(Instant::now(), ran);

        let outcome = match outcome {
            Outcome::Finished if dropped_tasks > 0 => Outcome::TimedOut,
            outcome => outcome,
        };
        LoopReport { name: name.clone(), outcome, dropped_tasks, dropped_futures }
    }

    fn stop(&self) -> Stop {
        self.shared().gate.stop().expect("the request is stored with the state")
    }

    fn shared(&self) -> &Shared {
        &self.local.shared
    }
}
