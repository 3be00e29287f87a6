use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use httparse::{Response, Status};
use neap_channel::{Input, Wire};

use super::Endpoint;
use super::deflate::{Deflate, Parameters};
use super::handshake::{KEY_BYTES, accept_key};
use crate::http::head::{self, MAX_HEADERS, ParseSchedule};

pub(super) const MAX_REPLY_BYTES: usize = 32 * 1024;

/// The client's side of the handshake.
#[derive(Debug)]
pub(super) struct Connecting {
    endpoint: Endpoint,
    expected_accept: String,
    schedule: ParseSchedule,
    pub(super) deadline: Option<Instant>,
}

/// What the handshake agreed on.
#[derive(Debug)]
pub(super) struct Agreement {
    pub(super) protocol: Option<String>,
    pub(super) deflate: Option<Deflate>,
}

impl Connecting {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            expected_accept: String::new(),
            schedule: ParseSchedule::default(),
            deadline: None,
        }
    }

    pub(super) fn start(&mut self, wire: &mut Wire) {
        let key = BASE64.encode(rand::random::<[u8; KEY_BYTES]>());
        wire.write(self.endpoint.request(&key));
        self.expected_accept = accept_key(&key);
        self.deadline = wire.now().checked_add(self.endpoint.handshake_timeout);
    }

    /// Consumes the head of a reply, once all of it is there.
    pub(super) fn read(
        &mut self,
        input: &mut Input<'_>,
    ) -> Result<Option<Agreement>, ConnectError> {
        head::skip_blank_lines(input);
        let head = &input[..input.len().min(MAX_REPLY_BYTES)];
        let is_full = head.len() == MAX_REPLY_BYTES;
        if !self.schedule.is_worth_parsing(head) && !is_full {
            return Ok(None);
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut reply = Response::new(&mut headers);
        let parsed = reply.parse(head);
        // A refusing status is reported even if the headers behind it are malformed.
        if let Some(status) = reply.code.filter(|status| !(100..200).contains(status)) {
            return Err(ConnectError::Refused(status));
        }
        let length = match parsed {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if !is_full => return Ok(None),
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                return Err(ConnectError::TooLong);
            }
            Err(error) => return Err(ConnectError::Malformed(error.to_string())),
        };
        // Any other 1xx is an interim reply, with the real one behind it (RFC 9110, section 15.2).
        let agreement = (reply.code == Some(101)).then(|| self.check(&reply)).transpose()?;
        input.skip(length);
        self.schedule = ParseSchedule::default();
        Ok(agreement)
    }

    /// The error for a reply that ends with `input`. It names a refusing status if one has arrived.
    pub(super) fn error_at_eof(&mut self, input: &mut Input<'_>) -> ConnectError {
        self.schedule = ParseSchedule::default();
        self.read(input).err().unwrap_or(ConnectError::Truncated)
    }

    pub(super) fn timed_out(&self) -> ConnectError {
        ConnectError::TimedOut(self.endpoint.handshake_timeout)
    }

    /// Checks the server's 101 (RFC 6455, section 4.1).
    fn check(&self, reply: &Response<'_, '_>) -> Result<Agreement, ConnectError> {
        if !value(reply, "upgrade").eq_ignore_ascii_case("websocket") {
            return Err(ConnectError::NoUpgradeHeader);
        }
        let connection = value(reply, "connection");
        if !connection.split(',').any(|token| token.trim_ascii().eq_ignore_ascii_case("upgrade")) {
            return Err(ConnectError::NoConnectionHeader);
        }
        if value(reply, "sec-websocket-accept") != self.expected_accept {
            return Err(ConnectError::BadAccept);
        }
        let extensions = value(reply, "sec-websocket-extensions");
        let answer = Parameters::parse(&extensions).filter(|_| self.endpoint.offers_deflate);
        let deflate = answer.and_then(Parameters::as_answer);
        if !extensions.is_empty() && deflate.is_none() {
            return Err(ConnectError::UnrequestedExtension(extensions));
        }
        match value(reply, "sec-websocket-protocol") {
            name if name.is_empty() => Ok(Agreement { protocol: None, deflate }),
            name if self.endpoint.protocols.contains(&name) => {
                Ok(Agreement { protocol: Some(name), deflate })
            }
            name => Err(ConnectError::UnrequestedProtocol(name)),
        }
    }
}

/// All headers called `name` as one list, so that a repeated one matches no single value.
fn value(reply: &Response<'_, '_>, name: &str) -> String {
    let named = reply.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| String::from_utf8_lossy(header.value)).collect::<Vec<_>>().join(", ")
}

/// Why a client's handshake failed. The connection closes with this error, and the handler never
/// becomes active.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The server answered with this status. A redirect is not followed.
    #[error("the server refused the WebSocket with status {0}")]
    Refused(u16),
    /// The reply did not arrive within this [`Endpoint::handshake_timeout`].
    #[error("the server did not answer the WebSocket handshake within {0:?}")]
    TimedOut(Duration),
    /// The server's output ended before its reply did.
    #[error("the server closed the connection during the WebSocket handshake")]
    Truncated,
    /// The reply is not HTTP/1. The text names the part at fault.
    #[error("malformed reply to the WebSocket handshake: {0}")]
    Malformed(String),
    /// The reply's head has more than 32 KiB or more than 256 headers.
    #[error("the server's reply has over {MAX_REPLY_BYTES} bytes or {MAX_HEADERS} headers")]
    TooLong,
    /// `Upgrade` is not `websocket`.
    #[error("the server's 101 lacks the header \"Upgrade: websocket\"")]
    NoUpgradeHeader,
    /// `Connection` does not name `Upgrade`.
    #[error("the server's 101 lacks the header \"Connection: Upgrade\"")]
    NoConnectionHeader,
    /// `Sec-WebSocket-Accept` is missing, repeated or wrong.
    #[error("the server's Sec-WebSocket-Accept does not answer the key that was sent")]
    BadAccept,
    /// The server chose these extensions, which were not offered on those terms.
    #[error("the server chose the WebSocket extension {0:?}, which was not offered")]
    UnrequestedExtension(String),
    /// The server chose this subprotocol, which was not offered.
    #[error("the server chose the subprotocol {0:?}, which was not offered")]
    UnrequestedProtocol(String),
}
