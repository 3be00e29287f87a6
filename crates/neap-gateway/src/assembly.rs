//! Puts a gateway together from its settings, and from what a predecessor leaves it.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::SocketAddr as UnixAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use neap::{DrainSettings, Predecessor, Progress, ServerBuilder, ServerHandle};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::auth::Auth;
use crate::backend::{AnyBackend, BackendLink, HttpBackend};
use crate::client::{self, Admission, Certificates};
use crate::data_dir::{DataDir, OpenError};
use crate::embed::GatewayBuilder;
use crate::engine::{ENGINE_TIMEOUT, Link, Loaded, NodeId, Requests, Saver, redis};
use crate::events::Events;
use crate::gateway::Gateway;
use crate::node::Node;
use crate::settings::{self, EngineKind, Settings};
use crate::side::{EngineParts, Heir, SideRuntime, SideThread};
use crate::systemd::PassedSockets;
use crate::upgrade::{self, Bulk, GatewayEstate, Launcher};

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
    assembly.start(parts, passed, &mut predecessor).inspect_err(|error| {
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
        let (data_dir, api, inherited) = match bulk {
            Some(Bulk { snapshot, identity, lock, api }) => {
                let dir = DataDir::inherit(&self.settings.data_dir, lock)?;
                (dir, Some(api), Some((snapshot, identity)))
            }
            None => (self.open_data_dir()?, None, None),
        };
        let settings = &self.settings;
        let (data_dir, (snapshot, identity)) = (Arc::new(data_dir), inherited.unzip());
        let (uid, former_name) = identity.flatten().unzip();
        let uid = uid.unwrap_or_else(Uuid::new_v4);
        let is_shared = settings.engine.kind == EngineKind::Redis;
        let load = || match snapshot {
            Some(pipe) => Loaded::inherit(&data_dir, pipe),
            None => Loaded::read(&data_dir, settings.engine.max_history.0),
        };
        let loaded = (!is_shared).then(load).transpose()?;
        let api = bind_api(settings, passed.take(settings.api.address).or(api))?;

        let runtime = SideRuntime::new().context("cannot start the side thread")?;
        let (redis, jobs) = is_shared.then(redis::Client::new).unzip();
        let (node, requests) = self.node(
            uid,
            &runtime,
            redis,
            parts.backend,
            parts.server.handle(),
            api.local_addr()?,
        )?;
        parts.node.get_or_init(|| Arc::downgrade(&node));
        if predecessor.is_some() {
            // Nothing is queued yet. This makes the new events wait for the inherited ones.
            node.events.withdraw();
        }
        let mut builder = parts.server.drain((&node.settings.drain).into());
        if node.settings.threads > 0 {
            builder = builder.threads(node.settings.threads);
        }
        builder = client::listen(builder, &node, passed, predecessor.as_mut())?;

        // Every address is bound, and nothing is served yet.
        let (memory, saver) = loaded.map(Loaded::retire).transpose()?.unzip();
        let engine = (memory.map(|engine| EngineParts::Memory(Box::new(engine))))
            .or_else(|| Some(EngineParts::Redis(jobs?, Arc::clone(&data_dir), former_name)))
            .expect("the engine is one or the other");
        let ((bequeath, inheritance), (commit, committed)) =
            (oneshot::channel(), oneshot::channel());
        let (bequeath, heir) =
            predecessor.is_some().then_some((bequeath, Heir { inheritance, committed })).unzip();
        let estate = GatewayEstate::new(
            Arc::clone(&node),
            Arc::clone(&data_dir),
            api.try_clone()?,
            runtime.handle(),
            bequeath,
        );
        let side = SideThread::start(runtime, Arc::clone(&node), api, requests, engine, heir)?;

        if node.succession.launcher.is_ok() {
            // A backend call, and then the engine, may each take their time over one command.
            let patience = node.settings.backend.timeout + ENGINE_TIMEOUT;
            let hand_over = client::hand_over(&node).patience(patience).estate(estate);
            builder = builder.hand_over(hand_over.predecessor(predecessor.take()));
        }
        // The last runs first: the events may need what a hook closes, both may publish, and all
        // need the side thread.
        builder = stop_engine(builder, &node, side, Arc::clone(&data_dir), saver);
        for (name, hook) in parts.hooks {
            builder = builder.on_stop(name, hook);
        }
        let server = flush_events(builder, &node).start()?;
        data_dir.claim();
        _ = commit.send(());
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
        uid: Uuid,
        runtime: &SideRuntime,
        redis: Option<redis::Client>,
        backend: Option<Arc<dyn AnyBackend>>,
        server: ServerHandle,
        api_address: SocketAddr,
    ) -> anyhow::Result<(Arc<Node>, Requests)> {
        let Self { settings, admission, certificates, launcher } = self;
        let auth = Auth::new(&settings.auth, runtime.handle())?;
        let backend = link_backend(&settings, redis.as_ref(), backend, runtime)?;
        let events =
            Events::start(NodeId { uid, name: settings.node.clone() }, &backend, &runtime.handle());
        let ((engine, requests), succession) = (Link::new(), upgrade::Succession::new(launcher));
        let node = Node {
            settings,
            uid,
            auth,
            engine,
            redis,
            backend,
            events,
            admission,
            certificates,
            server,
            api_address,
            succession,
            metrics: Default::default(),
        };
        Ok((Arc::new(node), requests))
    }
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
    side: SideThread,
    data_dir: Arc<DataDir>,
    saver: Option<Saver>,
) -> ServerBuilder {
    let node = Arc::clone(node);
    let builder = builder.on_stop("API and engine", move || {
        let _locked = data_dir;
        node.succession.launcher.iter().for_each(Launcher::wait_until_idle);
        side.stop()
    });
    saver.into_iter().fold(builder, |builder, saver| builder.on_stop("snapshot", || saver.save()))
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
    redis: Option<&redis::Client>,
    own: Option<Arc<dyn AnyBackend>>,
    runtime: &SideRuntime,
) -> anyhow::Result<BackendLink> {
    let http = HttpBackend::new(settings).context("cannot prepare the calls to the backend")?;
    let stream = redis.cloned().zip(settings.backend.events_stream.clone()).map(|(client, key)| {
        Arc::new(redis::EventStream { client, key, binary: settings.backend.binary }) as _
    });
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
