use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Instant;

use neap_protocol::Encoding;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::json;
use tungstenite::WebSocket;
use tungstenite::protocol::Role;

use crate::harness::*;
use crate::mock::Mock;
use crate::peer::*;
use crate::transports::{certify, secure};

/// A client that has logged in, unless the node turns it away for now.
fn admitted(address: SocketAddr) -> Option<Client> {
    let mut stream = dial(address);
    let (status, head) = exchange(&mut stream, handshake("", ""));
    assert!(status == 101 || status == 503 && head.contains("Retry-After"), "{head}");
    (status == 101).then(|| {
        let socket = WebSocket::from_raw_socket(stream, Role::Client, None);
        let mut client = Client::upgraded(socket);
        client.send(json!({"id": 1, "connect": {}}));
        assert!(client.next().unwrap()["connect"].is_object());
        client
    })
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

/// A gateway whose hard limit on descriptors is `limit`.
pub(crate) fn with_descriptors(limit: usize, settings: &str) -> (Gateway, SocketAddr) {
    let (plain, _file) = command(&format!("clients.login_timeout = '10m'\n{settings}"));
    let mut limited = Command::new("/bin/sh");
    let script = format!(r#"ulimit -S -n 64 && ulimit -H -n {limit} && exec "$@""#);
    limited.args(["-c", &script, "sh"]);
    limited.arg(plain.get_program()).args(plain.get_args()).env_clear();
    limited.envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
    let (gateway, [address]) = Gateway::launch(limited);
    (gateway, address)
}

#[test]
fn the_soft_descriptor_limit_is_raised_and_the_hard_one_keeps_a_reserve() {
    let (gateway, web) = with_descriptors(200, "");
    let clients: Vec<_> = std::iter::from_fn(|| admitted(web)).collect();
    assert_eq!(clients.len(), 100);
    assert_eq!(gateway.get(gateway.api, "/healthz"), 200);
}

/// Opens 1,300 sockets that send `opening` and then nothing, to a gateway with 1,024 descriptors.
fn survives_stalled_sockets(listener: &str, opening: &[u8], open: impl Fn(TcpStream) -> Peer) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    // Side by side, these tests would need more descriptors than some systems allow.
    static ALONE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _alone = ALONE.lock();

    let mock = Mock::start();
    let settings =
        format!("{}backend.timeout = '1m'\n[[listeners]]\n{listener}", mock.urls("connect"));
    let (mut gateway, address) = with_descriptors(1024, &settings);
    let log_in = || {
        let mut peer = open(dial(address));
        peer.send(&typed(json!({"id": 1, "connect": {}})));
        mock.expect("connect").allow(json!({"user": "ann", "channels": ["a"]}));
        assert!(peer.next().unwrap().connect.is_some());
        peer
    };
    let early = log_in();

    // The kernel queues them all meanwhile, so they reach the gateway in one burst.
    gateway.signal(Signal::STOP);
    let stalled = [(); 1300].map(|()| {
        let mut stream = dial(address);
        stream.write_all(opening).unwrap();
        stream
    });
    gateway.signal(Signal::CONT);
    let late = log_in();
    gateway.publish("a", json!(1));
    for mut peer in [early, late] {
        while peer.next().unwrap().push.is_none_or(|push| push.r#pub.is_none()) {}
    }

    let is_open = |mut stream: &TcpStream| {
        stream.set_nonblocking(true).unwrap();
        let end = io::copy(&mut stream, &mut io::sink());
        end.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    };
    eventually(|| !stalled[..600].iter().any(is_open));
    assert!(stalled[1000..].iter().all(is_open), "the newest must stay");
    drop(stalled);
    gateway.signal(Signal::TERM);
    let log = gateway.rest_of_log();
    assert!(log.contains("unfinished handshake") && !log.contains("cannot accept"), "{log}");
}

#[test]
fn stalled_http_heads_give_way() {
    survives_stalled_sockets("", b"", Peer::json);
    survives_stalled_sockets("", b"GET /connection/websocket HTTP/1.1\r\n", Peer::json);
}

#[test]
fn stalled_logins_give_way() {
    survives_stalled_sockets("", handshake("", "").as_bytes(), Peer::json);
    survives_stalled_sockets("transport = 'tcp'", b"", Peer::tcp);
}

#[test]
fn stalled_proxy_headers_give_way() {
    survives_stalled_sockets("proxy_protocol = true", b"PROXY ", |mut stream| {
        stream.write_all(b"PROXY UNKNOWN\r\n").unwrap();
        Peer::json(stream)
    });
}

#[test]
fn stalled_tls_handshakes_give_way() {
    let home = tempfile::tempdir().unwrap();
    let (tls, trusted) = certify(home.path(), "a");
    // A whole record that holds only the start of a ClientHello.
    for opening in [&b""[..], b"\x16\x03\x01\x00\x04\x01\x00\x01\x00"] {
        survives_stalled_sockets(&tls, opening, |stream| Peer::json(secure(stream, &trusted)));
    }
}

#[test]
fn a_client_that_has_not_logged_in_gives_its_place_to_a_newer_one() {
    let gateway = Gateway::start("clients.max_connections = 1\nclients.login_timeout = '10m'");
    let mut silent = Client::open(&gateway);
    let _newer = admitted(gateway.address).unwrap();
    assert!(silent.socket.read().is_err());
    assert!(admitted(gateway.address).is_none());
}
