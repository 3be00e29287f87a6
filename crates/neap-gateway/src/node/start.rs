//! Puts a gateway together from its settings, and from what a predecessor leaves it.

use std::net::SocketAddr;
use std::os::unix::net::SocketAddr as UnixAddr;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use anyhow::Context;
use futures::FutureExt;
use neap::{Predecessor, Server, ServerBuilder, ServerHandle};
use neap_engine::redis::EventStream;
use neap_engine::{ENGINE_TIMEOUT, NodeId};
use tokio::sync::{Semaphore, mpsc};
use uuid::Uuid;

use super::bind::{bind_api, bind_listeners};
use super::certificates::Certificates;
use super::data_dir::{DataDir, OpenError};
use super::reporter::Reporter;
use super::runtime::{self, TokioThread};
use super::stop::{flush_engine, flush_events, flush_writers, stop_consumers, stop_engine};
use super::storage::Storage;
use super::systemd::{self, PassedSockets};
use super::upgrade::{self, FirstParcel, HandOverSteps, Launcher};
use super::{Node, listeners, pace};
use crate::api::{Api, Gate, KeylessSockets, Outcome};
use crate::auth::Auth;
use crate::backend::{AnyBackend, BackendClient, HttpBackend, StreamBackend, Writers};
use crate::consumers::Consumer;
use crate::events::Events;
use crate::methods;
use crate::model::ContactKey;
use crate::settings::{self, EngineKind, LiveSettings, Settings};
use crate::transport::{self, Admission, Shared};

type StopHook = Box<dyn FnOnce() -> neap::Result + Send>;

/// What the command line or an embedding program adds to the settings.
#[derive(Default)]
pub(crate) struct Parts {
    pub(crate) server: ServerBuilder,
    pub(crate) backend: Option<Arc<dyn AnyBackend>>,
    pub(crate) hooks: Vec<(String, StopHook)>,
    /// It is filled in before the first call to `backend`.
    pub(crate) node: Arc<OnceLock<Weak<Node>>>,
    /// Only a process that exits after its drain has one.
    pub(crate) outcome: Option<Arc<Outcome>>,
}

const EMBEDDED: &str = "this gateway is embedded";

/// Whether a gateway takes part in upgrades.
pub(crate) enum Upgrades {
    /// It is embedded in a program, whose own state a successor could not take over.
    Never,
    HandsOver(Launcher),
    TakesOver(Launcher),
}

/// Binds only the addresses that neither a predecessor nor `passed` has a socket for.
pub(crate) fn start(
    passed: PassedSockets,
    settings: Settings,
    parts: Parts,
    upgrades: Upgrades,
) -> anyhow::Result<(Arc<Node>, Server)> {
    // This comes first, because it raises the limit on descriptors.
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
    let startup =
        Startup { settings, admission, certificates, launcher, contact_key: ContactKey::random() };
    let node = Arc::clone(&parts.node);
    startup.start(parts, passed, &mut predecessor).inspect_err(|error| {
        // An embedding program may already be waiting in a call.
        node.get().and_then(Weak::upgrade).inspect(|node| node.shared.engine.refuse_calls());
        if let Some(predecessor) = predecessor {
            predecessor.give_up(format_args!("{error:#}"));
        }
    })
}

/// The addresses of the client listeners. The server's last listener is the API's.
pub(crate) fn client_addresses(server: &Server) -> &[SocketAddr] {
    server.local_addrs().split_last().map_or(&[], |(_, clients)| clients)
}

/// The parts that a node keeps.
struct Links {
    backend: Option<Arc<dyn AnyBackend>>,
    outcome: Arc<Outcome>,
    server: ServerHandle,
}

struct Startup {
    settings: Settings,
    admission: Arc<Admission>,
    certificates: Certificates,
    /// What starts a successor, or the reason why upgrades in place are off.
    launcher: Result<Launcher, String>,
    contact_key: ContactKey,
}

impl Startup {
    fn start(
        mut self,
        parts: Parts,
        mut passed: PassedSockets,
        predecessor: &mut Option<Predecessor>,
    ) -> anyhow::Result<(Arc<Node>, Server)> {
        let first_parcel =
            predecessor.as_mut().map(|it| FirstParcel::open(it.parcel())).transpose()?;
        let (data_dir, api, uid, inherited) = match first_parcel {
            Some(FirstParcel { engine, identity, contact_key, lock, api }) => {
                self.contact_key = contact_key.unwrap_or(self.contact_key);
                // A predecessor may offer the API's socket among its listeners too. No client
                // listener on port 0 must get that copy.
                drop(
                    predecessor.as_mut().zip(api.local_addr().ok()).map(|(it, at)| it.listener(at)),
                );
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
        let passed_api = passed.take(settings.api.address);
        let may_systemd_hold_api = passed_api.is_some() || api.is_some() && systemd::is_watching();
        let api = bind_api(settings, passed_api.or(api))?;
        let node = self.node(
            id,
            &runtime,
            &mut storage,
            Links {
                backend: parts.backend,
                outcome: parts.outcome.clone().unwrap_or_default(),
                server: parts.server.handle(),
            },
            api.local_addr()?,
        )?;
        parts.node.get_or_init(|| Arc::downgrade(&node));
        // The new events have to wait for those of a predecessor.
        node.shared.events.withdraw();

        let mut builder = pace::configure(parts.server, &node);
        if node.settings.threads > 0 {
            builder = builder.threads(node.settings.threads);
        }
        let sockets = bind_listeners(&node.settings, passed, predecessor.as_mut())?;
        builder = listeners::listen(builder, &node, sockets, api.try_clone()?);

        // On systemd's socket, the calls that wait at the exit are for the next process.
        if let Some(outcome) = parts.outcome.filter(|_| !may_systemd_hold_api) {
            let (tls, settings) = (node.certificates.of_api(), Arc::clone(&node.settings));
            runtime.handle().spawn(outcome.keep(api.try_clone()?, tls, settings, builder.handle()));
        }

        // Every address is bound, and nothing is served yet.
        storage.connect(&node.settings, &data_dir, &runtime)?;
        runtime.handle().spawn(run_engine(Arc::clone(&node), deaths));
        if node.upgrades.launcher.is_ok() {
            // The backend, a queue and the engine may each take their time over one command.
            let timeout =
                node.settings.backend.timeout + node.settings.write_timeout() + ENGINE_TIMEOUT;
            let steps =
                HandOverSteps::new(Arc::clone(&node), Arc::clone(&data_dir), api, runtime.handle());
            let hand_over = upgrade::hand_over(&node).patience(timeout).estate(steps);
            builder = builder.hand_over(hand_over.predecessor(predecessor.take()));
        }
        let api_paused = node.api.gate.pause().now_or_never();
        // Stop hooks run in reverse order: the consumers, the events, the writers, the program's hooks,
        // and then the engine. The events may need what a hook closes, both may publish, and all need the tokio thread.
        let runtime_handle = runtime.handle();
        builder = stop_engine(builder, &node, runtime, Arc::clone(&data_dir), storage);
        for (name, hook) in parts.hooks {
            builder = builder.on_stop(name, hook);
        }
        builder = flush_events(flush_writers(builder, &node), &node);
        let server = stop_consumers(builder, &node).start()?;
        data_dir.claim();

        let (resuming, events) = node.upgrades.takeover.lock().finish();
        node.shared.events.restore(events);
        let engine = node.shared.engine.clone();
        runtime::run_on(&runtime_handle, async move { engine.start(resuming).await })??;
        drop(api_paused);
        node.consumers.iter().for_each(Consumer::start);

        log_start(&node, client_addresses(&server));
        Ok((node, server))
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
        Links { backend, outcome, server }: Links,
        api_address: SocketAddr,
    ) -> anyhow::Result<Arc<Node>> {
        let Self { settings, admission, certificates, launcher, contact_key } = self;
        let (uid, settings, engine) = (id.uid, Arc::new(settings), storage.engine.clone());
        let live = LiveSettings::new(Arc::clone(&settings));
        engine.set_profile(settings.profile());
        let auth = Auth::new(&settings.auth, runtime.handle())?.with(settings.opt_ins());
        let writers = Writers::start(&settings, &runtime.handle());
        let backend = link_backend(&live, storage.event_stream.take(), &writers, backend, runtime)?;
        let methods =
            methods::Context { settings: live.clone(), engine: engine.clone(), consumed: None };
        let consumers = settings.consumers.iter();
        let consumers =
            consumers.map(|it| Consumer::new(it, methods.clone(), runtime.handle())).collect();
        let keyless =
            KeylessSockets::new(admission.descriptors(), admission.max_sockets(), server.clone());
        let events = Events::start(
            id.clone(),
            backend.event_sink(settings.events_timeout()),
            &runtime.handle(),
        );
        let reporter = Reporter::new(id, engine.clone(), events.clone(), live.clone());
        let shared = Arc::new(Shared {
            uid,
            contact_key,
            settings: Arc::clone(&settings),
            live,
            events,
            writers,
            auth,
            engine,
            backend,
            admission,
            addresses: Default::default(),
            server: server.clone(),
            metrics: Default::default(),
            forwards: Semaphore::new(transport::MAX_FORWARDS),
            awaits_flush: (settings.engine.kind == EngineKind::Redis).into(),
        });
        Ok(Arc::new_cyclic(|node: &Weak<Node>| {
            let (gate, node) = (Gate::default(), node.clone());
            let api = Arc::new(Api {
                settings: Arc::clone(&settings),
                methods,
                server,
                address: api_address,
                gate,
                keyless,
                scrapes: Default::default(),
                uid,
                latest_shed: Default::default(),
                failed_upgrade: Default::default(),
                outcome,
                runtime: runtime.handle(),
                started: Instant::now(),
                node,
            });
            Node {
                settings,
                uid,
                shared,
                api,
                consumers,
                reporter,
                certificates,
                upgrades: upgrade::UpgradeState::new(launcher),
            }
        }))
    }
}

/// Runs the engine's own work, and tells the backend of the nodes that it finds dead.
async fn run_engine(node: Arc<Node>, mut deaths: mpsc::UnboundedReceiver<NodeId>) {
    /// A gateway whose engine has panicked is of no use, so it sends its clients elsewhere.
    struct DrainOnDrop<'a>(&'a Shared);

    impl Drop for DrainOnDrop<'_> {
        fn drop(&mut self) {
            self.0.awaits_flush.store(false, Release);
            self.0.server.drain();
        }
    }

    let _guard = DrainOnDrop(&node.shared);
    let report_deaths = async {
        while let Some(dead) = deaths.recv().await {
            node.shared.events.record_node_down(&dead);
        }
    };
    tokio::join!(
        node.shared.engine.run(),
        report_deaths,
        node.reporter.run(),
        flush_engine(&node.shared)
    );
}

fn link_backend(
    live: &LiveSettings,
    stream: Option<EventStream>,
    writers: &Writers,
    own: Option<Arc<dyn AnyBackend>>,
    runtime: &TokioThread,
) -> anyhow::Result<BackendClient> {
    let settings = live.load();
    let http = HttpBackend::new(live).context("cannot prepare the calls to the backend")?;
    let stream = stream
        .map(|stream| Arc::new(StreamBackend { stream, binary: settings.backend.binary }) as _);
    let queue =
        settings.backend.events_queue.iter().map(|it| Arc::new(writers.for_events(it)) as _);
    let backends = [Arc::new(http) as _].into_iter().chain(stream).chain(queue).chain(own);
    let settings::Backend { timeout, max_in_flight, .. } = settings.backend;
    Ok(BackendClient::new(backends, timeout, max_in_flight, runtime.handle()))
}

fn log_start(Node { settings, api, upgrades, .. }: &Node, listeners: &[SocketAddr]) {
    transport::log_listeners(settings, listeners);
    tracing::info!("api listening on {}", api.address);
    if settings.engine.kind == EngineKind::Memory {
        tracing::info!(
            "the memory engine shares nothing with other nodes; to run several, set engine.kind to \"redis\""
        );
    }
    if let Err(reason) = &upgrades.launcher
        && reason != EMBEDDED
    {
        tracing::warn!("upgrades in place are off: {reason}");
    }
    if let Some(address) = listeners.first().filter(|_| settings.dev) {
        tracing::info!("the dashboard is at {}://{}/", settings.api.scheme(), api.address);
        tracing::info!("open http://{address}/ in two tabs to chat; Ctrl-C drains");
    }
    for warning in settings.warnings() {
        tracing::warn!("{warning}");
    }
}
