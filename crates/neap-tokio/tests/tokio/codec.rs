use bytes::Bytes;
use neap::{Context, Handler, MemoryChannel, Result};
use neap_tokio::TokioCodec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio_util::codec::{LengthDelimitedCodec, LinesCodec};

struct EchoLines;

impl Handler for EchoLines {
    type Stage = TokioCodec<LinesCodec, String>;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, line: String) -> Result {
        // Each line pauses reading, while the next ones are in the stage already.
        cx.wait(async {});
        cx.write(line)
    }
}

struct EchoFrames;

impl Handler for EchoFrames {
    type Stage = TokioCodec<LengthDelimitedCodec, Bytes>;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, frame: bytes::BytesMut) -> Result {
        cx.write(frame)
    }
}

#[test]
fn buffered_lines_follow_a_pause_and_the_last_comes_with_the_eof() {
    let mut channel = MemoryChannel::new((TokioCodec::new(LinesCodec::new()), EchoLines));
    channel.receive("a\nb\nc\nunfinished");
    assert_eq!(channel.take_output(), b"a\nb\nc\n");
    channel.receive_eof();
    assert_eq!(channel.take_output(), b"unfinished\n");
    assert_eq!(channel.close_reason().unwrap().label(), "peer");
}

#[test]
fn a_codec_without_a_limit_gets_one() {
    let stage = TokioCodec::new(LinesCodec::new()).max_message(4);
    let mut channel = MemoryChannel::new((stage, EchoLines));
    channel.receive("abcd");
    assert!(channel.closing_reason().is_none());
    channel.receive("e");
    let reason = channel.closing_reason().unwrap().to_string();
    assert_eq!(reason, "error: an unfinished message is longer than 4 bytes");
}

#[test]
fn the_codecs_error_closes_the_connection_after_the_earlier_replies() {
    let mut channel =
        MemoryChannel::new((TokioCodec::new(LinesCodec::new_with_max_length(3)), EchoLines));
    channel.receive("a\ntoo long\nb\n");
    assert_eq!(channel.take_output(), b"a\n");
    assert_eq!(channel.closing_reason().unwrap().to_string(), "error: max line length exceeded");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn frames_come_back_however_they_are_cut(
        frames in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 0..20),
        piece in 1..100_usize,
    ) {
        let framed = |body: &Vec<u8>| [&(body.len() as u32).to_be_bytes(), &body[..]].concat();
        let stream: Vec<_> = frames.iter().flat_map(framed).collect();
        let mut channel = MemoryChannel::new((TokioCodec::new(LengthDelimitedCodec::new()), EchoFrames));
        stream.chunks(piece).for_each(|piece| channel.receive(piece));
        prop_assert_eq!(channel.take_output(), stream);
    }
}
