//! Turns each of the `listeners` settings into a socket and a pipeline.

use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use neap::codec::http::Http;
use neap::codec::proxy::Proxy;
use neap::codec::tls::{Pem, TlsAcceptor};
use neap::{HandOver, Handler, Limits, Predecessor, Raw, ServerBuilder};

use super::doorstep::{Doorstep, Knock};
use super::front_door::{FrontDoor, TcpDoor, Visitor};
use super::hub::Hub;
use super::{Event, moving};
use crate::bind::{bind, ensure_ipv4_stays};
use crate::node::Node;
use crate::settings::{self, Settings, SettingsError, Transport};
use crate::systemd::PassedSockets;
use crate::upgrade;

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

/// Binds the node's listeners and adds them to `server`, in the order of the settings.
pub(crate) fn listen(
    server: ServerBuilder,
    node: &Arc<Node>,
    mut passed: PassedSockets,
    mut predecessor: Option<&mut Predecessor>,
) -> anyhow::Result<ServerBuilder> {
    let mut server =
        server.limits(limits(&node.settings.clients)).max_connections(node.admission.max_sockets());
    for (index, &settings::Listener { address, transport, .. }) in
        node.settings.listeners.iter().enumerate()
    {
        let inherited = predecessor.as_mut().and_then(|it| it.listener(address));
        if let Some((socket, predecessor)) = inherited.as_ref().zip(predecessor.as_deref_mut()) {
            ensure_ipv4_stays(socket, predecessor, &node.settings)?;
        }
        let socket = match inherited.or_else(|| passed.take(address)) {
            Some(inherited) => inherited,
            None => bind(address, &node.settings)
                .with_context(|| format!("cannot listen on {address}"))?,
        };
        server = match transport {
            Transport::WebSocket => add(server, socket, node, index, |visitor| {
                (http(&visitor.hub.node.settings), FrontDoor(visitor))
            }),
            Transport::Tcp => add(server, socket, node, index, |visitor| (Raw, TcpDoor(visitor))),
        };
    }
    Ok(server)
}

/// How connections come from a predecessor, and go to a successor.
pub(crate) fn hand_over(node: &Arc<Node>) -> HandOver {
    let (path, node) = (upgrade::socket_path(&node.settings), Arc::clone(node));
    HandOver::new(path, move |state| Ok(moving::import(Hub::local(&node), state)?))
        .versions(upgrade::VERSIONS)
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
    node: &Arc<Node>,
    index: usize,
    door: impl Fn(Box<Visitor>) -> (H::Stage, H) + Send + Sync + 'static,
) -> ServerBuilder {
    let proxy_protocol = node.settings.listeners[index].proxy_protocol;
    let acceptor = node.certificates.0[index].as_ref().map(|it| it.acceptor.clone());
    let timeout = node.settings.clients.login_timeout;
    let node = Arc::clone(node);
    let door = move |hub| {
        let visitor = Visitor::new(hub, index);
        let track = visitor.pending.tracker();
        (door(visitor), track)
    };
    match acceptor {
        None if !proxy_protocol => {
            server.listen_with_handle(listener, move || door(Hub::local(&node)))
        }
        None => server.listen_with_handle(listener, move || {
            let ((stage, handler), track) = door(Hub::local(&node));
            ((proxy(&node.settings), stage, handler), track)
        }),
        Some(acceptor) => server.listen_with_handle(listener, move || {
            let (hub, acceptor) = (Hub::local(&node), acceptor.clone());
            let (door, track) = door(Rc::clone(&hub));
            // Boxed, because a connection keeps the room for its first handler for life.
            let door = Box::new(door);
            let inside = move || (acceptor.accept().handshake_timeout(timeout), door.0, door.1);
            let proxy = proxy_protocol.then(|| proxy(&node.settings));
            ((proxy, Knock, Doorstep::new(hub, inside)), track)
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
