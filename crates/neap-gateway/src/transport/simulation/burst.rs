//! Many clients that arrive at one loop at once.

use futures::FutureExt;
use neap::codec::tls::{Pem, TlsAcceptor};
use neap::{MemoryChannel, Raw};
use neap_engine::ENGINE_TIMEOUT;
use neap_protocol::{Command, Encoding, Reply};
use serde_json::{Value, json};

use super::node::{SimulatedNode, Socket};
use crate::auth::sign;
use crate::transport::handshake::{PendingClient, TcpHandshake};
use crate::transport::permits::{HANDSHAKES, RECOVERIES};
use crate::transport::tls_gate::{ClientHelloWait, TlsGate};
use crate::transport::worker::Worker;

fn send(socket: &mut Socket, command: Value) {
    let command: Command = Encoding::Json.decode(&mut command.to_string().as_bytes()).unwrap();
    let mut bytes = Vec::new();
    Encoding::Protobuf.encode(&command, &mut bytes).unwrap();
    socket.receive(bytes);
}

fn reply(socket: &mut Socket) -> Option<Reply> {
    socket.run();
    let output = socket.take_output();
    (!output.is_empty()).then(|| Encoding::Protobuf.decode(&mut &output[..]).unwrap())
}

fn connecting(node: &SimulatedNode, user: &str) -> Socket {
    let mut socket = node.accept(0);
    let token = sign(&json!({"sub": user}), "neap-dev").unwrap();
    send(&mut socket, json!({"id": 1, "connect": {"token": token}}));
    socket
}

pub(super) fn connected(node: &SimulatedNode) -> Socket {
    let mut client = [connecting(node, "")];
    assert!((0..5).find_map(|_| round(&mut client).pop()).unwrap().connect.is_some());
    let [socket] = client;
    socket
}

pub(super) fn subscribe(socket: &mut Socket, recover: bool) {
    send(socket, json!({"id": 2, "subscribe": {"channel": "a", "recover": recover}}));
}

/// The replies that one iteration of the loop leads to.
pub(super) fn round(clients: &mut [Socket]) -> Vec<Reply> {
    clients.iter_mut().filter_map(reply).collect()
}

/// Holds every handshake permit until the result is dropped.
fn take_handshake_permits(worker: &Worker) -> impl Sized {
    [(); HANDSHAKES].map(|()| {
        let mut handshake = Box::pin(worker.permits.handshake());
        assert!((&mut handshake).now_or_never().is_none());
        handshake
    })
}

#[test]
fn recoveries_wait_for_permits_and_a_plain_subscribe_passes_them() {
    let node = SimulatedNode::new(0);
    let mut clients = [(); 3 * RECOVERIES + 1].map(|()| connected(&node));
    let worker = node.worker(0);
    let taken = [(); RECOVERIES].map(|()| worker.permits.recovery().now_or_never().unwrap());
    // The last client has nothing to recover.
    clients.iter_mut().enumerate().for_each(|(index, it)| subscribe(it, index < 3 * RECOVERIES));
    assert_eq!(round(&mut clients).len(), 1);
    drop(taken);
    assert_eq!(
        round(&mut clients).iter().filter(|it| it.subscribe.is_some()).count(),
        3 * RECOVERIES
    );
}

#[test]
fn a_login_waits_for_a_permit() {
    let node = SimulatedNode::new(0);
    let worker = node.worker(0);
    let taken = [(); RECOVERIES].map(|()| worker.permits.recovery().now_or_never().unwrap());
    let mut client = [connecting(&node, "ann")];
    assert!((0..5).all(|_| round(&mut client).is_empty()));
    drop(taken);
    assert!((0..5).find_map(|_| round(&mut client).pop()).unwrap().connect.is_some());
}

#[test]
fn a_stalled_engine_leaves_no_backlog_and_no_final_refusal() {
    let node = SimulatedNode::new(0);
    let mut clients = [(); 3 * RECOVERIES].map(|()| connected(&node));
    node.stall_engine(true);
    clients.iter_mut().for_each(|socket| subscribe(socket, true));
    node.advance(ENGINE_TIMEOUT * 2);
    node.stall_engine(false);
    for socket in &mut clients {
        assert!(reply(socket).unwrap().error.unwrap().temporary);
    }
    let mut next = [connected(&node)];
    subscribe(&mut next[0], true);
    assert!((0..2).find_map(|_| round(&mut next).pop()).unwrap().subscribe.is_some());
}

#[test]
fn a_token_is_not_checked_without_a_permit() {
    let node = SimulatedNode::new(0);
    let worker = node.worker(0);
    let permits = take_handshake_permits(&worker);
    let mut socket = node.accept(0);
    send(&mut socket, json!({"id": 1, "connect": {"token": "junk"}}));
    assert!(reply(&mut socket).is_none());
    drop(permits);
    assert_eq!(reply(&mut socket).unwrap().push.unwrap().disconnect.unwrap().code, 3500);
}

#[test]
fn tls_begins_only_with_a_permit_and_a_silent_socket_is_closed() {
    let node = SimulatedNode::new(0);
    let worker = node.worker(0);
    let made = rcgen::generate_simple_self_signed([]).unwrap();
    let (cert, key) = (Pem::bytes(made.cert.pem()), Pem::bytes(made.signing_key.serialize_pem()));
    let acceptor = TlsAcceptor::builder(cert, key).build().unwrap();
    let [mut speaks, mut silent] = [(); 2].map(|()| {
        let inside = (acceptor.accept(), Raw, TcpHandshake(PendingClient::new(node.worker(0), 0)));
        MemoryChannel::new((ClientHelloWait, TlsGate::new(node.worker(0), || inside)))
    });

    let permits = take_handshake_permits(&worker);
    // An empty ClientHello, to which TLS answers with an alert.
    speaks.receive([22, 3, 1, 0, 4, 1, 0, 0, 0]);
    assert_eq!(speaks.take_output(), [] as [u8; 0]);
    drop(permits);
    speaks.run();
    assert_eq!(speaks.take_output().first(), Some(&21));

    assert!(!silent.is_output_closed());
    silent.advance(worker.shared.settings.clients.login_timeout);
    assert!(silent.is_output_closed());
}
