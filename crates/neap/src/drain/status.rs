use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex};

use super::{DrainReport, DrainSettings, Phase, Progress};
use crate::stats::Meter;

/// What a server's threads and handles share.
#[derive(Debug, Default)]
pub(crate) struct Status {
    board: Mutex<Board>,
    changed: Condvar,
    /// Until a drain begins nobody waits for the counters, so they change without the lock.
    draining: AtomicBool,
    /// Accepted connections, including those on their way to a worker.
    pub(crate) open: AtomicUsize,
    /// The futures that their handlers have started.
    pub(super) work: AtomicUsize,
    /// Connections that the loops have opened, and the futures of their handlers.
    pub(super) outgoing: AtomicUsize,
    /// Tasks that the conductor has given to loops, and a hand-over that is under way.
    pub(super) errands: AtomicUsize,
    /// Set once the server has started.
    pub(crate) meters: OnceLock<Vec<Meter>>,
}

#[derive(Debug, Default)]
struct Board {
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
        let mut board = self.board.lock();
        let first = board.request.is_none();
        board.request.get_or_insert(Request { at: Instant::now(), settings });
        self.draining.store(true, SeqCst);
        self.changed.notify_all();
        first
    }

    pub(crate) fn hurry(&self) {
        let mut board = self.board.lock();
        board.hurried = true;
        drop(board);
        self.request(None);
    }

    pub(crate) fn is_ready(&self) -> bool {
        let board = self.board.lock();
        board.progress.phase == Phase::Serving && board.request.is_none()
    }

    pub(crate) fn progress(&self) -> Progress {
        let board = self.board.lock();
        if let Some(report) = &board.report {
            return report.totals;
        }
        let Progress { connections, forced, .. } = board.progress;
        let open = self.open();
        Progress {
            open,
            left: connections.saturating_sub(open + forced),
            elapsed: board.request.map(|request| request.at.elapsed()).unwrap_or_default(),
            ..board.progress
        }
    }

    pub(crate) fn reached(&self, phase: Phase) -> impl Future<Output = ()> + Unpin + use<> {
        let (sender, receiver) = oneshot::channel();
        let mut board = self.board.lock();
        board.watchers.retain(|(_, sender)| !sender.is_canceled());
        if board.progress.phase < phase {
            board.watchers.push((phase, sender));
        }
        receiver.map(drop)
    }

    pub(crate) fn wait_for_report(&self) -> DrainReport {
        self.wait_for(|board| board.report.clone())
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
        let mut board = self.board.lock();
        board.request.is_none().then(commit).map(|committed| {
            committed?;
            board.progress.handed_over = Some(connections);
            board.request = Some(Request { at: Instant::now(), settings: Some(settings) });
            self.draining.store(true, SeqCst);
            self.changed.notify_all();
            Ok(())
        })
    }
}

/// For worker loops.
impl Status {
    pub(crate) fn count_notices(&self, notices: usize) {
        self.board.lock().progress.notified += notices;
    }

    pub(crate) fn count_close(&self, forced: bool, unsent: usize) {
        if self.draining.load(SeqCst) {
            let progress = &mut self.board.lock().progress;
            if progress.phase >= Phase::Notify {
                progress.forced += usize::from(forced);
                progress.unsent_bytes += unsent;
            }
        }
    }
}

/// For the conductor.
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

    pub(super) fn errands(&self) -> usize {
        self.errands.load(SeqCst)
    }

    pub(super) fn is_hurried(&self) -> bool {
        self.board.lock().hurried
    }

    pub(super) fn wait_for_request(&self) -> Request {
        self.wait_for(|board| board.request)
    }

    /// Waits until `done`, which is told whether the drain is hurried, says so, but not beyond `end`.
    pub(crate) fn wait_until(&self, end: Instant, done: impl Fn(bool) -> bool) {
        let mut board = self.board.lock();
        self.changed.wait_while_until(&mut board, |board| !done(board.hurried), end);
    }

    /// Has the conductor look again.
    pub(super) fn wake(&self) {
        // It holds the lock from looking until it sleeps.
        let _board = self.board.lock();
        self.changed.notify_all();
    }

    pub(super) fn set_deadline(&self, deadline: Duration) {
        self.board.lock().progress.deadline = deadline;
    }

    pub(super) fn plan(&self, connections: usize, rate: Option<u32>) {
        let progress = &mut self.board.lock().progress;
        progress.connections = connections;
        progress.planned_rate = rate;
    }

    pub(crate) fn enter(&self, phase: Phase) {
        let mut board = self.board.lock();
        board.progress.phase = phase;
        let (reached, later): (Vec<_>, _) =
            mem::take(&mut board.watchers).into_iter().partition(|(at, _)| *at <= phase);
        board.watchers = later;
        // Wakers are the users' code, and must not run under the lock.
        drop(board);
        drop(reached);
    }

    pub(crate) fn publish(&self, report: DrainReport) {
        self.board.lock().report = Some(report);
        self.enter(Phase::Stopped);
        self.changed.notify_all();
    }

    fn wait_for<T>(&self, find: impl Fn(&Board) -> Option<T>) -> T {
        let mut board = self.board.lock();
        loop {
            match find(&board) {
                Some(found) => return found,
                None => self.changed.wait(&mut board),
            }
        }
    }
}
