//! tungstenite's client writes what the stage reads, and reads what it writes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read, Write};

use neap_channel::MemoryChannel;
use neap_codec::websocket::{Frame, WebSocket};
use proptest::prelude::*;
use tungstenite::Message;
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::Frame as Fragment;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::peer::{Echo, Peer, act};
use crate::support::{read_sizes, receive_split, seeded};

pub(crate) struct Socket<'a> {
    peer: &'a RefCell<Peer>,
    sizes: &'a [usize],
    unread: VecDeque<u8>,
}

impl<'a> Socket<'a> {
    /// A socket to `peer`, which gets its input in reads of these `sizes`.
    pub(crate) fn new(peer: &'a RefCell<Peer>, sizes: &'a [usize]) -> Self {
        Self { peer, sizes, unread: VecDeque::new() }
    }
}

impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.unread.extend(self.peer.borrow_mut().take_output());
        self.unread.read(buffer)
    }
}

impl Write for Socket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        receive_split(&mut self.peer.borrow_mut(), bytes, self.sizes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn accepting() -> RefCell<Peer> {
    RefCell::new(MemoryChannel::new((WebSocket::accept(), Echo::default())))
}

pub(crate) fn connect<'a>(
    server: &'a RefCell<Peer>,
    sizes: &'a [usize],
) -> tungstenite::WebSocket<Socket<'a>> {
    tungstenite::client("ws://localhost/chat?room=1", Socket::new(server, sizes)).unwrap().0
}

#[test]
fn lengths_at_the_edges_of_each_form_agree() {
    let server = accepting();
    let mut client = connect(&server, &[usize::MAX]);
    for length in [0, 1, 125, 126, 127, 65_535, 65_536] {
        let bytes: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
        let message = Message::binary(bytes.clone());
        client.send(message.clone()).unwrap();
        assert!(client.read().unwrap() == message, "echo of {length}");

        let shared = Frame::binary(&bytes);
        assert!(shared.payload() == bytes);
        act(&mut server.borrow_mut(), move |cx| cx.write(&shared));
        assert!(client.read().unwrap() == message, "shared frame of {length}");
    }
}

pub(crate) fn message() -> impl Strategy<Value = Message> {
    prop_oneof![
        ".{0,150}".prop_map(Message::text),
        prop::collection::vec(any::<u8>(), 0..300).prop_map(Message::binary),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_conversation_in_fragments_agrees(
        messages in prop::collection::vec((message(), 1..400_usize, any::<[u8; 3]>()), 0..5),
        sizes in read_sizes(),
        code in 3000..5000_u16,
    ) {
        let server = accepting();
        let mut client = connect(&server, &sizes);
        for (message, fragment_size, ping) in messages {
            let mut kind = if message.is_text() { Data::Text } else { Data::Binary };
            let mut rest = message.clone().into_data();
            loop {
                let piece = rest.split_to(fragment_size.min(rest.len()));
                let fragment = Fragment::message(piece, OpCode::Data(kind), rest.is_empty());
                client.send(Message::Frame(fragment)).unwrap();
                if rest.is_empty() {
                    break;
                }
                kind = Data::Continue;
                client.send(Message::Ping(ping.to_vec().into())).unwrap();
                prop_assert_eq!(client.read().unwrap(), Message::Pong(ping.to_vec().into()));
            }
            prop_assert_eq!(client.read().unwrap(), message);
        }
        let close = |reason: &str| Some(CloseFrame { code: code.into(), reason: reason.into() });
        client.close(close("done")).unwrap();
        prop_assert_eq!(client.read().unwrap(), Message::Close(close("")));
    }
}
