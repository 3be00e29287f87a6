use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex};
use socket2::Socket;

use super::{DrainReport, DrainSettings, Phase, Progress, SharedPace, Unmoved};
use crate::stats::Meter;

/// What a server's threads and handles share.
#[derive(Debug, Default)]
pub(crate) struct Status {
    inner: Mutex<Inner>,
    changed: Condvar,
    /// Until a drain begins nobody waits for the counters, so they change without the lock.
    draining: AtomicBool,
    /// Accepted connections, including those on their way to a worker.
    pub(crate) open: AtomicUsize,
    /// Those of them that are being drained singly, for their age or by shedding.
    pub(crate) leaving: AtomicUsize,
    /// Those of the leaving whose handlers are too busy to give notice yet.
    pub(crate) busy: AtomicUsize,
    /// How often the server has been told to shed. Only the latest request goes on.
    pub(super) sheds: AtomicUsize,
    /// The futures that their handlers have started.
    pub(super) work: AtomicUsize,
    /// Connections that the loops have opened, and the futures of their handlers.
    pub(super) outgoing: AtomicUsize,
    /// Tasks that the coordinator has sent to loops, and a hand-over that is under way.
    pub(super) control_tasks: AtomicUsize,
    /// The connections of admin listeners, which `open` leaves out.
    pub(crate) admin: AtomicUsize,
    /// The futures that their handlers have started, and the tasks that close them.
    pub(super) admin_work: AtomicUsize,
    /// The sockets of admin connections that stay open until the stop hooks have run.
    pub(super) held_sockets: Mutex<Vec<Socket>>,
    /// What the latest hand-over left behind, unless that failed.
    pub(crate) unmoved: Mutex<Vec<Unmoved>>,
    /// Set once the server has started.
    pub(crate) meters: OnceLock<Vec<Meter>>,
    /// Set before the loops start.
    pub(crate) config: OnceLock<Config>,
}

/// The server's settings that its loops and handles need.
#[derive(Debug, Clone, Default)]
pub(crate) struct Config {
    pub(crate) drain: DrainSettings,
    pub(crate) shared_pace: Option<SharedPace>,
    pub(crate) max_age: Option<Duration>,
}

#[derive(Debug, Default)]
struct Inner {
    progress: Progress,
    request: Option<Request>,
    hurried: bool,
    report: Option<DrainReport>,
    /// Each is woken, by being dropped, when its phase is reached.
    watchers: Vec<(Phase, oneshot::Sender<()>)>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Request {
    pub(crate) at: Instant,
    pub(crate) settings: Option<DrainSettings>,
}

/// For handles.
impl Status {
    /// False if a drain had been asked for already.
    pub(crate) fn request(&self, settings: Option<DrainSettings>) -> bool {
        let mut inner = self.inner.lock();
        let first = inner.request.is_none();
        inner.request.get_or_insert(Request { at: Instant::now(), settings });
        self.draining.store(true, SeqCst);
        self.changed.notify_all();
        first
    }

    pub(crate) fn hurry(&self) {
        let mut inner = self.inner.lock();
        inner.hurried = true;
        drop(inner);
        self.request(None);
    }

    pub(crate) fn is_ready(&self) -> bool {
        let inner = self.inner.lock();
        inner.progress.phase == Phase::Serving && inner.request.is_none()
    }

    pub(crate) fn progress(&self) -> Progress {
        let inner = self.inner.lock();
        if let Some(report) = &inner.report {
            return report.totals;
        }
        let Progress { connections, forced, .. } = inner.progress;
        let open = self.open();
        Progress {
            open,
            left: connections.saturating_sub(open + forced),
            elapsed: inner.request.map(|request| request.at.elapsed()).unwrap_or_default(),
            ..inner.progress
        }
    }

    pub(crate) fn reached(&self, phase: Phase) -> impl Future<Output = ()> + Unpin + use<> {
        let (sender, receiver) = oneshot::channel();
        let mut inner = self.inner.lock();
        inner.watchers.retain(|(_, sender)| !sender.is_canceled());
        if inner.progress.phase < phase {
            inner.watchers.push((phase, sender));
        }
        receiver.map(drop)
    }

    pub(crate) fn wait_for_report(&self) -> DrainReport {
        self.wait_for(|inner| inner.report.clone())
    }
}

/// For a hand-over.
impl Status {
    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    /// Calls `commit` unless a drain has been asked for, and if it succeeds, asks for one. No other
    /// request can come between.
    pub(crate) fn hand_over<E>(
        &self,
        settings: DrainSettings,
        connections: usize,
        commit: impl FnOnce() -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        let mut inner = self.inner.lock();
        inner.request.is_none().then(commit).map(|committed| {
            committed?;
            inner.progress.handed_over = Some(connections);
            inner.request = Some(Request { at: Instant::now(), settings: Some(settings) });
            self.draining.store(true, SeqCst);
            self.changed.notify_all();
            Ok(())
        })
    }
}

/// For worker loops.
impl Status {
    pub(crate) fn config(&self) -> &Config {
        static DEFAULT: LazyLock<Config> = LazyLock::new(Config::default);
        self.config.get().unwrap_or(&DEFAULT)
    }

    pub(crate) fn count_notices(&self, notices: usize) {
        self.inner.lock().progress.notified += notices;
    }

    pub(crate) fn count_close(&self, forced: bool, unsent: usize) {
        if self.draining.load(SeqCst) {
            let progress = &mut self.inner.lock().progress;
            if progress.phase >= Phase::Notify {
                progress.forced += usize::from(forced);
                progress.unsent_bytes += unsent;
            }
        }
    }
}

/// For the coordinator.
impl Status {
    pub(crate) fn open(&self) -> usize {
        self.open.load(SeqCst)
    }

    pub(super) fn work(&self) -> usize {
        self.work.load(SeqCst)
    }

    pub(crate) fn outgoing(&self) -> usize {
        self.outgoing.load(SeqCst)
    }

    pub(super) fn control_tasks(&self) -> usize {
        self.control_tasks.load(SeqCst)
    }

    pub(super) fn is_hurried(&self) -> bool {
        self.inner.lock().hurried
    }

    pub(super) fn wait_for_request(&self) -> Request {
        self.wait_for(|inner| inner.request)
    }

    /// Waits until `done`, which is told whether the drain is hurried, says so, but not beyond `end`.
    pub(crate) fn wait_until(&self, end: Instant, done: impl Fn(bool) -> bool) {
        let mut inner = self.inner.lock();
        self.changed.wait_while_until(&mut inner, |inner| !done(inner.hurried), end);
    }

    /// Wakes the coordinator to check its condition again.
    pub(super) fn wake(&self) {
        // The coordinator holds the lock from its check until it sleeps, so this wake-up cannot be
        // missed.
        let _board = self.inner.lock();
        self.changed.notify_all();
    }

    pub(super) fn set_deadline(&self, deadline: Duration) {
        self.inner.lock().progress.deadline = deadline;
    }

    pub(super) fn plan(&self, connections: usize, rate: Option<u32>) {
        let progress = &mut self.inner.lock().progress;
        progress.connections = connections;
        progress.planned_rate = rate;
    }

    pub(crate) fn enter(&self, phase: Phase) {
        let mut inner = self.inner.lock();
        inner.progress.phase = phase;
        let (reached, later): (Vec<_>, _) =
            mem::take(&mut inner.watchers).into_iter().partition(|(at, _)| *at <= phase);
        inner.watchers = later;
        // Wakers are the users' code, and must not run under the lock.
        drop(inner);
        drop(reached);
    }

    pub(crate) fn publish(&self, report: DrainReport) {
        self.inner.lock().report = Some(report);
        self.enter(Phase::Stopped);
        self.changed.notify_all();
    }

    fn wait_for<T>(&self, find: impl Fn(&Inner) -> Option<T>) -> T {
        let mut inner = self.inner.lock();
        loop {
            match find(&inner) {
                Some(found) => return found,
                None => self.changed.wait(&mut inner),
            }
        }
    }
}
