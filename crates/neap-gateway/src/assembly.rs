//! Puts a gateway together from its settings, and from what a predecessor leaves it.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::SocketAddr as UnixAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use neap::{DrainSettings, Predecessor, Progress, ServerBuilder, ServerHandle};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::api::ApiServer;
use crate::auth::Auth;
use crate::backend::{AnyBackend, BackendLink, HttpBackend, StreamBackend};
use crate::client::{self, Admission, Certificates};
use crate::data_dir::{DataDir, OpenError};
use crate::embed::GatewayBuilder;
use crate::events::Events;
use crate::gateway::Gateway;
use crate::node::Node;
use crate::runtime::{self, TokioThread};
use crate::settings::{self, EngineKind, Settings};
use crate::snapshot_file;
use crate::storage::Storage;
use crate::systemd::PassedSockets;
use crate::upgrade::{self, Bulk, GatewayEstate, Launcher};
use neap_engine::redis::EventStream;
use neap_engine::{ENGINE_TIMEOUT, NodeId};

const EMBEDDED: &str = "this gateway is embedded";

/// Whether a gateway takes part in upgrades.
pub(crate) enum Upgrades {
    /// Its program has more to it than a successor could take over.
    Never,
    HandsOver(Launcher),
    TakesOver(Launcher),
}

/// Binds only the addresses that neither a predecessor nor `passed` has a socket for.
pub(crate) fn assemble(
    passed: PassedSockets,
    settings: Settings,
    parts: GatewayBuilder,
    upgrades: Upgrades,
) -> anyhow::Result<Gateway> {
    // First, since it raises the limit on descriptors.
    let admission = Admission::new(&settings);
    let certificates = Certificates::load(&settings)?;
    let socket = upgrade::socket_path(&settings);
    let (launcher, mut predecessor) = match upgrades {
        Upgrades::Never => (Err(EMBEDDED.into()), None),
        _ if UnixAddr::from_pathname(&socket).is_err() => {
            (Err("the path of data_dir is too long for a socket".into()), None)
        }
        Upgrades::HandsOver(launcher) => (Ok(launcher), None),
        Upgrades::TakesOver(launcher) => (
            Ok(launcher),
            Predecessor::find(socket, upgrade::VERSIONS).context("cannot take over")?,
        ),
    };
    let assembly = Assembly { settings, admission, certificates, launcher };
    let handle = parts.handle();
    assembly.start(parts, passed, &mut predecessor).inspect_err(|error| {
        // An embedding program may already be waiting in a call.
        handle.node().inspect(|node| node.engine.refuse_calls());
        if let Some(predecessor) = predecessor {
            predecessor.give_up(format_args!("{error:#}"));
        }
    })
}

struct Assembly {
    settings: Settings,
    admission: Arc<Admission>,
    certificates: Certificates,
    /// Or the reason why upgrades in place are off.
    launcher: Result<Launcher, String>,
}

impl Assembly {
    fn start(
        mut self,
        parts: GatewayBuilder,
        mut passed: PassedSockets,
        predecessor: &mut Option<Predecessor>,
    ) -> anyhow::Result<Gateway> {
        let handle = parts.handle();
        let bulk = predecessor.as_mut().map(|it| Bulk::open(it.parcel())).transpose()?;
        let (data_dir, api, uid, inherited) = match bulk {
            Some(Bulk { engine, identity, lock, api }) => {
                let (dir, (uid, name)) =
                    (DataDir::inherit(&self.settings.data_dir, lock)?, identity.unzip());
                (dir, Some(api), uid, Some((engine, name)))
            }
            None => (self.open_data_dir()?, None, None, None),
        };
        let (data_dir, settings) = (Arc::new(data_dir), &self.settings);
        let id = NodeId { uid: uid.unwrap_or_else(Uuid::new_v4), name: settings.node.clone() };
        let runtime = TokioThread::start().context("cannot start the tokio thread")?;
        let (dead_nodes, deaths) = mpsc::unbounded_channel();
        let mut storage =
            Storage::new(settings, id.clone(), &data_dir, inherited, dead_nodes, &runtime)?;
        let api = bind_api(settings, passed.take(settings.api.address).or(api))?;
        let node = self.node(
            id,
            &runtime,
            &mut storage,
            parts.backend,
            parts.server.handle(),
            api.local_addr()?,
        )?;
        parts.node.get_or_init(|| Arc::downgrade(&node));
        // The new events have to wait for those of a predecessor.
        node.events.withdraw();

        let mut builder = parts.server.drain((&node.settings.drain).into());
        if node.settings.threads > 0 {
            builder = builder.threads(node.settings.threads);
        }
        builder = client::listen(builder, &node, passed, predecessor.as_mut())?;

        // Every address is bound, and nothing is served yet.
        storage.connect(&node.settings, &data_dir, &runtime)?;
        runtime.handle().spawn(run_engine(Arc::clone(&node), deaths));
        if node.succession.launcher.is_ok() {
            // A backend call, and then the engine, may each take their time over one command.
            let patience = node.settings.backend.timeout + ENGINE_TIMEOUT;
            let estate = GatewayEstate::new(
                Arc::clone(&node),
                Arc::clone(&data_dir),
                api.try_clone()?,
                runtime.handle(),
            );
            let hand_over = client::hand_over(&node).patience(patience).estate(estate);
            builder = builder.hand_over(hand_over.predecessor(predecessor.take()));
        }
        let (serve_api, go) = oneshot::channel();
        let api = ApiServer::start(&node, api, go, &runtime.handle())?;
        // The last runs first: the events may need what a hook closes, both may publish, and all
        // need the tokio thread.
        let runtime_handle = runtime.handle();
        builder = stop_engine(builder, &node, runtime, api, Arc::clone(&data_dir), storage);
        for (name, hook) in parts.hooks {
            builder = builder.on_stop(name, hook);
        }
        let server = flush_events(builder, &node).start()?;
        data_dir.claim();

        let (resuming, events) = node.succession.takeover.lock().finish();
        node.events.restore(events);
        let engine = node.engine.clone();
        runtime::run_on(&runtime_handle, async move { engine.start(resuming).await })??;
        _ = serve_api.send(());

        log_start(&node, server.local_addrs());
        Ok(Gateway { handle, api_address: node.api_address, server })
    }

    /// Redis holds all that a node must keep, so such a node can do without the directory.
    fn open_data_dir(&mut self) -> Result<DataDir, OpenError> {
        match DataDir::open(&self.settings.data_dir) {
            Err(error @ OpenError::Unwritable(..))
                if self.settings.engine.kind == EngineKind::Redis =>
            {
                self.launcher = Err(error.to_string());
                Ok(DataDir::unwritable(self.settings.data_dir.clone()))
            }
            opened => opened,
        }
    }

    fn node(
        self,
        id: NodeId,
        runtime: &TokioThread,
        storage: &mut Storage,
        backend: Option<Arc<dyn AnyBackend>>,
        server: ServerHandle,
        api_address: SocketAddr,
    ) -> anyhow::Result<Arc<Node>> {
        let Self { settings, admission, certificates, launcher } = self;
        let auth = Auth::new(&settings.auth, runtime.handle())?;
        let backend = link_backend(&settings, storage.event_stream.take(), backend, runtime)?;
        Ok(Arc::new(Node {
            uid: id.uid,
            events: Events::start(id, &backend, &runtime.handle()),
            settings,
            auth,
            engine: storage.engine.clone(),
            backend,
            admission,
            certificates,
            server,
            api_address,
            succession: upgrade::Succession::new(launcher),
            metrics: Default::default(),
        }))
    }
}

/// Runs the engine's own work, and tells the backend of the nodes that it finds dead.
async fn run_engine(node: Arc<Node>, mut deaths: mpsc::UnboundedReceiver<NodeId>) {
    /// A gateway whose engine has panicked is of no use, so it sends its clients elsewhere.
    struct DrainOnDrop(ServerHandle);

    impl Drop for DrainOnDrop {
        fn drop(&mut self) {
            self.0.drain();
        }
    }

    let _guard = DrainOnDrop(node.server.clone());
    let report_deaths = async {
        while let Some(dead) = deaths.recv().await {
            node.events.record_node_down(&dead);
        }
    };
    tokio::join!(node.engine.run(), report_deaths);
}

fn bind_api(settings: &Settings, inherited: Option<TcpListener>) -> anyhow::Result<TcpListener> {
    let address = settings.api.address;
    let fits = |bound: SocketAddr| {
        bound.ip() == address.ip() && [0, bound.port()].contains(&address.port())
    };
    match inherited.filter(|listener| listener.local_addr().is_ok_and(fits)) {
        Some(listener) => Ok(listener),
        None => crate::bind::bind(address, settings)
            .with_context(|| format!("cannot listen on {address} for the API")),
    }
}

fn stop_engine(
    builder: ServerBuilder,
    node: &Arc<Node>,
    runtime: TokioThread,
    api: ApiServer,
    data_dir: Arc<DataDir>,
    Storage { engine, memory, .. }: Storage,
) -> ServerBuilder {
    let (node, locked) = (Arc::clone(node), Arc::clone(&data_dir));
    let builder = builder.on_stop("API and engine", move || {
        let _locked = locked;
        node.succession.launcher.iter().for_each(Launcher::wait_until_idle);
        let stopped = runtime.run(async move {
            api.stop().await;
            node.engine.stop().await
        })?;
        runtime.stop()?;
        Ok(stopped
            .map_err(|_| "Redis was not told that this node stops; its presence will expire")?)
    });
    let Some(store) = memory else { return builder };
    builder.on_stop("snapshot", move || {
        // Otherwise a successor has the contents.
        if !data_dir.is_owner() {
            return Ok(());
        }
        futures::executor::block_on(engine.close());
        snapshot_file::save(&data_dir, &store)
    })
}

fn flush_events(builder: ServerBuilder, node: &Node) -> ServerBuilder {
    if !node.events.are_wanted() {
        return builder;
    }
    let events = node.events.clone();
    let patience = node.settings.drain.stop.max(node.settings.backend.timeout);
    // A backend that is down must leave the snapshot its time.
    let has_snapshot = node.settings.engine.kind == EngineKind::Memory;
    let kept = if has_snapshot { node.settings.drain.stop * 3 / 4 } else { Duration::ZERO };
    let server = node.server.clone();
    builder.on_stop("events", move || {
        let Progress { deadline, elapsed, .. } = server.progress();
        let left = deadline.saturating_sub(elapsed);
        events.flush(patience, Instant::now() + left.saturating_sub(kept).max(left / 4))
    })
}

fn link_backend(
    settings: &Settings,
    stream: Option<EventStream>,
    own: Option<Arc<dyn AnyBackend>>,
    runtime: &TokioThread,
) -> anyhow::Result<BackendLink> {
    let http = HttpBackend::new(settings).context("cannot prepare the calls to the backend")?;
    let stream = stream
        .map(|stream| Arc::new(StreamBackend { stream, binary: settings.backend.binary }) as _);
    let backends = [Arc::new(http) as _].into_iter().chain(stream).chain(own);
    let settings::Backend { timeout, max_in_flight, .. } = settings.backend;
    Ok(BackendLink::new(backends, timeout, max_in_flight, runtime.handle()))
}

fn log_start(Node { settings, api_address: api, succession, .. }: &Node, listeners: &[SocketAddr]) {
    client::log_listeners(settings, listeners);
    tracing::info!("api listening on {api}");
    if settings.engine.kind == EngineKind::Memory {
        tracing::info!(
            "the memory engine shares nothing with other nodes; to run several, set engine.kind to \"redis\""
        );
    }
    if let Err(reason) = &succession.launcher
        && reason != EMBEDDED
    {
        tracing::warn!("upgrades in place are off: {reason}");
    }
    if let Some(address) = listeners.first().filter(|_| settings.dev) {
        tracing::info!("open http://{address}/ in two tabs to chat; Ctrl-C drains");
    }
    for warning in settings.warnings() {
        tracing::warn!("{warning}");
    }
}

impl From<&settings::Drain> for DrainSettings {
    fn from(drain: &settings::Drain) -> Self {
        Self::default()
            .announce(drain.announce)
            .rate(drain.rate)
            .interval(drain.interval)
            .grace(drain.grace)
            .settle(drain.settle)
            .stop(drain.stop)
            .deadline(drain.deadline)
    }
}
