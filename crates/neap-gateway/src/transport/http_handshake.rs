//! The first handler on a listener that speaks HTTP. It routes requests until one opens a session.

use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use neap::codec::http::{HttpServer, Request, RequestPart};
use neap::{CloseReason, Context, Drain, Handler, Result};

use super::emulation::{self, Post};
use super::handshake::PendingClient;
use super::peer::Accepted;
use super::routes::{self, Answer, Route};
use super::streams::{self, StreamRequest};
use super::{origin, pages, proxies, websocket};
use crate::hub::Event;
use crate::model::Format;
use crate::settings::HttpTransport;

pub(crate) struct HttpHandshake {
    client: Box<PendingClient>,
    /// It is boxed because a connection keeps the room for its first handler for life.
    state: Box<State>,
}

enum State {
    Idle,
    ReadingStreamRequest(StreamRequest),
    ReadingPost(Post),
    /// The status is announced by [`Event::Forwarded`].
    Forwarding {
        origin: Option<String>,
    },
}

/// The methods that a handler with this in it passes its callbacks on to.
impl HttpHandshake {
    /// `post` is one that a predecessor had begun to read.
    pub(super) fn new(client: Box<PendingClient>, post: Option<Post>) -> Self {
        let state = Box::new(post.map_or(State::Idle, State::ReadingPost));
        Self { client, state }
    }

    /// Whether it has a request that it has not answered yet.
    pub(crate) fn is_busy(&self) -> bool {
        !matches!(*self.state, State::Idle)
    }

    /// Whether it is reading a post or passing it on, which a drain must wait for.
    pub(crate) fn has_post(&self) -> bool {
        matches!(*self.state, State::ReadingPost(_) | State::Forwarding { .. })
    }

    /// Whether the connection has shown the API key, in this process or in a predecessor.
    pub(crate) fn has_shown_key(&self) -> bool {
        self.client.pending.has_shown_key()
    }

    /// Notes that the connection has shown the API key, so that it is never closed to make room.
    pub(crate) fn note_key(&mut self) {
        self.client.is_reused = true;
        self.client.pending.note_key();
    }

    pub(crate) fn read_part<H>(&mut self, cx: &mut Context<H>, part: RequestPart) -> Result
    where
        H: Handler<Stage = HttpServer, Event = Event>,
    {
        let (worker, peer) = (Rc::clone(&self.client.worker), cx.peer_addr());
        let example = || worker.shared.example_at(peer);
        let outcome = match part {
            RequestPart::Head(request) => example().during(|| self.read_head(cx, &request)),
            RequestPart::Body(bytes) => self.read_body(bytes),
            RequestPart::End(bytes) => {
                example().during(|| self.read_body(bytes).and_then(|()| self.finish(cx)))
            }
            _ => Ok(()),
        };
        outcome.or_else(|answer| {
            *self.state = State::Idle;
            cx.write(answer.header("Connection", "close"))
        })
    }

    pub(crate) fn forwarded<H>(&mut self, cx: &mut Context<H>, status: u16) -> Result
    where
        H: Handler<Stage = HttpServer, Event = Event>,
    {
        let State::Forwarding { origin } = mem::replace(&mut *self.state, State::Idle) else {
            return Ok(());
        };
        let response = origin::with_cors(emulation::response(status), origin.as_deref());
        // After a hand-over, the next post must reach the successor, which has the streams.
        cx.write(if cx.is_draining() { response.header("Connection", "close") } else { response })
    }

    pub(crate) fn start_after_import<H: Handler<Event = Event>>(&self, cx: &mut Context<H>) {
        if !self.has_shown_key() {
            self.client.pending.tracker()(cx.handle());
            // An imported stage waits for its long idle timeout, which must be earned by a request.
            self.start_deadline(cx);
        }
    }

    fn start_deadline(&self, cx: &mut Context<impl Handler>) {
        let timeout = self.client.worker.shared.settings.clients.login_timeout;
        cx.set_deadline(cx.now().checked_add(timeout));
    }

    pub(crate) fn close_if_late(&self, cx: &mut Context<impl Handler>) {
        let is_late = match *self.state {
            State::Idle => !self.client.is_reused,
            State::ReadingStreamRequest(_) | State::ReadingPost(_) => true,
            State::Forwarding { .. } => false,
        };
        if is_late {
            cx.close();
        }
    }
}

/// The steps of a request.
impl HttpHandshake {
    fn read_head<H>(&mut self, cx: &mut Context<H>, request: &Request) -> Result<(), Answer>
    where
        H: Handler<Stage = HttpServer, Event = Event>,
    {
        if self.client.is_reused {
            self.count_as_new(cx);
        }
        let shared = &self.client.worker.shared;
        let clients = &shared.settings.clients;
        match Route::of(request, clients)? {
            Route::Page => {
                Err(pages::page(shared, request.method(), routes::trimmed_path(request)).into())
            }
            Route::Transport(HttpTransport::Websocket) => {
                websocket::open(&self.client, cx, request, Format::Json)
            }
            Route::Transport(HttpTransport::UniWebsocket) => {
                websocket::open(&self.client, cx, request, Format::UniWebSocket)
            }
            route => {
                origin::check(request, &clients.allowed_origins, cx.now())?;
                let begun = self.begin(cx, request, route);
                begun.map_err(|answer| origin::with_cors(*answer, request.header("origin")).into())
            }
        }
    }

    /// Takes the head of a post, or of a request for a stream.
    fn begin<H>(
        &mut self,
        cx: &mut Context<H>,
        request: &Request,
        route: Route,
    ) -> Result<(), Answer>
    where
        H: Handler<Stage = HttpServer, Event = Event>,
    {
        route.check_method(request)?;
        *self.state = match route {
            Route::Transport(transport) => State::ReadingStreamRequest(StreamRequest::new(
                &self.client,
                cx,
                request,
                transport,
            )?),
            _ => State::ReadingPost(Post {
                is_protobuf: streams::is_protobuf(request),
                origin: request.header("origin").map(String::from),
                body: Vec::new(),
            }),
        };
        // The stage's limit is only a backstop, since its refusal lacks the CORS headers.
        let max_body = emulation::max_body(self.client.max_message()).saturating_mul(2);
        cx.stage().set_max_body_bytes(if request.method() == "GET" { 0 } else { max_body });
        // The stage's own timeout starts again with each piece of the body.
        self.start_deadline(cx);
        Ok(())
    }

    fn read_body(&mut self, bytes: &[u8]) -> Result<(), Answer> {
        let max_message = self.client.max_message();
        let (body, max_bytes, origin) = match &mut *self.state {
            State::ReadingStreamRequest(it) => (&mut it.first_message, max_message, &it.origin),
            State::ReadingPost(it) => (&mut it.body, emulation::max_body(max_message), &it.origin),
            State::Idle | State::Forwarding { .. } => return Ok(()),
        };
        if body.len() + bytes.len() > max_bytes {
            return Err(origin::with_cors(emulation::response(413), origin.as_deref()).into());
        }
        body.extend_from_slice(bytes);
        Ok(())
    }

    fn finish<H>(&mut self, cx: &mut Context<H>) -> Result<(), Answer>
    where
        H: Handler<Stage = HttpServer, Event = Event>,
    {
        match mem::replace(&mut *self.state, State::Idle) {
            State::ReadingStreamRequest(request) => {
                let origin = request.origin.clone();
                let opened = request.open(&self.client, cx);
                opened.map_err(|answer| origin::with_cors(*answer, origin.as_deref()).into())
            }
            State::ReadingPost(post) => {
                let (node, posted) = post.parse(self.client.max_message()).map_err(|status| {
                    origin::with_cors(emulation::response(status), post.origin.as_deref())
                })?;
                (*self.state, self.client.is_reused) =
                    (State::Forwarding { origin: post.origin }, true);
                let shared = Arc::clone(&self.client.worker.shared);
                cx.wait(emulation::forward(shared, node, posted).map(Event::Forwarded));
                Ok(())
            }
            State::Idle | State::Forwarding { .. } => Ok(()),
        }
    }

    /// The time of a connection's accept decides which of a device's connections is the newest, and
    /// which socket is closed to make room. For one that is used again, that is its latest request.
    fn count_as_new(&mut self, cx: &mut Context<impl Handler<Event = Event>>) {
        self.client.accepted = Accepted::now();
        self.client.pending = self.client.worker.shared.admission.pending();
        self.client.pending.tracker()(cx.handle());
    }
}

impl Handler for HttpHandshake {
    type Stage = HttpServer;
    type Event = Event;

    fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> Result {
        self.read_part(cx, part)
    }

    fn event(&mut self, cx: &mut Context<Self>, event: Event) -> Result {
        let Event::Forwarded(status) = event else { return Ok(()) };
        self.forwarded(cx, status)
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        if self.has_post() {
            return Ok(Drain::Busy);
        }
        cx.close();
        Ok(Drain::Notified)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        let post = match &*self.state {
            State::Idle => None,
            State::ReadingPost(post) => Some(post.clone()),
            State::ReadingStreamRequest(_) | State::Forwarding { .. } => return None,
        };
        Some(self.client.export(Format::Json, post))
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        self.start_after_import(cx);
        Ok(())
    }

    fn timeout(&mut self, cx: &mut Context<Self>) -> Result {
        self.close_if_late(cx);
        Ok(())
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        self.client
            .worker
            .shared
            .example_at(cx.peer_addr())
            .during(|| proxies::log_wrong_protocol(reason, cx.now()));
    }
}
