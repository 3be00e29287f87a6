use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use neap_channel::driver::{Channel, Host};
use neap_reactor::Reactor;

use super::{Listener, Server, ServerHandle, StartError};
use crate::drain::{Config, Hook, LONGEST, SharedPace, Status};
use crate::worker::{Accepted, ListenerTable, Table, Worker};
use crate::{CloseReason, DrainSettings, HandOver, Handle, Limits, Pipeline, Result};

/// Describes a [`Server`]. Nothing happens until [`start`](Self::start).
#[must_use]
pub struct ServerBuilder {
    pub(super) loops: neap_reactor::Builder,
    pub(super) listeners: Vec<Listener>,
    /// One for each listener.
    pub(super) listener_tables: Vec<MakeListenerTable>,
    pub(super) limits: Limits,
    pub(super) max_connections: usize,
    pub(super) config: Config,
    pub(super) on_signals: bool,
    pub(super) loop_hooks: Vec<LoopHook>,
    pub(super) hooks: Vec<Hook>,
    pub(super) hand_over: Option<HandOver>,
    pub(super) status: Arc<Status>,
}

pub(super) type LoopHook = Arc<dyn Fn() + Send + Sync>;

pub(super) type MakeListenerTable = Arc<dyn Fn(&Rc<Worker>, Limits) -> ListenerTable + Send + Sync>;

/// Makes the channel of an accepted connection, from its host, its key and its peer's address.
trait OpenChannel<P: Pipeline>:
    Fn(Rc<Host<P::Event>>, u32, Option<SocketAddr>) -> Channel<P> + Send + Sync + 'static
{
}

impl<P: Pipeline, F> OpenChannel<P> for F where
    F: Fn(Rc<Host<P::Event>>, u32, Option<SocketAddr>) -> Channel<P> + Send + Sync + 'static
{
}

impl ServerBuilder {
    /// Adds a listener. `pipeline` is called for each of its connections, on that connection's loop.
    /// All of a server's listeners drain together, except [admin listeners](Listener::admin).
    pub fn listen<P: Pipeline>(
        self,
        listener: impl Into<Listener>,
        pipeline: impl Fn() -> P + Send + Sync + 'static,
    ) -> Self {
        self.add(listener.into(), move |host, key, peer| Channel::new(pipeline(), host, key, peer))
    }

    /// Like [`listen`](Self::listen), but `pipeline` also returns a function that is given the
    /// connection's [`Handle`] before anything is read. That handle can close a connection whose
    /// handler is not active yet, because a PROXY header or a TLS handshake is unfinished.
    pub fn listen_with_handle<P: Pipeline, F: FnOnce(Handle<P::Event>)>(
        self,
        listener: impl Into<Listener>,
        pipeline: impl Fn() -> (P, F) + Send + Sync + 'static,
    ) -> Self {
        self.add(listener.into(), move |host, key, peer| {
            let (pipeline, opened) = pipeline();
            let mut channel = Channel::new(pipeline, host, key, peer);
            opened(channel.handle());
            channel
        })
    }

    fn add<P: Pipeline>(mut self, listener: Listener, open: impl OpenChannel<P>) -> Self {
        let (limits, is_admin) = (listener.limits, listener.max_admin_connections.is_some());
        let open = Arc::new(open);
        self.listeners.push(listener);
        self.listener_tables.push(Arc::new(move |worker, usual| {
            let limits = limits.unwrap_or(usual);
            let (table, open) = (Table::for_listener(worker, limits, is_admin), open.clone());
            ListenerTable {
                table: table.clone(),
                admit: Box::new(move |accepted| admit(&table, &*open, accepted)),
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

    /// Stops accepting while this many connections are open on all listeners together. Further
    /// clients wait in the kernel's queue, except one for each listener, which waits accepted.
    ///
    /// A connection counts from its accept until its socket is closed. The default is no limit.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Sets how the server drains.
    pub fn drain(self, drain: DrainSettings) -> Self {
        Self { config: Config { drain, ..self.config }, ..self }
    }

    /// Makes drains and [shedding](ServerHandle::shed) also keep a pace that several servers share,
    /// such as a token bucket in a database.
    ///
    /// While notices are due, `acquire` is called 40 times a second on a thread of its own, and may
    /// block. It returns how many notices the server may give, from the range. The range starts above
    /// zero when the drain's deadline calls for that many: the server gives those in any case, so
    /// count them against the others.
    ///
    /// While it returns `None`, or takes over half a second, the server keeps only its own rate.
    pub fn shared_pace(
        mut self,
        acquire: impl Fn(RangeInclusive<usize>) -> Option<usize> + Send + Sync + 'static,
    ) -> Self {
        self.config.shared_pace = Some(SharedPace(Arc::new(acquire)));
        self
    }

    /// Drains each accepted connection at a random age between half of `max_age` and all of it, in
    /// the way of [`ServerHandle::shed`]. Its age goes on through a hand-over. The connections of
    /// admin listeners are spared. The default is no limit.
    pub fn max_age(mut self, max_age: Duration) -> Self {
        self.config.max_age = Some(max_age.min(LONGEST));
        self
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

    /// Adds a hook that runs once on each worker loop, before that loop has any connection. It is the
    /// place to set thread-local state, or to start a future with
    /// [`spawn_local`](crate::executor::spawn_local).
    ///
    /// Hooks run in the order that they were added. A panic in one fails the start.
    pub fn on_loop_start(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.loop_hooks.push(Arc::new(hook));
        self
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
}

fn admit<P: Pipeline>(table: &Rc<Table<P>>, open: &impl OpenChannel<P>, accepted: Accepted) {
    let Accepted { socket, peer, guard } = accepted;
    let channel = |host, key| open(host, key, peer);
    if !table.is_sealed()
        && let Err(error) = table.insert(socket, guard, channel)
    {
        Worker::current().log.closed(peer, &CloseReason::Io(error));
    }
}

impl Default for ServerBuilder {
    fn default() -> Self {
        Self {
            loops: Reactor::builder().name("neap-worker"),
            listeners: Vec::new(),
            listener_tables: Vec::new(),
            limits: Limits::default(),
            max_connections: usize::MAX,
            config: Config::default(),
            on_signals: false,
            loop_hooks: Vec::new(),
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
            .field("drain", &self.config.drain)
            .field("hooks", &self.hooks)
            .finish_non_exhaustive()
    }
}
