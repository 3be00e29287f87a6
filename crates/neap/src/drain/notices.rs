//! A worker loop's part of the drain: giving notice in batches, and forcing those who stay.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use neap_executor::{sleep_until, spawn_local};
use parking_lot::Mutex;

use super::pace::{Credit, Window};
use super::shared_pace::{OwnPace, Permits};
use super::{DrainSettings, Status};
use crate::worker::{Drainable, Worker};
use crate::{CloseReason, Drain};

/// What the loops share while they give notice.
#[derive(Debug)]
pub(super) struct Plan {
    settings: DrainSettings,
    /// How many connections were open when the listeners closed.
    connections: usize,
    /// The planned rate, unless the drain is unpaced.
    pace: Option<(u32, Mutex<Window>)>,
    permits: Permits,
    /// Connections that are still to be notified, on the loops that have begun.
    waiting: AtomicUsize,
    /// Connections that have given notice, and are finishing their work.
    finishing: AtomicUsize,
    /// Set when the remaining connections are being aborted, after which no notice is given.
    over: AtomicBool,
    status: Arc<Status>,
}

impl Plan {
    pub(super) fn new(
        settings: DrainSettings,
        connections: usize,
        rate: Option<u32>,
        finish_by: Instant,
        status: Arc<Status>,
    ) -> Self {
        let pace = rate.map(|rate| (rate, Mutex::new(Window::new(rate, settings.interval))));
        let own = OwnPace { rate, interval: settings.interval, finish_by: Some(finish_by) };
        Self {
            settings,
            connections,
            pace,
            permits: Permits::start(status.config().shared_pace.clone(), own),
            waiting: AtomicUsize::new(0),
            finishing: AtomicUsize::new(0),
            over: AtomicBool::new(false),
            status,
        }
    }

    /// Whether every connection has given notice and finished its work, on the loops that have begun.
    pub(super) fn is_done(&self) -> bool {
        self.waiting() == 0 && self.finishing.load(SeqCst) == 0
    }

    fn waiting(&self) -> usize {
        self.waiting.load(SeqCst)
    }
}

/// Starts giving notice to this loop's connections.
pub(super) fn begin(plan: Arc<Plan>) {
    let fresh: VecDeque<_> = connections().collect();
    plan.waiting.fetch_add(fresh.len(), SeqCst);
    let least_share = fresh.len() as f64 / plan.connections.max(fresh.len()).max(1) as f64;
    let notices = Notices {
        plan,
        least_share,
        fresh,
        busy: VecDeque::new(),
        finishing: Vec::new(),
        notified: VecDeque::new(),
    };
    spawn_local(notices.run());
}

/// Aborts this loop's connections. In a hurry, they all get their notice first.
pub(super) fn end(plan: &Plan) {
    let Plan { status, over, .. } = plan;
    over.store(true, SeqCst);
    if status.is_hurried() {
        Worker::current().deliver_mail();
        let answers = connections().filter_map(|Target { table, key }| table.request_notice(key));
        status.count_notices(answers.filter(|answer| *answer == Drain::Notified).count());
    }
    connections().for_each(|Target { table, key }| table.abort(key, CloseReason::Forced));
}

fn connections() -> impl Iterator<Item = Target> {
    Worker::current().tables_of(false).into_iter().flat_map(|table| {
        table.seal().into_iter().map(move |key| Target { table: table.clone(), key })
    })
}

/// A connection. Its table is sealed, so the key is never another's.
struct Target {
    table: Rc<dyn Drainable>,
    key: u32,
}

struct Notified {
    target: Target,
    grace_ends: Instant,
}

struct Notices {
    plan: Arc<Plan>,
    /// This loop's share of the connections at the start. Its share of the rate never falls below
    /// this, even if another loop stalls.
    least_share: f64,
    fresh: VecDeque<Target>,
    /// Connections that answered "busy". They take no new work while they wait, so they go first in
    /// each batch.
    busy: VecDeque<Target>,
    finishing: Vec<Target>,
    notified: VecDeque<Notified>,
}

impl Notices {
    async fn run(mut self) {
        let plan = self.plan.clone();
        let interval = plan.settings.interval;
        let mut pace =
            plan.pace.as_ref().map(|(rate, window)| (Credit::new(*rate, interval), window));
        let mut next_batch = Instant::now();
        while !plan.over.load(SeqCst) {
            let now = Instant::now();
            self.force_overdue(now);
            self.forget_finished();
            if now >= next_batch && self.waiting() > 0 {
                // What was sent to a connection before its notice must reach it.
                Worker::current().deliver_mail();
                match &mut pace {
                    Some((credit, window)) => self.paced_batch(credit, window),
                    None => _ = self.permitted_batch(usize::MAX),
                }
                next_batch = Instant::now() + interval;
            }
            let next_force = self.notified.front().map(|notified| notified.grace_ends);
            let next_batch = (self.waiting() > 0).then_some(next_batch);
            let next_look = (!self.finishing.is_empty()).then(|| now + interval);
            match [next_force, next_batch, next_look].into_iter().flatten().min() {
                Some(wake) => sleep_until(wake).await,
                None => return,
            }
        }
    }

    fn waiting(&self) -> usize {
        self.fresh.len() + self.busy.len()
    }

    fn paced_batch(&mut self, credit: &mut Credit, window: &Mutex<Window>) {
        let now = Instant::now();
        let share = self.least_share.max(self.waiting() as f64 / self.plan.waiting() as f64);
        let granted = window.lock().reserve(credit.earn(share, now), now);
        let given = self.permitted_batch(granted);
        window.lock().settle(granted, given, Instant::now());
        credit.spend(given);
    }

    fn permitted_batch(&mut self, size: usize) -> usize {
        let plan = self.plan.clone();
        plan.permits.spend(size, plan.waiting(), |size| self.batch(size))
    }

    /// Gives up to `size` notices, and says how many.
    fn batch(&mut self, size: usize) -> usize {
        let (waiting, mut given) = (self.waiting(), 0);
        for _ in 0..self.busy.len() {
            if given < size
                && let Some(target) = self.busy.pop_front()
            {
                // A connection that has closed since it was asked counts as notified, since its
                // peer reconnects too.
                given += usize::from(self.request_notice(target) != Some(Drain::Busy));
            }
        }
        // Counting the busy ones here keeps a batch from stopping the work of every connection.
        let mut asked = given;
        while asked < size
            && let Some(target) = self.fresh.pop_front()
        {
            let answer = self.request_notice(target);
            asked += usize::from(answer.is_some());
            given += usize::from(answer.is_some_and(|it| it != Drain::Busy));
        }

        let done = waiting - self.waiting();
        self.plan.status.count_notices(given);
        if self.plan.waiting.fetch_sub(done, SeqCst) == done {
            self.plan.status.wake();
        }
        given
    }

    /// `None` if the connection has gone, or is closing by itself.
    fn request_notice(&mut self, target: Target) -> Option<Drain> {
        let answer = target.table.request_notice(target.key)?;
        if answer == Drain::Busy {
            self.busy.push_back(target);
        } else if answer == Drain::Finishing {
            self.plan.finishing.fetch_add(1, SeqCst);
            self.finishing.push(target);
        } else {
            let grace_ends = Instant::now() + self.plan.settings.grace;
            self.notified.push_back(Notified { target, grace_ends });
        }
        Some(answer)
    }

    fn forget_finished(&mut self) {
        let finished = self.finishing.extract_if(.., |it| !it.table.is_open(it.key)).count();
        if finished > 0 && self.plan.finishing.fetch_sub(finished, SeqCst) == finished {
            self.plan.status.wake();
        }
    }

    fn force_overdue(&mut self, now: Instant) {
        while let Some(notified) = self.notified.pop_front_if(|first| first.grace_ends <= now) {
            let Target { table, key } = notified.target;
            // TCP opens its window in steps of 64 KiB or more, so within a grace period a slow reader
            // looks like one that has stopped. Both get until the end of the settling.
            if !table.has_undelivered_output(key) {
                table.abort(key, CloseReason::Forced);
            }
        }
    }
}
