use std::net::{Ipv4Addr, SocketAddr};

use crate::{Limits, MemoryChannel, Pipeline, TlsInfo};

/// What a [`MemoryChannel`]'s pipeline finds when it starts.
///
/// ```
/// use std::net::SocketAddr;
/// use futures::SinkExt;
/// use neap_channel::{Bridge, Connection, MemorySetup, Raw};
///
/// let greeter = Bridge::run(async |mut connection: Connection<Vec<u8>, String>| {
///     let peer = connection.peer_addr().ok_or("no address")?;
///     connection.send(format!("hello, {}", peer.ip())).await
/// });
///
/// let peer = SocketAddr::from(([192, 0, 2, 7], 4000));
/// let mut channel = MemorySetup::default().peer_addr(peer).open((Raw, greeter));
/// assert_eq!(channel.take_output(), b"hello, 192.0.2.7");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct MemorySetup {
    pub(super) limits: Limits,
    pub(super) peer: Option<SocketAddr>,
    pub(super) local: Option<SocketAddr>,
    pub(super) tls: Option<TlsInfo>,
    pub(super) window: Option<usize>,
}

impl Default for MemorySetup {
    fn default() -> Self {
        let peer = Some((Ipv4Addr::LOCALHOST, 50_000).into());
        let local = Some((Ipv4Addr::LOCALHOST, 7_000).into());
        Self { limits: Limits::default(), peer, local, tls: None, window: None }
    }
}

impl MemorySetup {
    /// The connection's limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The peer's address, or `None` as on a Unix socket. The default is `127.0.0.1:50000`.
    pub fn peer_addr(self, peer: impl Into<Option<SocketAddr>>) -> Self {
        Self { peer: peer.into(), ..self }
    }

    /// This side's address, or `None` as on a Unix socket. The default is `127.0.0.1:7000`.
    pub fn local_addr(self, local: impl Into<Option<SocketAddr>>) -> Self {
        Self { local: local.into(), ..self }
    }

    /// The outcome of a TLS handshake, to test a handler without a TLS stage.
    pub fn tls(self, tls: TlsInfo) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// The first [window](MemoryChannel::set_window), which holds for what `active` writes too.
    pub fn window(self, bytes: usize) -> Self {
        Self { window: Some(bytes), ..self }
    }

    /// Opens the connection.
    pub fn open<P: Pipeline>(self, pipeline: P) -> MemoryChannel<P> {
        MemoryChannel::open(pipeline, self)
    }
}
