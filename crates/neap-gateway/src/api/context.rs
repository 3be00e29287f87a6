//! What the API's routes reach: the methods, the server, and the node above them.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use neap::ServerHandle;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, RwLockReadGuard, watch};

use crate::methods;
use crate::settings::Settings;

#[derive(Debug)]
pub(crate) struct Api {
    pub(crate) settings: Arc<Settings>,
    pub(crate) methods: methods::Context,
    pub(crate) server: ServerHandle,
    /// With the port that the system chose for port 0.
    pub(crate) address: SocketAddr,
    pub(crate) gate: Gate,
    pub(crate) node: Weak<dyn NodeControl>,
}

/// What only the node can do, since it knows every part.
pub(crate) trait NodeControl: Debug + Send + Sync {
    /// The text of `/metrics`.
    fn metrics(&self) -> anyhow::Result<String>;

    /// Blocks until a successor has taken over, and returns its process's id.
    fn upgrade(&self) -> anyhow::Result<u32>;
}

impl Api {
    pub(super) fn node(&self) -> anyhow::Result<Arc<dyn NodeControl>> {
        self.node.upgrade().ok_or_else(|| anyhow::anyhow!("the gateway has stopped"))
    }
}

/// Holds API calls back during a hand-over's pause.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    /// Each call holds it shared, and a pause alone.
    lock: Arc<RwLock<()>>,
    /// The process that has taken over.
    successor: watch::Sender<Option<u32>>,
}

impl Gate {
    /// Waits for the calls under way. Later ones wait until the result is dropped.
    pub(crate) async fn pause(&self) -> OwnedRwLockWriteGuard<()> {
        Arc::clone(&self.lock).write_owned().await
    }

    pub(crate) fn set_successor(&self, process: u32) {
        self.successor.send_replace(Some(process));
    }

    pub(crate) fn successor(&self) -> Option<u32> {
        *self.successor.borrow()
    }

    /// Waits out a pause. Returns nothing if the engine has been handed over.
    pub(super) async fn enter(&self) -> Option<RwLockReadGuard<'_, ()>> {
        Some(self.lock.read().await).filter(|_| self.successor().is_none())
    }

    /// Resolves once another process has taken over.
    pub(super) fn superseded(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut successor = self.successor.subscribe();
        async move { drop(successor.wait_for(Option::is_some).await) }
    }
}
