use std::fmt;

use neap_channel::Payload;

use super::{Request, Response};

/// What a handler reads from an [`HttpServer`](super::HttpServer).
///
/// Each request comes as one `Head`, any number of `Body` pieces, and one `End`. Once the response
/// is complete, no further part of that request is delivered.
#[non_exhaustive]
pub enum RequestPart<'a> {
    /// The request line and the headers. [`Request::body`] is empty here.
    Head(Request<'a>),
    /// The next piece of the body, without any chunked framing. It is never empty.
    Body(&'a [u8]),
    /// The last piece of the body, which may be empty. A body with a `Content-Length` that arrives
    /// in one read is all here.
    End(&'a [u8]),
}

/// Leaves out the body, which may carry credentials.
impl fmt::Debug for RequestPart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head(request) => f.debug_tuple("Head").field(request).finish(),
            Self::Body(bytes) => write!(f, "Body({} bytes)", bytes.len()),
            Self::End(bytes) => write!(f, "End({} bytes)", bytes.len()),
        }
    }
}

/// What a handler writes to an [`HttpServer`](super::HttpServer).
///
/// A whole [`Response`] converts by itself. To stream one, write [`head`](Self::head), any number
/// of [`body`](Self::body) pieces, and [`end`](Self::end).
#[derive(Clone)]
#[must_use]
pub struct ResponsePart<'a>(pub(super) Kind<'a>);

#[derive(Clone)]
pub(super) enum Kind<'a> {
    Whole(Response<'a>),
    Head(Response<'a>),
    Body(Payload<'a>),
    End,
}

impl<'a> ResponsePart<'a> {
    /// Starts a response of unknown length. If `response` has a body, that is the first piece.
    ///
    /// The body is sent in chunks. An HTTP/1.0 client gets it unframed, and the connection then closes.
    pub fn head(response: Response<'a>) -> Self {
        Self(Kind::Head(response))
    }

    /// The next piece of a streamed body. An empty piece sends nothing.
    pub fn body(bytes: impl Into<Payload<'a>>) -> Self {
        Self(Kind::Body(bytes.into()))
    }

    /// Completes a streamed response.
    pub fn end() -> Self {
        Self(Kind::End)
    }
}

impl<'a> From<Response<'a>> for ResponsePart<'a> {
    #[inline]
    fn from(response: Response<'a>) -> Self {
        Self(Kind::Whole(response))
    }
}

/// Leaves out the body, which may carry credentials.
impl fmt::Debug for ResponsePart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Whole(response) => response.fmt(f),
            Kind::Head(response) => f.debug_tuple("Head").field(response).finish(),
            Kind::Body(bytes) => write!(f, "Body({} bytes)", bytes.len()),
            Kind::End => f.write_str("End"),
        }
    }
}
