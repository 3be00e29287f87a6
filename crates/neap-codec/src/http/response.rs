use std::fmt;

use http::{StatusCode, Version};
use neap_channel::{Payload, Wire};
use smallvec::SmallVec;

use super::ResponseError;
use super::head::{has_token, is_token_byte, is_value_byte};

pub(super) const CONTINUE: &str = "HTTP/1.1 100 Continue\r\n\r\n";

/// Header lines of up to this many bytes need no allocation.
const INLINE_HEADER_BYTES: usize = 128;

/// How the client finds the end of a response's body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Length {
    Known,
    Chunked,
    UntilClose,
}

/// What a response says about its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Persistence {
    /// It stays open, which goes without saying in HTTP/1.1.
    Implied,
    KeepAlive,
    Close,
}

/// A reply. The stage adds the headers that give its length, and `Connection: close` if the
/// connection ends with it. Add that header yourself to end a connection that could stay open.
/// Your own `Connection: keep-alive` is sent only if the connection does stay open.
///
/// A bad status or header makes the write fail with a [`ResponseError`].
#[derive(Clone)]
#[must_use]
pub struct Response<'a> {
    status: u16,
    header_lines: SmallVec<[u8; INLINE_HEADER_BYTES]>,
    /// The first fault in a header.
    fault: Option<Box<ResponseError>>,
    /// Whether the headers include `Connection: close`.
    closes: bool,
    /// Whether `Connection: keep-alive` was asked for. It is not in `header_lines`.
    keeps_alive: bool,
    body: Payload<'a>,
}

impl<'a> Response<'a> {
    /// A reply with no headers and an empty body.
    pub fn new(status: u16) -> Self {
        let (header_lines, body) = (SmallVec::new(), Payload::from(&[]));
        Self { status, header_lines, fault: None, closes: false, keeps_alive: false, body }
    }

    /// Adds a header.
    #[inline]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let Err(fault) = check_header(name, value) {
            self.fault.get_or_insert(Box::new(fault));
        }
        if name.eq_ignore_ascii_case("connection") {
            self.add_connection_header(name, value);
        } else {
            self.add_line(name, value);
        }
        self
    }

    /// Holds `keep-alive` back, since only the stage knows whether that is true.
    fn add_connection_header(&mut self, name: &str, value: &str) {
        self.closes |= has_token(value.as_bytes(), "close");
        if !has_token(value.as_bytes(), "keep-alive") {
            return self.add_line(name, value);
        }
        self.keeps_alive = true;
        let is_other =
            |token: &&str| !token.is_empty() && !token.eq_ignore_ascii_case("keep-alive");
        value
            .split(',')
            .map(str::trim)
            .filter(is_other)
            .for_each(|token| self.add_line(name, token));
    }

    #[inline]
    fn add_line(&mut self, name: &str, value: &str) {
        for text in [name, ": ", value, "\r\n"] {
            self.header_lines.extend_from_slice(text.as_bytes());
        }
    }

    /// Sets the body. The reply to a `HEAD` request has only its length.
    pub fn body(self, body: impl Into<Payload<'a>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body, and the `Content-Type` of plain text.
    pub fn text(self, body: impl Into<Payload<'a>>) -> Self {
        self.header("Content-Type", "text/plain; charset=utf-8").body(body)
    }

    pub(super) fn switches_protocols(&self) -> bool {
        self.status == StatusCode::SWITCHING_PROTOCOLS
    }

    pub(super) fn closes(&self) -> bool {
        self.closes
    }

    /// Whether it can be written. This comes first, so that a faulty response sends nothing.
    pub(super) fn check(&self, length: Length) -> Result<(), ResponseError> {
        match self.status {
            101 | 204 | 304 if !self.body.is_empty() || length != Length::Known => {
                Err(ResponseError::UnexpectedBody(self.status))
            }
            101 | 200..=599 => self.fault.as_deref().cloned().map_or(Ok(()), Err),
            status => Err(ResponseError::BadStatus(status)),
        }
    }

    /// Writes the status line and the headers of a checked response, and gives back its body.
    pub(super) fn write_head(
        self,
        version: Version,
        length: Length,
        persistence: Persistence,
        wire: &mut Wire,
    ) -> Payload<'a> {
        let mut head = SmallVec::<[u8; 3 * INLINE_HEADER_BYTES]>::new();
        let mut push = |bytes: &[u8]| head.extend_from_slice(bytes);
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        let reason = status.canonical_reason().unwrap_or_default();
        let version = if version == Version::HTTP_10 { "HTTP/1.0 " } else { "HTTP/1.1 " };
        for text in [version, status.as_str(), " ", reason, "\r\n"] {
            push(text.as_bytes());
        }
        push(&self.header_lines);
        match length {
            Length::Known if !matches!(self.status, 101 | 204 | 304) => {
                push(b"Content-Length: ");
                push(itoa::Buffer::new().format(self.body.len()).as_bytes());
                push(b"\r\n");
            }
            Length::Chunked => push(b"Transfer-Encoding: chunked\r\n"),
            Length::Known | Length::UntilClose => {}
        }
        match persistence {
            _ if self.closes || self.switches_protocols() => {}
            Persistence::Implied if !self.keeps_alive => {}
            Persistence::Implied | Persistence::KeepAlive => push(b"Connection: keep-alive\r\n"),
            Persistence::Close => push(b"Connection: close\r\n"),
        }
        push(b"\r\n");
        wire.write(&head[..]);
        self.body
    }
}

/// Leaves out the headers and the body, which may carry credentials.
impl fmt::Debug for Response<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("status", &self.status).finish_non_exhaustive()
    }
}

fn check_header(name: &str, value: &str) -> Result<(), ResponseError> {
    let is = |reserved| name.eq_ignore_ascii_case(reserved);
    let fault = if name.is_empty() || !name.bytes().all(is_token_byte) {
        ResponseError::BadHeaderName
    } else if is("content-length") || is("transfer-encoding") {
        ResponseError::ReservedHeader
    } else if !value.bytes().all(is_value_byte) {
        ResponseError::BadHeaderValue
    } else {
        return Ok(());
    };
    Err(fault(name.to_owned()))
}
