use neap_channel::{CloseReason, MemoryChannel, Pipeline};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

pub(crate) fn seeded() -> Config {
    Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(6455),
        failure_persistence: None,
        ..Config::default()
    }
}

/// The sizes of successive reads, to be repeated until the input is used up.
pub(crate) fn read_sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..4_usize, 1..40_usize, 1..3000_usize], 1..8)
}

pub(crate) fn receive_split<P: Pipeline>(
    channel: &mut MemoryChannel<P>,
    mut bytes: &[u8],
    sizes: &[usize],
) {
    for &size in sizes.iter().cycle() {
        let (piece, rest) = bytes.split_at(size.min(bytes.len()));
        channel.receive(piece);
        bytes = rest;
        if bytes.is_empty() {
            break;
        }
    }
}

pub(crate) fn text_output<P: Pipeline>(channel: &mut MemoryChannel<P>) -> String {
    String::from_utf8(channel.take_output()).unwrap()
}

/// The error for which the server has begun a graceful close.
#[track_caller]
pub(crate) fn failure<E, P>(mut channel: MemoryChannel<P>) -> E
where
    E: std::error::Error + Clone + 'static,
    P: Pipeline,
{
    assert!(channel.is_output_closed(), "the server has not closed");
    channel.receive_eof();
    match channel.close_reason() {
        Some(CloseReason::Error(error)) => error.downcast_ref::<E>().unwrap().clone(),
        other => panic!("closed with {other:?}"),
    }
}
