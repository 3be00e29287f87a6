use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use socket2::Socket;

use crate::{Limits, StartError};

/// Where a server listens, and how it treats the connections from there.
///
/// It is made with `into` or `from`: from an address such as `"0.0.0.0:8000"`, or from a
/// [`TcpListener`] that is bound already.
#[derive(Debug)]
pub struct Listener {
    source: Source,
    pub(super) limits: Limits,
}

#[derive(Debug)]
enum Source {
    Address(String),
    Bound(Socket),
}

impl Listener {
    /// Sets the limits of its connections.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    fn new(source: Source) -> Self {
        Self { source, limits: Limits::default() }
    }

    pub(super) fn bind(self) -> Result<Socket, StartError> {
        let socket = match self.source {
            Source::Bound(socket) => socket,
            Source::Address(address) => match bind_first(&address) {
                Ok(socket) => socket,
                Err(cause) => return Err(StartError::Listen { address, cause }),
            },
        };
        // Accepted sockets inherit this, which saves a call for each. neap does its own batching.
        socket.set_tcp_nodelay(true)?;
        Ok(socket)
    }
}

fn bind_first(address: &str) -> io::Result<Socket> {
    let nowhere = Err(io::ErrorKind::AddrNotAvailable.into());
    let try_next = |bound: io::Result<_>, address| bound.or_else(|_| neap_reactor::bind(address));
    address.to_socket_addrs()?.fold(nowhere, try_next)
}

impl From<&str> for Listener {
    fn from(address: &str) -> Self {
        address.to_owned().into()
    }
}

impl From<String> for Listener {
    fn from(address: String) -> Self {
        Self::new(Source::Address(address))
    }
}

impl From<SocketAddr> for Listener {
    fn from(address: SocketAddr) -> Self {
        address.to_string().into()
    }
}

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        Self::new(Source::Bound(listener.into()))
    }
}
