//! The running server's side. Each successor that asks gets a thread.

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
use crate::DrainSettings;
use crate::drain::{Status, Ticket};
use crate::server::acceptors;
use crate::sys;
use crate::worker::Worker;

/// How often the loops are asked whether their handlers' futures have finished.
const POLL: Duration = Duration::from_millis(2);

/// How long a successor or a loop may keep the paused server waiting at each step. The import also
/// gets [`Workload::import_time`].
const STALL: Duration = Duration::from_secs(2);

/// The most that a successor is given to begin serving, before this server goes on.
const HEAD_START: Duration = Duration::from_millis(500);

/// And then, for each connection, to work off what has piled up in the pause.
const CATCHING_UP: Duration = Duration::from_micros(4);

/// How long a successor that has failed by itself gets to say why, and exit.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(crate) struct Giver {
    status: Arc<Status>,
    acceptor: Executor,
    workers: ExecutorGroup,
    drain: DrainSettings,
    version: u32,
    patience: Duration,
    /// Locked for the length of a hand-over.
    estate: Mutex<Box<dyn Estate>>,
}

/// One successor's attempt.
struct Attempt<'a> {
    giver: &'a Giver,
    link: Arc<Mutex<Link>>,
    estate: &'a mut dyn Estate,
    paused: Option<PausedLoops>,
}

impl Giver {
    pub(crate) fn new(
        HandOver { versions, patience, estate, .. }: HandOver,
        status: &Arc<Status>,
        acceptor: &Executor,
        workers: &ExecutorGroup,
        drain: DrainSettings,
    ) -> Arc<Self> {
        let (status, acceptor, workers) = (status.clone(), acceptor.clone(), workers.clone());
        let (version, estate) = (*versions.end(), Mutex::new(estate));
        Arc::new(Self { status, acceptor, workers, drain, version, patience, estate })
    }

    pub(crate) fn welcome(self: &Arc<Self>, socket: Socket) {
        let giver = self.clone();
        let attend = move || {
            if let Err(cause) = giver.attend(OwnedFd::from(socket).into()) {
                tracing::warn!(%cause, "the hand-over did not happen");
            }
        };
        // Without a thread the socket closes, which tells the successor.
        _ = thread::Builder::new().name("neap-hand-over".into()).spawn(attend);
    }

    fn attend(&self, stream: UnixStream) -> Outcome {
        let mut link = Link::new(stream, Some(self.status.clone()))?;
        let successor = sys::Process::open(link.peer);
        let (Message::Hello(hello), _) = link.receive()? else { return wire::unexpected() };
        // A drain waits for this, and so never leaves a successor behind with its sockets.
        let _errand = Ticket::errand(&self.status);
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
        let mut attempt = Attempt { giver: self, link, estate: &mut **estate, paused: None };
        let outcome = catch_unwind(AssertUnwindSafe(|| attempt.run(&hello)));
        let outcome =
            outcome.unwrap_or_else(|_| Err(HandOverError::State("the estate panicked".into())));
        let Err(cause) = outcome.map(|moved| attempt.commit(peer, moved)) else { return Ok(()) };

        let cause = attempt.abort(cause);
        estate.resume(&cause);
        // It holds copies of our sockets, and with them keeps every client's connection open.
        let is_leaving = matches!(cause, HandOverError::Refused(_) | HandOverError::Gone);
        successor.end(if is_leaving { LAST_WORDS } else { Duration::ZERO });
        Err(cause)
    }

    /// Runs `task` on each of `loops`, and waits for all the results.
    fn ask<'a, T: Send + 'static>(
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
        (0..count).map(|_| wait(&answered, STALL)).collect()
    }
}

impl Attempt<'_> {
    /// Returns how many connections moved, once the successor has been told of the commit.
    fn run(&mut self, hello: &Hello) -> Outcome<usize> {
        let Giver { status, acceptor, workers, drain, version, .. } = self.giver;
        let agree = hello.formats.contains(&FORMAT)
            && (hello.oldest_version..=hello.newest_version).contains(version);
        self.offer(agree.then_some(*version))?;
        self.link.lock().expect(Message::Ready(()))?;
        self.link.lock().patience = STALL;

        self.giver.ask([acceptor], acceptors::pause)?;
        self.giver.ask(workers.iter(), || Worker::current().set_frozen(true))?;
        tracing::debug!("reading has stopped for a hand-over");
        self.let_futures_finish()?;
        let rest = self.estate.pause().map_err(HandOverError::State)?;
        let mut workload = Workload::of_state(rest.bytes());
        let (rest, descriptors) = rest.pack();
        self.link.lock().send(Message::Rest(rest), &descriptors.collect::<Vec<_>>())?;
        if agree {
            workload = workload + self.export(hello)?;
        }
        let moved = workload.connections;

        let mut link = self.link.lock();
        link.send(Message::End(()), &[])?;
        link.patience += workload.import_time();
        link.expect(Message::Imported(()))?;
        let commit = || link.send_now(Message::Commit(()));
        status
            .hand_over(drain.announce(Duration::ZERO), moved, commit)
            .ok_or(HandOverError::Draining)??;
        Ok(moved)
    }

    fn offer(&mut self, version: Option<u32>) -> Outcome {
        let bulk = self.estate.bulk().map_err(HandOverError::State)?;
        let sockets = self.giver.ask([&self.giver.acceptor], acceptors::duplicate)?.remove(0)?;
        let (parcel, descriptors) = bulk.pack();
        let descriptors: Vec<_> = sockets.iter().map(AsFd::as_fd).chain(descriptors).collect();
        let connections = version.map_or(0, |_| self.giver.status.open() as u32);
        let offer = Offer { format: FORMAT, version, connections, parcel };
        self.link.lock().send(Message::Offer(offer), &descriptors)
    }

    fn let_futures_finish(&self) -> Outcome {
        let Giver { status, workers, patience, .. } = self.giver;
        let (start, is_busy) = (Instant::now(), || Worker::current().has_awaiting());
        while start.elapsed() < *patience
            && self.giver.ask(workers.iter(), is_busy)?.contains(&true)
        {
            if status.is_draining() {
                return Err(HandOverError::Draining);
            }
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn export(&mut self, hello: &Hello) -> Outcome<Workload> {
        let loops =
            self.paused.insert(PausedLoops::pause(&self.giver.workers, &self.giver.status)?);
        loops.deliver_mail()?;
        let shared = if hello.reads_shared_output {
            loops.find_shared_output()?
        } else {
            SharedOutput::default()
        };
        loops.export(self.link.clone(), shared)
    }

    fn commit(&mut self, successor: u32, connections: usize) {
        tracing::info!(successor, connections, "handed over");
        self.estate.commit(successor);
        // It closes the link once it serves. Letting go before that would take the cores from it.
        _ = self.link.lock().wait_for_close(HEAD_START);
        thread::sleep(HEAD_START.min(CATCHING_UP * connections as u32));
        if let Some(loops) = self.paused.take() {
            loops.release();
        }
        self.thaw();
    }

    fn abort(mut self, cause: HandOverError) -> HandOverError {
        self.paused = None;
        self.thaw();
        _ = self.giver.acceptor.execute(acceptors::resume);
        let mut link = self.link.lock();
        _ = link.send_now(Message::Failure(cause.to_string()));
        link.explain(cause)
    }

    fn thaw(&self) {
        for executor in self.giver.workers.iter() {
            _ = execute_when_free(executor, || Worker::current().set_frozen(false));
        }
    }
}

pub(super) fn wait<T>(answers: &Receiver<T>, patience: Duration) -> Outcome<T> {
    answers.recv_timeout(patience).map_err(|error| match error {
        RecvTimeoutError::Timeout => HandOverError::TimedOut(patience),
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
        thread::sleep(POLL);
    }
}

fn refuse(mut link: Link, cause: HandOverError) -> Outcome {
    _ = link.send_now(Message::Failure(cause.to_string()));
    Err(cause)
}

pub(super) fn state(error: impl Into<crate::Error>) -> HandOverError {
    HandOverError::State(error.into())
}
