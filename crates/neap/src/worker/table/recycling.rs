//! Drains single connections while the server goes on: for their age, or because it sheds.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{Drainable, Role, TIMEOUTS_PER_TURN, Table};
use crate::worker::deadlines::{Deadlines, Tick};
use crate::{CloseReason, Drain, DrainSettings, Pipeline};

/// A table as shedding sees it.
pub(crate) trait Recyclable {
    fn keys(&self) -> Vec<u32>;

    /// Whether a hand-over is under way, during which no connection should begin to leave.
    fn is_frozen(&self) -> bool;

    /// Begins to drain the connection. False if it has gone, or is leaving already.
    fn recycle(&self, key: u32) -> bool;
}

/// Each connection's next step. It is empty unless the server has a maximum age, or sheds.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    entries: HashMap<u32, (Step, Tick)>,
    deadlines: Deadlines,
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Aging {
        until: Instant,
    },
    /// Its handler is busy, and is asked again.
    Asked {
        since: Instant,
    },
    Notified {
        since: Instant,
    },
}

impl Step {
    fn is_leaving(self) -> bool {
        !matches!(self, Self::Aging { .. })
    }

    fn is_busy(self) -> bool {
        matches!(self, Self::Asked { .. })
    }
}

impl<P: Pipeline> Recyclable for Table<P> {
    fn keys(&self) -> Vec<u32> {
        self.connections.borrow().iter().map(|(key, _)| key as u32).collect()
    }

    fn is_frozen(&self) -> bool {
        self.frozen.get()
    }

    fn recycle(&self, key: u32) -> bool {
        !self.step(key).is_some_and(Step::is_leaving) && self.ask(key, Instant::now())
    }
}

impl<P: Pipeline> Table<P> {
    /// Picks a random time in the second half of the maximum age, so that connections which came
    /// together do not leave together.
    pub(super) fn start_aging(&self, key: u32) {
        if let (Role::Listener, Some(max_age)) = (&self.role, self.worker.status.config().max_age) {
            let until = Instant::now() + max_age.mul_f64(0.5 + fastrand::f64() / 2.0);
            self.schedule(key, Step::Aging { until }, until);
        }
    }

    /// Gives an imported connection the time that it had left, unless the maximum age is lower now.
    pub(crate) fn keep_age(&self, key: u32, time_left: Option<Duration>) {
        let time_left = time_left.filter(|time| Some(*time) <= self.worker.status.config().max_age);
        if let (Some(time_left), Some(Step::Aging { .. })) = (time_left, self.step(key)) {
            let until = Instant::now() + time_left;
            self.schedule(key, Step::Aging { until }, until);
        }
    }

    pub(super) fn time_left(&self, key: u32, now: Instant) -> Option<Duration> {
        let Step::Aging { until } = self.step(key)? else { return None };
        Some(until.saturating_duration_since(now))
    }

    pub(super) fn stop_recycling(&self, key: u32) {
        let Schedule { entries, deadlines } = &mut *self.recycling.borrow_mut();
        if !entries.is_empty()
            && let Some((step, armed)) = entries.remove(&key)
        {
            deadlines.disarm(key, Some(armed));
            self.worker.status.leaving.fetch_sub(step.is_leaving().into(), SeqCst);
            self.worker.status.busy.fetch_sub(step.is_busy().into(), SeqCst);
        }
    }

    fn step(&self, key: u32) -> Option<Step> {
        Some(self.recycling.borrow().entries.get(&key)?.0)
    }

    fn schedule(&self, key: u32, step: Step, due: Instant) {
        self.stop_recycling(key);
        let mut schedule = self.recycling.borrow_mut();
        let tick = schedule.deadlines.tick(due);
        schedule.entries.insert(key, (step, tick));
        schedule.deadlines.arm(key, None, tick);
        self.worker.status.leaving.fetch_add(step.is_leaving().into(), SeqCst);
        self.worker.status.busy.fetch_add(step.is_busy().into(), SeqCst);
        drop(schedule);
        self.set_recycling_timer();
    }

    fn set_recycling_timer(&self) {
        let this = self.this.clone();
        let expire = move || _ = this.upgrade().map(|this| this.take_due_steps());
        self.recycling.borrow_mut().deadlines.set_timer(expire);
    }

    fn take_due_steps(&self) {
        // What was sent to a connection before its notice must reach it.
        self.worker.deliver_mail();
        let now = Instant::now();
        let due = self.recycling.borrow_mut().deadlines.take_due(now, TIMEOUTS_PER_TURN);
        due.into_iter().for_each(|key| self.take_step(key, now));
        self.set_recycling_timer();
    }

    fn take_step(&self, key: u32, now: Instant) {
        let Some(step) = self.step(key) else { return };
        let DrainSettings { interval, grace, settle, deadline, .. } =
            self.worker.status.config().drain;
        match step {
            // The drain gives it notice in its turn, and so keeps its pace.
            Step::Aging { .. } if self.worker.status.is_draining() => self.stop_recycling(key),
            Step::Aging { .. } if self.frozen.get() => self.schedule(key, step, now + interval),
            Step::Aging { .. } => _ = self.ask(key, now),
            Step::Asked { since } if now < since + deadline => _ = self.ask(key, since),
            Step::Notified { since }
                if now < since + grace + settle && self.has_undelivered_output(key) =>
            {
                self.schedule(key, step, since + grace + settle);
            }
            Step::Asked { .. } | Step::Notified { .. } => self.abort(key, CloseReason::Forced),
        }
    }

    /// Asks the handler to give notice. False if the connection has gone, or is ending anyway.
    fn ask(&self, key: u32, since: Instant) -> bool {
        let DrainSettings { interval, grace, .. } = self.worker.status.config().drain;
        let (answer, now) = (self.request_notice(key), Instant::now());
        match answer.filter(|_| self.connections.borrow().contains(key as usize)) {
            Some(Drain::Busy | Drain::Finishing) => {
                self.schedule(key, Step::Asked { since }, now + interval)
            }
            Some(_) => self.schedule(key, Step::Notified { since: now }, now + grace),
            None => self.stop_recycling(key),
        }
        answer.is_some()
    }
}
