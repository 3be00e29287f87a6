//! What is known of a client before its first command.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use neap_engine::ConnectionInfo;

use crate::backend::{Caller, Protocol, Transport};
use crate::model::Format;

#[derive(Debug, Clone)]
pub(super) struct Peer {
    /// From the socket, the PROXY header or a trusted `X-Forwarded-For`.
    pub(super) ip: Option<IpAddr>,
    pub(super) format: Format,
    /// Whether the connection began with a PROXY header.
    pub(super) is_proxied: bool,
    /// When the socket was accepted, before any handshake.
    pub(super) accepted: Accepted,
    /// The handshake's headers that `backend.forward_headers` lists, with names in lower case.
    pub(super) headers: Headers,
}

/// Nanoseconds since 1970, in half the room of a `SystemTime`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Accepted(pub(super) u64);

impl Accepted {
    pub(super) fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
    }

    pub(super) fn time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.0)
    }
}

/// A list of headers in the size of one pointer, since most connections have none.
#[derive(Debug, Clone, Default)]
#[expect(clippy::box_collection, reason = "that is what makes it one word")]
pub(super) struct Headers(Option<Box<Vec<(String, String)>>>);

impl Headers {
    pub(super) fn new(pairs: Vec<(String, String)>) -> Self {
        Self((!pairs.is_empty()).then(|| pairs.into()))
    }

    pub(super) fn pairs(&self) -> &[(String, String)] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

impl Peer {
    /// Adds the address, the transport and the handshake's headers to `caller`.
    pub(super) fn describe(&self, caller: &mut Caller) {
        caller.ip = self.ip;
        (caller.transport, caller.protocol) = match self.format {
            Format::Json => (Transport::WebSocket, Protocol::Json),
            Format::Protobuf => (Transport::WebSocket, Protocol::Protobuf),
            Format::Tcp => (Transport::Tcp, Protocol::Protobuf),
        };
        // A proxy may have set the real header, so a `connect` command must not overrule it.
        caller
            .headers
            .retain(|(name, _)| self.headers.pairs().iter().all(|(real, _)| real != name));
        caller.headers.extend_from_slice(self.headers.pairs());
    }

    /// Adds the transport, the protocol and the time of connecting to an answer for the API.
    pub(super) fn complete(&self, found: ConnectionInfo) -> ConnectionInfo {
        let (transport, protocol) = match self.format {
            Format::Json => ("websocket", "json"),
            Format::Protobuf => ("websocket", "protobuf"),
            Format::Tcp => ("tcp", "protobuf"),
        };
        ConnectionInfo {
            transport: transport.into(),
            protocol: protocol.into(),
            connected_at: Duration::from_nanos(self.accepted.0).as_secs(),
            ..found
        }
    }
}
