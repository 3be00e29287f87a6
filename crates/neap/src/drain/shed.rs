//! Moves some of a server's connections off at the drain's pace, while the server goes on.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use neap_executor::Executor;

use super::pace::{Credit, Window};
use super::shared_pace::{OwnPace, Permits};
use super::{DrainSettings, Status};
use crate::worker::Worker;

/// Returning and new clients may leave the count this many percent above the target.
const TOLERANCE_PERCENT: usize = 2;

/// How [`ServerHandle::shed`](crate::ServerHandle::shed) went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShedReport {
    /// Why it ended.
    pub outcome: ShedOutcome,
    /// How many connections it began to drain.
    pub moved: usize,
    /// How many were open at its end.
    pub open: usize,
}

/// Why shedding ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShedOutcome {
    /// At most 2% more connections than the target are left.
    Reached,
    /// All that were open at its start have gone, but too many have come back or are new.
    Exhausted,
    /// A drain, a hand-over or a later request to shed has taken its place.
    Interrupted,
}

pub(crate) fn shed(status: &Arc<Status>, to: usize) -> impl Future<Output = ShedReport> + use<> {
    let serial = status.sheds.fetch_add(1, SeqCst) + 1;
    status.wake();
    let (shed, (sender, report)) = (Shed::new(status.clone(), to, serial), oneshot::channel());
    _ = thread::Builder::new().name("neap-shed".into()).spawn(move || sender.send(shed.run()));
    let unstarted = ShedReport { outcome: ShedOutcome::Interrupted, moved: 0, open: status.open() };
    report.map(move |report| report.unwrap_or(unstarted))
}

struct Shed {
    status: Arc<Status>,
    settings: DrainSettings,
    to: usize,
    serial: usize,
    loops: Vec<Executor>,
    /// The connections that were open at the start, in random order. Taking only from these bounds
    /// the work, even if a load balancer sends every client back.
    candidates: Vec<Candidate>,
    moved: usize,
}

/// If the connection has gone and another has got its key, that one will do as well.
#[derive(Clone, Copy)]
struct Candidate {
    worker: usize,
    table: usize,
    key: u32,
}

impl Shed {
    fn new(status: Arc<Status>, to: usize, serial: usize) -> Self {
        let loops =
            status.meters.get().into_iter().flatten().map(|it| it.executor.clone()).collect();
        let settings = status.config().drain;
        Self { status, settings, to, serial, loops, candidates: Vec::new(), moved: 0 }
    }

    fn run(mut self) -> ShedReport {
        self.find_candidates();
        let outcome = self.run_rounds().unwrap_or(ShedOutcome::Interrupted);
        ShedReport { outcome, moved: self.moved, open: self.status.open() }
    }

    fn find_candidates(&mut self) {
        for (worker, executor) in self.loops.iter().enumerate() {
            let list =
                || Vec::from_iter(Worker::current().tables_of(false).iter().map(|it| it.keys()));
            for (table, keys) in executor.call(list).wait().into_iter().flatten().enumerate() {
                self.candidates.extend(keys.into_iter().map(|key| Candidate {
                    worker,
                    table,
                    key,
                }));
            }
        }
        fastrand::shuffle(&mut self.candidates);
    }

    /// A load balancer sends some clients back, so each round waits for them, and the next makes up
    /// for them. `None` if it was interrupted.
    fn run_rounds(&mut self) -> Option<ShedOutcome> {
        let mut tolerated = 0;
        self.wait(Duration::ZERO)?;
        while self.excess() > tolerated {
            if self.candidates.is_empty() {
                return Some(ShedOutcome::Exhausted);
            }
            self.run_round()?;
            self.wait(self.settings.grace.max(self.settings.settle))?;
            tolerated = self.to / 100 * TOLERANCE_PERCENT;
        }
        Some(ShedOutcome::Reached)
    }

    fn run_round(&mut self) -> Option<()> {
        let DrainSettings { rate, interval, .. } = self.settings;
        let max_busy = (2.0 * f64::from(rate) * interval.as_secs_f64()) as usize + 1;
        let rate = Some(rate).filter(|&rate| rate > 0);
        let mut pace = rate.map(|rate| (Credit::new(rate, interval), Window::new(rate, interval)));
        let own = OwnPace { rate, interval, finish_by: None };
        let permits = Permits::start(self.status.config().shared_pace.clone(), own);
        while let waiting @ 1.. = self.excess().min(self.candidates.len()) {
            let now = Instant::now();
            // Busy connections may all give notice at once, so only a few are asked at a time.
            let room = max_busy.saturating_sub(self.status.busy.load(SeqCst));
            let size = pace.as_mut().map_or(waiting, |(credit, window)| {
                window.reserve(waiting.min(room).min(credit.earn(1.0, now)), now)
            });
            let given = permits.spend(size, waiting, |size| self.batch(size));
            if let Some((credit, window)) = &mut pace {
                window.settle(size, given, Instant::now());
                credit.spend(given);
            }
            self.moved += given;
            self.wait(interval)?;
        }
        Some(())
    }

    /// Tries the next `size` candidates, and returns how many of them were still there.
    fn batch(&mut self, size: usize) -> usize {
        let batch = self.candidates.split_off(self.candidates.len() - size);
        let start = |(worker, executor): (usize, &Executor)| {
            let own: Vec<_> = batch.iter().copied().filter(|it| it.worker == worker).collect();
            executor.call(move || {
                let worker = Worker::current();
                // What was sent to a connection before its notice must reach it.
                worker.deliver_mail();
                let tables = worker.tables_of(false);
                if tables.iter().any(|table| table.is_frozen()) {
                    return (0, own);
                }
                let recycle = |it: &&Candidate| {
                    tables.get(it.table).is_some_and(|table| table.recycle(it.key))
                };
                (own.iter().filter(recycle).count(), Vec::new())
            })
        };
        let tasks: Vec<_> = self.loops.iter().enumerate().map(start).collect();
        let mut given = 0;
        for (recycled, untried) in tasks.into_iter().filter_map(|task| task.wait().ok()) {
            given += recycled;
            self.candidates.extend(untried);
        }
        given
    }

    fn excess(&self) -> usize {
        self.status.open().saturating_sub(self.status.leaving.load(SeqCst)).saturating_sub(self.to)
    }

    /// `None` if it was interrupted.
    fn wait(&self, time: Duration) -> Option<()> {
        let is_over = || self.status.is_draining() || self.status.sheds.load(SeqCst) != self.serial;
        self.status.wait_until(Instant::now() + time, |_| is_over());
        (!is_over()).then_some(())
    }
}
