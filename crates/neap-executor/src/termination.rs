//! Waiting for loops to end, with a bound that holds even if they never do.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use slab::Slab;

use crate::local::Local;
use crate::shared::Shared;
use crate::{Executor, LoopReport, Outcome, Report};

/// How long after its deadline a loop has to clean up before it is called stuck.
const STUCK_AFTER: Duration = Duration::from_millis(100);

/// The end of an executor or a group, as a future that any executor can await.
///
/// Once shutdown is requested, it resolves no later than 100 ms after the timeout. If a loop that
/// was reported as stuck ends after all, a new `Terminated` gives its final report.
pub struct Terminated {
    loops: Vec<Arc<Shared>>,
    /// The reports of the first loops, which have ended.
    ended: Vec<LoopReport>,
    /// Our place among the wakers of the next loop.
    waker: Option<usize>,
}

impl Terminated {
    pub(crate) fn new<'a>(loops: impl IntoIterator<Item = &'a Executor>) -> Self {
        let loops = loops.into_iter().map(|executor| executor.shared().clone()).collect();
        Self { loops, ended: Vec::new(), waker: None }
    }

    /// Blocks this thread until the report is ready.
    ///
    /// # Panics
    ///
    /// On the thread of one of these loops, which cannot end while it waits.
    pub fn wait(self) -> Report {
        let own = self.loops.iter().any(|shared| Local::runs(shared));
        assert!(!own, "a loop cannot wait for its own termination");
        Report { loops: self.loops.iter().map(|shared| wait_for(shared)).collect() }
    }
}

impl Future for Terminated {
    type Output = Report;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Report> {
        let this = self.get_mut();
        while let Some(shared) = this.loops.get(this.ended.len()) {
            this.ended.push(ready!(shared.exit.poll(&mut this.waker, cx)));
        }
        Poll::Ready(Report { loops: this.ended.clone() })
    }
}

impl Drop for Terminated {
    fn drop(&mut self) {
        if let Some(key) = self.waker {
            let _waker = self.loops[self.ended.len()].exit.status.lock().wakers.try_remove(key);
        }
    }
}

impl fmt::Debug for Terminated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Terminated").field("ended", &self.ended).finish_non_exhaustive()
    }
}

/// Where a loop's report is left.
#[derive(Default)]
pub(crate) struct Exit {
    status: Mutex<Status>,
    changed: Condvar,
}

#[derive(Default)]
struct Status {
    report: Option<LoopReport>,
    wakers: Slab<Waker>,
}

impl Exit {
    pub(crate) fn publish(&self, report: LoopReport) {
        self.announce(self.status.lock(), report);
    }

    pub(crate) fn deadline_changed(&self) {
        // A waiter holds the lock from reading the deadline until it sleeps.
        let _status = self.status.lock();
        self.changed.notify_all();
    }

    fn announce(&self, mut status: MutexGuard<'_, Status>, report: LoopReport) {
        status.report = Some(report);
        let wakers = mem::take(&mut status.wakers);
        drop(status);
        self.changed.notify_all();
        wakers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    fn poll(&self, key: &mut Option<usize>, cx: &Context<'_>) -> Poll<LoopReport> {
        let mut status = self.status.lock();
        if let Some(report) = &status.report {
            *key = None;
            return Poll::Ready(report.clone());
        }
        match *key {
            Some(key) => status.wakers[key].clone_from(cx.waker()),
            None => *key = Some(status.wakers.insert(cx.waker().clone())),
        }
        Poll::Pending
    }
}

/// Waits for the loop on a short-lived thread, since a stuck loop cannot report itself and a
/// `Terminated` future has no timer of its own.
pub(crate) fn watch(shared: &Arc<Shared>) {
    let watched = shared.clone();
    let watchdog = thread::Builder::new().name("neap-watchdog".to_owned());
    if let Err(error) = watchdog.spawn(move || wait_for(&watched)) {
        tracing::warn!(executor = shared.name, %error, "cannot watch the shutdown deadline");
    }
}

fn wait_for(shared: &Shared) -> LoopReport {
    let exit = &shared.exit;
    let mut status = exit.status.lock();
    loop {
        if let Some(report) = &status.report {
            return report.clone();
        }
        match shared.gate.stop().map(|stop| stop.deadline + STUCK_AFTER) {
            None => exit.changed.wait(&mut status),
            Some(limit) if Instant::now() < limit => {
                exit.changed.wait_until(&mut status, limit);
            }
            Some(_) => break,
        }
    }
    let report = LoopReport {
        name: shared.name.clone(),
        outcome: Outcome::Stuck,
        dropped_tasks: shared.gate.queued(),
        dropped_futures: 0,
    };
    exit.announce(status, report.clone());
    report
}
