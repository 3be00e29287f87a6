//! Gives each listener its handlers, and joins those of the clients and the API for `api = true`.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Instant;

use neap::codec::http::{HttpServer, RequestPart};
use neap::{BoxPipeline, CloseReason, Context, Drain, Handler, Result, ServerBuilder};

use super::Node;
use crate::api::{self, Api, Exchange};
use crate::hub::Event;
use crate::transport::{self, HttpHandshake};

/// There is one of `sockets` for each listener in the settings. The API's listener comes after them.
pub(super) fn listen(
    mut server: ServerBuilder,
    node: &Node,
    sockets: Vec<TcpListener>,
    api_socket: TcpListener,
) -> ServerBuilder {
    let mut limits = transport::limits(&node.settings.clients);
    if node.settings.listeners.iter().any(|listener| listener.api) {
        // An API answer must fit. A session closes a slow client by itself, long before this.
        let max_queued = transport::max_queued(&node.settings.clients).max(api::MAX_QUEUED);
        limits = limits.max_queued(max_queued);
    }
    server = server.limits(limits).max_connections(node.shared.admission.max_sockets());
    for (index, socket) in sockets.into_iter().enumerate() {
        let (tls, api) = (node.certificates.of_listener(index), Arc::clone(&node.api));
        let with_api = move |handshake| SharedPort::pipeline(&api, handshake);
        server = transport::listen(server, &node.shared, index, socket, tls, with_api);
    }
    api::listen(server, &node.api, api_socket, node.certificates.of_api())
}

/// Builds the pipeline of any connection that a predecessor has exported.
pub(super) fn import(node: &Node, state: &[u8]) -> anyhow::Result<BoxPipeline<Event>> {
    if let Some(pipeline) = api::import(&node.api, state) {
        return Ok(pipeline);
    }
    let with_api = |handshake| SharedPort::pipeline(&node.api, handshake);
    transport::import(&node.shared, state, node.upgrades.takeover.lock().clients()?, with_api)
}

/// The first handler on a listener with `api = true`. It chooses anew for each request, because a
/// proxy may send a WebSocket handshake on a connection that has carried API calls.
struct SharedPort {
    handshake: HttpHandshake,
    /// Boxed, because a connection keeps the room for its first handler for life.
    exchange: Box<Exchange>,
}

impl SharedPort {
    fn pipeline(api: &Arc<Api>, handshake: HttpHandshake) -> (HttpServer, Self) {
        let stage = api::stage().head_timeout(api.settings.clients.login_timeout);
        let exchange = Box::new(Exchange::on_client_listener(Arc::clone(api)));
        (stage, Self { handshake, exchange })
    }
}

impl Handler for SharedPort {
    type Stage = HttpServer;
    type Event = Event;

    fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> Result {
        match part {
            RequestPart::Head(request) if !api::is_call(&request) => {
                if self.exchange.has_shown_key() {
                    self.handshake.count_as_new();
                }
                self.handshake.answer(cx, &request)
            }
            part => self.exchange.read(cx, part),
        }
    }

    fn event(&mut self, cx: &mut Context<Self>, _: Event) -> Result {
        self.exchange.event(cx)
    }

    fn writability(&mut self, cx: &mut Context<Self>) -> Result {
        self.exchange.writability(cx);
        Ok(())
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        self.exchange.drain(cx)
    }

    /// Between requests it is exported as any connection that is not admitted yet.
    fn export(&self, now: Instant) -> Option<Vec<u8>> {
        self.handshake.export(now).filter(|_| self.exchange.can_move())
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        self.handshake.track(cx.handle());
        Ok(())
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        transport::log_wrong_protocol(reason, cx.now());
    }
}
