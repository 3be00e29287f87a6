use bytes::Bytes;
use neap_channel::{CloseReason, Limits, MemoryChannel};
use neap_codec::websocket::{Frame, Outbound, ProtocolError, WebSocket, WriteError};
use proptest::prelude::*;

use crate::peer::*;
use crate::support::{failure, read_sizes, receive_split, seeded};

#[test]
fn the_masked_example_of_the_rfc_is_echoed() {
    let mut server = server();
    server.receive([0x81, 0x85, 0x37, 0xfa, 0x21, 0x3d, 0x7f, 0x9f, 0x4d, 0x51, 0x58]);
    assert_eq!(server.take_output(), b"\x81\x05Hello");
}

#[test]
fn a_ping_between_fragments_is_answered_at_once_and_a_pong_reaches_the_handler() {
    let echo = Echo::default();
    let mut server = MemoryChannel::new((WebSocket::server(), echo.clone()));
    server.receive(
        [frame(TEXT, b"caf\xc3"), frame(FIN | PING, "a"), frame(FIN | PONG, "b")].concat(),
    );
    assert_eq!(server.take_output(), b"\x8a\x01a");
    assert_eq!(echo.notes(), ["active", "pong b"]);
    server.receive([frame(MORE, ""), frame(MORE, b"\xa9"), frame(FIN, "")].concat());
    assert_eq!(server.take_output(), b"\x81\x05caf\xc3\xa9");
}

#[test]
fn each_bad_frame_gets_its_code_after_the_replies_to_what_came_before() {
    use ProtocolError::*;
    let after_text = |next: Vec<u8>| [frame(TEXT, b"a\xe2"), next].concat();
    let mut cases = vec![
        (b"\x81\x00".to_vec(), Unmasked, 1002),
        (b"\x82\xfe\x00\x7d".to_vec(), BadLength, 1002),
        (b"\x89\xfe\x00\x2d".to_vec(), ControlTooLong, 1002),
        (b"\x82\xff\0\0\0\0\0\0\xff\xff".to_vec(), BadLength, 1002),
        (b"\x82\xff\x80\0\0\0\0\0\0\0".to_vec(), BadLength, 1002),
        (frame(FIN, "a"), UnexpectedContinuation, 1002),
        (frame(MORE, "a"), UnexpectedContinuation, 1002),
        (after_text(frame(FIN | TEXT, "a")), ExpectedContinuation, 1002),
        (frame(FIN | CLOSE, [3]), TruncatedCloseCode, 1002),
        (close_frame(1000, b"\xff"), InvalidUtf8, 1007),
        (frame(FIN | TEXT, b"\xed\xa0\x80"), InvalidUtf8, 1007),
        (frame(FIN | TEXT, b"\xe2\x82"), InvalidUtf8, 1007),
        (after_text(frame(FIN, b"\x82")), InvalidUtf8, 1007),
        (header(FIN | BINARY, (1 << 20) + 1), MessageTooLong(1 << 20), 1009),
        (after_text(header(FIN, (1 << 20) - 1)), MessageTooLong(1 << 20), 1009),
        (after_text(header(FIN, usize::MAX >> 1)), MessageTooLong(1 << 20), 1009),
    ];
    cases.extend([0x10, 0x20, 0x40].map(|bit| (frame(FIN | bit | TEXT, ""), ReservedBits, 1002)));
    cases.extend((3..8).chain(11..16).map(|op| (frame(FIN | op, ""), UnknownOpcode(op), 1002)));
    for opcode in [CLOSE, PING, PONG] {
        cases.push((frame(opcode, ""), FragmentedControl, 1002));
        cases.push((header(FIN | opcode, 126), ControlTooLong, 1002));
    }
    for code in [0, 999, 1004, 1005, 1006, 1015, 1016, 2999, 5000, 65_535] {
        cases.push((close_frame(code, ""), BadCloseCode(code), 1002));
    }
    for (bad, error, code) in cases {
        for size in [1, usize::MAX] {
            let mut server = server();
            receive_split(&mut server, &[frame(FIN | TEXT, "ok"), bad.clone()].concat(), &[size]);
            server.receive(frame(FIN | PING, ""));
            assert_eq!(server.take_output(), [b"\x81\x02ok", &*farewell(code)].concat(), "{error}");
            assert_eq!(failure::<ProtocolError, _>(server), error);
        }
    }
}

#[test]
fn bad_text_fails_at_its_first_bad_byte_without_waiting_for_the_rest() {
    // F4 may begin a character, but F4 90 is beyond U+10FFFF.
    let one_frame = frame(FIN | TEXT, b"ok\xf4\x90\x80\x80 and more");
    let fragments = [frame(TEXT, b"ok\xf4"), frame(MORE, b"\x90")].concat();
    for bytes in [&one_frame[..10], &fragments] {
        let (last, start) = bytes.split_last().unwrap();
        let mut server = server();
        server.receive(start);
        assert_eq!(server.take_output(), b"");
        server.receive([*last]);
        assert_eq!(server.take_output(), farewell(1007));
    }
}

#[test]
fn the_size_limit_is_inclusive_spares_control_frames_and_can_be_changed() {
    let mut server = limited_server(2);
    server.receive([frame(BINARY, "a"), frame(FIN | PING, "abc"), frame(FIN, "b")].concat());
    assert_eq!(server.take_output(), b"\x8a\x03abc\x82\x02ab");
    act(&mut server, |cx| {
        cx.stage().set_max_message_bytes(3);
        Ok(())
    });
    server.receive([frame(FIN | BINARY, "abc"), header(FIN | BINARY, 4)].concat());
    assert_eq!(server.take_output(), [b"\x82\x03abc", &*farewell(1009)].concat());
}

#[test]
fn a_raised_limit_admits_a_message_beyond_the_channels_default_buffer() {
    let mut server = limited_server(2 << 20);
    let text = "€".repeat(500_000);
    server.receive(frame(FIN | TEXT, &text));
    assert!(server.take_output()[10..] == *text.as_bytes());
}

#[test]
fn pings_from_a_peer_that_never_reads_end_in_overflow() {
    let limits = Limits::default().max_queued(100_000);
    let mut server = MemoryChannel::with_limits((WebSocket::server(), Echo::default()), limits);
    server.set_window(0);
    server.receive(frame(FIN | PING, [0; 125]).repeat(1000));
    assert!(matches!(server.close_reason(), Some(CloseReason::Overflow)));
}

#[test]
fn each_outgoing_type_is_written_as_its_kind_of_frame() {
    let shared = Frame::text("f");
    assert_eq!(shared.payload(), b"f");
    let mut server = server();
    act(&mut server, move |cx| {
        cx.write("a")?;
        cx.write(String::from("b"))?;
        cx.write(Outbound::text(b"c"))?;
        cx.write(b"d")?;
        cx.write(Bytes::from("e"))?;
        cx.write(&shared)?;
        cx.write(&Frame::binary(b"g"))?;
        cx.write(Outbound::ping(b"h"))
    });
    let frames = b"\x81\x01a\x81\x01b\x81\x01c\x82\x01d\x82\x01e\x81\x01f\x82\x01g\x89\x01h";
    assert_eq!(server.take_output(), frames);
}

#[test]
fn a_frame_that_would_break_the_protocol_is_not_written() {
    for (message, error) in [
        (Outbound::text(b"\xff"), WriteError::InvalidUtf8),
        (Outbound::ping(&[0; 126]), WriteError::ControlTooLong),
    ] {
        let mut server = server();
        act(&mut server, |cx| cx.write(message));
        assert_eq!(server.take_output(), farewell(1011));
        assert_eq!(failure::<WriteError, _>(server), error);
    }
}

/// Mostly frames that could be valid, since noise alone fails at its first two bytes.
fn rough_input() -> impl Strategy<Value = Vec<u8>> {
    let noise = || prop::collection::vec(any::<u8>(), 0..20);
    let first = prop::sample::select(vec![0x00, 0x01, 0x02, 0x80, 0x81, 0x82, 0x88, 0x89, 0x8a]);
    let payload = || prop_oneof![4 => ".{0,60}".prop_map(String::into_bytes), 1 => noise()];
    let fragments = (1..3_u8, payload(), payload())
        .prop_map(|(opcode, start, end)| [frame(opcode, start), frame(FIN, end)].concat());
    let part = prop_oneof![
        5 => (first, payload()).prop_map(|(first, payload)| frame(first, payload)),
        5 => fragments,
        1 => noise(),
    ];
    prop::collection::vec(part, 0..8).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_input_has_one_outcome_however_it_is_split(input in rough_input(), sizes in read_sizes()) {
        let [whole, split] = [&[usize::MAX][..], &sizes].map(|sizes| {
            let mut server = limited_server(200);
            receive_split(&mut server, &input, sizes);
            server.receive_eof();
            let reason = server.close_reason().unwrap();
            let is_the_peers_fault = matches!(reason, CloseReason::Error(e) if e.is::<ProtocolError>());
            assert!(reason.is_orderly() || is_the_peers_fault, "{reason}");
            (reason.to_string(), server.take_output())
        });
        prop_assert_eq!(whole, split);
    }

    #[test]
    fn text_in_pieces_is_judged_as_the_standard_library_does(
        parts in prop::collection::vec(prop_oneof![
            12 => any::<char>().prop_map(|c| c.to_string().into_bytes()),
            1 => (0x80..=0xff_u8).prop_map(|byte| vec![byte]),
        ], 1..25),
        fragment in 1..9_usize,
    ) {
        let text = parts.concat();
        let mut server = server();
        server.receive(frame(TEXT, ""));
        text.chunks(fragment).for_each(|piece| server.receive(frame(MORE, piece)));
        server.receive(frame(FIN, ""));
        let expected = match str::from_utf8(&text) {
            Ok(_) => [&[FIN | TEXT, text.len() as u8], &*text].concat(),
            Err(_) => farewell(1007),
        };
        prop_assert_eq!(server.take_output(), expected);
    }
}
