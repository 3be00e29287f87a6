use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Instant;

use neap_protocol::Encoding;
use serde_json::json;

use crate::harness::*;
use crate::peer::*;

/// An open WebSocket, unless the node turns it away for now.
fn admitted(address: SocketAddr) -> Option<TcpStream> {
    let mut stream = dial(address);
    let (status, head) = exchange(&mut stream, handshake("", ""));
    assert!(status == 101 || status == 503 && head.contains("Retry-After"), "{head}");
    (status == 101).then_some(stream)
}

#[test]
fn max_connections_counts_every_listener_and_frees_its_places() {
    let (mut gateway, [web, tcp]) = start_both("clients.max_connections = 2", "");
    let mut stays = Peer::json(dial(web)).join("a");
    let leaves = Peer::tcp(dial(tcp)).join("a");
    assert!(admitted(web).is_none());
    assert_eq!(Peer::tcp(dial(tcp)).next(), Err(3013));
    gateway.logged("clients.max_connections");
    assert_eq!(gateway.get(web, "/readyz"), 200);

    drop(leaves);
    let mut successor = None;
    eventually(|| {
        successor = admitted(web);
        successor.is_some()
    });
    assert!(admitted(web).is_none());
    gateway.publish("a", json!(1));
    assert_eq!(stays.payload(), b"1");
}

#[test]
fn max_connect_rate_turns_the_excess_away_for_a_while() {
    let mut gateway = Gateway::start("clients.max_connect_rate = 2");
    let start = Instant::now();
    let passed = (0..100).filter_map(|_| admitted(gateway.address)).count();
    // One second's worth may come at once.
    let allowed = 2.0 * (1.0 + start.elapsed().as_secs_f64());
    assert!((1..=allowed as usize).contains(&passed), "{passed} of {allowed}");
    gateway.logged("clients.max_connect_rate");
    eventually(|| admitted(gateway.address).is_some());
}

/// A `publish` command of exactly this length, with its prefix if it has one.
fn message(encoding: Encoding, length: usize) -> Vec<u8> {
    let with_padding = |padding| {
        let mut bytes = Vec::new();
        let command = typed(publish(3, "b", json!("x".repeat(padding))));
        encoding.encode(&command, &mut bytes).unwrap();
        bytes
    };
    with_padding(length - (with_padding(1000).len() - 1000))
}

#[test]
fn max_message_holds_to_the_byte_on_every_transport() {
    let (mut gateway, [web, tcp]) = start_both("clients.max_message = '2KiB'", "");
    for (peer, encoding, limit) in [
        (Peer::json(dial(web)), Encoding::Json, 2048),
        (Peer::protobuf(dial(web)), Encoding::Protobuf, 2048),
        // Here the length in front is framing, and does not count.
        (Peer::tcp(dial(tcp)), Encoding::Protobuf, 2050),
    ] {
        let mut peer = peer.join("a");
        peer.send_bytes(&message(encoding, limit));
        assert!(peer.next().unwrap().publish.is_some());
        peer.send_bytes(&message(encoding, limit + 1));
        assert_eq!(peer.next(), Err(1009));
    }
    gateway.logged("clients.max_message");

    let mut boaster = Peer::tcp(dial(tcp));
    boaster.send_bytes(&[0xff, 0xff, 0x7f]);
    assert_eq!(boaster.next(), Err(1009), "the length alone is enough");
}

#[test]
fn max_total_queue_drops_the_longest_queue_and_no_other() {
    let mut gateway = Gateway::start(
        "[clients]\nmax_queue = '16MiB'\nmax_total_queue = '512KiB'\n\
         [channels.default]\njoin_leave = false",
    );
    let flood = |channel, count, reader: &mut Client| {
        for n in 0..count {
            gateway.publish(channel, json!([n, "x".repeat(20_000)]));
            assert_eq!(data(&reader.next().unwrap()).unwrap()[0], n);
        }
    };
    let mut short_witness = Client::open(&gateway).join("short");
    let mut long_witness = Client::open(&gateway).join("long");
    // A second round would fail if the first had left anything on the books.
    for _ in 0..2 {
        let mut short = Client::narrow(&gateway).join("short");
        let mut long = Client::narrow(&gateway).join("long");
        flood("short", 11, &mut short_witness);
        flood("long", 40, &mut long_witness);

        for n in 0..11 {
            assert_eq!(data(&short.next().unwrap()).unwrap()[0], n);
        }
        let messages = std::iter::from_fn(|| long.socket.read().ok());
        let received = messages.flat_map(|message| message.into_data());
        assert!(received.take(40 * 20_000).count() < 40 * 20_000);
    }
    gateway.logged("clients.max_total_queue");
}

#[test]
fn the_soft_descriptor_limit_is_raised_and_the_hard_one_keeps_a_reserve() {
    let (plain, _file) = command("clients.login_timeout = '1m'");
    let mut limited = Command::new("/bin/sh");
    limited.args(["-c", r#"ulimit -S -n 64 && ulimit -H -n 200 && exec "$@""#, "sh"]);
    limited.arg(plain.get_program()).args(plain.get_args()).env_clear();
    limited.envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
    let (gateway, [web]) = Gateway::launch(limited);

    let clients: Vec<_> = std::iter::from_fn(|| admitted(web)).collect();
    assert_eq!(clients.len(), 100);
    assert_eq!(gateway.get(gateway.api, "/healthz"), 200);
}
