//! The running server's side. Each successor that asks gets a thread.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use neap_executor::{Executor, ExecutorGroup, Rejected};
use parking_lot::Mutex;
use socket2::Socket;

use super::link::{Link, PREPARATION};
use super::wire::{self, Connections, FORMAT, Hello, Message, Offer};
use super::{Estate, HandOver, HandOverError, Outcome};
use crate::DrainSettings;
use crate::drain::{Status, Ticket};
use crate::server::acceptors;
use crate::sys::{self, MAX_DESCRIPTORS};
use crate::worker::{Drainable, Worker};

/// How often the loops are asked whether their handlers' futures have finished.
const POLL: Duration = Duration::from_millis(2);

/// How long a successor may keep the paused server waiting: at each step, and at the last one also for
/// each connection.
const STALL: Duration = Duration::from_secs(2);
const PER_CONNECTION: Duration = Duration::from_micros(50);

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
    /// One for each loop that stands still. It lets go of its connections if it is sent the word,
    /// and keeps them if this is dropped.
    verdicts: Vec<Sender<()>>,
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
        let mut attempt =
            Attempt { giver: self, link, estate: &mut **estate, verdicts: Vec::new() };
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
        (0..count).map(|_| self.wait(&answered, STALL)).collect()
    }

    fn wait<T>(&self, answers: &Receiver<T>, patience: Duration) -> Outcome<T> {
        answers.recv_timeout(patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => HandOverError::TimedOut(patience),
            RecvTimeoutError::Disconnected => state("a loop has failed"),
        })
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
        let (rest, descriptors) = rest.pack();
        self.link.lock().send(Message::Rest(rest), &descriptors.collect::<Vec<_>>())?;
        let moved = if agree { self.export()? } else { 0 };

        let mut link = self.link.lock();
        link.send(Message::End(()), &[])?;
        link.patience += PER_CONNECTION * moved as u32;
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

    fn export(&mut self) -> Outcome<usize> {
        let (reports, reported) = mpsc::channel();
        for executor in self.giver.workers.iter() {
            let ((verdict, awaited), link, report) =
                (mpsc::channel(), self.link.clone(), reports.clone());
            self.verdicts.push(verdict);
            let errand = Ticket::errand(&self.giver.status);
            executor
                .execute(move || drop((stand_still(&link, report, &awaited), errand)))
                .map_err(state)?;
        }
        drop(reports);
        // The link notices a successor that is stuck. This is only for a loop that is.
        self.verdicts.iter().map(|_| self.giver.wait(&reported, PREPARATION)?).sum()
    }

    fn commit(&mut self, successor: u32, connections: usize) {
        tracing::info!(successor, connections, "handed over");
        self.estate.commit(successor);
        // It closes the link once it serves. Letting go before that would take the cores from it.
        _ = self.link.lock().wait_for_close(HEAD_START);
        thread::sleep(HEAD_START.min(CATCHING_UP * connections as u32));
        self.verdicts.drain(..).for_each(|verdict| _ = verdict.send(()));
        self.thaw();
    }

    fn abort(mut self, cause: HandOverError) -> HandOverError {
        self.verdicts.clear();
        self.thaw();
        _ = self.giver.acceptor.execute(acceptors::resume);
        let mut link = self.link.lock();
        _ = link.send_now(Message::Failure(cause.to_string()));
        link.explain(cause)
    }

    fn thaw(&self) {
        for executor in self.giver.workers.iter() {
            let thaw = || Worker::current().set_frozen(false);
            while executor.execute(thaw) == Err(Rejected::Full) {
                thread::sleep(POLL);
            }
        }
    }
}

/// Sends this loop's connections, and then blocks it until the verdict. That is what keeps each
/// exactly as it was exported, and what leaves nothing to undo.
fn stand_still(link: &Mutex<Link>, report: Sender<Outcome<usize>>, verdict: &Receiver<()>) {
    if verdict.try_recv() == Err(TryRecvError::Disconnected) {
        return;
    }
    let (worker, mut sent) = (Worker::current(), Ok(()));
    worker.deliver_mail();
    let tables = worker.tables();
    let export = |table: &Rc<dyn Drainable>| {
        table.export(&mut |connections| {
            while sent.is_ok() {
                let batch = connections.take(MAX_DESCRIPTORS);
                let (list, sockets): (Vec<_>, Vec<_>) =
                    batch.map(|(it, socket)| (it.into(), socket)).unzip();
                if list.is_empty() {
                    break;
                }
                sent = link.lock().send(Message::Connections(Connections { list }), &sockets);
            }
        })
    };
    let keys: Vec<_> = tables.iter().map(export).collect();
    _ = report.send(sent.map(|()| keys.iter().map(Vec::len).sum()));
    drop(report);
    if verdict.recv().is_ok() {
        for (table, keys) in tables.iter().zip(keys) {
            keys.into_iter().for_each(|key| table.release(key));
        }
    }
}

fn refuse(mut link: Link, cause: HandOverError) -> Outcome {
    _ = link.send_now(Message::Failure(cause.to_string()));
    Err(cause)
}

fn state(error: impl Into<crate::Error>) -> HandOverError {
    HandOverError::State(error.into())
}
