use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{mem, thread};

use neap_executor::{Executor, ExecutorGroup, Rejected, Report};

use super::notices::{self, Plan};
use super::{
    CountGuard, DrainReport, DrainSettings, Hook, HookOutcome, Phase, PhaseReport, Progress,
    Status, admin, hooks,
};
use crate::server::acceptors;
use crate::worker::Worker;

const STOP_LOOPS_TIMEOUT: Duration = Duration::from_millis(500);

/// How long busy admin connections may delay the stop, unless a successor has taken over.
const ADMIN_GRACE: Duration = Duration::from_millis(100);

/// An executor is reported as stuck this long after its timeout.
const STUCK_AFTER: Duration = Duration::from_millis(100);

/// How long a loop may take over a task that cannot be skipped, such as aborting its connections.
const CONTROL_TASK_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs a server's drain, on a thread of its own so that no stalled loop can hold it up.
pub(crate) struct Coordinator {
    pub(crate) status: Arc<Status>,
    pub(crate) settings: DrainSettings,
    pub(crate) acceptor: Executor,
    pub(crate) workers: ExecutorGroup,
    pub(crate) hooks: Vec<Hook>,
}

impl Coordinator {
    /// Waits for a drain to be asked for, and carries it out.
    pub(crate) fn run(mut self) {
        let request = self.status.wait_for_request();
        self.settings = request.settings.unwrap_or(self.settings).fitted();
        let DrainSettings { announce, grace, settle, stop, deadline, .. } = self.settings;
        self.status.set_deadline(deadline);
        let end = request.at + deadline;
        let settle_by = end - stop;
        let force_by = settle_by - settle;
        let notify_by = force_by - grace;
        let status = self.status.clone();
        let mut log = PhaseLog { status: &status, phases: Vec::new() };
        let is_empty = || status.open() == 0;

        log.phase(Phase::Announce, || {
            self.wait(request.at + announce, || false);
            !status.is_hurried()
        });
        log.phase(Phase::Unbind, || self.unbind(notify_by));
        let plan = self.plan(notify_by);
        log.phase(Phase::Notify, || {
            self.send_to(&self.workers, notify_by, {
                let plan = plan.clone();
                move || notices::begin(plan.clone())
            });
            // If time runs out here, the loops keep their pace through the next two phases.
            self.wait(notify_by, || is_empty() || (status.control_tasks() == 0 && plan.is_done()))
        });
        log.phase(Phase::Force, || {
            // The loops abort each connection when its grace period ends. This waits for the last
            // of those.
            self.wait(force_by.min(Instant::now() + grace), is_empty) || !status.is_hurried()
        });
        log.phase(Phase::Settle, || {
            let until = settle_by.min(Instant::now() + settle);
            let is_quiet = || is_empty() && status.work() == 0;
            // Outgoing connections go last, since the others may need them, but they get their turn.
            self.wait(until - settle / 4, is_quiet);
            self.send_to(&self.workers, until, || Worker::current().close_outgoing());
            let settled =
                self.wait(until, || is_quiet() && status.control_tasks() + status.outgoing() == 0);
            self.abort_the_rest(plan, end);
            settled
        });

        let unfinished_work = status.work() + status.outgoing();
        let (mut loops, mut hooks) = Default::default();
        log.phase(Phase::StopLoops, || {
            self.close_admin(end);
            loops = self.stop_loops(end);
            loops.is_clean()
        });
        log.phase(Phase::StopDependencies, || {
            // The process still has to print the report and exit.
            hooks = hooks::run(mem::take(&mut self.hooks), stop, end - stop / 20);
            hooks.iter().all(|hook| hook.outcome == HookOutcome::Finished)
        });

        status.held_sockets.lock().clear();

        let totals = Progress { phase: Phase::Stopped, ..status.progress() };
        let (hurried, phases) = (status.is_hurried(), log.phases);
        let unmoved = mem::take(&mut *status.unmoved.lock());
        status.publish(DrainReport {
            totals,
            hurried,
            unfinished_work,
            unmoved,
            phases,
            loops,
            hooks,
        });
    }

    fn unbind(&self, by: Instant) -> bool {
        let has_successor = self.status.progress().handed_over.is_some();
        let close = if has_successor { acceptors::abandon } else { acceptors::finish };
        self.send_to([&self.acceptor], by, close);
        self.wait_for_control_tasks(by)
    }

    fn plan(&self, notify_by: Instant) -> Arc<Plan> {
        let connections = self.status.open();
        let rate = self.settings.planned_rate(connections, time_until(notify_by));
        if let Some(planned_rate) = rate.filter(|rate| *rate > self.settings.rate) {
            tracing::warn!(
                connections,
                planned_rate,
                rate = self.settings.rate,
                "too many connections for the drain's rate and deadline; notices will go faster"
            );
        }
        self.status.plan(connections, rate);
        Arc::new(Plan::new(self.settings, connections, rate, notify_by, self.status.clone()))
    }

    fn abort_the_rest(&self, plan: Arc<Plan>, end: Instant) {
        if self.status.open() > 0 {
            let by = Instant::now() + (time_until(end) / 4).min(CONTROL_TASK_TIMEOUT);
            self.send_to(&self.workers, by, move || notices::end(&plan));
            self.wait_for_control_tasks(by);
            // Their `closed` callbacks may have started some last work.
            self.wait(by, || self.status.work() == 0);
        }
    }

    fn close_admin(&self, end: Instant) {
        let Self { status, settings, .. } = self;
        let by = Instant::now() + (time_until(end) / 4).min(CONTROL_TASK_TIMEOUT);
        self.send_to([&self.acceptor], by, acceptors::abandon);
        let admin_work = || status.admin_work.load(SeqCst);
        if status.admin.load(SeqCst) + admin_work() == 0 {
            return;
        }
        // A connection that could not move may be waiting for an answer from the successor.
        let is_superseded = status.progress().handed_over.is_some() && !status.is_hurried();
        let grace = if is_superseded { settings.stop } else { ADMIN_GRACE };
        let until = Instant::now() + grace.min(time_until(end) / 8);
        self.send_to(&self.workers, until, move || admin::close(until));
        let by = until + (time_until(end) / 8).min(ADMIN_GRACE);
        status.wait_until(by, |_| status.control_tasks() + admin_work() == 0);
    }

    /// The listeners are closed by now, so the workers need not wait for the acceptor's end.
    fn stop_loops(&self, end: Instant) -> Report {
        let timeout = STOP_LOOPS_TIMEOUT.min(time_until(end) / 2).saturating_sub(STUCK_AFTER);
        let acceptor = self.acceptor.shutdown_gracefully(Duration::ZERO, timeout);
        let workers = self.workers.shutdown_gracefully(Duration::ZERO, timeout);
        let mut report = acceptor.wait();
        report.loops.extend(workers.wait().loops);
        report
    }

    /// Queues `task` on each of `loops`, behind the connections that were already assigned to it.
    fn send_to<'a>(
        &self,
        loops: impl IntoIterator<Item = &'a Executor>,
        by: Instant,
        task: impl FnOnce() + Clone + Send + 'static,
    ) {
        let mut remaining: Vec<_> = loops.into_iter().collect();
        loop {
            remaining.retain(|executor| {
                let (task, guard) = (task.clone(), CountGuard::control_task(&self.status));
                executor.execute(move || drop((task(), guard))) == Err(Rejected::Full)
            });
            if remaining.is_empty() || Instant::now() >= by {
                return;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Waits for the tasks that were sent to the loops. Even a hurried drain waits a short time for
    /// them.
    fn wait_for_control_tasks(&self, by: Instant) -> bool {
        let done = || self.status.control_tasks() == 0;
        if !self.wait(by, done) {
            self.status.wait_until(by.min(Instant::now() + CONTROL_TASK_TIMEOUT), |_| done());
        }
        done()
    }

    /// Waits until `done`, the time `by`, or a hurry, and says whether it is done.
    fn wait(&self, by: Instant, done: impl Fn() -> bool) -> bool {
        self.status.wait_until(by, |hurried| hurried || done());
        done()
    }
}

struct PhaseLog<'a> {
    status: &'a Status,
    phases: Vec<PhaseReport>,
}

impl PhaseLog<'_> {
    fn phase(&mut self, phase: Phase, run: impl FnOnce() -> bool) {
        let began = Instant::now();
        self.status.enter(phase);
        tracing::debug!(%phase, open = self.status.open(), "draining");
        let finished = run();
        self.phases.push(PhaseReport { phase, took: began.elapsed(), finished });
    }
}

fn time_until(instant: Instant) -> Duration {
    instant.saturating_duration_since(Instant::now())
}
