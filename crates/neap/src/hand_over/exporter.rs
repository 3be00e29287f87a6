//! The running server's side of a hand-over. Each successor that connects gets a thread.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use neap_executor::{Executor, ExecutorGroup, Rejected};
use parking_lot::Mutex;
use socket2::Socket;

use super::link::Link;
use super::paused_loops::PausedLoops;
use super::shared_output::SharedOutput;
use super::wire::{self, FORMAT, Hello, Message, Offer};
use super::workload::Workload;
use super::{Estate, HandOver, HandOverError, Outcome};

use crate::drain::{CountGuard, Status};
use crate::server::acceptors;
use crate::worker::{Causes, Worker};
use crate::{DrainSettings, Unmoved, sys};

/// How often the loops are asked whether their handlers' futures have finished.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// A connection whose futures finish within this time does not wait for the slow ones.
const QUICK_FUTURE: Duration = Duration::from_millis(100);

/// How long all clients wait for the futures that began just before the pause.
const MAX_PAUSE_FOR_FUTURES: Duration = Duration::from_millis(500);

/// How long a successor or a loop may keep the paused server waiting at each step. The import also
/// gets [`Workload::import_time`].
const STEP_TIMEOUT: Duration = Duration::from_secs(2);

/// How long this server waits after the commit for the successor to start serving.
const MAX_START_WAIT: Duration = Duration::from_millis(500);

/// A further wait for each connection, in which the successor reads what arrived during the pause.
const CATCH_UP_PER_CONNECTION: Duration = Duration::from_micros(4);

/// How long a failed successor has to log its error and exit, before it is killed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Exporter {
    status: Arc<Status>,
    acceptor: Executor,
    workers: ExecutorGroup,
    drain: DrainSettings,
    version: u32,
    futures_timeout: Duration,
    /// Locked for the length of a hand-over.
    estate: Mutex<Box<dyn Estate>>,
}

/// One successor's attempt.
struct Attempt<'a> {
    exporter: &'a Exporter,
    link: Arc<Mutex<Link>>,
    estate: &'a mut dyn Estate,
    paused: Option<PausedLoops>,
}

impl Exporter {
    pub(crate) fn new(
        HandOver { versions, futures_timeout, estate, .. }: HandOver,
        status: &Arc<Status>,
        acceptor: &Executor,
        workers: &ExecutorGroup,
        drain: DrainSettings,
    ) -> Arc<Self> {
        let (status, acceptor, workers) = (status.clone(), acceptor.clone(), workers.clone());
        let (version, estate) = (*versions.end(), Mutex::new(estate));
        Arc::new(Self { status, acceptor, workers, drain, version, futures_timeout, estate })
    }

    pub(crate) fn spawn_attempt(self: &Arc<Self>, socket: Socket) {
        let exporter = self.clone();
        let serve_successor = move || {
            if let Err(cause) = exporter.serve_successor(OwnedFd::from(socket).into()) {
                tracing::warn!(%cause, "the hand-over did not happen");
            }
        };
        // Without a thread the socket closes, which tells the successor.
        _ = thread::Builder::new().name("neap-hand-over".into()).spawn(serve_successor);
    }

    fn serve_successor(&self, stream: UnixStream) -> Outcome {
        let mut link = Link::new(stream, Some(self.status.clone()))?;
        let successor = sys::Process::open(link.peer);
        let (Message::Hello(hello), _) = link.receive()? else { return wire::unexpected() };
        // A drain waits for this guard, so the server cannot exit while a failed successor holds
        // its sockets.
        let _guard = CountGuard::control_task(&self.status);
        let mut estate = match self.estate.try_lock() {
            _ if self.status.is_draining() => return refuse(link, HandOverError::Draining),
            _ if std::process::id() == 1 => {
                let reason = "the running server is process 1, whose exit would end its successor";
                return refuse(link, HandOverError::Refused(reason.into()));
            }
            Some(estate) => estate,
            None => {
                return refuse(
                    link,
                    HandOverError::Refused("another takeover is under way".into()),
                );
            }
        };

        let (peer, link) = (link.peer, Arc::new(Mutex::new(link)));
        let mut attempt = Attempt { exporter: self, link, estate: &mut **estate, paused: None };
        let outcome = catch_unwind(AssertUnwindSafe(|| attempt.run(&hello)));
        let outcome =
            outcome.unwrap_or_else(|_| Err(HandOverError::State("the estate panicked".into())));
        let Err(cause) = outcome.map(|moved| attempt.commit(peer, moved)) else { return Ok(()) };

        let cause = attempt.abort(cause);
        estate.resume(&cause);
        // The successor must end, since its copies of our sockets keep every client's connection
        // open.
        let is_exiting = matches!(cause, HandOverError::Refused(_) | HandOverError::Gone);
        successor.end(if is_exiting { EXIT_TIMEOUT } else { Duration::ZERO });
        Err(cause)
    }

    /// Runs `task` on each of `loops`, and waits for all the results.
    fn run_on<'a, T: Send + 'static>(
        &self,
        loops: impl IntoIterator<Item = &'a Executor>,
        task: impl FnOnce() -> T + Clone + Send + 'static,
    ) -> Outcome<Vec<T>> {
        let (answers, answered) = mpsc::channel();
        let post = |executor: &Executor| {
            let (task, answers) = (task.clone(), answers.clone());
            executor.execute(move || _ = answers.send(task())).map_err(state)
        };
        let count = loops.into_iter().map(post).collect::<Outcome<Vec<()>>>()?.len();
        (0..count).map(|_| wait(&answered, STEP_TIMEOUT)).collect()
    }
}

impl Attempt<'_> {
    /// Returns how many connections moved, once the successor has been told of the commit.
    fn run(&mut self, hello: &Hello) -> Outcome<usize> {
        let Exporter { status, acceptor, workers, drain, version, futures_timeout, .. } =
            self.exporter;
        let agree = hello.formats.contains(&FORMAT)
            && (hello.oldest_version..=hello.newest_version).contains(version);
        self.offer(agree.then_some(*version))?;
        self.link.lock().expect(Message::Ready(()))?;
        self.link.lock().timeout = STEP_TIMEOUT;

        self.let_slow_futures_finish()?;

        // Admin connections stop last. A client's future may be waiting for a service that calls
        // this server back through an admin listener.
        for (is_admin, limit) in
            [(false, MAX_PAUSE_FOR_FUTURES.min(*futures_timeout)), (true, *futures_timeout)]
        {
            self.exporter.run_on([acceptor], move || acceptors::pause(is_admin))?;
            self.exporter.run_on(workers.iter(), move || Worker::current().freeze(is_admin))?;
            tracing::debug!(is_admin, "reading has stopped for a hand-over");
            self.wait_while(limit, move || Worker::current().has_awaiting(is_admin))?;
        }
        let rest = self.estate.pause().map_err(HandOverError::State)?;
        let mut workload = Workload::of_state(rest.bytes());
        let (rest, descriptors) = rest.pack();
        self.link.lock().send(Message::Rest(rest), &descriptors.collect::<Vec<_>>())?;
        let (exported, causes) = if agree {
            self.export(hello)?
        } else {
            (Workload::default(), all_stay(status.open(), hello))
        };
        workload = workload + exported;
        let unmoved = causes.into_iter().map(|(cause, connections)| Unmoved { connections, cause });
        *status.unmoved.lock() = unmoved.collect();
        let moved = workload.connections;

        let mut link = self.link.lock();
        link.send(Message::End(()), &[])?;
        link.timeout += workload.import_time();
        link.expect(Message::Imported(()))?;
        let commit = || link.send_now(Message::Commit(()));
        status
            .hand_over(drain.announce(Duration::ZERO), moved, commit)
            .ok_or(HandOverError::Draining)??;
        self.paused.iter_mut().for_each(PausedLoops::commit);
        Ok(moved)
    }

    fn offer(&mut self, version: Option<u32>) -> Outcome {
        let bulk = self.estate.bulk().map_err(HandOverError::State)?;
        let sockets =
            self.exporter.run_on([&self.exporter.acceptor], acceptors::duplicate)?.remove(0)?;
        let (parcel, descriptors) = bulk.pack();
        let descriptors: Vec<_> = sockets.iter().map(AsFd::as_fd).chain(descriptors).collect();
        let connections = version.map_or(0, |_| self.exporter.status.open() as u32);
        let offer = Offer { format: FORMAT, version, connections, parcel };
        self.link.lock().send(Message::Offer(offer), &descriptors)
    }

    /// Holds up only the connections that await a future, while the others are served.
    fn let_slow_futures_finish(&self) -> Outcome {
        let Exporter { workers, futures_timeout, .. } = self.exporter;
        self.exporter.run_on(workers.iter(), || Worker::current().hold_awaiting())?;
        tracing::debug!("busy connections have stopped reading for a hand-over");
        let quick = QUICK_FUTURE.min(*futures_timeout);
        self.wait_while(quick, || Worker::current().release_finished(true))?;
        // A connection that was slow stays frozen, since its next command may be slow too.
        self.wait_while(*futures_timeout - quick, || Worker::current().release_finished(false))
    }

    /// Waits until `is_busy` is false on every loop, but no longer than `limit`.
    fn wait_while(
        &self,
        limit: Duration,
        is_busy: impl Fn() -> bool + Copy + Send + 'static,
    ) -> Outcome {
        let (Exporter { status, workers, .. }, start) = (self.exporter, Instant::now());
        while start.elapsed() < limit
            && self.exporter.run_on(workers.iter(), is_busy)?.contains(&true)
        {
            if status.is_draining() {
                return Err(HandOverError::Draining);
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn export(&mut self, hello: &Hello) -> Outcome<(Workload, Causes)> {
        let loops =
            self.paused.insert(PausedLoops::pause(&self.exporter.workers, &self.exporter.status)?);
        loops.deliver_mail()?;
        let shared = if hello.reads_shared_output {
            loops.find_shared_output()?
        } else {
            SharedOutput::default()
        };
        loops.export(self.link.clone(), shared, hello)
    }

    fn commit(&mut self, successor: u32, connections: usize) {
        tracing::info!(successor, connections, "handed over");
        if catch_unwind(AssertUnwindSafe(|| self.estate.commit(successor))).is_err() {
            tracing::error!("the estate panicked after the commit");
        }
        // The successor closes the link once it serves. Releasing connections earlier would compete
        // with it for CPU.
        _ = self.link.lock().wait_for_close(MAX_START_WAIT);
        thread::sleep(MAX_START_WAIT.min(CATCH_UP_PER_CONNECTION * connections as u32));
        self.paused = None;
        self.unfreeze();
    }

    fn abort(mut self, cause: HandOverError) -> HandOverError {
        self.exporter.status.unmoved.lock().clear();
        self.paused = None;
        self.unfreeze();
        _ = self.exporter.acceptor.execute(acceptors::resume);
        let mut link = self.link.lock();
        _ = link.send_now(Message::Failure(cause.to_string()));
        link.explain(cause)
    }

    fn unfreeze(&self) {
        for executor in self.exporter.workers.iter() {
            _ = execute_when_free(executor, || Worker::current().unfreeze());
        }
    }
}

fn all_stay(connections: usize, hello: &Hello) -> Causes {
    let cause = if hello.oldest_version > hello.newest_version {
        "the successor takes only the listeners"
    } else {
        "the successor cannot read this version of the state"
    };
    (connections > 0).then(|| (cause.to_owned(), connections)).into_iter().collect()
}

pub(super) fn wait<T>(answers: &Receiver<T>, timeout: Duration) -> Outcome<T> {
    answers.recv_timeout(timeout).map_err(|error| match error {
        RecvTimeoutError::Timeout => HandOverError::TimedOut(timeout),
        RecvTimeoutError::Disconnected => state("a loop has failed"),
    })
}

/// Queues `task`, and waits for room if the loop's queue is full.
pub(super) fn execute_when_free(
    executor: &Executor,
    mut task: impl FnOnce() + Send + 'static,
) -> Result<(), Rejected> {
    loop {
        match executor.execute_with(task, |task| task()) {
            Err((Rejected::Full, refused)) => task = refused,
            outcome => return outcome.map_err(|(cause, _)| cause),
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn refuse(mut link: Link, cause: HandOverError) -> Outcome {
    _ = link.send_now(Message::Failure(cause.to_string()));
    Err(cause)
}

pub(super) fn state(error: impl Into<crate::Error>) -> HandOverError {
    HandOverError::State(error.into())
}
