//! What the API's routes reach: the methods, the server, and the node above them.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Instant, UNIX_EPOCH};

use neap::ServerHandle;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, RwLockReadGuard};
use uuid::Uuid;

use super::keyless::KeylessSockets;
use super::outcome::Outcome;
use super::scrapes::Scrapes;
use crate::methods;
use crate::settings::Settings;

#[derive(Debug)]
pub(crate) struct Api {
    pub(crate) settings: Arc<Settings>,
    pub(crate) methods: methods::Context,
    pub(crate) server: ServerHandle,
    /// The bound address, with the port that the system chose for port 0.
    pub(crate) address: SocketAddr,
    pub(crate) gate: Gate,
    pub(crate) keyless: Arc<KeylessSockets>,
    pub(crate) scrapes: Scrapes,
    /// The node's id.
    pub(crate) uid: Uuid,
    pub(crate) latest_shed: Mutex<Option<ShedStatus>>,
    /// The latest of this process's upgrades that has failed.
    pub(crate) failed_upgrade: Mutex<Option<FailedUpgrade>>,
    pub(crate) outcome: Arc<Outcome>,
    /// The tokio thread, for work that needs it or would delay a loop.
    pub(crate) runtime: Handle,
    pub(crate) started: Instant,
    pub(crate) node: Weak<dyn NodeControl>,
}

/// A topic that the node writes to, or consumes from.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct QueueStatus {
    pub(crate) topic: String,
    /// Only a consumer has one.
    pub(crate) group: Option<String>,
    /// What is wrong, if anything.
    pub(crate) fault: Option<String>,
    pub(crate) lag: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FailedUpgrade {
    pub(crate) reason: String,
    /// In milliseconds since 1970.
    pub(crate) at: u64,
}

impl FailedUpgrade {
    pub(crate) fn now(reason: String) -> Self {
        Self { reason, at: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64 }
    }
}

/// A request to shed, and what has come of it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ShedStatus {
    /// Counts the requests of this process.
    pub(crate) number: u64,
    pub(crate) state: ShedState,
    /// The open sockets at its start.
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// How many were sent away. It is known at the end.
    pub(crate) moved: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ShedState {
    Running,
    Reached,
    Exhausted,
    Interrupted,
}

/// What only the node can do, since it knows every part.
pub(crate) trait NodeControl: Debug + Send + Sync {
    /// The text of `/metrics`.
    fn metrics(&self) -> anyhow::Result<String>;

    fn queues(&self) -> Vec<QueueStatus>;

    /// Blocks until a successor has taken over, and returns its process's id.
    fn upgrade(&self) -> anyhow::Result<u32>;
}

impl Api {
    pub(super) fn node(&self) -> anyhow::Result<Arc<dyn NodeControl>> {
        self.node.upgrade().ok_or_else(|| anyhow::anyhow!("the gateway has stopped"))
    }
}

/// Holds API requests back while the node starts, and during a hand-over's pause.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    /// Each request holds it for reading, and a pause for writing.
    lock: Arc<RwLock<()>>,
    /// The process that has taken over.
    successor: OnceLock<u32>,
}

impl Gate {
    /// Waits for the calls under way. Later ones wait until the result is dropped.
    pub(crate) async fn pause(&self) -> OwnedRwLockWriteGuard<()> {
        Arc::clone(&self.lock).write_owned().await
    }

    pub(crate) fn set_successor(&self, process: u32) {
        self.successor.get_or_init(|| process);
    }

    pub(crate) fn successor(&self) -> Option<u32> {
        self.successor.get().copied()
    }

    /// Waits out a pause. Returns nothing if the engine has been handed over.
    pub(super) async fn enter(&self) -> Option<RwLockReadGuard<'_, ()>> {
        Some(self.lock.read().await).filter(|_| self.successor().is_none())
    }
}
