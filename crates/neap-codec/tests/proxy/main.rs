//! The PROXY stage on a `MemoryChannel`, with headers written by hand from the specification.

#[path = "../codec/support.rs"]
#[allow(dead_code, reason = "each test binary uses a part of it")]
mod support;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use allocation_counter::measure;
use neap_channel::{CloseReason, Context, Handler, MemoryChannel, Raw, Result};
use neap_codec::proxy::{Proxy, ProxyError};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use support::*;

const SOCKET: &str = "127.0.0.1:50000";
const V1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 443\r\n";
const ENDS: &[u8] = &[192, 0, 2, 7, 192, 0, 2, 1, 0x12, 0x67, 0x01, 0xBB];
const LOCAL: u8 = 0x20;
const PROXY: u8 = 0x21;
const TCP4: u8 = 0x11;

/// Says who its peer is, and then echoes.
struct Greeter;

impl Handler for Greeter {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        cx.write(format!("{} ", cx.peer_addr().unwrap()))
    }

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }
}

type Channel = MemoryChannel<(Proxy, Raw, Greeter)>;

fn open(stage: Proxy) -> Channel {
    MemoryChannel::new((stage, Raw, Greeter))
}

fn v2(command: u8, family: u8, parts: &[&[u8]]) -> Vec<u8> {
    let rest = parts.concat();
    let length = u16::try_from(rest.len()).unwrap().to_be_bytes();
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, family], &length, &rest].concat()
}

/// The server's output, or its error.
fn serve_split(bytes: &[u8], sizes: &[usize]) -> Result<Vec<u8>, ProxyError> {
    let mut server = open(Proxy::server());
    receive_split(&mut server, bytes, sizes);
    let output = server.take_output();
    if !server.is_output_closed() {
        return Ok(output);
    }
    assert_eq!(output, b"", "the handler became active");
    Err(failure(server))
}

#[track_caller]
fn serve(bytes: &[u8]) -> Result<Vec<u8>, ProxyError> {
    let whole = serve_split(bytes, &[usize::MAX]);
    assert_eq!(serve_split(bytes, &[1]), whole, "byte by byte");
    whole
}

#[track_caller]
fn assert_peer(header: &[u8], peer: &str) {
    assert_eq!(serve(&[header, b"hello"].concat()), Ok(format!("{peer} hello").into()));
}

#[test]
fn the_handler_sees_the_client_that_the_header_names() {
    assert_peer(V1, "192.0.2.7:4711");
    assert_peer(b"PROXY TCP6 2001:db8::7 ::1 4711 443\r\n", "[2001:db8::7]:4711");
    assert_peer(&v2(PROXY, TCP4, &[ENDS]), "192.0.2.7:4711");
    let ends: [&[u8]; 3] = [&7_u128.to_be_bytes(), &[9; 16], &ENDS[8..]];
    assert_peer(&v2(PROXY, 0x21, &ends), "[::7]:4711");
}

#[test]
fn a_header_without_a_tcp_client_leaves_the_sockets_address() {
    assert_peer(b"PROXY UNKNOWN\r\n", SOCKET);
    assert_peer(b"PROXY UNKNOWN any words at all may follow \xFF here\r\n", SOCKET);
    assert_peer(&v2(LOCAL, 0, &[]), SOCKET);
    assert_peer(&v2(LOCAL, TCP4, &[]), SOCKET);
    assert_peer(&v2(LOCAL, TCP4, &[ENDS]), SOCKET);
    assert_peer(&v2(PROXY, 0, &[b"ignored"]), SOCKET);
    assert_peer(&v2(PROXY, 0x12, &[ENDS]), SOCKET);
    assert_peer(&v2(PROXY, 0x31, &[&[0; 216]]), SOCKET);
}

#[test]
fn extensions_are_skipped() {
    assert_peer(&v2(PROXY, TCP4, &[ENDS, b"\x01\0\x02h2", b"\xEA\0\0"]), "192.0.2.7:4711");
}

#[test]
fn another_protocol_is_refused_at_the_first_byte_that_differs() {
    for bytes in ["G", "PO", "\x16", "\r\n\r\nG", "proxy "] {
        assert_eq!(serve(bytes.as_bytes()), Err(ProxyError::Missing));
    }
}

#[test]
fn a_malformed_header_is_refused_with_the_cause_on_one_line() {
    let headers: [(&[u8], _); 8] = [
        (b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 443 \n", "CRLF"),
        (b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 443 more\r\n", "CRLF"),
        (b"PROXY TCP4 ::1 ::1 4711 443\r\n", "IP address"),
        (b"PROXY TCP4 192.0.2.7 192.0.2.1 65536 443\r\n", "port"),
        (&v2(0x31, TCP4, &[ENDS]), "version"),
        (&v2(0x22, TCP4, &[ENDS]), "command"),
        (&v2(PROXY, TCP4, &[&ENDS[1..]]), "12 bytes"),
        (&v2(PROXY, TCP4, &[ENDS, b"\x01\0\x03h2"]), "TLV"),
    ];
    for (header, cause) in headers {
        let message = serve(header).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains('\n'), "{message}");
    }
}

#[test]
fn a_long_header_is_refused_without_waiting_for_its_end() {
    let v1 = |length: usize| format!("{:1$}\r\n", "PROXY UNKNOWN", length - 2).into_bytes();
    assert_peer(&v1(107), SOCKET);
    assert_eq!(serve(&v1(108)[..107]), Err(ProxyError::TooLong(107)));
    let long = v2(LOCAL, 0, &[&[0; 4081]]);
    assert_peer(&v2(LOCAL, 0, &[&[0; 4080]]), SOCKET);
    assert_eq!(serve(&long[..16]), Err(ProxyError::TooLong(4096)));
    let mut roomy = open(Proxy::server().max_header_bytes(4097));
    roomy.receive(long);
    assert_eq!(text_output(&mut roomy).trim(), SOCKET);
}

#[test]
fn trickling_does_not_extend_the_timeout() {
    let second = Duration::from_secs(1);
    let mut server = open(Proxy::server().header_timeout(3 * second));
    for byte in b"PRO" {
        assert!(!server.is_output_closed());
        server.receive([*byte]);
        server.advance(second);
    }
    assert_eq!(failure::<ProxyError, _>(server), ProxyError::TimedOut(3 * second));
}

#[test]
fn after_the_header_bytes_pass_through_with_no_timeout() {
    let mut server = open(Proxy::server());
    server.receive(V1);
    server.advance(Duration::from_secs(3600));
    server.receive(V1);
    assert!(server.take_output().ends_with(V1), "a second header is only data");
    assert_eq!(size_of::<Proxy>(), size_of::<usize>());
}

#[test]
fn leaving_is_an_error_only_inside_the_header() {
    let (mut silent, mut cut) = (open(Proxy::server()), open(Proxy::server()));
    silent.receive_eof();
    assert!(matches!(silent.close_reason(), Some(CloseReason::Peer)));
    cut.receive(&V1[..10]);
    cut.receive_eof();
    assert_eq!(failure::<ProxyError, _>(cut), ProxyError::Truncated);
}

#[test]
fn a_header_that_comes_byte_by_byte_is_copied_a_few_times_at_most() {
    let header = v2(PROXY, TCP4, &[ENDS, &b"\x04\0\0".repeat(1300)]);
    let mut server = open(Proxy::server());
    let used = measure(|| receive_split(&mut server, &header, &[1]));
    assert!(used.bytes_total < 4 * 4096 && used.bytes_current < 512, "{used:?}");
    assert_eq!(text_output(&mut server), "192.0.2.7:4711 ");
}

#[test]
fn a_client_sends_its_header_before_anything_else() {
    let client = Proxy::client(([192, 0, 2, 7], 4711).into(), ([192, 0, 2, 1], 443).into());
    let expected = [v2(PROXY, TCP4, &[ENDS]), format!("{SOCKET} ").into()].concat();
    assert_eq!(open(client).take_output(), expected);
}

/// A good header with a few bytes changed, and anything after it.
fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let good = select(vec![V1.to_vec(), v2(PROXY, TCP4, &[ENDS, b"\x01\0\x02h2"])]);
    (good, vec(any::<(Index, u8)>(), 0..3), vec(any::<u8>(), 0..200)).prop_map(
        |(mut header, changes, rest)| {
            changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut header) = byte);
            [header, rest].concat()
        },
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn splitting_changes_nothing(input in damaged(), sizes in read_sizes()) {
        prop_assert_eq!(serve_split(&input, &sizes), serve(&input));
    }

    #[test]
    fn any_bytes_stay_within_the_limit(input in damaged()) {
        let mut server = open(Proxy::server().max_header_bytes(128));
        let used = measure(|| {
            for piece in input.chunks(7).chain([&[0; 7][..]; 500]) {
                server.receive(piece);
                server.take_output();
            }
        });
        prop_assert!(used.bytes_max < 1024, "{used:?}");
    }

    #[test]
    fn a_server_reads_what_a_client_sends(from: IpAddr, to: IpAddr, port: u16) {
        let sent = open(Proxy::client((from, port).into(), (to, 443).into())).take_output();
        let greeting = String::from_utf8(serve(&sent).unwrap()).unwrap();
        let peer: SocketAddr = greeting.split(' ').next().unwrap().parse().unwrap();
        prop_assert_eq!((peer.ip().to_canonical(), peer.port()), (from.to_canonical(), port));
    }
}
