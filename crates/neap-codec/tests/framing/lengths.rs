//! The codecs that know a frame's length before its end.

use std::panic::catch_unwind;

use neap_codec::framing::FrameError::*;
use neap_codec::framing::{Delimited, FixedLength, LengthField, Lines, Varint};

use crate::rig::*;

#[test]
fn each_layout_of_a_length_field_is_written_and_read() {
    let plain = || LengthField::new(100);
    let layouts: [(_, &[u8]); 8] = [
        (plain(), b"\0\0\0\x02hi"),
        (plain().little_endian(), b"\x02\0\0\0hi"),
        (plain().width(1), b"\x02hi"),
        (plain().width(2).adjustment(-2), b"\0\x04hi"),
        (plain().width(2).adjustment(1), b"\0\x01hi"),
        (plain().width(3).adjustment(-256), b"\0\x01\x02hi"),
        (plain().width(3).adjustment(-256).little_endian(), b"\x02\x01\0hi"),
        (plain().width(8), b"\0\0\0\0\0\0\0\x02hi"),
    ];
    for (codec, bytes) in layouts {
        assert_eq!(encode(&codec, "hi"), ok(bytes), "{codec:?}");
        assert_eq!(decode(&codec, bytes), [ok("hi")], "{codec:?}");
    }
}

#[test]
fn a_length_field_can_sit_inside_a_header() {
    let (codec, bytes) =
        (LengthField::new(9).offset(1).width(2).adjustment(1), b"\xCA\0\x02\xFEhi");
    assert_eq!(encode(&codec, b"\xCA\xFEhi"), ok(bytes));
    assert_eq!(decode(&codec, bytes), [ok(b"\xFEhi")]);
    assert_eq!(decode(&codec.clone().strip(4), bytes), [ok("hi")]);
    assert_eq!(decode(&codec.strip(0), bytes), [ok(bytes)]);
}

#[test]
fn the_maximum_includes_a_length_field_but_not_a_varint() {
    let field = LengthField::new(4).width(1);
    assert_eq!(decode(&field, "\x03abc\x04abcd\0"), [ok("abc"), Err(TooLong(4)), ok("")]);
    assert_eq!([encode(&field, "abc"), encode(&field, "abcd")], [ok("\x03abc"), Err(TooLong(4))]);
    let varint = Varint::new(3);
    assert_eq!(decode(&varint, "\x03abc\x04abcd\0"), [ok("abc"), Err(TooLong(3)), ok("")]);
    assert_eq!([encode(&varint, "abc"), encode(&varint, "abcd")], [ok("\x03abc"), Err(TooLong(3))]);
}

#[test]
fn a_long_frame_cut_across_reads_gives_one_error_and_then_the_next_frame() {
    let bytes = [&b"\0\0\0\x20"[..], &[7; 32], b"\0\0\0\x01a"].concat();
    let mut rig = Rig::new(LengthField::new(16));
    assert_eq!(rig.receive(&bytes[..14]), [Err(TooLong(16))]);
    assert_eq!(rig.receive(&bytes[14..]), [ok("a")]);
}

#[test]
fn an_oversized_length_is_refused_from_its_header() {
    assert_eq!(Rig::new(LengthField::new(16)).receive([0xFF; 4]), [Err(TooLong(16))]);
    assert_eq!(Rig::new(Varint::new(16)).receive(b"\xFF\xFF\xFF\xFF\x07"), [Err(TooLong(16))]);
}

#[test]
fn without_fail_fast_the_error_follows_the_last_skipped_byte() {
    fn check(mut rig: Rig<impl Framing>) {
        assert_eq!(rig.receive("\x061234\x01"), []);
        assert_eq!(rig.receive("6"), [Err(TooLong(4))]);
        assert_eq!(rig.receive("\x01a"), [ok("a")]);
    }
    check(Rig::new(LengthField::new(4).width(1).fail_fast(false)));
    check(Rig::new(Varint::new(4).fail_fast(false)));
}

#[test]
fn a_frame_too_long_to_skip_closes_the_connection() {
    let mut rig = Rig::new(LengthField::new(16).width(8).fail_fast(false));
    assert_eq!(rig.receive((1_u64 << 32).to_be_bytes()), [Err(TooLong(16))]);
    assert!(rig.channel.is_output_closed());
}

#[test]
fn a_negative_length_costs_only_its_header() {
    let counts_itself = LengthField::new(16).width(2).adjustment(-2);
    assert_eq!(decode(&counts_itself, "\0\x01\0\x03a"), [Err(NegativeLength), ok("a")]);
    let bytes = [i64::MIN.to_be_bytes(), [0; 8]].concat();
    assert_eq!(decode(&LengthField::new(16).width(8), bytes), [Err(NegativeLength), ok("")]);
}

#[test]
fn a_frame_shorter_than_the_bytes_to_strip_does_not_harm_the_next() {
    let codec = LengthField::new(16).width(1).strip(3);
    assert_eq!(decode(&codec, "\x01a\x03abc"), [Err(TooShort(3)), ok("c")]);
}

#[test]
fn a_frame_that_its_header_cannot_describe_is_not_written() {
    let codec = || LengthField::new(1000).width(1);
    assert_eq!(encode(&codec(), [0; 255]).unwrap()[0], 255);
    assert_eq!(encode(&codec(), [0; 256]), Err(LengthDoesNotFit(1)));
    assert_eq!(encode(&codec().adjustment(3), "ab"), Err(LengthDoesNotFit(1)));
    assert_eq!(encode(&codec().offset(3), "ab"), Err(TooShort(4)));
    assert_eq!(encode(&codec().strip(4), "ab"), Err(TooShort(4)));
}

#[test]
fn a_varint_has_its_low_bits_first() {
    let codec = Varint::new(1 << 20);
    let prefixes: [(_, &[u8]); 4] =
        [(127, b"\x7F"), (128, b"\x80\x01"), (300, b"\xAC\x02"), (16_384, b"\x80\x80\x01")];
    for (length, prefix) in prefixes {
        let body = vec![9; length];
        let bytes = [prefix, &body].concat();
        assert_eq!(encode(&codec, &body), ok(&bytes));
        assert_eq!(decode(&codec, bytes), [Ok(body)]);
    }
}

#[test]
fn four_continuing_varint_bytes_wait_for_the_fifth() {
    for (fifth, outcome) in [(0, ok("a")), (0x08, Err(BadVarint)), (0x80, Err(BadVarint))] {
        let mut rig = Rig::new(Varint::new(1));
        assert_eq!(rig.receive(b"\x81\x80\x80\x80"), []);
        assert_eq!(rig.receive([fifth, b'a']), [outcome]);
        assert_eq!(rig.channel.is_output_closed(), fifth != 0);
    }
}

#[test]
fn fixed_frames_have_exactly_their_length() {
    let codec = FixedLength::new(2);
    assert_eq!(decode(&codec, "abcde"), [ok("ab"), ok("cd")]);
    let written = ["a", "ab", "abc"].map(|frame| encode(&codec, frame));
    assert_eq!(written, [Err(TooShort(2)), ok("ab"), Err(TooLong(2))]);
}

#[test]
fn a_handler_can_change_the_maximum_in_the_middle_of_a_frame() {
    fn after<C: Framing>(codec: C, change: fn(&mut C), [head, rest]: [&str; 2]) -> Vec<Outcome> {
        let mut rig = Rig::new(codec);
        assert_eq!(rig.receive(head), []);
        rig.order(Order::Change(change));
        rig.receive(rest)
    }
    let (counted, ended) = (["\x06abcd", "ef\x01g"], ["abcd", "ef\ng\n"]);
    let lowered = [Err(TooLong(2)), ok("g")];
    assert_eq!(after(LengthField::new(9).width(1), |c| c.set_max(2), counted), lowered);
    assert_eq!(after(Varint::new(9), |c| c.set_max(2), counted), lowered);
    assert_eq!(after(Lines::new(9), |c| c.set_max(2), ended), lowered);
    assert_eq!(after(Delimited::new(4, ["\n"]), |c| c.set_max(6), ended), [ok("abcdef"), ok("g")]);
    assert_eq!(after(FixedLength::new(9), |c| c.set_length(4), ended), [ok("abcd"), ok("ef\ng")]);
}

#[test]
fn senseless_settings_are_refused_with_the_cause() {
    let refusals: [(fn(), _); 8] = [
        (|| _ = Lines::new(0), "not 0"),
        (|| _ = Varint::new(1 << 31), "not 2147483648"),
        (|| _ = FixedLength::new(0), "not 0"),
        (|| _ = LengthField::new(3), "the maximum is 3"),
        (|| _ = LengthField::new(9).width(5), "not 5"),
        (|| _ = LengthField::new(9).offset(6), "10 bytes or more"),
        (|| _ = LengthField::new(9).strip(10), "10 bytes or more"),
        (|| LengthField::new(9).set_max(3), "the maximum is 3"),
    ];
    for (construct, cause) in refusals {
        let message = catch_unwind(construct).unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains(cause), "{message}");
    }
    assert!(catch_unwind(|| Delimited::new(9, [""; 0])).is_err());
    assert!(catch_unwind(|| Delimited::new(9, ["a", ""])).is_err());
}
