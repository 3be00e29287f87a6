//! What happens to every client before its session: admission, and the change of handlers.

use std::rc::Rc;
use std::time::Instant;

use neap::codec::http::Request;
use neap::{CloseReason, Context, Handler, Raw, Result};
use neap_protocol::{Disconnect, Encoding};
use uuid::Uuid;

use super::admission::{AdmissionGuard, HandshakeGuard};
use super::connection::Connection;
use super::emulation::Post;
use super::peer::{Accepted, Extras, Layers, Peer};
use super::stage::{self, Framing, Pings, Transport};
use super::worker::Worker;
use super::{export, proxies};
use crate::hub::Event;
use crate::model::Format;
use crate::settings::Listener;

/// A connection that has not been admitted yet.
#[derive(Debug)]
pub(super) struct PendingClient {
    pub(super) worker: Rc<Worker>,
    /// Its listener's place in the settings, unless only a predecessor had that.
    pub(super) listener: Option<usize>,
    pub(super) accepted: Accepted,
    pub(super) layers: Layers,
    /// Whether the connection has carried posts or API calls.
    pub(super) is_reused: bool,
    pub(super) pending: HandshakeGuard,
}

impl PendingClient {
    /// It is boxed because a connection keeps the room for its first handler for life.
    pub(super) fn new(worker: Rc<Worker>, listener: usize) -> Box<Self> {
        let Listener { proxy_protocol, tls, .. } = &worker.shared.settings.listeners[listener];
        let layers = Layers { is_proxied: *proxy_protocol, is_tls: tls.is_some() };
        let (listener, pending) = (Some(listener), worker.shared.admission.pending());
        Box::new(Self {
            worker,
            listener,
            accepted: Accepted::now(),
            layers,
            is_reused: false,
            pending,
        })
    }

    pub(super) fn listener(&self) -> Option<&Listener> {
        self.listener.map(|index| &self.worker.shared.settings.listeners[index])
    }

    pub(super) fn export(&self, format: Format, post: Option<Post>) -> Vec<u8> {
        let has_shown_key = self.pending.has_shown_key();
        export::export_pending(
            self.layers,
            self.accepted,
            format,
            self.listener(),
            has_shown_key,
            self.is_reused,
            post,
        )
    }

    pub(super) fn max_message(&self) -> usize {
        self.worker.shared.settings.clients.max_message.0
    }

    pub(super) fn admit(
        &self,
        cx: &mut Context<impl Handler<Event = Event>>,
    ) -> Option<AdmissionGuard> {
        let example = self.worker.shared.example_at(cx.peer_addr());
        let admit =
            || self.pending.admit(cx.handle(), cx.now()).inspect_err(|it| it.log(cx.now())).ok();
        example.during(admit)
    }

    pub(super) fn peer(&self, cx: &Context<impl Handler>, format: Format) -> Peer {
        let ip = cx.peer_addr().map(|peer| peer.ip().to_canonical());
        Peer { ip, format, layers: self.layers, accepted: self.accepted, extras: Extras::default() }
    }

    /// The same with what an HTTP request adds. `secret` is for a client that posts its commands.
    pub(super) fn http_peer(
        &self,
        cx: &Context<impl Handler>,
        request: &Request,
        format: Format,
        secret: Option<Uuid>,
    ) -> Peer {
        let mut peer = self.peer(cx, format);
        let trusted = self.listener().map_or(&[][..], |it| &it.trusted_proxies);
        peer.ip = peer.ip.map(|peer| proxies::client_behind(peer, request, trusted, cx.now()));
        let names = &self.worker.shared.settings.backend.forward_headers;
        let forwarded = names.iter().flat_map(|name| {
            request.values(name.as_str()).map(move |value| (name.to_string(), value.to_owned()))
        });
        Peer { extras: Extras::new(forwarded.collect(), secret), ..peer }
    }

    /// Hands the connection over to a session.
    pub(super) fn enter(
        &self,
        cx: &mut Context<impl Handler<Event = Event>>,
        guard: AdmissionGuard,
        pings: Pings,
        framing: Framing,
        peer: Peer,
    ) {
        let transport = Transport::new(peer.format, pings, framing, guard);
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
            let framing = Framing::of(Format::Tcp, self.0.max_message());
            self.0.enter(cx, guard, Pings::Messages, framing, peer);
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
        Some(self.0.export(Format::Tcp, None))
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        self.0
            .worker
            .shared
            .example_at(cx.peer_addr())
            .during(|| proxies::log_wrong_protocol(reason, cx.now()));
    }
}
