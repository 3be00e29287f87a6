//! What the stage allocates, counted on the test's own thread.

use allocation_counter::measure;
use neap_channel::{Context, Handler, MemoryChannel, Result};
use neap_codec::websocket::{Message, ProtocolError, WebSocket};

use crate::peer::*;
use crate::support::failure;

struct Discard;

impl Handler for Discard {
    type Stage = WebSocket;
    type Event = ();

    fn read(&mut self, _: &mut Context<Self>, _: Message) -> Result {
        Ok(())
    }
}

/// A server whose pretend socket has already grown its buffers.
fn warm_server(max: usize) -> MemoryChannel<(WebSocket, Discard)> {
    let mut server = MemoryChannel::new((WebSocket::server().max_message_bytes(max), Discard));
    server.receive(frame(FIN | PONG, [0; 100]).repeat(100));
    server
}

#[test]
fn whole_messages_allocate_nothing() {
    let input = [frame(FIN | TEXT, "é".repeat(100)), frame(FIN | BINARY, [7; 1000])].concat();
    let mut server = warm_server(1000);
    assert_eq!(measure(|| server.receive(&input)).count_total, 0);
    assert!(!server.is_output_closed());
}

#[test]
fn a_header_alone_reserves_nothing_for_the_length_it_claims() {
    let input = header(FIN | BINARY, 1 << 20);
    let mut server = warm_server(1 << 20);
    assert!(measure(|| server.receive(&input)).bytes_max < 256);
}

#[test]
fn fragments_take_no_more_than_the_limit_and_only_meanwhile() {
    for opcode in [TEXT, BINARY] {
        let (first, next, last) = (frame(opcode, ""), frame(MORE, [b'a'; 100]), frame(FIN, ""));
        let mut server = warm_server(70_000);
        let filling = measure(|| {
            server.receive(&first);
            (0..700).for_each(|_| server.receive(&next));
        });
        assert!((70_000..70_256).contains(&filling.bytes_current), "{filling:?}");
        assert!(filling.count_total < 20, "growth is not geometric: {filling:?}");
        assert_eq!(measure(|| server.receive(&last)).bytes_current, -filling.bytes_current);
    }
}

#[test]
fn a_frame_that_arrives_byte_by_byte_is_copied_a_bounded_number_of_times() {
    const LENGTH: u16 = 20_000;
    let text = "é".repeat(usize::from(LENGTH) / 2);
    let unmasked = [&[FIN | TEXT, 126], &LENGTH.to_be_bytes(), text.as_bytes()].concat();
    for (mut peer, input) in [(server(), frame(FIN | TEXT, &text)), (connected(), unmasked)] {
        let work = measure(|| input.chunks(1).for_each(|byte| peer.receive(byte)));
        assert!(peer.take_output().len() > text.len());
        assert!(work.count_total < 50 && work.bytes_total < 8 * u64::from(LENGTH), "{work:?}");
    }
}

#[test]
fn a_client_refuses_an_oversized_length_from_its_header() {
    let mut client = connected();
    let input = [&[FIN | BINARY, 127][..], &(1_u64 << 40).to_be_bytes()].concat();
    assert!(measure(|| client.receive(&input)).bytes_max < 4096);
    assert_eq!(failure::<ProtocolError, _>(client), ProtocolError::MessageTooLong(1 << 20));
}
