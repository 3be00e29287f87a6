//! A client's frames, with tungstenite as the server.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::Cursor;

use neap_channel::{CloseReason, MemoryChannel};
use neap_codec::websocket::{
    self, Close, Endpoint, Frame, Outbound, OwnedMessage, ProtocolError, WebSocket, WriteError,
};
use proptest::prelude::*;
use tungstenite::Message;
use tungstenite::handshake::server::{Request, Response};
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::FrameSocket;

use crate::oracle::{Socket, message};
use crate::peer::*;
use crate::support::{failure, read_sizes, receive_split, seeded};

fn client() -> RefCell<Peer> {
    let endpoint = Endpoint::parse("ws://localhost/chat?room=1").unwrap();
    RefCell::new(MemoryChannel::new((WebSocket::connect(&endpoint), Echo::default())))
}

fn accept<'a>(client: &'a RefCell<Peer>, sizes: &'a [usize]) -> tungstenite::WebSocket<Socket<'a>> {
    tungstenite::accept(Socket::new(client, sizes)).unwrap()
}

fn close(code: u16, reason: &str) -> Message {
    Message::Close(Some(CloseFrame { code: code.into(), reason: reason.into() }))
}

/// The frames that a client has written, unmasked, with their first bytes.
fn written(client: &mut Peer) -> Vec<(u8, Vec<u8>)> {
    let mut socket = FrameSocket::new(Cursor::new(client.take_output()));
    let frames = std::iter::from_fn(|| socket.read(None).unwrap());
    let unmask = |frame: tungstenite::protocol::frame::Frame| {
        let header = frame.header();
        let key = header.mask.unwrap().into_iter().cycle();
        let payload = frame.payload().iter().zip(key).map(|(byte, key)| byte ^ key).collect();
        (u8::from(header.is_final) << 7 | u8::from(header.opcode), payload)
    };
    frames.map(unmask).collect()
}

#[test]
fn headers_and_subprotocols_reach_the_server_and_its_choice_reaches_the_handler() {
    let endpoint = Endpoint::new("localhost", "/").and_then(|endpoint| {
        endpoint.header("Authorization", "Bearer a")?.protocol("v1")?.protocol("v2")?.protocol("v1")
    });
    let stage = WebSocket::connect(&endpoint.unwrap());
    let client = RefCell::new(MemoryChannel::new((stage, Echo::default())));
    let choose = |request: &Request, mut response: Response| {
        assert_eq!(request.headers()["authorization"], "Bearer a");
        assert_eq!(request.headers()["sec-websocket-protocol"], "v1, v2");
        response.headers_mut().insert("sec-websocket-protocol", "v2".parse().unwrap());
        Ok(response)
    };
    let mut server = tungstenite::accept_hdr(Socket::new(&client, &[1]), choose).unwrap();
    act(&mut client.borrow_mut(), |cx| {
        let protocol = cx.stage().protocol().unwrap().to_owned();
        cx.write(protocol)
    });
    assert_eq!(server.read().unwrap(), Message::text("v2"));
}

#[test]
fn echoes_and_shared_frames_agree_at_the_edges_of_each_length_form() {
    let client = client();
    let mut server = accept(&client, &[usize::MAX]);
    for length in [0, 1, 125, 126, 65_535, 65_536] {
        let text: String = ('a'..='w').cycle().take(length).collect();
        for (shared, message) in [
            (Frame::text(&text), Message::text(&text)),
            (Frame::binary(text.as_bytes()), Message::binary(text.clone())),
        ] {
            server.send(message.clone()).unwrap();
            assert!(server.read().unwrap() == message, "echo of {length}");
            act(&mut client.borrow_mut(), move |cx| cx.write(&shared));
            assert!(server.read().unwrap() == message, "shared frame of {length}");
        }
    }
}

#[test]
fn no_masking_key_is_repeated_within_or_across_connections() {
    let mut keys = HashSet::new();
    for mut client in [connected(), connected()] {
        client.receive(b"\x81\0\x89\0".repeat(5));
        keys.extend(client.take_output().chunks(6).map(|frame| frame[2..].to_vec()));
    }
    // Chance makes one pair equal in 20 million runs, so one pair is allowed.
    assert!(keys.len() >= 19, "{keys:?}");
}

#[test]
fn a_masked_frame_from_the_server_gets_1002() {
    let mut client = connected();
    client.receive(frame(FIN | TEXT, "hi"));
    assert_eq!(written(&mut client), [(FIN | CLOSE, 1002_u16.to_be_bytes().into())]);
    assert_eq!(failure::<ProtocolError, _>(client), ProtocolError::Masked);
}

#[test]
fn pings_go_between_fragments_and_other_messages_do_not() {
    let mut client = connected();
    act(&mut client, |cx| {
        cx.write(Outbound::text_fragment("a", false))?;
        let shared = Frame::text("x");
        for other in ["x".into(), (&shared).into(), Outbound::binary_fragment("x", true)] {
            let error = cx.write(other).unwrap_err();
            assert_eq!(error.downcast_ref(), Some(&WriteError::InsideMessage));
        }
        cx.write(Outbound::ping(b"p"))?;
        cx.write(Outbound::text_fragment("b", false))?;
        cx.write(Outbound::text_fragment("c", true))?;
        cx.write(b"d")
    });
    let frames = [(TEXT, "a"), (FIN | PING, "p"), (MORE, "b"), (FIN, "c"), (FIN | BINARY, "d")];
    assert_eq!(written(&mut client), frames.map(|(first, text)| (first, text.into())));
}

#[test]
fn an_owned_message_is_written_as_the_one_it_came_from() {
    let client = client();
    let mut server = accept(&client, &[usize::MAX]);
    for (borrowed, expected) in [
        (websocket::Message::Text("é".into()), Message::text("é")),
        (websocket::Message::Binary(b"b".into()), Message::binary("b")),
        (websocket::Message::Pong(b"p"), Message::Pong("p".into())),
        (websocket::Message::Close(Close::new(4000, "bye")), close(4000, "bye")),
    ] {
        let owned = OwnedMessage::from(borrowed);
        act(&mut client.borrow_mut(), |cx| cx.write(owned));
        assert_eq!(server.read().unwrap(), expected);
    }
}

/// Mostly frames that could be valid, since noise alone fails at its first two bytes.
fn rough_frames() -> impl Strategy<Value = Vec<u8>> {
    let first = prop::sample::select(vec![0x00, 0x01, 0x02, 0x80, 0x81, 0x82, 0x88, 0x89, 0x8a]);
    let frame = (first, ".{0,30}")
        .prop_map(|(first, text)| [&[first, text.len() as u8], text.as_bytes()].concat());
    let part = prop_oneof![9 => frame, 1 => prop::collection::vec(any::<u8>(), 0..20)];
    prop::collection::vec(part, 0..8).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_conversation_agrees(
        messages in prop::collection::vec((message(), any::<[u8; 3]>()), 0..5),
        sizes in read_sizes(),
    ) {
        let client = client();
        let mut server = accept(&client, &sizes);
        for (message, ping) in messages {
            server.send(Message::Ping(ping.to_vec().into())).unwrap();
            server.send(message.clone()).unwrap();
            prop_assert_eq!(server.read().unwrap(), Message::Pong(ping.to_vec().into()));
            prop_assert_eq!(server.read().unwrap(), message);
        }
        server.send(close(3000, "done")).unwrap();
        prop_assert_eq!(server.read().unwrap(), close(3000, ""));
    }

    #[test]
    fn fragments_of_either_side_make_one_message(parts in prop::collection::vec(".{0,80}", 1..5)) {
        let (client, server) = (client(), crate::oracle::accepting());
        let whole = [usize::MAX];
        for (ours, mut theirs) in
            [(&client, accept(&client, &whole)), (&server, crate::oracle::connect(&server, &whole))]
        {
            let sent = parts.clone();
            act(&mut ours.borrow_mut(), move |cx| {
                let mut parts = sent.iter().zip((0..sent.len()).rev());
                parts.clone().try_for_each(|(part, left)| {
                    cx.write(Outbound::text_fragment(part, left == 0))
                })?;
                parts.try_for_each(|(part, left)| cx.write(Outbound::binary_fragment(part, left == 0)))
            });
            prop_assert_eq!(theirs.read().unwrap(), Message::text(parts.concat()));
            prop_assert_eq!(theirs.read().unwrap(), Message::binary(parts.concat()));
        }
    }

    #[test]
    fn any_input_has_one_outcome_however_it_is_split(input in rough_frames(), sizes in read_sizes()) {
        let [whole, split] = [&[usize::MAX][..], &sizes].map(|sizes| {
            let mut client = connected();
            receive_split(&mut client, &input, sizes);
            client.receive_eof();
            let reason = client.close_reason().unwrap();
            assert!(!matches!(reason, CloseReason::Panicked));
            (reason.to_string(), written(&mut client))
        });
        prop_assert_eq!(whole, split);
    }
}
