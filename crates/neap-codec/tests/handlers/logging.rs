use std::io::{Read, Seek};
use std::sync::Arc;

use neap_channel::{ByteStage, CloseReason, MemoryChannel, Pipeline, Raw};
use neap_codec::logging::Logging;
use tracing::Level;

use crate::Echo;

/// The lines that `act` logs, without the fields that all of them have.
fn logged(level: Level, act: impl FnOnce()) -> Vec<String> {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let format = tracing_subscriber::fmt().without_time().with_ansi(false).with_target(false);
    let subscriber = format.with_max_level(level).with_writer(file.clone()).finish();
    tracing::subscriber::with_default(subscriber, act);
    let (mut file, mut text) = (&*file, String::new());
    file.rewind().unwrap();
    file.read_to_string(&mut text).unwrap();
    text.lines().map(|line| line.replace(r#" name="test" peer=127.0.0.1:50000"#, "")).collect()
}

fn converse(stage: impl ByteStage, packets: &[&[u8]]) {
    let mut channel = MemoryChannel::new((stage, Raw, Echo));
    packets.iter().for_each(|packet| channel.receive(packet));
    channel.receive_eof();
}

#[test]
fn by_default_sizes_are_logged_and_nothing_that_the_peer_said() {
    let lines = logged(Level::TRACE, || converse(Logging::new("test"), &[b"secret", b"!secret"]));
    let expected = [
        "DEBUG open",
        "TRACE read bytes=6",
        "TRACE write bytes=6",
        "TRACE read bytes=7",
        r#"DEBUG closed reason="error""#,
    ];
    assert_eq!(lines, expected);
}

#[test]
fn contents_are_escaped_and_cut_short() {
    let stage = Logging::new("test").contents(10);
    let lines = logged(Level::TRACE, || converse(stage, &[b"\r\n\x1b\xff\"", b"!\n3456789abc"]));
    let expected = [
        r#"TRACE read bytes=5 contents="\r\n\x1b\xff\"""#,
        r#"TRACE write bytes=5 contents="\r\n\x1b\xff\"""#,
        r#"TRACE read bytes=12 contents="!\n3456789a"..."#,
        r#"DEBUG closed reason="error" contents="error: !\n3"..."#,
    ];
    assert_eq!(lines[1..], expected);
}

#[test]
fn an_abort_is_logged_through_an_option_and_a_box() {
    let lines = logged(Level::DEBUG, || {
        let mut channel = MemoryChannel::new((Some(Logging::new("test").boxed()), Raw, Echo));
        channel.receive("hello");
        assert_eq!(channel.take_output(), b"hello");
        channel.abort(CloseReason::Forced);
    });
    assert_eq!(lines, ["DEBUG open", r#"DEBUG closed reason="forced""#]);
}

#[test]
fn a_disabled_level_allocates_nothing() {
    fn allocations(pipeline: impl Pipeline) -> u64 {
        let mut channel = MemoryChannel::new(pipeline);
        let counted = allocation_counter::measure(|| {
            channel.receive("hello");
            channel.receive("!");
            channel.receive_eof();
        });
        counted.count_total
    }
    let lines = logged(Level::INFO, || {
        assert_eq!(allocations((Logging::new("test").contents(64), Raw, Echo)), allocations(Echo));
    });
    assert!(lines.is_empty());
}
