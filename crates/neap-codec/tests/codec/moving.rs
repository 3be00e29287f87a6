//! A hand-over may come at any byte.

use std::time::Instant;

use neap_channel::{Context, Handler, MemoryChannel, Result};
use neap_codec::proxy::Proxy;
use neap_codec::websocket::{Message, WebSocket};
use proptest::prelude::*;

use crate::peer::{BINARY, FIN, MORE, PING, TEXT, frame};
use crate::support::seeded;

const OPENING: &str = "PROXY TCP4 192.0.2.1 192.0.2.2 7 80\r\n\
    GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

/// Greets once, and echoes each message behind its number and the peer's address.
struct Counter(u8);

impl Handler for Counter {
    type Stage = WebSocket;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        cx.write("hello")
    }

    fn read(&mut self, cx: &mut Context<Self>, message: Message) -> Result {
        self.0 += 1;
        cx.write(format!("{} {:?}", self.0, cx.peer_addr()))?;
        cx.write(message)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(vec![self.0])
    }
}

fn pipeline(count: u8) -> (Proxy, WebSocket, Counter) {
    (Proxy::server(), WebSocket::accept(), Counter(count))
}

/// The output, with a hand-over after each piece, and a peer that takes only `window` until the end.
fn run<'a>(pieces: impl Iterator<Item = &'a [u8]>, window: usize) -> Vec<u8> {
    let mut channel = MemoryChannel::new(pipeline(0));
    channel.set_window(window);
    for piece in pieces {
        channel.receive(piece);
        channel = channel.hand_over(|state| Ok(pipeline(state[0]))).unwrap();
    }
    channel.set_window(None);
    channel.take_output()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_peer_cannot_tell_where_it_was_handed_over(
        text in "\\PC{0,100}",
        cut: prop::sample::Index,
        bytes: Vec<u8>,
        size in 1..40_usize,
        window in 0..400_usize,
    ) {
        let (first, second) = text.as_bytes().split_at(cut.index(text.len() + 1));
        let frames = [frame(TEXT, first), frame(FIN | PING, "?"), frame(FIN | MORE, second), frame(FIN | BINARY, &bytes)];
        let input = [OPENING.as_bytes(), &frames.concat()].concat();
        let mut whole = MemoryChannel::new(pipeline(0));
        whole.receive(&input);
        let expected = whole.take_output();
        prop_assert!(expected.ends_with(&bytes) && !whole.is_output_closed());
        prop_assert_eq!(run(input.chunks(size), window), expected);
    }

    #[test]
    fn any_state_is_imported_or_refused(mut state: Vec<u8>) {
        state.insert(0, 1);
        let _ = neap_channel::Stage::import(&mut WebSocket::server(), &state);
    }
}

#[test]
fn a_pipeline_with_other_stages_is_refused() {
    let channel = MemoryChannel::new(pipeline(0));
    let error = channel.hand_over(|_| Ok((WebSocket::accept(), Counter(0)))).unwrap_err();
    assert!(error.to_string().contains("does not have the stages"), "{error}");
}

#[test]
fn a_connection_that_is_closing_stays() {
    let mut channel = MemoryChannel::new(pipeline(0));
    channel.receive(OPENING);
    channel.drain();
    channel.hand_over(|_| Ok(pipeline(0))).unwrap_err();
}
