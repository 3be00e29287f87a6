//! Turns each of the `listeners` settings into a socket and a pipeline.

use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;

use neap::codec::http::HttpServer;
use neap::codec::proxy::Proxy;
use neap::codec::tls::TlsAcceptor;
use neap::{Handler, Limits, Raw, ServerBuilder};

use super::handshake::{PendingClient, TcpHandshake};
use super::http_handshake::HttpHandshake;
use super::tls_gate::{ClientHelloWait, TlsGate};
use super::worker::{Shared, Worker};
use crate::hub::Event;
use crate::settings::{self, Settings, Transport};

/// Adds the listener at `index` in the settings to `server`.
///
/// If that has `api = true`, `with_api` puts each handshake into a handler that also serves the API.
pub(crate) fn listen<H: Handler<Event = Event>>(
    server: ServerBuilder,
    shared: &Arc<Shared>,
    index: usize,
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    with_api: impl Fn(HttpHandshake) -> (H::Stage, H) + Send + Sync + 'static,
) -> ServerBuilder {
    let listener = &shared.settings.listeners[index];
    match listener.transport {
        Transport::WebSocket if listener.api => {
            add(server, socket, shared, index, tls, move |client| {
                with_api(HttpHandshake::new(client, None))
            })
        }
        Transport::WebSocket => add(server, socket, shared, index, tls, |client| {
            (http(&client.worker.shared.settings), HttpHandshake::new(client, None))
        }),
        Transport::Tcp => {
            add(server, socket, shared, index, tls, |client| (Raw, TcpHandshake(client)))
        }
    }
}

pub(super) fn http(settings: &Settings) -> HttpServer {
    HttpServer::new().head_timeout(settings.clients.login_timeout).always_http_11()
}

pub(super) fn proxy(settings: &Settings) -> Proxy {
    Proxy::server().header_timeout(settings.clients.login_timeout)
}

fn add<H: Handler<Event = Event>>(
    server: ServerBuilder,
    listener: TcpListener,
    shared: &Arc<Shared>,
    index: usize,
    acceptor: Option<TlsAcceptor>,
    handshake: impl Fn(Box<PendingClient>) -> (H::Stage, H) + Send + Sync + 'static,
) -> ServerBuilder {
    let proxy_protocol = shared.settings.listeners[index].proxy_protocol;
    let timeout = shared.settings.clients.login_timeout;
    let shared = Arc::clone(shared);
    let handshake = move |worker| {
        let client = PendingClient::new(worker, index);
        let track = client.pending.tracker();
        (handshake(client), track)
    };
    match acceptor {
        None if !proxy_protocol => {
            server.listen_with_handle(listener, move || handshake(Worker::local(&shared)))
        }
        None => server.listen_with_handle(listener, move || {
            let ((stage, handler), track) = handshake(Worker::local(&shared));
            ((proxy(&shared.settings), stage, handler), track)
        }),
        Some(acceptor) => server.listen_with_handle(listener, move || {
            let (worker, acceptor) = (Worker::local(&shared), acceptor.clone());
            let (handshake, track) = handshake(Rc::clone(&worker));
            // Boxed, because a connection keeps the room for its first handler for life.
            let handshake = Box::new(handshake);
            let inside =
                move || (acceptor.accept().handshake_timeout(timeout), handshake.0, handshake.1);
            let proxy = proxy_protocol.then(|| proxy(&shared.settings));
            ((proxy, ClientHelloWait, TlsGate::new(worker, inside)), track)
        }),
    }
}

pub(crate) fn limits(clients: &settings::Clients) -> Limits {
    // With both marks at zero, a connection is told when its queue begins and ends. That keeps the
    // node's total of queued output right.
    Limits::default().max_queued(max_queued(clients)).water_marks(0, 0)
}

/// The session closes a slow reader at `max_queue`, with a code. This cap, which also charges for
/// each queued entry, is only a backstop.
pub(crate) fn max_queued(clients: &settings::Clients) -> usize {
    clients.max_queue.0.saturating_mul(4).max(1 << 20)
}

/// `addresses` are those that the listeners were bound to.
pub(crate) fn log_listeners(settings: &Settings, addresses: &[SocketAddr]) {
    for (listener, address) in settings.listeners.iter().zip(addresses) {
        match listener.transport {
            Transport::WebSocket => tracing::info!("websocket listening on {address}"),
            Transport::Tcp => tracing::info!("tcp listening on {address}"),
        }
    }
}
