//! Work and memory, counted instead of timed.

use std::marker::PhantomData;

use allocation_counter::measure;
use neap_channel::{Context, Error, Handler, Input, MemoryChannel, Pipeline, Raw, Result};
use neap_codec::framing::{Delimited, FixedLength, LengthField, Lines, Varint};

use crate::rig::*;
use crate::support::receive_split;

const LONG: usize = 20_000;

struct Discard<C>(PhantomData<C>);

impl<C: Framing> Handler for Discard<C> {
    type Stage = C;
    type Event = ();

    fn read(&mut self, _: &mut Context<Self>, _: C::In<'_>) -> Result {
        Ok(())
    }

    fn error(&mut self, _: &mut Context<Self>, _: Error) -> Result {
        Ok(())
    }
}

pub(crate) fn discarding<C: Framing>(codec: C) -> MemoryChannel<impl Pipeline> {
    MemoryChannel::new((codec, Discard(PhantomData)))
}

macro_rules! for_each_codec {
    ($check:ident, $length:expr) => {
        $check(LengthField::new($length + 4));
        $check(Varint::new($length));
        $check(Lines::new($length));
        $check(Delimited::new($length, ["\r\n", "\0"]));
        $check(FixedLength::new($length));
    };
}

#[test]
fn whole_frames_allocate_nothing() {
    fn check(codec: impl Framing) {
        let input = encode(&codec, [b'a'; 100]).unwrap().repeat(10);
        let mut channel = discarding(codec);
        channel.receive(&input);
        assert_eq!(measure(|| channel.receive(&input)).count_total, 0);
        assert!(!channel.is_output_closed());
    }
    for_each_codec!(check, 100);
}

#[test]
fn a_frame_that_comes_byte_by_byte_is_copied_a_few_times_at_most() {
    fn check(codec: impl Framing) {
        let input = encode(&codec, [b'a'; LONG]).unwrap();
        let mut channel = discarding(codec);
        let used = measure(|| receive_split(&mut channel, &input, &[1]));
        assert!((LONG..4 * LONG).contains(&(used.bytes_total as usize)), "{used:?}");
        assert!(used.bytes_current < 64 && !channel.is_output_closed(), "{used:?}");
    }
    for_each_codec!(check, LONG);
}

#[test]
fn a_frame_that_comes_byte_by_byte_is_searched_once() {
    fn check(mut codec: impl Framing) {
        let mut bytes = [b'a'; 100];
        for arrived in 1..=bytes.len() {
            let mut input = Input::new(&mut bytes[..arrived]);
            assert!(codec.decode(&mut input).unwrap().is_none());
            // A second look at this byte would find a frame.
            bytes[arrived - 1] = b'\n';
        }
    }
    check(Lines::new(100));
    check(Delimited::new(100, ["\n"]));
    check(Delimited::new(100, ["\n", "\r\n", "\0"]));
}

#[test]
fn a_length_alone_reserves_nothing() {
    let (mut field, mut varint) =
        (discarding(LengthField::new(1 << 30)), discarding(Varint::new(1 << 30)));
    assert!(measure(|| field.receive(b"\x3F\0\0\0")).bytes_max < 256);
    assert!(measure(|| varint.receive(b"\xFF\xFF\xFF\xFF\x03")).bytes_max < 256);
}

#[test]
fn a_length_field_or_varint_adds_one_word_to_a_connection() {
    let raw = size_of_val(&discarding(Raw));
    assert!(size_of_val(&discarding(LengthField::new(9))) <= raw + 8);
    assert!(size_of_val(&discarding(Varint::new(9))) <= raw + 8);
}
