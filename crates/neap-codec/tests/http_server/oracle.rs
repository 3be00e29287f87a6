//! Reads the same bytes with `HttpServer` and with hyper. The fuzz target includes this file too.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};
use std::time::Instant;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::rt::ReadBufCursor;
use neap_channel::{Context, Handler, MemoryChannel, Result};
use neap_codec::http::{HttpServer, RequestPart, Response};

/// A request that was read to its end.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Seen {
    pub(crate) method: String,
    /// Sorted by name, and without `Content-Length`, of which hyper drops repeats.
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

impl Seen {
    fn new<'a>(method: &str, headers: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut headers: Vec<_> = headers
            .map(|(name, value)| (name.to_lowercase(), String::from_utf8_lossy(value).into_owned()))
            .filter(|(name, _)| name != "content-length")
            .collect();
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        Self { method: method.to_owned(), headers, body: Vec::new() }
    }
}

/// The requests so far. The last one is the request that is being read.
#[derive(Clone)]
struct Recorder(Rc<RefCell<Vec<Seen>>>);

impl Handler for Recorder {
    type Stage = HttpServer;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> Result {
        let mut all = self.0.borrow_mut();
        let current = all.last_mut().unwrap();
        match part {
            RequestPart::Head(request) => {
                let headers = request.headers().map(|(name, value)| (name, value.as_bytes()));
                *current = Seen::new(request.method(), headers);
            }
            RequestPart::Body(bytes) => {
                assert!(!bytes.is_empty());
                current.body.extend(bytes);
            }
            RequestPart::End(bytes) => {
                current.body.extend(bytes);
                all.push(Seen::default());
                cx.write(Response::new(200).body("ok"))?;
            }
            other => panic!("unexpected {other:?}"),
        }
        Ok(())
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub(crate) requests: Vec<Seen>,
    pub(crate) is_closed: bool,
}

/// With `moves`, the connection is handed over after each piece.
pub(crate) fn read_with_neap<'a>(pieces: impl Iterator<Item = &'a [u8]>, moves: bool) -> Outcome {
    let recorder = Recorder(Rc::new(RefCell::new(vec![Seen::default()])));
    let mut channel = MemoryChannel::new((HttpServer::new(), recorder.clone()));
    for piece in pieces {
        channel.receive(piece);
        if channel.is_output_closed() {
            break;
        }
        if moves {
            channel = channel.hand_over(|_| Ok((HttpServer::new(), recorder.clone()))).unwrap();
        }
    }
    let mut requests = recorder.0.take();
    requests.pop();
    Outcome { requests, is_closed: channel.is_output_closed() }
}

pub(crate) fn read_with_hyper(bytes: &[u8]) -> Vec<Seen> {
    let all = &RefCell::new(Vec::new());
    let service = hyper::service::service_fn(|request: hyper::Request<Incoming>| async move {
        let headers = request.headers().iter();
        let headers = headers.map(|(name, value)| (name.as_str(), value.as_bytes()));
        let mut seen = Seen::new(request.method().as_str(), headers);
        seen.body = request.into_body().collect().await?.to_bytes().into();
        all.borrow_mut().push(seen);
        Ok::<_, hyper::Error>(hyper::Response::new(String::new()))
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    let socket = Replay { input: bytes, is_readable: true };
    // An error only means that hyper refused the rest.
    _ = futures::executor::block_on(server.half_close(true).serve_connection(socket, service));
    all.take()
}

/// Checks what must hold for any input, and says how many requests the stage read.
///
/// Either side may refuse what the other accepts. But they must never read different requests from
/// the same bytes, which is what request smuggling needs.
pub(crate) fn compare<'a>(bytes: &[u8], pieces: impl Iterator<Item = &'a [u8]>) -> usize {
    let ours = read_with_neap([bytes].into_iter(), false);
    let in_pieces = read_with_neap(pieces, true);
    assert_eq!(ours.requests, in_pieces.requests, "the result depends on how the input is cut");
    let theirs = read_with_hyper(bytes);
    let common = ours.requests.len().min(theirs.len());
    assert_eq!(ours.requests[..common], theirs[..common]);
    assert!(theirs.len() == common || ours.is_closed, "the stage waits for a complete request");
    ours.requests.len()
}

/// A socket for hyper that gives `input` and then EOF, and drops what is written.
pub(crate) struct Replay<'a> {
    pub(crate) input: &'a [u8],
    /// A client must not be given a response before it has written its request.
    pub(crate) is_readable: bool,
}

impl hyper::rt::Read for Replay<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.is_readable {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let count = self.input.len().min(buffer.remaining());
        buffer.put_slice(self.input.split_off(..count).unwrap());
        Poll::Ready(Ok(()))
    }
}

impl hyper::rt::Write for Replay<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut task::Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.is_readable = true;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
