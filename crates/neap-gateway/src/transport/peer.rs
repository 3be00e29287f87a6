//! What is known of a client before its first command.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use neap_engine::ConnectionInfo;
use neap_protocol::Encoding;
use uuid::Uuid;

use crate::backend::{Caller, Protocol, Transport};
use crate::model::Format;

#[derive(Debug, Clone)]
pub(super) struct Peer {
    /// From the socket, the PROXY header or a trusted `X-Forwarded-For`.
    pub(super) ip: Option<IpAddr>,
    pub(super) format: Format,
    pub(super) layers: Layers,
    /// When the socket was accepted, before any handshake.
    pub(super) accepted: Accepted,
    pub(super) extras: Extras,
}

/// The stages between a connection's socket and its transport.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Layers {
    /// Whether the connection began with a PROXY header.
    pub(super) is_proxied: bool,
    pub(super) is_tls: bool,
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

/// What most connections lack, in the size of one pointer.
#[derive(Clone, Default)]
pub(super) struct Extras(Option<Box<ExtraFields>>);

#[derive(Clone)]
struct ExtraFields {
    headers: Vec<(String, String)>,
    session: Option<Uuid>,
}

impl Extras {
    pub(super) fn new(headers: Vec<(String, String)>, session: Option<Uuid>) -> Self {
        let has_any = !headers.is_empty() || session.is_some();
        Self(has_any.then(|| ExtraFields { headers, session }.into()))
    }

    /// The handshake's headers that `backend.forward_headers` lists, with names in lower case.
    pub(super) fn headers(&self) -> &[(String, String)] {
        self.0.as_ref().map_or(&[], |fields| &fields.headers)
    }

    /// The secret with which the client of an HTTP stream posts its commands.
    pub(super) fn session(&self) -> Option<Uuid> {
        self.0.as_ref()?.session
    }
}

/// Leaves out the fields, which may be credentials.
impl fmt::Debug for Extras {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extras").finish_non_exhaustive()
    }
}

impl Peer {
    fn transport(&self) -> Transport {
        match self.format {
            Format::Json | Format::Protobuf => Transport::WebSocket,
            Format::Tcp => Transport::Tcp,
            Format::Sse => Transport::Sse,
            Format::JsonStream | Format::ProtobufStream => Transport::HttpStream,
            Format::UniSse => Transport::UniSse,
            Format::UniStream => Transport::UniHttpStream,
            Format::UniWebSocket => Transport::UniWebSocket,
        }
    }

    /// Adds the address, the transport and the handshake's headers to `caller`.
    pub(super) fn describe(&self, caller: &mut Caller) {
        (caller.ip, caller.transport) = (self.ip, self.transport());
        caller.protocol = match self.format.encoding() {
            Encoding::Json => Protocol::Json,
            Encoding::Protobuf => Protocol::Protobuf,
        };
        // A proxy may have set the real header, so a `connect` command must not overrule it.
        let headers = self.extras.headers();
        caller.headers.retain(|(name, _)| headers.iter().all(|(real, _)| real != name));
        caller.headers.extend_from_slice(headers);
    }

    /// Adds the transport, the protocol and the time of connecting to an answer for the API.
    pub(super) fn complete(&self, found: ConnectionInfo) -> ConnectionInfo {
        let protocol = match self.format.encoding() {
            Encoding::Json => "json",
            Encoding::Protobuf => "protobuf",
        };
        ConnectionInfo {
            transport: self.transport().name().into(),
            protocol: protocol.into(),
            connected_at: Duration::from_nanos(self.accepted.0).as_secs(),
            ..found
        }
    }
}
