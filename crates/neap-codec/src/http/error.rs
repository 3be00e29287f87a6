use super::Response;
use super::head::MAX_HEADERS;

/// Why a request was refused. The peer is told, and the connection closes with this error.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// 400: it is not HTTP/1.0 or HTTP/1.1. The text names the part at fault.
    #[error("malformed HTTP request: {0}")]
    Malformed(String),
    /// 400: `Content-Length` is not a number, or there are several that differ.
    #[error("Content-Length is not one decimal number")]
    BadContentLength,
    /// 400: the peer's input ended in the middle of it.
    #[error("the request is incomplete")]
    Truncated,
    /// 408: it did not arrive within the stage's timeout.
    #[error("the request did not arrive in time")]
    TimedOut,
    /// 411: it has a `Transfer-Encoding`, which [`Http`](super::Http) does not read.
    #[error("Transfer-Encoding is not supported: send the body with a Content-Length")]
    TransferEncoding,
    /// 413: its body is longer than this many bytes.
    #[error("the request body is longer than {0} bytes")]
    BodyTooLong(usize),
    /// 414: its first line is longer than this many bytes.
    #[error("the request line is longer than {0} bytes")]
    LineTooLong(usize),
    /// 431: its headers are longer than this many bytes.
    #[error("the request headers are longer than {0} bytes")]
    HeadersTooLong(usize),
    /// 431: it has more than 256 headers.
    #[error("the request has more than {MAX_HEADERS} headers")]
    TooManyHeaders,
    /// 400: it has a `Transfer-Encoding` together with a `Content-Length`, or in HTTP/1.0, or one
    /// that does not end in `chunked`.
    #[error("Transfer-Encoding must be chunked, in HTTP/1.1 and without a Content-Length")]
    AmbiguousFraming,
    /// 501: its `Transfer-Encoding` names another coding before `chunked`.
    #[error("no Transfer-Encoding other than chunked is supported")]
    UnsupportedCoding,
    /// 400: the framing of its chunked body is broken.
    #[error("the chunked request body is malformed")]
    BadChunk,
}

impl RequestError {
    pub(super) fn response(&self) -> Response<'static> {
        let status = match self {
            Self::Malformed(_) | Self::BadContentLength | Self::Truncated => 400,
            Self::AmbiguousFraming | Self::BadChunk => 400,
            Self::TimedOut => 408,
            Self::TransferEncoding => 411,
            Self::BodyTooLong(_) => 413,
            Self::LineTooLong(_) => 414,
            Self::HeadersTooLong(_) | Self::TooManyHeaders => 431,
            Self::UnsupportedCoding => 501,
        };
        Response::new(status).text(format!("{self}\n"))
    }
}

/// Why a [`Response`] could not be written. Nothing of it was sent.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ResponseError {
    /// The status is neither 101 nor from 200 to 599.
    #[error("{0} is not the status of a final HTTP response")]
    BadStatus(u16),
    /// This header name is not an HTTP token.
    #[error("{0:?} is not a valid header name")]
    BadHeaderName(String),
    /// The value of the header with this name has a control character, such as CR or LF.
    #[error("the value of header {0} contains a control character")]
    BadHeaderValue(String),
    /// The header with this name would contradict the length that the stage writes.
    #[error("header {0} cannot be set: the length comes from the body")]
    ReservedHeader(String),
    /// A response with this status has no body.
    #[error("a {0} response cannot have a body")]
    UnexpectedBody(u16),
    /// No request is waiting for a response.
    #[error("the request has been answered already")]
    AlreadyAnswered,
    /// A piece or the end of a streamed response was written without its head.
    #[error("no streamed response has been started")]
    NotStreaming,
    /// A 101 was written while some of the request's body was still to come.
    #[error("protocols cannot be switched before the request body has been read")]
    UnreadBody,
}
