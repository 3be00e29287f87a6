//! Makes the engine that the settings ask for, and keeps what it needs at the start and the end.

use std::sync::Arc;

use anyhow::Context;
use neap_engine::memory::MemoryStore;
use neap_engine::redis::{self, EventStream, RedisSettings, RedisStore};
use neap_engine::{Engine, InitialState, NodeId};
use tokio::sync::mpsc;

use crate::node::data_dir::DataDir;
use crate::node::runtime::TokioThread;
use crate::node::snapshot_file::{self, Found};
use crate::settings::{EngineKind, Settings};

/// An engine that has not changed anything on the disk or in Redis yet.
pub(crate) struct Storage {
    pub(crate) engine: Engine,
    /// The store whose contents a drain saves, with the memory engine.
    pub(crate) memory: Option<Arc<MemoryStore>>,
    pub(crate) event_stream: Option<EventStream>,
    /// The snapshot that the memory engine has loaded, unless it takes over from a predecessor.
    found: Option<Found>,
}

impl Storage {
    /// `predecessor` has the name that the node had there, if that is known.
    pub(crate) fn new(
        settings: &Settings,
        node: NodeId,
        data_dir: &DataDir,
        predecessor: Option<(InitialState, Option<String>)>,
        dead_nodes: mpsc::UnboundedSender<NodeId>,
        runtime: &TokioThread,
    ) -> anyhow::Result<Self> {
        match settings.engine.kind {
            EngineKind::Memory => Self::in_memory(settings, node, data_dir, predecessor, runtime),
            EngineKind::Redis => Self::in_redis(settings, node, predecessor, dead_nodes, runtime),
        }
    }

    fn in_memory(
        settings: &Settings,
        node: NodeId,
        data_dir: &DataDir,
        predecessor: Option<(InitialState, Option<String>)>,
        runtime: &TokioThread,
    ) -> anyhow::Result<Self> {
        let max_history = settings.engine.max_history.0;
        let (contents, found) = match predecessor {
            Some((state, _)) => (snapshot_file::receive(state.snapshot)?, None),
            None => {
                snapshot_file::read(data_dir, max_history).map(|(it, found)| (it, Some(found)))?
            }
        };
        let store = MemoryStore::new(node, max_history, contents, runtime.handle());
        store.keep_denials_in(data_dir.denials_path());
        Ok(Self { engine: store.engine(), memory: Some(store), event_stream: None, found })
    }

    fn in_redis(
        settings: &Settings,
        node: NodeId,
        predecessor: Option<(InitialState, Option<String>)>,
        dead_nodes: mpsc::UnboundedSender<NodeId>,
        runtime: &TokioThread,
    ) -> anyhow::Result<Self> {
        let store = redis_store(settings, node, predecessor, dead_nodes, runtime)?;
        Ok(Self {
            engine: store.engine(),
            memory: None,
            event_stream: store.event_stream(),
            found: None,
        })
    }

    /// Connects to Redis, or retires the snapshot. It is called once every address is bound, so
    /// that a start which fails before that leaves no trace.
    pub(crate) fn connect(
        &mut self,
        settings: &Settings,
        data_dir: &DataDir,
        runtime: &TokioThread,
    ) -> anyhow::Result<()> {
        let engine = self.engine.clone();
        (runtime.run(async move { engine.connect().await })?)
            .with_context(|| format!("cannot use Redis ({})", settings.engine.place()))?;
        match (&self.memory, self.found.take()) {
            (Some(store), Some(found)) => {
                let path = data_dir.denials_path();
                store
                    .load_denials(&path)
                    .with_context(|| format!("cannot load {}", path.display()))?;
                snapshot_file::retire(data_dir, found)
            }
            (Some(_), None) => Ok(()),
            (None, _) => snapshot_file::set_aside_stale(data_dir),
        }
    }
}

pub(super) fn redis_store(
    settings: &Settings,
    node: NodeId,
    predecessor: Option<(InitialState, Option<String>)>,
    dead_nodes: mpsc::UnboundedSender<NodeId>,
    runtime: &TokioThread,
) -> anyhow::Result<Arc<RedisStore>> {
    let namespaces = settings.channels.namespaces.values().chain([&settings.channels.default]);
    let redis = RedisSettings {
        server: redis::Server::new(&settings.engine.server())?,
        prefix: settings.engine.prefix.clone(),
        node,
        max_history_ttl: namespaces.map(|it| it.history_ttl).max().unwrap_or_default(),
        max_fill: settings.clients.max_queue.0,
        events_stream: settings.backend.events_stream.clone(),
        dead_nodes,
        predecessor: predecessor
            .map(|(state, name)| redis::Predecessor { name, state: state.redis }),
    };
    Ok(RedisStore::new(redis, runtime.handle()))
}
