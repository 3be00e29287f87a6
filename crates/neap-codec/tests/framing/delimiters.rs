//! The codecs that search for a frame's end.

use neap_codec::framing::FrameError::*;
use neap_codec::framing::{Delimited, Lines};

use crate::rig::*;

#[test]
fn lines_end_in_lf_or_crlf_and_an_unfinished_one_is_dropped() {
    let input = "é\r\n\nb\rc\nrest";
    assert_eq!(decode(&Lines::new(9), input), [ok("é"), ok(""), ok("b\rc")]);
    assert_eq!(decode(&Lines::new(9).keep_ending(), input), [ok("é\r\n"), ok("\n"), ok("b\rc\n")]);
}

#[test]
fn a_line_of_exactly_the_maximum_passes_when_cut_between_cr_and_lf() {
    assert_eq!(decode(&Lines::new(3), "abc\r\nabcd\nx\n"), [ok("abc"), Err(TooLong(3)), ok("x")]);
}

#[test]
fn a_line_that_is_not_utf8_is_skipped() {
    assert_eq!(decode(&Lines::new(9), b"caf\xE9\nnext\n"), [Err(InvalidUtf8), ok("next")]);
}

#[test]
fn fail_fast_decides_when_a_long_frame_is_reported() {
    fn errors_by_read(codec: impl Framing) -> [usize; 3] {
        let mut rig = Rig::new(codec);
        let errors = ["abcd", "efgh", "\n"].map(|bytes| rig.receive(bytes).len());
        assert_eq!(rig.receive("ok\n"), [ok("ok")]);
        errors
    }
    assert_eq!(errors_by_read(Lines::new(3)), [0, 0, 1]);
    assert_eq!(errors_by_read(Lines::new(3).fail_fast(true)), [1, 0, 0]);
    assert_eq!(errors_by_read(Delimited::new(3, ["\n"])), [1, 0, 0]);
    assert_eq!(errors_by_read(Delimited::new(3, ["\n"]).fail_fast(false)), [0, 0, 1]);
}

#[test]
fn outgoing_lines_get_one_ending() {
    assert_eq!(encode(&Lines::new(3), "abc"), ok("abc\n"));
    assert_eq!(encode(&Lines::new(3), "ab\r"), ok("ab\r\r\n"));
    assert_eq!(encode(&Lines::new(3).crlf(), "abc"), ok("abc\r\n"));
    assert_eq!(encode(&Lines::new(3).keep_ending(), "abc\r\n"), ok("abc\r\n"));
}

#[test]
fn a_line_that_could_not_be_read_back_is_not_written() {
    assert_eq!(encode(&Lines::new(3), "abcd"), Err(TooLong(3)));
    assert_eq!(encode(&Lines::new(3), "a\n"), Err(ContainsDelimiter));
    assert_eq!(encode(&Lines::new(3).keep_ending(), "a\nb\n"), Err(ContainsDelimiter));
    assert_eq!(encode(&Lines::new(3), [0xFF]), Err(InvalidUtf8));
}

#[test]
fn the_earliest_delimiter_wins_and_then_the_first_listed() {
    let frames = |list: [&str; 2], bytes| decode(&Delimited::new(9, list).keep_delimiter(), bytes);
    assert_eq!(frames(["b", "abc"], "1abc2ab"), [ok("1abc"), ok("2ab")]);
    assert_eq!(frames(["--", "-"], "1--2-"), [ok("1--"), ok("2-")]);
    assert_eq!(frames(["-", "--"], "1--2-"), [ok("1-"), ok("-"), ok("2-")]);
}

#[test]
fn a_delimiter_cut_in_two_still_ends_a_skipped_frame() {
    let mut rig = Rig::new(Delimited::new(3, ["<>"]));
    assert_eq!(rig.receive("too long<"), [Err(TooLong(3))]);
    assert_eq!(rig.receive(">ok<>"), [ok("ok")]);
}

#[test]
fn a_frame_that_its_delimiter_would_cut_is_not_written() {
    let codec = Delimited::new(9, ["--", ";"]);
    assert_eq!(encode(&codec, "a-b"), ok("a-b--"));
    assert_eq!(encode(&codec, "a;b"), Err(ContainsDelimiter));
    assert_eq!(encode(&codec, "ab-"), Err(ContainsDelimiter));
    assert_eq!(encode(&Delimited::new(9, ["\r\n"]), "a\r"), ok("a\r\r\n"));
}
