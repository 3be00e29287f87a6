use std::time::Duration;

use neap_channel::{MemoryChannel, Raw};
use neap_codec::throttle::Throttle;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::Echo;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_flood_waits_in_the_socket_and_comes_at_the_rate() {
    let mut channel = MemoryChannel::new((Throttle::new(100_000).burst(10_000), Raw, Echo));
    channel.receive(vec![0; 4_000_000]);
    assert_eq!(channel.take_output().len(), 10_000);
    assert_eq!(channel.unread(), 4_000_000 - 64 * 1024);
    channel.advance(10 * SECOND);
    // Bytes are let in a twentieth of a second at a time.
    assert!((995_000..=1_000_000).contains(&channel.take_output().len()));
    assert!(channel.writes() < 250, "{} wake-ups in ten seconds", channel.writes());
}

#[test]
fn a_peer_within_its_rate_is_not_delayed_and_sets_no_timer() {
    let mut channel = MemoryChannel::new((Throttle::new(5), Raw, Echo));
    for _ in 0..10 {
        channel.receive("hello");
        assert_eq!((channel.take_output(), channel.deadline()), (b"hello".into(), None));
        channel.advance(SECOND);
    }
}

#[test]
fn a_quiet_time_saves_up_one_burst_at_most() {
    let mut channel = MemoryChannel::new((Throttle::new(100).burst(300), Raw, Echo));
    channel.receive([0; 300]);
    channel.advance(1000 * SECOND);
    channel.receive([0; 1000]);
    assert_eq!(channel.take_output().len(), 600);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_byte_arrives_before_the_eof_and_none_too_early(
        rate in 1..500_u32,
        burst in 0..500_u32,
        packets in prop::collection::vec("[a-z]{1,200}", 1..6),
    ) {
        let mut channel = MemoryChannel::new((Throttle::new(rate).burst(burst), Raw, Echo));
        packets.iter().for_each(|packet| channel.receive(packet));
        channel.receive_eof();
        let (sent, mut output) = (packets.concat(), Vec::new());
        for seconds in 0..=sent.len() as u32 / rate + 1 {
            output.extend(channel.take_output());
            prop_assert!(output.len() as u32 <= burst.max(1) + seconds * rate);
            channel.advance(SECOND);
        }
        prop_assert_eq!(output, sent.as_bytes());
        prop_assert_eq!(channel.close_reason().unwrap().label(), "peer");
    }
}
