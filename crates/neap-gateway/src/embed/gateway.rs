//! A gateway that runs.

use std::net::SocketAddr;

use neap::{DrainReport, Server};

use super::GatewayHandle;
use crate::node;

/// A running gateway.
///
/// It ends through a drain. Dropping it hurries that drain and waits for it, so the last events are
/// delivered and the stop hooks run.
#[derive(Debug)]
#[must_use = "dropping a gateway stops it"]
pub struct Gateway {
    pub(super) handle: GatewayHandle,
    pub(super) api_address: SocketAddr,
    pub(super) server: Server,
}

impl Gateway {
    /// A handle for publishing and draining from elsewhere.
    pub fn handle(&self) -> GatewayHandle {
        self.handle.clone()
    }

    /// The addresses of the `listeners`, in order, with the ports that the system chose for port 0.
    pub fn local_addrs(&self) -> &[SocketAddr] {
        node::client_addresses(&self.server)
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
        node::wait(self.server)
    }
}
