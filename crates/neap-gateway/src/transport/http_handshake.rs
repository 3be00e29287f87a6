//! The first handler on a listener that speaks HTTP. It routes requests until one opens a session.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use neap::codec::http::{HttpServer, Request, RequestPart, Response, ResponsePart};
use neap::codec::websocket::Handshake;
use neap::{CloseReason, Context, Drain, Handler, Result};
use uuid::Uuid;

use super::admission::AdmissionGuard;
use super::emulation::{self, Post};
use super::handshake::PendingClient;
use super::peer::{Accepted, Extras, Peer};
use super::response_body::ResponseBody;
use super::stage::{Framing, Pings};
use super::streams::{self, StreamRequest};
use super::{origin, pages, proxies};
use crate::hub::Event;
use crate::model::Format;
use crate::settings::{Clients, HttpTransport};

const JSON: &str = "centrifuge-json";
const PROTOBUF: &str = "centrifuge-protobuf";

/// The longest body that a request may announce on a path that takes none.
const MAX_UNUSED_BODY: u64 = 64 * 1024;

/// The answer to a request that goes no further. It ends the connection.
type Answer = Box<Response<'static>>;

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
        let outcome = match part {
            RequestPart::Head(request) => self.read_head(cx, &request),
            RequestPart::Body(bytes) => self.read_body(bytes),
            RequestPart::End(bytes) => self.read_body(bytes).and_then(|()| self.finish(cx)),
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
        // A URL that was joined from parts often has a slash too many at either end.
        let whole_path = request.path().trim_matches('/');
        let Clients { transports: offered, path_prefix, .. } =
            &self.client.worker.shared.settings.clients;
        let path = match path_prefix.trim_matches('/') {
            "" => whole_path,
            prefix => whole_path
                .strip_prefix(prefix)
                .and_then(|it| it.strip_prefix('/'))
                .unwrap_or_default(),
        };
        let needed: &[_] = match path {
            "connection/websocket" => &[HttpTransport::Websocket],
            "connection/http_stream" => &[HttpTransport::HttpStream],
            "connection/sse" => &[HttpTransport::Sse],
            "emulation" => &[HttpTransport::HttpStream, HttpTransport::Sse],
            _ => {
                check_unused_body(request)?;
                return Err(
                    pages::page(&self.client.worker.shared, request.method(), whole_path).into()
                );
            }
        };
        if !needed.iter().any(|transport| offered.contains(transport)) {
            return Err(Response::new(404)
                .text("this transport is not in clients.transports\n")
                .into());
        }
        if path == "connection/websocket" {
            check_unused_body(request)?;
            return self.open_websocket(cx, request);
        }
        self.check_origin(cx, request)?;
        let with_cors =
            |answer: Answer| origin::with_cors(*answer, request.header("origin")).into();
        self.begin(cx, request, path).map_err(with_cors)
    }

    /// Takes the head of a post, or of a request for a stream.
    fn begin<H>(&mut self, cx: &mut Context<H>, request: &Request, path: &str) -> Result<(), Answer>
    where
        H: Handler<Stage = HttpServer, Event = Event>,
    {
        let is_sse = path == "connection/sse";
        let methods = if is_sse { "GET, POST, OPTIONS" } else { "POST, OPTIONS" };
        let commands = match request.method() {
            "POST" => Vec::new(),
            "GET" if is_sse => streams::commands_in_url(request)
                .map_err(|(status, cause)| Response::new(status).text(cause))?,
            "OPTIONS" => return Err(origin::preflight(request, methods).into()),
            _ => return Err(Response::new(405).header("Allow", methods).into()),
        };
        let (origin, is_protobuf) =
            (request.header("origin").map(String::from), streams::is_protobuf(request));
        // The stage's limit is only a backstop, since its refusal lacks the CORS headers.
        let max_body = emulation::max_body(self.client.max_message());
        cx.stage().set_max_body_bytes(if request.method() == "GET" {
            0
        } else {
            max_body.saturating_mul(2)
        });
        // The stage's own timeout starts again with each piece of the body.
        self.start_deadline(cx);
        let format = match path {
            "emulation" => {
                *self.state = State::ReadingPost(Post { is_protobuf, origin, body: Vec::new() });
                return Ok(());
            }
            _ if is_sse => Format::Sse,
            _ if is_protobuf => Format::ProtobufStream,
            _ => Format::JsonStream,
        };
        let peer = self.peer(cx, request, format, Some(Uuid::new_v4()));
        let is_chunked = request.minor_version() > 0;
        *self.state =
            State::ReadingStreamRequest(StreamRequest { peer, origin, is_chunked, commands });
        Ok(())
    }

    fn read_body(&mut self, bytes: &[u8]) -> Result<(), Answer> {
        let max_message = self.client.max_message();
        let (body, max_bytes, origin) = match &mut *self.state {
            State::ReadingStreamRequest(it) => (&mut it.commands, max_message, &it.origin),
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
                let opened = self.open_stream(cx, request);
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

    fn open_stream<H>(&self, cx: &mut Context<H>, request: StreamRequest) -> Result<(), Answer>
    where
        H: Handler<Stage = HttpServer, Event = Event>,
    {
        if request.commands.is_empty() {
            let cause = "the `connect` command goes into the body, or for a GET into cf_connect\n";
            return Err(Response::new(400).text(cause).into());
        }
        if !self.client.worker.shared.engine.can_all_forward() {
            return Err(unavailable("a node of this cluster is too old for this transport\n"));
        }
        let guard = self.admit(cx)?;
        cx.write(ResponsePart::head(request.response())).map_err(|_| Response::new(400))?;
        let StreamRequest { peer, is_chunked, commands, .. } = request;
        let framing = Framing::Stream(ResponseBody { is_chunked });
        self.client.enter(cx, guard, Pings::Messages, framing, peer);
        // If it fails, the client is closed at the login's timeout, and tries again.
        _ = cx.handle().send(Event::PostedCommands(Box::new(commands.into())));
        Ok(())
    }

    fn open_websocket<H>(&self, cx: &mut Context<H>, request: &Request) -> Result<(), Answer>
    where
        H: Handler<Stage = HttpServer, Event = Event>,
    {
        let mut handshake = Handshake::new(request).map_err(|error| {
            proxies::log_lost_upgrade(request, cx.now());
            error.response()
        })?;
        self.check_origin(cx, request)?;
        let guard = self.admit(cx)?;

        let asks = |pair| request.query().unwrap_or_default().split('&').any(|it| it == pair);
        let is_protobuf = handshake.choose_protocol(&[JSON, PROTOBUF]) == Some(PROTOBUF)
            || asks("format=protobuf")
            || asks("cf_protocol=protobuf");
        let format = if is_protobuf { Format::Protobuf } else { Format::Json };
        let pings = match asks("cf_ws_frame_ping_pong=true") {
            true => Pings::Frames { is_outstanding: false },
            false => Pings::Messages,
        };
        let compresses = self.client.worker.shared.settings.clients.compression;
        let deflate = compresses.then(|| handshake.accept_deflate()).flatten();

        let has_body = |_| Response::new(400).text("a WebSocket handshake cannot have a body\n");
        cx.write(handshake.response()).map_err(has_body)?;
        let framing = Framing::websocket(self.client.max_message(), deflate);
        let peer = self.peer(cx, request, format, None);
        self.client.enter(cx, guard, pings, framing, peer);
        Ok(())
    }

    fn check_origin(&self, cx: &Context<impl Handler>, request: &Request) -> Result<(), Answer> {
        if origin::is_allowed(request, &self.client.worker.shared.settings.clients.allowed_origins)
        {
            return Ok(());
        }
        origin::log_refusal(request, cx.now());
        Err(Response::new(403).text("this origin is not allowed\n").into())
    }

    fn admit(
        &self,
        cx: &mut Context<impl Handler<Event = Event>>,
    ) -> Result<AdmissionGuard, Answer> {
        self.client
            .admit(cx)
            .ok_or_else(|| unavailable("this node takes no more clients at the moment\n"))
    }

    fn peer(
        &self,
        cx: &Context<impl Handler>,
        request: &Request,
        format: Format,
        session: Option<Uuid>,
    ) -> Peer {
        let mut peer = self.client.peer(cx, format);
        let trusted = self.client.listener().map_or(&[][..], |it| &it.trusted_proxies);
        peer.ip = peer.ip.map(|peer| proxies::client_behind(peer, request, trusted, cx.now()));
        let names = &self.client.worker.shared.settings.backend.forward_headers;
        let forwarded = names.iter().flat_map(|name| {
            request.values(name.as_str()).map(move |value| (name.to_string(), value.to_owned()))
        });
        Peer { extras: Extras::new(forwarded.collect(), session), ..peer }
    }

    /// The time of a connection's accept decides which of a device's connections is the newest, and
    /// which socket is closed to make room. For one that is used again, that is its latest request.
    fn count_as_new(&mut self, cx: &mut Context<impl Handler<Event = Event>>) {
        self.client.accepted = Accepted::now();
        self.client.pending = self.client.worker.shared.admission.pending();
        self.client.pending.tracker()(cx.handle());
    }
}

fn check_unused_body(request: &Request) -> Result<(), Answer> {
    let length = request.header("content-length").and_then(|text| text.parse::<u64>().ok());
    if length.is_some_and(|length| length > MAX_UNUSED_BODY) {
        return Err(Response::new(413).text("this path takes no request body\n").into());
    }
    Ok(())
}

fn unavailable(cause: &'static str) -> Answer {
    Response::new(503).header("Retry-After", "1").text(cause).into()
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
        proxies::log_wrong_protocol(reason, cx.now());
    }
}
