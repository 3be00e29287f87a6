use std::fmt;

use http::{HeaderName, StatusCode};
use neap_channel::{Payload, Wire};

use super::ResponseError;

/// A reply. The stage adds `Content-Length` and `Connection: close`, unless the status is 101.
///
/// A bad status or header makes the write fail with a [`ResponseError`].
#[derive(Clone)]
#[must_use]
pub struct Response<'a> {
    status: u16,
    /// The header lines so far, or the first fault in them.
    headers: Result<String, ResponseError>,
    body: Payload<'a>,
}

impl<'a> Response<'a> {
    /// A reply with no headers and an empty body.
    pub fn new(status: u16) -> Self {
        Self { status, headers: Ok(String::new()), body: Payload::from(&[]) }
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers = self.headers.and_then(|mut lines| {
            check_header(name, value)?;
            lines.extend([name, ": ", value, "\r\n"]);
            Ok(lines)
        });
        self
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

    pub(super) fn write(self, head_only: bool, wire: &mut Wire) -> Result<(), ResponseError> {
        let Self { status, headers, body } = self;
        let framing = match status {
            101 | 204 | 304 if !body.is_empty() => {
                return Err(ResponseError::UnexpectedBody(status));
            }
            101 => String::new(),
            204 | 304 => "Connection: close\r\n".to_owned(),
            200..=599 => format!("Content-Length: {}\r\nConnection: close\r\n", body.len()),
            _ => return Err(ResponseError::BadStatus(status)),
        };
        let reason = StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
        let (reason, headers) = (reason.unwrap_or_default(), headers?);
        wire.write(format!("HTTP/1.1 {status} {reason}\r\n{headers}{framing}\r\n"));
        if !head_only {
            wire.write(body);
        }
        Ok(())
    }
}

/// Leaves out the headers and the body, which may carry credentials.
impl fmt::Debug for Response<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("status", &self.status).finish_non_exhaustive()
    }
}

fn check_header(name: &str, value: &str) -> Result<(), ResponseError> {
    let fault = match HeaderName::from_bytes(name.as_bytes()) {
        Err(_) => ResponseError::BadHeaderName,
        Ok(name) if name == "content-length" || name == "transfer-encoding" => {
            ResponseError::ReservedHeader
        }
        Ok(_) if value.bytes().any(|byte| byte.is_ascii_control() && byte != b'\t') => {
            ResponseError::BadHeaderValue
        }
        Ok(_) => return Ok(()),
    };
    Err(fault(name.to_owned()))
}
