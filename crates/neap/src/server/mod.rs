pub(crate) mod acceptors;
mod builder;
mod error;
mod handle;
mod launch;
mod listener;

use std::net::SocketAddr;

use neap_executor::{Executor, ExecutorGroup};

pub use builder::ServerBuilder;
pub use error::StartError;
pub use handle::ServerHandle;
pub use listener::Listener;

use crate::DrainReport;
use crate::drain::SignalWatch;

/// A running server: one loop that accepts, and worker loops that serve the connections.
///
/// It ends through a drain. Dropping it, as when `main` returns or panics,
/// [hurries](ServerHandle::hurry) that drain and waits for it, so the stop hooks always run.
#[derive(Debug)]
#[must_use = "dropping a server stops it"]
pub struct Server {
    handle: ServerHandle,
    addresses: Vec<SocketAddr>,
    workers: ExecutorGroup,
    _signals: Option<SignalWatch>,
}

impl Server {
    /// Starts describing a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// The address of its first TCP listener, with the port that the system chose for port 0.
    ///
    /// # Panics
    ///
    /// If it has no TCP listener.
    pub fn local_addr(&self) -> SocketAddr {
        *self.addresses.first().expect("the server has a TCP listener")
    }

    /// The addresses of its TCP listeners, in the order that they were added.
    pub fn local_addrs(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// A handle for starting and watching the drain from elsewhere.
    pub fn handle(&self) -> ServerHandle {
        self.handle.clone()
    }

    /// The worker loops, for running tasks and timers beside the connections.
    pub fn workers(&self) -> &ExecutorGroup {
        &self.workers
    }

    /// Starts a drain, and blocks until it is over.
    ///
    /// # Panics
    ///
    /// As [`wait`](Self::wait) does.
    pub fn drain(self) -> DrainReport {
        self.handle.drain();
        self.wait()
    }

    /// Blocks until a signal or a handle has started a drain, and that is over.
    ///
    /// # Panics
    ///
    /// On one of the server's own loops, which could not stop while it waits.
    pub fn wait(self) -> DrainReport {
        assert!(!self.is_own_loop(), "a worker loop cannot wait for its own server");
        self.handle.status.wait_for_report()
    }

    /// Like [`wait`](Self::wait), as a future that any executor can await.
    pub fn closed(&self) -> impl Future<Output = DrainReport> + Send + use<> {
        self.handle.closed()
    }

    fn is_own_loop(&self) -> bool {
        self.workers.iter().any(Executor::in_loop)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.handle.hurry();
        if !self.is_own_loop() {
            self.handle.status.wait_for_report();
        }
    }
}
