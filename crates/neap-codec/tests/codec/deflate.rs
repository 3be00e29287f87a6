//! permessage-deflate: the negotiation, the limits, and hand-overs.

use std::time::Instant;

use neap_channel::{Context, Handler, MemoryChannel, Result};
use neap_codec::websocket::{ConnectError, Endpoint, Frame, Message, ProtocolError, WebSocket};
use proptest::prelude::*;

use crate::peer::{BINARY, FIN, MORE, PING, TEXT, frame};
use crate::support::{failure, read_sizes, seeded, text_output};

const COMPRESSED: u8 = 0x40;
const TERMS: &str = "permessage-deflate; server_no_context_takeover; client_no_context_takeover";

/// "Hello", from RFC 7692, section 7.2.3.1.
const HELLO: &[u8] = b"\xf2\x48\xcd\xc9\xc9\x07\x00";

/// Answers a message with itself or with its length, and writes the frames that it is sent.
#[derive(Default)]
struct Peer {
    echoes: bool,
}

impl Handler for Peer {
    type Stage = WebSocket;
    type Event = Frame;

    fn read(&mut self, cx: &mut Context<Self>, message: Message) -> Result {
        if self.echoes {
            cx.write(message)
        } else {
            cx.write(format!("{:?}", message.data().map(<[u8]>::len)))
        }
    }

    fn event(&mut self, cx: &mut Context<Self>, frame: Frame) -> Result {
        cx.write(&frame)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

type Channel = MemoryChannel<(WebSocket, Peer)>;

fn echo() -> (WebSocket, Peer) {
    (WebSocket::accept().allow_deflate().max_message_bytes(10_000), Peer { echoes: true })
}

/// An echo server after the handshake, and the extensions that it has agreed on.
fn offered(extensions: &str) -> (Channel, Option<String>) {
    let mut server = MemoryChannel::new(echo());
    server.receive(format!(
        "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
         Sec-WebSocket-Extensions: {extensions}\r\n\r\n"
    ));
    let head = text_output(&mut server);
    let agreed = head.lines().find_map(|line| line.strip_prefix("Sec-WebSocket-Extensions: "));
    (server, agreed.map(String::from))
}

fn deflated(bytes: &[u8]) -> Vec<u8> {
    let mut zlib = flate2::Compress::new(flate2::Compression::best(), false);
    let mut output = Vec::with_capacity(bytes.len() + 100);
    zlib.compress_vec(bytes, &mut output, flate2::FlushCompress::Sync).unwrap();
    output[..output.len() - 4].into()
}

/// The content of a server's one frame, and whether it was compressed.
fn opened(frame: &[u8]) -> (Vec<u8>, bool) {
    let payload = &frame[if frame[1] == 126 { 4 } else { 2 }..];
    if frame[0] & COMPRESSED == 0 {
        return (payload.into(), false);
    }
    let (input, mut output) = ([payload, b"\0\0\xff\xff"].concat(), Vec::with_capacity(20_000));
    let mut zlib = flate2::Decompress::new(false);
    zlib.decompress_vec(&input, &mut output, flate2::FlushDecompress::Sync).unwrap();
    (output, true)
}

#[test]
fn the_server_accepts_a_valid_offer_and_compresses_only_with_a_full_window() {
    let small = format!("{TERMS}; server_max_window_bits=9");
    for (offer, answer, compresses) in [
        ("permessage-deflate; client_max_window_bits", Some(TERMS), true),
        ("x-other, permessage-deflate;client_max_window_bits=\"10\"", Some(TERMS), true),
        ("permessage-deflate; server_max_window_bits=9, permessage-deflate", Some(TERMS), true),
        ("permessage-deflate; server_max_window_bits=9", Some(&*small), false),
        ("permessage-deflate; server_max_window_bits", None, false),
        ("permessage-deflate; client_max_window_bits=16", None, false),
        ("permessage-deflate; client_max_window_bits; client_max_window_bits", None, false),
        ("permessage-deflate; unknown", None, false),
    ] {
        let (mut server, agreed) = offered(offer);
        assert_eq!(agreed.as_deref(), answer, "{offer}");
        server.receive(frame(FIN | BINARY, [7; 500]));
        assert_eq!(opened(&server.take_output()), (vec![7; 500], compresses), "{offer}");
    }
}

#[test]
fn the_examples_of_the_rfc_are_read() {
    let (mut server, _) = offered(TERMS);
    let stored = b"\x00\x05\x00\xfa\xff\x48\x65\x6c\x6c\x6f\x00";
    let final_block = b"\xf3\x48\xcd\xc9\xc9\x07\x00\x00";
    for payload in [HELLO, stored, final_block] {
        server.receive(frame(FIN | COMPRESSED | TEXT, payload));
        assert_eq!(server.take_output(), b"\x81\x05Hello");
    }
}

#[test]
fn a_bad_compressed_frame_is_refused_with_its_cause() {
    use ProtocolError::*;
    let text = FIN | COMPRESSED | TEXT;
    let second_marked = [frame(COMPRESSED | TEXT, b""), frame(FIN | COMPRESSED | MORE, HELLO)];
    for (offer, bytes, error) in [
        ("none", frame(text, HELLO), ReservedBits),
        (TERMS, frame(FIN | COMPRESSED | PING, b""), ReservedBits),
        (TERMS, frame(text | 0x20, HELLO), ReservedBits),
        (TERMS, second_marked.concat(), ReservedBits),
        (TERMS, frame(text, b"\xff\xff\xff"), InvalidDeflate),
        (TERMS, frame(text, deflated(b"\xff")), InvalidUtf8),
        (TERMS, frame(text, deflated(&[b'a'; 10_001])), MessageTooLong(10_000)),
    ] {
        let (mut server, _) = offered(offer);
        server.receive(bytes);
        assert_eq!(failure::<ProtocolError, _>(server), error);
    }
}

#[test]
fn inflating_stops_at_the_limit() {
    let (mut server, _) = offered(TERMS);
    server.receive(frame(FIN | COMPRESSED | BINARY, deflated(&[0; 10_000])));
    assert_eq!(opened(&server.take_output()).0.len(), 10_000);
    let bomb = frame(FIN | COMPRESSED | BINARY, deflated(&vec![0; 5_000_000]));
    let used = allocation_counter::measure(|| server.receive(&bomb));
    assert!(used.bytes_max < 100_000, "{used:?}");
    assert_eq!(failure::<ProtocolError, _>(server), ProtocolError::MessageTooLong(10_000));
}

#[test]
fn a_shared_frame_is_compressed_only_for_those_who_agreed() {
    let shared = Frame::binary(&[7; 500]).with_deflate();
    for (offer, is_compressed) in [(TERMS, true), ("none", false)] {
        let (mut server, _) = offered(offer);
        server.handle().send(shared.clone()).unwrap();
        server.run();
        assert_eq!(opened(&server.take_output()), (vec![7; 500], is_compressed));
    }
}

#[test]
fn a_client_compresses_if_the_server_keeps_to_its_offer() {
    let endpoint = Endpoint::new("a", "/").unwrap().offer_deflate();
    let connect = |change: &dyn Fn(String) -> String| {
        let mut client = MemoryChannel::new((WebSocket::connect(&endpoint), Peer::default()));
        let mut server = MemoryChannel::new(echo());
        server.receive(client.take_output());
        client.receive(change(text_output(&mut server)));
        (client, server)
    };
    let (mut client, mut server) = connect(&|head| head);
    client.handle().send(Frame::binary(&[7; 5000])).unwrap();
    client.run();
    let sent = client.take_output();
    assert!(sent.len() < 100, "{}", sent.len());
    server.receive(sent);
    client.receive(server.take_output());
    server.receive(client.take_output());
    assert_eq!(opened(&server.take_output()).0, b"Some(5000)");

    for terms in ["permessage-deflate", &format!("{TERMS}; client_max_window_bits=9")] {
        let (client, _) = connect(&|head| head.replace(TERMS, terms));
        let error = ConnectError::UnrequestedExtension(terms.into());
        assert_eq!(failure::<ConnectError, _>(client), error);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_compressed_message_survives_any_fragments_reads_and_hand_overs(
        text in "[a-cé€]{0,1500}",
        cut: prop::sample::Index,
        sizes in read_sizes(),
    ) {
        let payload = deflated(text.as_bytes());
        let (first, rest) = payload.split_at(cut.index(payload.len() + 1));
        let bytes = [frame(COMPRESSED | TEXT, first), frame(FIN | MORE, rest)].concat();
        let (mut server, _) = offered(TERMS);
        for piece in bytes.chunks(sizes[0]) {
            server.receive(piece);
            server = server.hand_over(|_| Ok(echo())).unwrap();
        }
        prop_assert_eq!(opened(&server.take_output()).0, text.as_bytes());
    }

    #[test]
    fn any_offer_and_any_payload_end_in_an_answer(
        offer in "permessage-deflate(; ?(client|server)_(max_window_bits|no_context_takeover)(=[0-9\"]{0,2})?){0,3}",
        payload: Vec<u8>,
    ) {
        let (mut server, _) = offered(&offer);
        server.receive(frame(FIN | COMPRESSED | BINARY, &payload));
        prop_assert!(!server.take_output().is_empty());
    }
}
