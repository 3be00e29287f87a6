use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;

use neap_protocol::{Command, Encoding, PublishRequest};
use rustix::process::Signal;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use crate::harness::*;
use crate::mock::Mock;
use crate::peer::*;

/// Publishes to the channel `a` from a client that is not in it.
fn publish_from(mut sender: Peer, data: &[u8]) {
    sender.log_in("").unwrap();
    let publish = Some(PublishRequest::default().channel("a").data(data.to_vec()));
    sender.send(&Command::default().id(2).publish(publish));
    assert!(sender.next().unwrap().publish.is_some());
}

#[test]
fn every_encoding_and_transport_shares_one_channel() {
    let (_gateway, [web, tcp]) = start_both("", "");
    let peers = || [Peer::json(dial(web)), Peer::protobuf(dial(web)), Peer::tcp(dial(tcp))];
    let mut readers = peers().map(|peer| peer.join("a"));
    for (n, sender) in peers().into_iter().enumerate() {
        let data = format!(r#"{{"n": {n}.50,"é":"{}"}}"#, "x".repeat(n * 10_000));
        publish_from(sender, data.as_bytes());
        for reader in &mut readers {
            assert_eq!(reader.payload(), data.as_bytes());
        }
    }

    publish_from(Peer::protobuf(dial(web)), b"[1,\n2]");
    let payloads = readers.each_mut().map(Peer::payload);
    assert_eq!(payloads, [&b"[1,2]"[..], b"[1,\n2]", b"[1,\n2]"]);
}

#[test]
fn a_payload_that_is_not_json_reaches_json_clients_as_null() {
    let (gateway, [web, tcp]) = start_both("", "");
    let mut json = Peer::json(dial(web)).join("a");
    let mut elsewhere = Peer::json(dial(web)).join("b");
    let binary = [Peer::protobuf(dial(web)), Peer::tcp(dial(tcp))].map(|peer| peer.join("a"));
    gateway.publish("a", json!(1));
    publish_from(Peer::protobuf(dial(web)), b"\xff\0\n");
    gateway.publish("a", json!(3));
    gateway.publish("b", json!(4));

    assert_eq!([(); 3].map(|()| json.payload()), [&b"1"[..], b"null", b"3"]);
    for mut peer in binary {
        assert_eq!([(); 3].map(|()| peer.payload()), [&b"1"[..], b"\xff\0\n", b"3"]);
    }
    assert_eq!(elsewhere.payload(), b"4");
}

#[test]
fn protobuf_is_chosen_by_subprotocol_or_query() {
    let gateway = Gateway::start("");
    let offer = handshake("", "Sec-WebSocket-Protocol: chat, centrifuge-protobuf\r\n");
    let (_, head) = exchange(&mut dial(gateway.address), offer);
    assert!(head.to_lowercase().contains("sec-websocket-protocol: centrifuge-protobuf\r\n"));
    for (query, encoding) in [
        ("?format=protobuf", Encoding::Protobuf),
        ("?a=b&cf_protocol=protobuf", Encoding::Protobuf),
        ("?my_format=protobuf&next=%2F%3F", Encoding::Json),
    ] {
        Peer::open(dial(gateway.address), handshake(query, ""), encoding).join("a");
    }
}

#[test]
fn bare_tcp_takes_commands_however_they_are_cut() {
    let (_gateway, [_, tcp]) = start_both("", "");
    let mut bytes = Vec::new();
    for command in [
        json!({"id": 1, "connect": {}}),
        json!({"id": 2, "publish": {"channel": "a", "data": "x".repeat(200)}}),
    ] {
        Encoding::Protobuf.encode(&typed(command), &mut bytes).unwrap();
    }
    // The login's answer shows that the first part was read alone. The cuts pass through the length.
    for cut in [5, 6, 7, 8, bytes.len() - 1, bytes.len()] {
        let mut peer = Peer::tcp(dial(tcp));
        peer.send_bytes(&bytes[..cut]);
        assert!(peer.next().unwrap().connect.is_some());
        peer.send_bytes(&bytes[cut..]);
        assert!(peer.next().unwrap().publish.is_some());
    }
}

#[test]
fn bad_protobuf_is_a_bad_request() {
    let (_gateway, [web, tcp]) = start_both("", "");
    for bytes in [&[1, 0x0f][..], &[0x80; 11]] {
        for peer in [Peer::protobuf(dial(web)), Peer::tcp(dial(tcp))] {
            let mut peer = peer.join("a");
            peer.send_bytes(bytes);
            assert_eq!(peer.next(), Err(3501), "{bytes:?}");
        }
    }
}

#[test]
fn a_drain_tells_bare_tcp_with_a_push_after_the_last_publication() {
    let (mut gateway, [_, tcp]) = start_both("", "");
    let mut peer = Peer::tcp(dial(tcp)).join("a");
    gateway.publish("a", json!(1));
    gateway.signal(Signal::TERM);
    assert_eq!(peer.payload(), b"1");
    assert_eq!(peer.next(), Err(3001));
    drop(peer);
    gateway.report();
}

/// Writes a new certificate and its key, and returns the setting that names them.
pub(crate) fn certify(home: &Path, name: &str) -> (String, CertificateDer<'static>) {
    let made = rcgen::generate_simple_self_signed(["chat.test".into()]).unwrap();
    let [cert, key] = ["cert", "key"].map(|kind| home.join(format!("{name}-{kind}.pem")));
    fs::write(&cert, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    (format!("tls = {{ cert = {cert:?}, key = {key:?} }}"), made.cert.into())
}

/// Fails on first use, unless the gateway shows the `trusted` certificate.
pub(crate) fn secure(
    stream: TcpStream,
    trusted: &CertificateDer<'static>,
) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    let client = ClientConnection::new(Arc::new(config), "chat.test".try_into().unwrap());
    StreamOwned::new(client.unwrap(), stream)
}

#[test]
fn sighup_renews_certificates_and_keeps_connections() {
    let home = tempfile::tempdir().unwrap();
    let (tls, first) = certify(home.path(), "a");
    let (command, file) = command(&both_listeners(&tls));
    let (mut gateway, [web, tcp]) = Gateway::launch(command);
    let join = |trusted| {
        [Peer::json(secure(dial(web), trusted)), Peer::tcp(secure(dial(tcp), trusted))]
            .map(|peer| peer.join("a"))
    };
    let early = join(&first);

    let (_, in_place) = certify(home.path(), "a");
    assert!(gateway.reload().contains("reloaded"));
    let later = join(&in_place);

    let (tls, moved) = certify(home.path(), "b");
    fs::write(&file, both_listeners(&tls)).unwrap();
    assert!(gateway.reload().contains("reloaded"));
    let last = join(&moved);

    gateway.publish("a", json!(1));
    gateway.signal(Signal::TERM);
    for mut peer in [early, later, last].into_iter().flatten() {
        assert_eq!(peer.payload(), b"1");
        assert_eq!(peer.next(), Err(3001));
    }
}

#[test]
fn a_wave_of_tls_clients_gets_in_past_sockets_that_stall() {
    let home = tempfile::tempdir().unwrap();
    let (tls, trusted) = certify(home.path(), "a");
    let (gateway, [web, _]) = start_both("threads = 1\nclients.login_timeout = '10m'", &tls);
    let greeted = || {
        let StreamOwned { mut conn, mut sock } = secure(dial(web), &trusted);
        conn.write_tls(&mut sock).unwrap();
        StreamOwned { conn, sock }
    };
    let _silent = [(); 50].map(|()| dial(web));
    let _halfway = [(); 50].map(|()| greeted());

    let wave: Vec<_> = (0..100).map(|_| greeted()).collect();
    let peers: Vec<_> = wave.into_iter().map(|stream| Peer::json(stream).join("a")).collect();
    gateway.publish("a", json!(1));
    for mut peer in peers {
        assert_eq!(peer.payload(), b"1");
    }
}

#[test]
fn a_reload_with_one_bad_part_changes_nothing() {
    let home = tempfile::tempdir().unwrap();
    let (old, trusted) = certify(home.path(), "old");
    let (new, _) = certify(home.path(), "new");
    let missing = new.replace("new-key", "missing");
    let settings = |top: &str, first: &str, second: &str| {
        format!("{top}\n[[listeners]]\n{first}\n[[listeners]]\naddress = '127.0.0.1:0'\n{second}")
    };
    let (command, file) = command(&settings("", &old, &old));
    let (mut gateway, listeners) = Gateway::launch::<2>(command);

    let secrets = "api.key = 'new'\nauth.hmac_secret = 'new'";
    let bad_key = format!("{secrets}\nauth.public_key = {:?}", home.path().join("missing.pem"));
    for (settings, culprit) in [
        (settings(secrets, &new, &missing), "listeners[1].tls"),
        (settings(&bad_key, &new, &new), "auth.public_key"),
    ] {
        fs::write(&file, settings).unwrap();
        let outcome = gateway.reload();
        assert!(outcome.contains("changed nothing") && outcome.contains(culprit), "{outcome}");
        gateway.publish("a", json!("with the old API key"));
        let token = crate::tokens::printed("", &["--user", "ann"]);
        for address in listeners {
            assert_eq!(Peer::json(secure(dial(address), &trusted)).log_in(&token), Ok(()));
        }
    }
}

/// Logs in, and returns the `ip` that the backend is told.
fn ip_of(mut peer: Peer, mock: &Mock) -> Value {
    peer.send(&typed(json!({"id": 1, "connect": {}})));
    let request = mock.expect("connect");
    let ip = request.json()["ip"].take();
    request.allow(json!({"user": "ann"}));
    assert!(peer.next().unwrap().connect.is_some());
    ip
}

fn proxied(address: SocketAddr, header: &[u8]) -> TcpStream {
    let mut stream = dial(address);
    stream.write_all(header).unwrap();
    stream
}

fn forwarded(stream: impl Stream, lines: &[&str]) -> Peer {
    let headers: String = lines.iter().map(|line| format!("X-Forwarded-For: {line}\r\n")).collect();
    Peer::open(stream, handshake("", &headers), Encoding::Json)
}

const PROXY_V1: &[u8] = b"PROXY TCP6 2001:db8::7 2001:db8::1 50000 443\r\n";
/// From 192.0.2.7:50000 to 192.0.2.1:443.
const PROXY_V2: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\x01\xc3\x50\x01\xbb";

#[test]
fn the_backend_hears_the_address_in_a_proxy_header() {
    let mock = Mock::start();
    let settings = mock.urls("connect") + "backend.timeout = '1m'";
    let (_gateway, [web, tcp]) = start_both(&settings, "proxy_protocol = true");
    for (header, ip) in
        [(PROXY_V1, "2001:db8::7"), (PROXY_V2, "192.0.2.7"), (b"PROXY UNKNOWN\r\n", "127.0.0.1")]
    {
        assert_eq!(ip_of(forwarded(proxied(web, header), &["203.0.113.9"]), &mock), ip);
        assert_eq!(ip_of(Peer::tcp(proxied(tcp, header)), &mock), ip);
    }

    let mut response = Vec::new();
    let _ = proxied(web, handshake("", "").as_bytes()).take(12).read_to_end(&mut response);
    assert_eq!(response, b"", "a client without the header was served");
}

#[test]
fn proxy_tls_and_forwarding_work_together() {
    let (home, mock) = (tempfile::tempdir().unwrap(), Mock::start());
    let (tls, trusted) = certify(home.path(), "a");
    let settings = mock.urls("connect") + "backend.timeout = '1m'";
    let each = format!("{tls}\nproxy_protocol = true\ntrusted_proxies = ['192.0.2.0/24']");
    let (_gateway, [web, tcp]) = start_both(&settings, &each);
    let stream = |address| secure(proxied(address, PROXY_V2), &trusted);
    assert_eq!(ip_of(forwarded(stream(web), &["203.0.113.9"]), &mock), "203.0.113.9");
    assert_eq!(ip_of(Peer::tcp(stream(tcp)), &mock), "192.0.2.7");
}

#[test]
fn x_forwarded_for_is_believed_as_far_as_the_proxies_are_trusted() {
    let mock = Mock::start();
    let (command, _file) = command(&format!(
        "{}backend.timeout = '1m'\n[[listeners]]\ntrusted_proxies = ['127.0.0.1', '10.0.0.0/8']\n\
         [[listeners]]\naddress = '127.0.0.1:0'",
        mock.urls("connect")
    ));
    let (_gateway, [trusting, wary]) = Gateway::launch(command);
    assert_eq!(ip_of(forwarded(dial(wary), &["203.0.113.9"]), &mock), "127.0.0.1");
    for (lines, ip) in [
        (&[][..], "127.0.0.1"),
        (&["203.0.113.9"], "203.0.113.9"),
        (&["198.51.100.1, 203.0.113.9, 10.1.2.3"], "203.0.113.9"),
        (&["198.51.100.1", "203.0.113.9:50000", "10.1.2.3"], "203.0.113.9"),
        (&["[2001:db8::7]:50000"], "2001:db8::7"),
        (&["[fe80::7%eth0]:50000"], "fe80::7"),
        (&["\"203.0.113.9\""], "203.0.113.9"),
        (&["198.51.100.1, unknown, 10.1.2.3"], "10.1.2.3"),
    ] {
        assert_eq!(ip_of(forwarded(dial(trusting), lines), &mock), ip, "{lines:?}");
    }
}

#[test]
fn an_origin_must_be_listed_or_the_gateways_own() {
    let mut gateway = Gateway::start("clients.allowed_origins = ['https://*.example.com']");
    for (origin, status) in [
        ("https://a.b.example.com", 101),
        ("https://chat.test", 101),
        ("https://chat.test:8443", 403),
        ("http://app.example.com", 403),
        ("https://notexample.com", 403),
        ("null", 403),
    ] {
        let request = handshake("", &format!("Origin: {origin}\r\n"));
        assert_eq!(exchange(&mut dial(gateway.address), request).0, status, "{origin}");
    }
    gateway.logged("clients.allowed_origins");
}

/// A handshake of exactly this length.
fn with_cookie(length: usize) -> String {
    let request = |cookie: &str| handshake("", &format!("Cookie: {cookie}\r\n"));
    request(&"c".repeat(length - request("").len()))
}

#[test]
fn handshakes_of_ordinary_clients_and_proxies_pass() {
    let gateway = Gateway::start("");
    let plain = handshake("", "");
    let respelled = |case: fn(&str) -> String| {
        let names = ["Host:", "Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Key"];
        names.iter().fold(plain.clone(), |request, name| request.replace(name, &case(name)))
    };
    let many: String = (0..100).map(|n| format!("X-Trace-{n}: {}\r\n", "t".repeat(290))).collect();
    for request in [
        respelled(str::to_lowercase),
        respelled(str::to_uppercase),
        plain.replace("Connection: Upgrade", "Connection: keep-alive, Upgrade"),
        handshake("?room=1&name=%C3%A9", "User-Agent: café\r\nX-Empty:\r\n"),
        handshake("", "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n"),
        handshake("", &many),
        with_cookie(32 << 10),
    ] {
        Peer::open(dial(gateway.address), request, Encoding::Json).join("a");
    }
    assert_eq!(exchange(&mut dial(gateway.address), with_cookie(100 << 10)).0, 431);
}

#[test]
fn the_first_frame_may_share_the_handshakes_packet() {
    let gateway = Gateway::start("");
    let command = br#"{"id":1,"connect":{}}"#;
    // A final text frame, masked with zeros.
    let header = [0x81, 0x80 | command.len() as u8, 0, 0, 0, 0];
    let packet = [handshake("", "").as_bytes(), &header, command].concat();
    let mut peer = Peer::open(dial(gateway.address), packet, Encoding::Json);
    assert!(peer.next().unwrap().connect.is_some());
}
