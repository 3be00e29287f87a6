use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use neap::{Context, Handler, TlsInfo};
use tokio_util::sync::CancellationToken;

/// The other end of one connection, and whether its turn to leave has come. It works on any thread.
///
/// An axum handler takes it as `Extension<Peer>`, and a tonic one finds it in `request.extensions()`.
#[derive(Debug, Clone)]
pub struct Peer(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    ends: OnceLock<Ends>,
    is_draining: AtomicBool,
    /// Cancelled by a drain, and by the connection's end.
    leaving: CancellationToken,
}

#[derive(Debug)]
struct Ends {
    peer: Option<SocketAddr>,
    local: Option<SocketAddr>,
    tls: Option<TlsInfo>,
}

impl Peer {
    /// The peer's address, once the connection is open and unless the transport has none.
    pub fn addr(&self) -> Option<SocketAddr> {
        self.0.ends.get()?.peer
    }

    /// This side's address, in the same way.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.ends.get()?.local
    }

    /// What the TLS handshake established, if there was one.
    pub fn tls(&self) -> Option<&TlsInfo> {
        self.0.ends.get()?.tls.as_ref()
    }

    /// Whether a drain has reached this connection.
    pub fn is_draining(&self) -> bool {
        self.0.is_draining.load(Ordering::Acquire)
    }

    /// Resolves when a drain reaches this connection, or when the connection ends. A WebSocket or a
    /// stream should then say goodbye, so that its client connects to another server.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.leaving.clone().cancelled_owned()
    }

    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn mark_open(&self, cx: &Context<impl Handler>) {
        let (peer, local, tls) = (cx.peer_addr(), cx.local_addr(), cx.tls().cloned());
        self.0.ends.get_or_init(|| Ends { peer, local, tls });
    }

    pub(crate) fn mark_draining(&self) {
        self.0.is_draining.store(true, Ordering::Release);
        self.0.leaving.cancel();
    }

    pub(crate) fn mark_closed(&self) {
        self.0.leaving.cancel();
    }
}
