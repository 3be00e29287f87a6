use std::fmt::Display;
use std::io::ErrorKind;
use std::mem;
use std::net::{SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::os::unix::net::UnixStream;
use std::path::Path;

use socket2::{SockAddr, Socket};

use super::link::Link;
use super::wire::{self, FORMAT, Hello, Message};
use super::{HandOverError, Parcel};
use crate::sys;

/// The running server, which has agreed to be replaced by this process. It serves as usual until a
/// server is started with it, within 30 s. Dropping this calls that off.
#[derive(Debug)]
pub struct Predecessor {
    pub(super) link: Link,
    /// The socket that the next successor will connect to.
    pub(super) socket: Socket,
    listeners: Vec<Socket>,
    parcel: Parcel,
    version: Option<u32>,
}

impl Predecessor {
    /// Asks the server at `path`, if there is one. See [`HandOver::versions`](super::HandOver::versions).
    pub fn find(
        path: impl AsRef<Path>,
        versions: RangeInclusive<u32>,
    ) -> Result<Option<Self>, HandOverError> {
        let stream = match UnixStream::connect(path) {
            Err(error)
                if [ErrorKind::NotFound, ErrorKind::ConnectionRefused].contains(&error.kind()) =>
            {
                return Ok(None);
            }
            stream => stream?,
        };
        let mut link = Link::new(stream, None)?;
        let (oldest_version, newest_version) = versions.into_inner();
        let formats = vec![FORMAT];
        let hello = Hello {
            formats,
            oldest_version,
            newest_version,
            reads_shared_output: true,
            reads_admin_connections: true,
            reads_tls: true,
        };
        link.send(Message::Hello(hello), &[])?;
        let (Message::Offer(offer), mut descriptors) = link.receive()? else {
            return wire::unexpected();
        };
        let parcel = Parcel::unpack(offer.parcel, &mut descriptors)?;
        let mut sockets = descriptors.into_iter().map(Socket::from);
        let Some(socket) = sockets.next() else { return wire::unexpected() };
        sys::make_room_for_descriptors(&socket, offer.connections);
        Ok(Some(Self {
            link,
            socket,
            listeners: sockets.collect(),
            parcel,
            version: offer.version,
        }))
    }

    /// The version of the state that its handlers will export, or `None` if this process cannot read
    /// that, and so no connection will move.
    pub fn version(&self) -> Option<u32> {
        self.version
    }

    /// Takes what its [`Estate::bulk`](super::Estate::bulk) gave.
    pub fn parcel(&mut self) -> Parcel {
        mem::take(&mut self.parcel)
    }

    /// Takes its listener at `address`; for port 0, its first at that IP address. A server that
    /// starts does this for each address that it is to listen on.
    pub fn listener(&mut self, address: SocketAddr) -> Option<TcpListener> {
        self.socket_at(&address.into()).map(TcpListener::from)
    }

    /// Calls the hand-over off, and tells the running server why.
    pub fn give_up(mut self, reason: impl Display) {
        _ = self.link.send_now(Message::Failure(reason.to_string()));
    }

    pub(crate) fn socket_at(&mut self, wanted: &SockAddr) -> Option<Socket> {
        let fits = |bound: SockAddr| match (bound.as_socket(), wanted.as_socket()) {
            (Some(bound), Some(wanted)) if wanted.port() == 0 => bound.ip() == wanted.ip(),
            (None, None) => bound.as_pathname() == wanted.as_pathname(),
            (bound, wanted) => bound == wanted,
        };
        let index = self.listeners.iter().position(|socket| socket.local_addr().is_ok_and(fits))?;
        Some(self.listeners.remove(index))
    }
}
