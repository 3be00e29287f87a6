//! What is known of a client before its first command.

use std::net::IpAddr;
use std::time::SystemTime;

use super::transport::Format;
use crate::backend::{Caller, Protocol, Transport};

#[derive(Debug, Clone)]
pub(super) struct Arrival {
    /// From the socket, the PROXY header or a trusted `X-Forwarded-For`.
    pub(super) ip: Option<IpAddr>,
    pub(super) format: Format,
    /// It began with a PROXY header.
    pub(super) is_proxied: bool,
    /// When the socket was accepted, before any handshake.
    pub(super) accepted: SystemTime,
    /// Those of the handshake that `backend.forward_headers` lists, with names in lower case.
    pub(super) headers: Vec<(String, String)>,
}

impl Arrival {
    /// Adds what the session does not know.
    pub(super) fn describe(&self, caller: &mut Caller) {
        caller.ip = self.ip;
        (caller.transport, caller.protocol) = match self.format {
            Format::Json => (Transport::WebSocket, Protocol::Json),
            Format::Protobuf => (Transport::WebSocket, Protocol::Protobuf),
            Format::Tcp => (Transport::Tcp, Protocol::Protobuf),
        };
        // A proxy may have set the real header, so a `connect` command must not overrule it.
        caller.headers.retain(|(name, _)| self.headers.iter().all(|(real, _)| real != name));
        caller.headers.extend_from_slice(&self.headers);
    }
}
