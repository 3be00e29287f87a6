//! Turns each of the `listeners` settings into a socket and a pipeline.

use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;

use neap::codec::http::Http;
use neap::codec::proxy::Proxy;
use neap::codec::tls::{Pem, TlsAcceptor};
use neap::{Handler, Limits, Raw, ServerBuilder};

use super::handshake::{HttpHandshake, PendingClient, TcpHandshake};
use super::tls_gate::{ClientHelloWait, TlsGate};
use super::worker::{Shared, Worker};
use crate::hub::Event;
use crate::settings::{self, Settings, SettingsError, Transport};

/// The certificate of each listener that has one, by its place in the settings.
#[derive(Debug)]
pub(crate) struct Certificates(Vec<Option<Certificate>>);

#[derive(Debug)]
struct Certificate {
    address: SocketAddr,
    files: settings::Tls,
    acceptor: TlsAcceptor,
}

impl Certificates {
    /// The error is one line that names the setting and the file.
    pub(crate) fn load(settings: &Settings) -> Result<Self, SettingsError> {
        let each = settings.listeners.iter().enumerate().map(|(index, listener)| {
            let Some(files) = listener.tls.clone() else { return Ok(None) };
            let acceptor = read(index, &files)?;
            Ok(Some(Certificate { address: listener.address, files, acceptor }))
        });
        each.collect::<Result<_, _>>().map(Self)
    }

    /// Reads every certificate again, and returns the step that puts them all in use.
    ///
    /// The paths come from `fresh`, for each listener that still has its place and address there.
    pub(crate) fn renew(&self, fresh: &Settings) -> Result<impl FnOnce() + use<>, SettingsError> {
        let mut renewed = Vec::new();
        for (index, certificate) in self.0.iter().enumerate() {
            let Some(Certificate { address, files, acceptor }) = certificate else { continue };
            let listener = fresh.listeners.get(index).filter(|fresh| fresh.address == *address);
            let files = listener.and_then(|listener| listener.tls.as_ref()).unwrap_or(files);
            renewed.push((acceptor.clone(), read(index, files)?));
        }
        Ok(move || renewed.iter().for_each(|(acceptor, newer)| acceptor.replace(newer)))
    }
}

fn read(index: usize, files: &settings::Tls) -> Result<TlsAcceptor, SettingsError> {
    let acceptor = TlsAcceptor::builder(Pem::file(&files.cert), Pem::file(&files.key)).build();
    acceptor.map_err(|error| SettingsError::new(format_args!("listeners[{index}].tls"), error))
}

/// Adds the client listeners to `server`. There is one of `sockets` for each in the settings.
pub(crate) fn listen(
    server: ServerBuilder,
    shared: &Arc<Shared>,
    certificates: &Certificates,
    sockets: Vec<TcpListener>,
) -> ServerBuilder {
    let mut server = server
        .limits(limits(&shared.settings.clients))
        .max_connections(shared.admission.max_sockets());
    for (index, socket) in sockets.into_iter().enumerate() {
        let transport = shared.settings.listeners[index].transport;
        let acceptor = certificates.0[index].as_ref().map(|it| it.acceptor.clone());
        server = match transport {
            Transport::WebSocket => add(server, socket, shared, index, acceptor, |client| {
                (http(&client.worker.shared.settings), HttpHandshake(client))
            }),
            Transport::Tcp => {
                add(server, socket, shared, index, acceptor, |client| (Raw, TcpHandshake(client)))
            }
        };
    }
    server
}

pub(super) fn http(settings: &Settings) -> Http {
    Http::server().request_timeout(settings.clients.login_timeout)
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

fn limits(clients: &settings::Clients) -> Limits {
    Limits::default()
        // The session closes a slow reader at `max_queue`, with a code. This cap, which also charges
        // for each queued entry, is only a backstop.
        .max_queued(clients.max_queue.0.saturating_mul(4).max(1 << 20))
        // A connection hears when its queue begins and ends, and so keeps the node's total true.
        .water_marks(0, 0)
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
