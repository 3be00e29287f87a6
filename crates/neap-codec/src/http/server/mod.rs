mod export;
mod reading;
mod writing;

use std::time::{Duration, Instant};

use neap_channel::{ChannelError, Input, Result, Stage, Wire};

use super::body::BodyReader;
use super::head::HeadSearch;
use super::{RequestError, RequestPart, ResponsePart};

/// How much of an unwanted body is read and dropped to keep its connection open.
const MAX_SKIPPED_BYTES: u64 = 64 * 1024;

/// How much input may wait behind an unanswered request, on top of the room for one head.
const MAX_PIPELINED_BYTES: usize = 64 * 1024;

/// The stage that serves HTTP/1.1 requests, one after another, for as long as a connection lasts.
///
/// The handler reads [`RequestPart`]s, and writes a [`Response`](super::Response) or
/// [`ResponsePart`]s. The stage owns no buffer, and allocates nothing for an ordinary request.
///
/// ```
/// use neap_channel::{Context, Handler, MemoryChannel, Result};
/// use neap_codec::http::{HttpServer, RequestPart, Response, ResponsePart};
///
/// /// Streams each request's body back.
/// struct Echo;
///
/// impl Handler for Echo {
///     type Stage = HttpServer;
///     type Event = ();
///
///     fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> Result {
///         match part {
///             RequestPart::Head(_) => cx.write(ResponsePart::head(Response::new(200))),
///             RequestPart::Body(bytes) => cx.write(ResponsePart::body(bytes)),
///             RequestPart::End(bytes) => {
///                 cx.write(ResponsePart::body(bytes))?;
///                 cx.write(ResponsePart::end())
///             }
///             _ => Ok(()),
///         }
///     }
///
///     fn writability(&mut self, cx: &mut Context<Self>) -> Result {
///         if cx.is_writable() { cx.resume() } else { cx.pause() }
///         Ok(())
///     }
/// }
///
/// let mut channel = MemoryChannel::new((HttpServer::new(), Echo));
/// channel.receive("POST / HTTP/1.1\r\nHost: example.com\r\nContent-Length: 2\r\n\r\nhi");
/// assert!(channel.take_output().ends_with(b"\r\n\r\n2\r\nhi\r\n0\r\n\r\n"));
/// assert!(!channel.is_output_closed());
/// ```
///
/// # Order
///
/// The next request is delivered only when the response to this one is complete. A handler that
/// answers later should use [`Context::wait`](neap_channel::Context::wait) or
/// [`pause`](neap_channel::Context::pause), which leave further requests in the socket. Otherwise
/// the stage holds them, and closes the connection at 64 KiB plus twice
/// [`max_header_bytes`](Self::max_header_bytes). No timeout passes while reading is paused.
///
/// # Answering early
///
/// A handler may answer as soon as it has the head, for example to refuse a client without reading
/// its body. The stage then skips a body of up to 64 KiB, and closes the connection for a longer or
/// chunked one. It sends `100 Continue` only if the handler goes on to read the body.
///
/// After a 101 the handler upgrades the connection, and the bytes behind the request follow.
///
/// # Closing
///
/// After a connection's last response, or at the [idle timeout](Self::idle_timeout), input ends,
/// which by default closes the connection. A bad request is answered by the stage, unless the
/// handler has begun a response, and the connection closes with a [`RequestError`].
///
/// The lines of a head must all end in CRLF, or all in a bare LF. A request without a body may also
/// end its CRLF lines with one bare LF, as `echo` does, and is then the connection's last.
///
/// Chunk extensions and trailers are checked and dropped. The stage reads no calendar, so it adds no
/// `Date` header.
// Boxed, because a connection keeps the room for its first stage even after an upgrade.
#[derive(Debug)]
pub struct HttpServer(Box<State>);

#[derive(Debug)]
struct State {
    max_header_bytes: usize,
    max_body_bytes: usize,
    head_timeout: Duration,
    body_timeout: Duration,
    idle_timeout: Duration,
    reading: Reading,
    writing: Writing,
    request: RequestFlags,
    timer: Timer,
    /// Whether the connection has carried a request, so that silence counts as being idle.
    is_reused: bool,
    always_http_11: bool,
}

const _: () = assert!(size_of::<State>() <= 128, "every idle connection holds one");

#[derive(Debug)]
enum Reading {
    Head(HeadSearch),
    Body(BodyReader),
    /// The request has been answered, and the rest of its body is dropped.
    Skipping(BodyReader),
    /// The request has been read, and its response is not complete.
    Complete {
        has_more_input: bool,
    },
    /// The connection carries no further request.
    Closed,
    /// The input belongs to another protocol.
    Switched,
}

/// Exported state holds these numbers, so they never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Writing {
    Idle = 0,
    /// The handler has been given a head, and has not begun the response.
    Owed = 1,
    Streaming = 2,
}

/// What the response depends on in the latest request.
#[derive(Debug, Clone, Copy, Default)]
struct RequestFlags {
    is_head_method: bool,
    is_http_10: bool,
    keep_alive: bool,
    /// The client waits for `100 Continue` before it sends the body.
    awaits_continue: bool,
}

/// A stage is not told when reading is paused. But a timeout is followed by a `decode` in the same
/// round unless reading is paused, so the stage acts on a timeout in `decode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Timer {
    Off,
    /// The peer has until this instant to send what is expected.
    Running(Instant),
    /// The peer's time ran out in the round that began at this instant.
    Expired(Instant),
    /// Pipelined input is waiting. A deadline that has passed gets `decode` called for it.
    DecodeAgain(Instant),
}

impl HttpServer {
    /// A stage with the default limits.
    pub fn new() -> Self {
        Self(Box::new(State {
            max_header_bytes: 32 * 1024,
            max_body_bytes: 1024 * 1024,
            head_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(120),
            reading: Reading::Head(HeadSearch::default()),
            writing: Writing::Idle,
            request: RequestFlags::default(),
            timer: Timer::Off,
            is_reused: false,
            always_http_11: false,
        }))
    }

    /// Header lines that are longer than this together get 431, and a request line that is longer
    /// gets 414. The default is 32 KiB.
    #[must_use]
    pub fn max_header_bytes(mut self, bytes: usize) -> Self {
        self.0.max_header_bytes = bytes;
        self
    }

    /// A longer body gets 413 as soon as its `Content-Length` or a chunk's size shows it. Chunk
    /// extensions and trailers count too. The default is 1 MiB.
    #[must_use]
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.set_max_body_bytes(bytes);
        self
    }

    /// Changes [`max_body_bytes`](Self::max_body_bytes) from now on. The limit is checked after the
    /// handler has read a request's head, so the handler can choose it there.
    pub fn set_max_body_bytes(&mut self, bytes: usize) {
        self.0.max_body_bytes = bytes;
    }

    /// A head that is not complete this long after its first byte gets 408. For a connection's
    /// first request the time counts from the start of the stage. The default is 10 s.
    #[must_use]
    pub fn head_timeout(mut self, timeout: Duration) -> Self {
        self.0.head_timeout = timeout;
        self
    }

    /// A body of which nothing more arrives for this long gets 408. The default is 30 s.
    #[must_use]
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        self.0.body_timeout = timeout;
        self
    }

    /// A connection ends when no request has begun this long after the last response. The default
    /// is 120 s, and [`Duration::MAX`] means never.
    #[must_use]
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.0.idle_timeout = timeout;
        self
    }

    /// Names HTTP/1.1 in every status line, as [`Http`](super::Http) does. By default an HTTP/1.0
    /// request is answered in its own version.
    #[must_use]
    pub fn always_http_11(mut self) -> Self {
        self.0.always_http_11 = true;
        self
    }

    /// Whether every request that the stage has begun to read has been answered. A handler's
    /// [`drain`](neap_channel::Handler::drain) should wait for this before it closes.
    pub fn is_idle(&self) -> bool {
        match &self.0.reading {
            Reading::Head(search) => {
                !search.has_begun() && !matches!(self.0.timer, Timer::DecodeAgain(_))
            }
            Reading::Body(_) | Reading::Complete { .. } => false,
            Reading::Skipping(_) | Reading::Closed | Reading::Switched => true,
        }
    }
}

impl Default for HttpServer {
    fn default() -> Self {
        Self::new()
    }
}

impl State {
    /// Gives the peer the whole time for what is expected of it now.
    fn restart_timer(&mut self, now: Instant) {
        let timeout = match &self.reading {
            Reading::Head(search) if self.is_reused && !search.has_begun() => self.idle_timeout,
            Reading::Head(_) | Reading::Skipping(_) => self.head_timeout,
            Reading::Body(_) => self.body_timeout,
            Reading::Complete { .. } | Reading::Closed | Reading::Switched => {
                self.timer = Timer::Off;
                return;
            }
        };
        self.timer = now.checked_add(timeout).map_or(Timer::Off, Timer::Running);
    }

    fn end_connection(&mut self, wire: &mut Wire) {
        (self.reading, self.writing, self.timer) = (Reading::Closed, Writing::Idle, Timer::Off);
        wire.end_input();
    }
}

impl Stage for HttpServer {
    type In<'a> = RequestPart<'a>;
    type Out<'a> = ResponsePart<'a>;

    fn start(&mut self, wire: &mut Wire) -> Result {
        self.0.restart_timer(wire.now());
        Ok(())
    }

    #[inline]
    fn decode<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<RequestPart<'a>>> {
        self.0.read(input, wire).or_else(|error| {
            self.0.refuse(error, wire);
            Ok(None)
        })
    }

    fn decode_last<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<RequestPart<'a>>> {
        let part = self.decode(input, wire)?;
        let is_unfinished = match &self.0.reading {
            Reading::Head(search) => search.has_begun(),
            reading => matches!(reading, Reading::Body(_)),
        };
        if part.is_none() && is_unfinished {
            self.0.refuse(RequestError::Truncated, wire);
        }
        Ok(part)
    }

    #[inline]
    fn encode(&mut self, part: ResponsePart<'_>, wire: &mut Wire) -> Result {
        Ok(self.0.write(part.0, wire)?)
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        match self.0.timer {
            Timer::Running(at) | Timer::DecodeAgain(at) => Some(at),
            Timer::Off | Timer::Expired(_) => None,
        }
    }

    fn timeout(&mut self, wire: &mut Wire) -> Result {
        match self.0.timer {
            Timer::DecodeAgain(_) => self.0.restart_timer(wire.now()),
            _ => self.0.timer = Timer::Expired(wire.now()),
        }
        Ok(())
    }

    fn max_buffered(&self) -> usize {
        self.0.max_header_bytes.saturating_mul(2).saturating_add(MAX_PIPELINED_BYTES)
    }

    /// A connection can move in the middle of a request or a response. Its timeouts start again.
    /// Before a head is complete the state is empty, as that of [`Http`](super::Http) is.
    fn export(&self) -> Option<Vec<u8>> {
        self.0.export()
    }

    fn import(&mut self, state: &[u8]) -> Result {
        self.0.import(state).ok_or_else(|| ChannelError::NotImportable.into())
    }
}
