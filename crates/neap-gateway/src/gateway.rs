//! Puts a gateway together from its settings.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Context;
use neap::{DrainReport, DrainSettings, Phase, Server};

use crate::auth::Auth;
use crate::backend::{AnyBackend, BackendLink, HttpBackend};
use crate::client::{self, Admission, Certificates};
use crate::data_dir::DataDir;
use crate::embed::{GatewayBuilder, GatewayHandle};
use crate::engine::{Link, Loaded, redis};
use crate::events::Events;
use crate::node::Node;
use crate::settings::{self, EngineKind, Settings};
use crate::side::{EngineParts, SideRuntime, SideThread};

/// A running gateway.
///
/// It ends through a drain. Dropping it hurries that drain and waits for it, so the last events are
/// delivered and the stop hooks run.
#[derive(Debug)]
#[must_use = "dropping a gateway stops it"]
pub struct Gateway {
    handle: GatewayHandle,
    api_address: SocketAddr,
    server: Server,
}

impl Gateway {
    /// Starts describing a gateway.
    pub fn builder() -> GatewayBuilder {
        GatewayBuilder::default()
    }

    /// The gateway of the `serve` command.
    pub(crate) fn start(settings: Settings) -> anyhow::Result<Self> {
        Self::assemble(settings, Self::builder().drain_on_signals())
    }

    pub(crate) fn assemble(settings: Settings, parts: GatewayBuilder) -> anyhow::Result<Self> {
        let handle = parts.handle();
        let mut builder = parts.server.drain((&settings.drain).into());
        if settings.threads > 0 {
            builder = builder.threads(settings.threads);
        }
        let certificates = Certificates::load(&settings)?;
        let admission = Admission::new(&settings);
        let runtime = SideRuntime::new().context("cannot start the side thread")?;
        let auth = Auth::new(&settings.auth, runtime.handle())?;
        let is_shared = settings.engine.kind == EngineKind::Redis;
        let (redis, jobs) = is_shared.then(redis::Client::new).unzip();
        let backend = link_backend(&settings, redis.as_ref(), parts.backend, &runtime)?;
        let events = Events::start(&settings.node, &backend, &runtime.handle());
        let (engine, requests) = Link::new();
        let server = builder.handle();
        let node = Node {
            settings,
            auth,
            engine,
            redis,
            backend,
            events,
            admission,
            certificates,
            server,
        };
        let node = Arc::new(node);
        parts.node.get_or_init(|| Arc::downgrade(&node));

        let data_dir = Arc::new(DataDir::open(&node.settings.data_dir)?);
        let max_history = node.settings.engine.max_history.0;
        let loaded = (!is_shared).then(|| Loaded::read(&data_dir, max_history)).transpose()?;

        builder = client::listen(builder, &node)?;

        let address = node.settings.api.address;
        let api: TcpListener = neap::reactor::bind(address)
            .with_context(|| format!("cannot listen on {address} for the API"))?
            .into();
        let api_address = api.local_addr()?;

        // Every address is bound, and nothing is served yet.
        let (memory, saver) = loaded.map(Loaded::retire).transpose()?.unzip();
        let engine = (memory.map(|engine| EngineParts::Memory(Box::new(engine))))
            .or_else(|| Some(EngineParts::Redis(jobs?, Arc::clone(&data_dir))))
            .expect("the engine is one or the other");
        let side = SideThread::start(runtime, Arc::clone(&node), api, requests, engine)?;

        // The last runs first: the events may need what a hook closes, both may publish, and all
        // need the side thread.
        builder = builder.on_stop("API and engine", move || {
            let _locked = data_dir;
            side.stop()
        });
        if let Some(saver) = saver {
            builder = builder.on_stop("snapshot", || saver.save());
        }
        for (name, hook) in parts.hooks {
            builder = builder.on_stop(name, hook);
        }
        if node.events.are_wanted() {
            let events = node.events.clone();
            let patience = node.settings.drain.stop.max(node.settings.backend.timeout);
            builder = builder.on_stop("events", move || events.flush(patience));
        }
        let server = builder.start()?;
        log_start(&node.settings, server.local_addrs(), api_address);
        Ok(Self { handle, api_address, server })
    }

    /// A handle for publishing and draining from elsewhere.
    pub fn handle(&self) -> GatewayHandle {
        self.handle.clone()
    }

    /// The addresses of the `listeners`, in order, with the ports that the system chose for port 0.
    pub fn local_addrs(&self) -> &[SocketAddr] {
        self.server.local_addrs()
    }

    /// The address of the HTTP API.
    pub fn api_addr(&self) -> SocketAddr {
        self.api_address
    }

    /// Starts a drain, and blocks until it is over.
    pub fn drain(self) -> DrainReport {
        self.server.drain()
    }

    /// Like [`wait`](Self::wait), as a future that any executor can await.
    pub fn closed(&self) -> impl Future<Output = DrainReport> + Send + use<> {
        self.server.closed()
    }

    /// Blocks until a signal or a handle has started a drain, and that is over.
    pub fn wait(self) -> DrainReport {
        let server = self.server.handle();
        futures::executor::block_on(server.reached(Phase::Announce));
        let connections = server.progress().open;
        tracing::info!(connections, "draining; another signal skips the waiting");
        self.server.wait()
    }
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

fn log_start(settings: &Settings, listeners: &[SocketAddr], api: SocketAddr) {
    client::log_listeners(settings, listeners);
    tracing::info!("api listening on {api}");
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
