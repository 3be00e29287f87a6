//! What happens before a session: the HTTP request, if the listener has one, and admission.

use std::rc::Rc;
use std::time::{Duration, Instant};

use neap::codec::http::{Http, Request, Response};
use neap::codec::websocket::Handshake;
use neap::{CloseReason, Context, Handle, Handler, Outgoing, Raw, Result};
use neap_protocol::{Disconnect, Encoding};

use super::admission::{AdmissionGuard, HandshakeGuard};
use super::connection::Connection;
use super::peer::{Accepted, Headers, Peer};
use super::stage::{self, Pings, Transport};
use super::worker::Worker;
use super::{export, origin, proxies};
use crate::hub::Event;
use crate::model::{Format, readiness};
use crate::settings::Listener;

const JSON: &str = "centrifuge-json";
const PROTOBUF: &str = "centrifuge-protobuf";

/// The path, content type and text of each file of the `--dev` chat page.
const CHAT_PAGE: [(&str, &str, &str); 3] = [
    ("", "text/html; charset=utf-8", include_str!("../../assets/chat.html")),
    ("chat.css", "text/css; charset=utf-8", include_str!("../../assets/chat.css")),
    ("chat.js", "text/javascript; charset=utf-8", include_str!("../../assets/chat.js")),
];

/// A connection that has not been admitted yet.
#[derive(Debug)]
pub(super) struct PendingClient {
    pub(super) worker: Rc<Worker>,
    /// Its listener's place in the settings, unless only a predecessor had that.
    pub(super) listener: Option<usize>,
    pub(super) accepted: Accepted,
    pub(super) is_proxied: bool,
    pub(super) pending: HandshakeGuard,
}

impl PendingClient {
    /// It is boxed because a connection keeps the room for its first handler for life.
    pub(super) fn new(worker: Rc<Worker>, listener: usize) -> Box<Self> {
        let is_proxied = worker.shared.settings.listeners[listener].proxy_protocol;
        let (listener, pending) = (Some(listener), worker.shared.admission.pending());
        Box::new(Self { worker, listener, accepted: Accepted::now(), is_proxied, pending })
    }

    pub(super) fn listener(&self) -> Option<&Listener> {
        self.listener.map(|index| &self.worker.shared.settings.listeners[index])
    }

    fn export(&self, format: Format) -> Vec<u8> {
        let has_shown_key = self.pending.has_shown_key();
        export::export_pending(
            self.is_proxied,
            self.accepted,
            format,
            self.listener(),
            has_shown_key,
        )
    }

    pub(super) fn admit(
        &self,
        cx: &mut Context<impl Handler<Event = Event>>,
    ) -> Option<AdmissionGuard> {
        self.pending.admit(cx.handle(), cx.now()).inspect_err(|refusal| refusal.log(cx.now())).ok()
    }

    pub(super) fn peer(&self, cx: &Context<impl Handler>, format: Format) -> Peer {
        let ip = cx.peer_addr().map(|peer| peer.ip().to_canonical());
        Peer {
            ip,
            format,
            is_proxied: self.is_proxied,
            accepted: self.accepted,
            headers: Headers::default(),
        }
    }

    /// Hands the connection over to a session.
    pub(super) fn enter(
        &self,
        cx: &mut Context<impl Handler<Event = Event>>,
        guard: AdmissionGuard,
        pings: Pings,
        peer: Peer,
    ) {
        let max_message = self.worker.shared.settings.clients.max_message.0;
        let transport = Transport::new(peer.format, pings, max_message, guard);
        let connection = Connection::new(Rc::clone(&self.worker), peer, cx.now());
        cx.upgrade((transport, connection));
    }
}

/// The first handler on a bare TCP listener. It acts as soon as PROXY and TLS are through.
#[derive(Debug)]
pub(super) struct TcpHandshake(pub(super) Box<PendingClient>);

impl Handler for TcpHandshake {
    type Stage = Raw;
    type Event = Event;

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        if let Some(guard) = self.0.admit(cx) {
            let peer = self.0.peer(cx, Format::Tcp);
            self.0.enter(cx, guard, Pings::Messages, peer);
            return Ok(());
        }
        let mut bytes = Vec::new();
        Encoding::Protobuf.encode(&stage::push(&Disconnect::too_many_requests()), &mut bytes)?;
        cx.write(bytes)?;
        cx.close();
        Ok(())
    }

    fn read(&mut self, _: &mut Context<Self>, _: &[u8]) -> Result {
        Err("bytes arrived before the connection was admitted".into())
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(self.0.export(Format::Tcp))
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        proxies::log_wrong_protocol(reason, cx.now());
    }
}

/// The first handler on a WebSocket listener. It answers one HTTP request.
#[derive(Debug)]
pub(crate) struct HttpHandshake(pub(super) Box<PendingClient>);

/// A WebSocket handshake that has passed every check.
struct Admitted {
    response: Response<'static>,
    guard: AdmissionGuard,
    pings: Pings,
    peer: Peer,
}

impl HttpHandshake {
    /// Either upgrades the connection to a session, or writes a response that ends it.
    pub(crate) fn answer<H>(&self, cx: &mut Context<H>, request: &Request) -> Result
    where
        H: Handler<Event = Event>,
        Outgoing<'static, H>: From<Response<'static>>,
    {
        // A URL that was joined from parts often has a slash too many at either end.
        let response = match (request.method(), request.path().trim_matches('/')) {
            (_, "connection/websocket") => match self.admit_websocket(cx, request) {
                Ok(Admitted { response, guard, pings, peer }) => {
                    cx.write(response)?;
                    self.0.enter(cx, guard, pings, peer);
                    return Ok(());
                }
                Err(refusal) => *refusal,
            },
            // HAProxy's checks use OPTIONS unless told otherwise.
            ("GET" | "HEAD" | "OPTIONS", path) => self.page(path),
            _ => Response::new(405).header("Allow", "GET, HEAD, OPTIONS"),
        };
        cx.write(response.header("Connection", "close"))
    }

    /// Counts the connection among those that are not admitted yet.
    pub(crate) fn track(&self, connection: Handle<Event>) {
        self.0.pending.tracker()(connection);
    }

    /// How long a client may take over its request.
    pub(crate) fn login_timeout(&self) -> Duration {
        self.0.worker.shared.settings.clients.login_timeout
    }

    /// Whether the connection has shown the API key, in this process or in a predecessor.
    pub(crate) fn has_shown_key(&self) -> bool {
        self.0.pending.has_shown_key()
    }

    /// Notes that the connection has shown the API key, so that it is never closed to make room.
    pub(crate) fn note_key(&mut self) {
        self.0.pending.note_key();
    }

    /// For a connection that has carried API calls before its handshake. The time of its accept
    /// decides which of a device's connections is the newest, and which socket is closed to make room.
    pub(crate) fn count_as_new(&mut self, connection: Handle<Event>) {
        self.0.accepted = Accepted::now();
        self.0.pending = self.0.worker.shared.admission.pending();
        self.track(connection);
    }

    fn admit_websocket(
        &self,
        cx: &mut Context<impl Handler<Event = Event>>,
        request: &Request,
    ) -> Result<Admitted, Box<Response<'static>>> {
        let settings = &self.0.worker.shared.settings;
        let mut handshake = match Handshake::new(request) {
            Ok(handshake) => handshake,
            Err(error) => {
                proxies::log_lost_upgrade(request, cx.now());
                return Err(error.response().into());
            }
        };
        if !origin::is_allowed(request, &settings.clients.allowed_origins) {
            origin::log_refusal(request, cx.now());
            return Err(Response::new(403).text("this origin is not allowed\n").into());
        }
        let Some(guard) = self.0.admit(cx) else {
            let response = Response::new(503).header("Retry-After", "1");
            return Err(response.text("this node takes no more clients at the moment\n").into());
        };

        let asks = |pair| request.query().unwrap_or_default().split('&').any(|it| it == pair);
        let is_protobuf = handshake.choose_protocol(&[JSON, PROTOBUF]) == Some(PROTOBUF)
            || asks("format=protobuf")
            || asks("cf_protocol=protobuf");
        let format = if is_protobuf { Format::Protobuf } else { Format::Json };
        let pings = match asks("cf_ws_frame_ping_pong=true") {
            true => Pings::Frames { is_outstanding: false },
            false => Pings::Messages,
        };

        let mut peer = self.0.peer(cx, format);
        let trusted = self.0.listener().map_or(&[][..], |it| &it.trusted_proxies);
        peer.ip = peer.ip.map(|peer| proxies::client_behind(peer, request, trusted, cx.now()));
        let forwarded = settings.backend.forward_headers.iter().flat_map(|name| {
            request.values(name.as_str()).map(move |value| (name.to_string(), value.to_owned()))
        });
        peer.headers = Headers::new(forwarded.collect());
        Ok(Admitted { response: handshake.response(), guard, pings, peer })
    }

    fn page(&self, path: &str) -> Response<'static> {
        let shared = &self.0.worker.shared;
        if path == "readyz" {
            let (status, text) = readiness(&shared.server);
            return Response::new(status.as_u16()).text(text);
        }
        match CHAT_PAGE.iter().find(|(name, ..)| shared.settings.dev && *name == path) {
            Some(&(_, content_type, text)) => Response::new(200)
                .header("Content-Type", content_type)
                .header("Content-Security-Policy", "default-src 'self'; img-src data:")
                .header("Cache-Control", "no-cache")
                .body(text),
            None => Response::new(404).text("clients connect to /connection/websocket\n"),
        }
    }
}

impl Handler for HttpHandshake {
    type Stage = Http;
    type Event = Event;

    fn read(&mut self, cx: &mut Context<Self>, request: Request<'_>) -> Result {
        self.answer(cx, &request)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(self.0.export(Format::Json))
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        self.track(cx.handle());
        Ok(())
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        proxies::log_wrong_protocol(reason, cx.now());
    }
}
