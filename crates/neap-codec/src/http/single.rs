use std::time::{Duration, Instant};

use http::Version;
use neap_channel::{Error, Input, Result, Stage, Wire};

use super::head::{Head, HeadSearch, skip_blank_lines};
use super::response::{CONTINUE, Length, Persistence};
use super::{Request, RequestError, Response, ResponseError};

/// The stage that reads one [`Request`] and writes one [`Response`]. For more than one request on a
/// connection, or for streamed bodies, use [`HttpServer`](super::HttpServer).
///
/// After a 101 the handler upgrades the connection, and the bytes behind the request follow. Any
/// other response ends input, which by default closes the connection. A bad request never reaches
/// the handler: it is answered, and the connection closes with a [`RequestError`].
// Boxed, because a connection keeps the room for its first stage even after an upgrade.
#[derive(Debug)]
pub struct Http(Box<Exchange>);

#[derive(Debug)]
struct Exchange {
    max_header_bytes: usize,
    max_body_bytes: usize,
    request_timeout: Duration,
    started: Option<Instant>,
    head_only: bool,
    phase: Phase,
}

#[derive(Debug)]
enum Phase {
    Head(HeadSearch),
    Body { request_length: usize },
    Delivered,
    Switched,
    Answered,
}

impl Http {
    /// The server's side, with the default limits.
    pub fn server() -> Self {
        Self(Box::new(Exchange {
            max_header_bytes: 32 * 1024,
            max_body_bytes: 64 * 1024,
            request_timeout: Duration::from_secs(10),
            started: None,
            head_only: false,
            phase: Phase::Head(HeadSearch::default()),
        }))
    }

    /// Header lines that are longer than this together get 431, and a request line that is longer
    /// gets 414. The default is 32 KiB.
    #[must_use]
    pub fn max_header_bytes(mut self, bytes: usize) -> Self {
        self.0.max_header_bytes = bytes;
        self
    }

    /// A longer `Content-Length` gets 413 before the body is read. The default is 64 KiB.
    #[must_use]
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.0.max_body_bytes = bytes;
        self
    }

    /// A request that is not complete this long after the stage started gets 408. The default is
    /// 10 s.
    #[must_use]
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.0.request_timeout = timeout;
        self
    }

    /// Answers with `response` and closes the connection for `error`.
    pub(crate) fn refuse(
        &mut self,
        response: Response<'_>,
        error: impl Into<Error>,
        wire: &mut Wire,
    ) -> Result {
        wire.fail(error);
        self.encode(response, wire)
    }
}

impl Exchange {
    fn read<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Request<'a>>, RequestError> {
        if let Phase::Head(search) = &mut self.phase {
            skip_blank_lines(input);
            let Some(head) = search.advance(input, self.max_header_bytes)? else { return Ok(None) };
            self.head_only = head.is_head_method;
            let body_length = body_length(&head, self.max_body_bytes)?;
            if body_length > 0 && head.expects_continue {
                wire.write(CONTINUE);
            }
            self.phase = Phase::Body { request_length: head.length.saturating_add(body_length) };
        }
        match self.phase {
            Phase::Body { request_length } => {
                let Some(bytes) = input.take(request_length) else { return Ok(None) };
                self.phase = Phase::Delivered;
                // The head is parsed again, so that a waiting connection need not store the result.
                return Ok(Head::parse(bytes)?.map(|head| Request::new(&head, bytes)));
            }
            Phase::Answered => _ = input.take_all(),
            Phase::Head(_) | Phase::Delivered | Phase::Switched => {}
        }
        Ok(None)
    }

    fn is_reading(&self) -> bool {
        matches!(self.phase, Phase::Head(_) | Phase::Body { .. })
    }
}

fn body_length(head: &Head, max: usize) -> Result<usize, RequestError> {
    if head.has_transfer_encoding {
        return Err(RequestError::TransferEncoding);
    }
    let length = usize::try_from(head.content_length.clone()?.unwrap_or(0));
    length.ok().filter(|&length| length <= max).ok_or(RequestError::BodyTooLong(max))
}

impl Stage for Http {
    type In<'a> = Request<'a>;
    type Out<'a> = Response<'a>;

    fn start(&mut self, wire: &mut Wire) -> Result {
        self.0.started = Some(wire.now());
        Ok(())
    }

    fn decode<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Request<'a>>> {
        let request = self.0.read(input, wire);
        request.or_else(|error| self.refuse(error.response(), error, wire).map(|()| None))
    }

    fn decode_last<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Request<'a>>> {
        if self.0.is_reading() && !input.is_empty() {
            self.refuse(RequestError::Truncated.response(), RequestError::Truncated, wire)?;
        }
        Ok(None)
    }

    fn encode(&mut self, response: Response<'_>, wire: &mut Wire) -> Result {
        if matches!(self.0.phase, Phase::Switched | Phase::Answered) {
            return Err(ResponseError::AlreadyAnswered.into());
        }
        let switches = response.switches_protocols();
        response.check(Length::Known)?;
        let body = response.write_head(Version::HTTP_11, Length::Known, Persistence::Close, wire);
        if !self.0.head_only {
            wire.write(body);
        }
        if switches {
            self.0.phase = Phase::Switched;
        } else {
            self.0.phase = Phase::Answered;
            wire.end_input();
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.0.started.filter(|_| self.0.is_reading())?.checked_add(self.0.request_timeout)
    }

    fn timeout(&mut self, wire: &mut Wire) -> Result {
        self.refuse(RequestError::TimedOut.response(), RequestError::TimedOut, wire)
    }

    /// Room for one request. The same bound holds for what arrives behind it before the handler answers.
    fn max_buffered(&self) -> usize {
        let head = self.0.max_header_bytes.saturating_mul(2).saturating_add("\r\n".len());
        head.saturating_add(self.0.max_body_bytes)
    }

    /// An unfinished head is all in the input, so it needs no state. Its timeout starts again.
    fn export(&self) -> Option<Vec<u8>> {
        matches!(self.0.phase, Phase::Head(_)).then(Vec::new)
    }
}
