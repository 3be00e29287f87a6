use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, io, thread};

use neap_channel::driver::Channel;
use neap_executor::{Executor, ExecutorGroup, TaskError};
use neap_reactor::Reactor;

use super::{Listener, Server, ServerHandle, acceptors};
use crate::drain::{Conductor, Hook, SignalWatch, Status};
use crate::hand_over::{self, Giver, MakeArrivals};
use crate::stats::Meter;
use crate::worker::{Accepted, Entrance, Table, Worker};
use crate::{
    CloseReason, DrainSettings, HandOver, HandOverError, Limits, Phase, Pipeline, Predecessor,
    Result,
};

/// Describes a [`Server`]. Nothing happens until [`start`](Self::start).
#[must_use]
pub struct ServerBuilder {
    loops: neap_reactor::Builder,
    listeners: Vec<Listener>,
    /// One for each listener.
    entrances: Vec<MakeEntrance>,
    limits: Limits,
    drain: DrainSettings,
    on_signals: bool,
    hooks: Vec<Hook>,
    hand_over: Option<HandOver>,
    status: Arc<Status>,
}

type MakeEntrance = Arc<dyn Fn(&Rc<Worker>, Limits) -> Entrance + Send + Sync>;

/// Why a server did not start. It displays as one line, cause included.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// An address could not be resolved or bound.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address as it was given.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The server that runs could not be replaced, and serves on.
    #[error("cannot take over: {0}")]
    TakeOver(HandOverError),
    /// No listener was added.
    #[error("a server needs at least one listener")]
    NoListener,
    /// A setting is out of range, or the system refused a thread or a descriptor.
    #[error("cannot start the server: {0}")]
    System(io::Error),
}

impl ServerBuilder {
    /// Adds a listener. `pipeline` is called for each of its connections, on that connection's loop.
    /// All of a server's listeners drain together.
    pub fn listen<P: Pipeline>(
        mut self,
        listener: impl Into<Listener>,
        pipeline: impl Fn() -> P + Send + Sync + 'static,
    ) -> Self {
        let listener = listener.into();
        let (limits, pipeline) = (listener.limits, Arc::new(pipeline));
        self.listeners.push(listener);
        self.entrances.push(Arc::new(move |worker, usual| {
            let limits = limits.unwrap_or(usual);
            let (table, pipeline) = (Table::for_listener(worker, limits), pipeline.clone());
            Entrance {
                table: table.clone(),
                admit: Box::new(move |accepted| admit(&table, &*pipeline, accepted)),
            }
        }));
        self
    }

    /// Sets the number of worker loops. The default is one for each CPU that the process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { loops: self.loops.threads(threads), ..self }
    }

    /// Replaces all settings of the worker loops, their number included.
    pub fn loops(self, loops: neap_reactor::Builder) -> Self {
        Self { loops, ..self }
    }

    /// Sets the limits of connections, for the listeners that have none of their own.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets how the server drains.
    pub fn drain(self, drain: DrainSettings) -> Self {
        Self { drain, ..self }
    }

    /// Makes SIGTERM and SIGINT start the drain, and a second signal [hurry](ServerHandle::hurry) it.
    ///
    /// From then on these signals no longer end the process, even once the server is gone.
    pub fn drain_on_signals(self) -> Self {
        Self { on_signals: true, ..self }
    }

    /// Has the server take over from one that runs, and later hand over to the next.
    pub fn hand_over(self, hand_over: HandOver) -> Self {
        Self { hand_over: Some(hand_over), ..self }
    }

    /// Adds a hook that runs after the loops have stopped, to flush or close something that the
    /// handlers use. Hooks run one at a time, from the last added to the first, each on a thread of
    /// its own that is given up on when its time is over.
    pub fn on_stop(
        mut self,
        name: impl Into<String>,
        hook: impl FnOnce() -> Result + Send + 'static,
    ) -> Self {
        self.hooks.push(Hook { name: name.into(), action: Box::new(hook) });
        self
    }

    /// Like [`on_stop`](Self::on_stop), for a future. It is polled outside any runtime, so work that
    /// needs one is spawned there and awaited: `async move { tokio.spawn(flush()).await? }`.
    pub fn on_stop_async(
        self,
        name: impl Into<String>,
        hook: impl Future<Output = Result> + Send + 'static,
    ) -> Self {
        self.on_stop(name, || futures::executor::block_on(hook))
    }

    /// The handle of the server to come, for pipelines and hooks that need it.
    pub fn handle(&self) -> ServerHandle {
        ServerHandle { status: self.status.clone() }
    }

    /// Binds the listeners, starts the loops, and returns once clients are being accepted. If it
    /// fails, the stop hooks are dropped without running.
    ///
    /// With a [`HandOver`], it first takes over from the server that runs, if one does.
    pub fn start(mut self) -> Result<Server, StartError> {
        let found = self.hand_over.as_mut().map(HandOver::find_predecessor).transpose();
        let mut predecessor = found.map_err(StartError::TakeOver)?.flatten();
        self.launch(&mut predecessor).inspect_err(|error| {
            if let Some(predecessor) = predecessor {
                predecessor.give_up(error);
            }
        })
    }

    fn launch(self, predecessor: &mut Option<Predecessor>) -> Result<Server, StartError> {
        let handle = self.handle();
        let Self {
            loops,
            listeners,
            entrances,
            limits,
            drain,
            on_signals,
            hooks,
            mut hand_over,
            status,
        } = self;
        if listeners.is_empty() {
            return Err(StartError::NoListener);
        }
        let bind = |listener: Listener| listener.bind(predecessor.as_mut());
        let listeners: Vec<_> = listeners.into_iter().map(bind).collect::<Result<_, _>>()?;
        let for_successors =
            hand_over.as_ref().map(|it| it.socket(predecessor.as_ref())).transpose()?;
        let addresses =
            listeners.iter().filter_map(|socket| socket.local_addr().ok()?.as_socket()).collect();
        let signals = on_signals.then(|| SignalWatch::start(handle.clone())).transpose()?;

        let workers = loops.build_group()?;
        let arrivals = hand_over.as_ref().map(|it| &it.arrivals);
        let meters = install_workers(&workers, &entrances, arrivals, limits, &status)?;
        let acceptor = Reactor::builder().name("neap-accept").build()?;
        if let Some((predecessor, hand_over)) = predecessor.as_mut().zip(hand_over.as_mut()) {
            hand_over::take_over(predecessor, &mut *hand_over.estate, &workers, &status)
                .map_err(StartError::TakeOver)?;
        }
        let giver = hand_over.map(|it| Giver::new(it, &status, &acceptor, &workers, drain));
        let accept = {
            let (workers, status) = (workers.clone(), status.clone());
            move || acceptors::start(listeners, for_successors.zip(giver), &workers, &status)
        };
        acceptor.call(accept).wait()??;

        status.meters.get_or_init(|| meters);
        status.enter(Phase::Serving);
        let conductor =
            Conductor { status, settings: drain, acceptor, workers: workers.clone(), hooks };
        thread::Builder::new().name("neap-drain".into()).spawn(|| conductor.run())?;
        Ok(Server { handle, addresses, workers, _signals: signals })
    }
}

fn install_workers(
    workers: &ExecutorGroup,
    entrances: &[MakeEntrance],
    arrivals: Option<&MakeArrivals>,
    limits: Limits,
    status: &Arc<Status>,
) -> Result<Vec<Meter>, TaskError> {
    let install_on = |executor: &Executor| {
        let (entrances, arrivals, status) = (entrances.to_vec(), arrivals.cloned(), status.clone());
        let install = move || {
            let worker = Worker::install(status);
            entrances.iter().for_each(|make| worker.add(make(&worker, limits)));
            arrivals.into_iter().for_each(|make| worker.expect(make(&worker, limits)));
            worker.counters.clone()
        };
        Ok(Meter::new(executor, executor.call(install).wait()?))
    };
    workers.iter().map(install_on).collect()
}

fn admit<P: Pipeline>(table: &Rc<Table<P>>, pipeline: &impl Fn() -> P, accepted: Accepted) {
    let Accepted { socket, peer, ticket } = accepted;
    let channel = |host, key| Channel::new(pipeline(), host, key, peer);
    if !table.is_sealed()
        && let Err(error) = table.insert(socket, ticket, channel)
    {
        Worker::current().log.closed(peer, &CloseReason::Io(error));
    }
}

impl Default for ServerBuilder {
    fn default() -> Self {
        Self {
            loops: Reactor::builder().name("neap-worker"),
            listeners: Vec::new(),
            entrances: Vec::new(),
            limits: Limits::default(),
            drain: DrainSettings::default(),
            on_signals: false,
            hooks: Vec::new(),
            hand_over: None,
            status: Arc::default(),
        }
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder")
            .field("listeners", &self.listeners)
            .field("drain", &self.drain)
            .field("hooks", &self.hooks)
            .finish_non_exhaustive()
    }
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}

impl From<TaskError> for StartError {
    fn from(error: TaskError) -> Self {
        io::Error::other(error).into()
    }
}
