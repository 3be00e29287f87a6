use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use socket2::{Domain, Socket, TcpKeepalive};

/// Options for the sockets of a [`Listener`](crate::Listener) or a [`Connector`](crate::Connector).
///
/// Accepted TCP sockets inherit them from their listener, at no cost per connection. Accepted Unix
/// sockets inherit none, and outgoing ones take those that are not about TCP. Whatever is not set
/// keeps the system's default.
#[derive(Clone, Default)]
pub struct SocketOptions {
    nagle: bool,
    keepalive: Option<Duration>,
    send_buffer: Option<usize>,
    receive_buffer: Option<usize>,
    reuse_port: bool,
    only_v6: Option<bool>,
    custom: Option<Arc<Configure>>,
}

type Configure = dyn Fn(BorrowedFd<'_>) -> io::Result<()> + Send + Sync;

impl SocketOptions {
    /// `TCP_NODELAY`. It is on by default, since a round's writes are batched anyway.
    #[must_use]
    pub fn nodelay(self, nodelay: bool) -> Self {
        Self { nagle: !nodelay, ..self }
    }

    /// Has the kernel probe a connection that has been silent for `idle`, 1 s at least.
    #[must_use]
    pub fn keepalive(self, idle: Duration) -> Self {
        Self { keepalive: Some(idle.max(Duration::from_secs(1))), ..self }
    }

    /// `SO_SNDBUF`. Linux doubles it, and no longer adapts it to the connection.
    #[must_use]
    pub fn send_buffer(self, bytes: usize) -> Self {
        Self { send_buffer: Some(bytes), ..self }
    }

    /// `SO_RCVBUF`. Linux doubles it, and no longer adapts it to the connection.
    #[must_use]
    pub fn receive_buffer(self, bytes: usize) -> Self {
        Self { receive_buffer: Some(bytes), ..self }
    }

    /// `SO_REUSEPORT`, which lets several listeners share a port.
    #[must_use]
    pub fn reuse_port(self, reuse_port: bool) -> Self {
        Self { reuse_port, ..self }
    }

    /// `IPV6_V6ONLY`: whether a listener on `[::]` turns IPv4 clients away.
    #[must_use]
    pub fn only_v6(self, only_v6: bool) -> Self {
        Self { only_v6: Some(only_v6), ..self }
    }

    /// Calls `configure` after the other options are set, and before the socket is bound or
    /// connected. `socket2::SockRef` can set any option through the descriptor.
    #[must_use]
    pub fn custom(
        self,
        configure: impl Fn(BorrowedFd<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { custom: Some(Arc::new(configure)), ..self }
    }

    /// Without what only a socket that is not bound yet can take.
    pub(crate) fn once_bound(&self) -> Self {
        Self { only_v6: None, ..self.clone() }
    }

    pub(crate) fn apply(&self, socket: &Socket, domain: Domain) -> io::Result<()> {
        if domain != Domain::UNIX {
            socket.set_tcp_nodelay(!self.nagle)?;
            if let Some(idle) = self.keepalive {
                socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))?;
            }
            if self.reuse_port {
                socket.set_reuse_port(true)?;
            }
        }
        if let Some(only_v6) = self.only_v6.filter(|_| domain == Domain::IPV6) {
            socket.set_only_v6(only_v6)?;
        }
        if let Some(bytes) = self.send_buffer {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.receive_buffer {
            socket.set_recv_buffer_size(bytes)?;
        }
        self.custom.as_ref().map_or(Ok(()), |configure| configure(socket.as_fd()))
    }
}

impl fmt::Debug for SocketOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SocketOptions").finish_non_exhaustive()
    }
}
