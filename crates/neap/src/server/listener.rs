use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::{Address, Limits, Predecessor, SocketOptions, StartError, sys};

/// Where a server listens, and how it treats the connections from there.
///
/// It is made with `from` or `into`: from anything that makes an [`Address`], or from a socket that
/// is listening already, as a `TcpListener`, a `UnixListener` or an inherited `OwnedFd`.
///
/// The file of a Unix socket stays when the server stops. One that nobody listens on is replaced.
#[derive(Debug)]
pub struct Listener {
    source: Source,
    options: SocketOptions,
    pub(super) limits: Option<Limits>,
    /// Only an admin listener has this.
    pub(super) max_admin_connections: Option<usize>,
}

#[derive(Debug)]
enum Source {
    Address(Address),
    Bound(Socket),
}

impl Listener {
    /// Sets the limits of its connections, in place of the [server's](crate::ServerBuilder::limits).
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// Sets the options of its socket, and so of its connections.
    #[must_use]
    pub fn options(self, options: SocketOptions) -> Self {
        Self { options, ..self }
    }

    /// Makes it a listener for probes and operators, which works until a drain's last client has gone.
    ///
    /// Its connections are no clients. They do not count in [`Progress`](crate::Progress), in
    /// [`LoopStats`](crate::LoopStats) or against the server's
    /// [`max_connections`](crate::ServerBuilder::max_connections). It stops accepting while
    /// `max_connections` are open on all admin listeners together.
    ///
    /// They get [`Handler::drain`](crate::Handler::drain) in
    /// [`Phase::StopLoops`](crate::Phase::StopLoops), all at once. Those that are busy or in a
    /// handshake are given 100 ms or, after a hand-over,
    /// the drain's [`stop`](crate::DrainSettings::stop) time. If a handler gives notice
    /// without closing, its socket stays open until the stop hooks have run, so that the peer can
    /// wait for the server's end.
    ///
    /// In a hand-over they are served until the clients' futures have finished. Then they move like
    /// clients, unless the successor's release has no admin listeners.
    #[must_use]
    pub fn admin(self, max_connections: usize) -> Self {
        Self { max_admin_connections: Some(max_connections), ..self }
    }

    fn new(source: Source) -> Self {
        Self {
            source,
            options: SocketOptions::default(),
            limits: None,
            max_admin_connections: None,
        }
    }

    pub(crate) fn bind(self, predecessor: Option<&mut Predecessor>) -> Result<Socket, StartError> {
        let (address, bound) = match self.source {
            Source::Address(address) => {
                (address.to_string(), bind_first(&address, &self.options, predecessor))
            }
            Source::Bound(socket) => {
                (format!("descriptor {}", socket.as_raw_fd()), adopt(socket, &self.options))
            }
        };
        bound.map_err(|cause| StartError::Listen { address, cause })
    }
}

fn adopt(socket: Socket, options: &SocketOptions) -> io::Result<Socket> {
    if socket.r#type()? != Type::STREAM || !sys::is_listening(&socket)? {
        return Err(io::Error::new(ErrorKind::InvalidInput, "not a listening stream socket"));
    }
    options.once_bound().apply(&socket, socket.local_addr()?.domain())?;
    // The parent process had to clear close-on-exec to pass the socket on.
    socket.set_cloexec(true)?;
    Ok(socket)
}

fn bind_first(
    address: &Address,
    options: &SocketOptions,
    predecessor: Option<&mut Predecessor>,
) -> io::Result<Socket> {
    let addresses = address.resolve()?;
    if let Some(socket) =
        predecessor.and_then(|it| addresses.iter().find_map(|at| it.socket_at(at)))
    {
        return adopt(socket, options);
    }
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        if let Some(path) = address.as_pathname().filter(|path| is_abandoned(path, &address)) {
            std::fs::remove_file(path)?;
        }
        let domain = address.domain();
        outcome = neap_reactor::bind_with(address, |socket| options.apply(socket, domain));
        // Moving on from a port in use would let two servers start, each with a part of the clients.
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::AddrInUse) {
            break;
        }
    }
    outcome
}

/// Whether `path` is a socket that a process has left behind.
fn is_abandoned(path: &Path, address: &SockAddr) -> bool {
    let knock = || {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.connect(address)
    };
    path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
        && knock().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

impl<A: Into<Address>> From<A> for Listener {
    fn from(address: A) -> Self {
        Self::new(Source::Address(address.into()))
    }
}

impl From<OwnedFd> for Listener {
    fn from(descriptor: OwnedFd) -> Self {
        Self::new(Source::Bound(descriptor.into()))
    }
}

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        OwnedFd::from(listener).into()
    }
}

impl From<UnixListener> for Listener {
    fn from(listener: UnixListener) -> Self {
        OwnedFd::from(listener).into()
    }
}
