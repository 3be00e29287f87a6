use std::iter;

use neap_channel::{Context, Handler, MemoryChannel, Raw, Result};
use neap_codec::tls::TlsError;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

/// What TLS 1.3 adds to each record: a header, a content type and a tag.
const OVERHEAD: usize = 5 + 1 + 16;

/// The length of the plain text in each of some TLS 1.3 records.
fn text_lengths(mut records: &[u8]) -> Vec<usize> {
    let next = || {
        let length = 5 + usize::from(u16::from_be_bytes([*records.get(3)?, records[4]]));
        records = &records[length..];
        Some(length - OVERHEAD)
    };
    iter::from_fn(next).collect()
}

#[test]
fn the_small_writes_of_a_round_share_a_record() {
    for acceptor in acceptors() {
        let (_, mut server) = Peer::with(acceptor.accept(), VERSIONS[1]);
        server.act(|cx| (0..100).for_each(|_| cx.write("0123456789").unwrap()));
        assert_eq!(text_lengths(&server.channel.take_output()), [1000]);
    }
}

#[test]
fn a_header_and_a_large_body_fill_their_records() {
    for acceptor in acceptors() {
        let (_, mut server) = Peer::with(acceptor.accept(), VERSIONS[1]);
        server.act(|cx| [4, 40_000, 2].into_iter().for_each(|n| cx.write(pattern(n)).unwrap()));
        assert_eq!(text_lengths(&server.channel.take_output()), [16_384, 16_384, 7238]);
    }
}

#[test]
fn the_water_marks_see_encrypted_output_within_the_round() {
    for acceptor in acceptors() {
        let (mut peer, mut server) = Peer::with(acceptor.accept(), VERSIONS[1]);
        server.channel.set_window(0);
        server.act(|cx| {
            let count = (0..1000).take_while(|_| cx.write(&[7; 1024]).is_ok() && cx.is_writable());
            assert!(count.count() <= 64 + 16);
        });
        let queued = server.channel.queued();
        server.channel.set_window(None);
        let records = server.channel.take_output();
        assert_eq!(records.len(), queued);
        assert_eq!(peer.decrypt(&records).unwrap(), [7; 64 * 1024]);
    }
}

struct Echo;

impl Handler for Echo {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }
}

#[test]
fn a_large_write_is_not_buffered_twice() {
    for acceptor in acceptors() {
        let (_, mut server) = Peer::with(acceptor.accept(), VERSIONS[1]);
        server.channel.set_window(0);
        let body = pattern(4 << 20);
        let usage = allocation_counter::measure(|| server.write(body));
        assert!(server.channel.queued() > 4 << 20);
        assert!(usage.bytes_max < (4 << 20) + 256 * 1024, "{usage:?}");
    }
}

#[test]
fn an_idle_connection_keeps_no_buffer_of_its_traffic() {
    for acceptor in acceptors() {
        // What dropping the pipeline frees is what it held.
        let held_after = |length| {
            let mut server = MemoryChannel::new((acceptor.accept(), Raw, Echo));
            let mut peer = Peer::client(VERSIONS[1]);
            peer.shake_hands(&mut server);
            // The pretend socket and the batch grow too, so that happens here in either case.
            for length in [60_000, 1, length] {
                server.receive(peer.encrypt(&pattern(length)));
                assert!(peer.decrypt(&server.take_output()).unwrap() == pattern(length));
            }
            -allocation_counter::measure(|| drop(server)).bytes_current
        };
        let (small, large) = (held_after(1), held_after(16_000));
        assert!(
            large < small + 256,
            "{small} bytes after a small message, {large} after a large one"
        );
    }
}

fn receive_split(end: &mut End, mut bytes: &[u8], sizes: &[usize]) {
    for &size in sizes.iter().cycle() {
        let Some(piece) = bytes.split_off(..size) else { return end.channel.receive(bytes) };
        end.channel.receive(piece);
    }
}

fn read_sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..4_usize, 1..200_usize, 1..30_000_usize], 1..6)
}

fn write_sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![4 => 0..300_usize, 1 => 16_380..16_390_usize, 1 => 0..40_000_usize], 0..6)
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(8446),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn input_does_not_depend_on_how_it_was_split(
        version in 0..2_usize, kind in 0..2_usize, writes in write_sizes(), reads in read_sizes(),
    ) {
        let mut peer = Peer::client(VERSIONS[version]);
        let mut server = End::new(acceptors()[kind].detect().require_close_notify());
        while peer.0.is_handshaking() {
            prop_assert!(peer.0.wants_write(), "the handshake is stuck");
            receive_split(&mut server, &peer.output(), &reads);
            peer.decrypt(&server.channel.take_output()).unwrap();
        }
        // In TLS 1.3 the end of the handshake travels with these.
        let texts: Vec<_> = writes.into_iter().map(pattern).collect();
        let mut records: Vec<_> = texts.iter().flat_map(|text| peer.encrypt(text)).collect();
        records.extend(peer.close_notify());
        receive_split(&mut server, &records, &reads);
        prop_assert!(server.bytes() == texts.concat());
        prop_assert!(server.seen.borrow().has_ended);
    }

    #[test]
    fn what_one_end_writes_the_other_reads(writes in write_sizes(), reads in read_sizes()) {
        let (mut client, mut server) = join(client(), acceptor().accept());
        let texts: Vec<_> = writes.into_iter().map(pattern).collect();
        let expected = texts.concat();
        server.act(|cx| texts.into_iter().for_each(|text| cx.write(text).unwrap()));
        receive_split(&mut client, &server.channel.take_output(), &reads);
        prop_assert!(client.bytes() == expected);
    }

    #[test]
    fn arbitrary_records_reach_no_handler_and_cause_no_panic_and_no_growth(
        records in vec((19..25_u8, vec(any::<u8>(), 0..300)), 0..5),
        noise in vec(any::<u8>(), 5..2000),
        reads in read_sizes(),
    ) {
        let framed = records.into_iter().flat_map(|(kind, body)| {
            [&[kind, 3, 3][..], &(body.len() as u16).to_be_bytes(), &body].concat()
        });
        let bytes: Vec<_> = framed.chain(noise).collect();
        let (_, open_server) = join(client(), acceptor().accept().require_close_notify());
        for mut end in [End::new(acceptor().accept()), End::new(client()), open_server] {
            let usage = allocation_counter::measure(|| receive_split(&mut end, &bytes, &reads));
            prop_assert!(usage.bytes_max < 64 * 1024);
            prop_assert!(end.bytes().is_empty());
            let failure = end.failure();
            prop_assert!(matches!(
                failure,
                TlsError::Protocol(_) | TlsError::Interrupted | TlsError::Truncated
            ));
        }
    }
}
