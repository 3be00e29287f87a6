//! What holds for every codec, in any setting and on any bytes.

use allocation_counter::measure;
use neap_codec::framing::{Delimited, FixedLength, LengthField, Lines, Varint};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::cost::discarding;
use crate::rig::*;
use crate::support::{read_sizes, receive_split, seeded};

const MAX: usize = 24;

/// Mostly bytes that mean something to a codec.
fn bytes(max: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![9 => select(&b"\0\0\0\x01\x02\r\naab"[..]), 1 => any::<u8>()], 0..max)
}

fn plain_length_field() -> impl Strategy<Value = LengthField> {
    let settings = (select(&[1, 2, 3, 4, 8][..]), -8..3_i16, any::<[bool; 2]>());
    settings.prop_map(|(width, adjustment, [little, fast])| {
        let codec = LengthField::new(MAX).width(width).adjustment(adjustment).fail_fast(fast);
        if little { codec.little_endian() } else { codec }
    })
}

fn any_length_field() -> impl Strategy<Value = LengthField> {
    (plain_length_field(), 0..3_u8, 0..9_u8)
        .prop_map(|(codec, offset, strip)| codec.offset(offset).strip(strip))
}

fn any_varint() -> impl Strategy<Value = Varint> {
    (1..MAX, any::<bool>()).prop_map(|(max, fast)| Varint::new(max).fail_fast(fast))
}

fn any_lines() -> impl Strategy<Value = Lines> {
    (1..MAX, any::<[bool; 2]>()).prop_map(|(max, [fast, crlf])| {
        let codec = Lines::new(max).fail_fast(fast);
        if crlf { codec.crlf() } else { codec }
    })
}

fn any_delimited() -> impl Strategy<Value = Delimited> {
    (1..MAX, vec(vec(select(&b"ab\0"[..]), 1..4), 1..4), any::<bool>())
        .prop_map(|(max, delimiters, fast)| Delimited::new(max, delimiters).fail_fast(fast))
}

fn any_fixed_length() -> impl Strategy<Value = FixedLength> {
    (1..8_usize).prop_map(FixedLength::new)
}

/// What the channel itself allocates to close, as it does after a length that cannot be skipped.
fn cost_of_closing() -> u64 {
    let mut channel = discarding(FixedLength::new(1));
    measure(|| _ = channel.drain()).bytes_max
}

macro_rules! properties {
    ($($name:ident: reading $any:expr, writing $symmetric:expr;)*) => {$(
        mod $name {
            use super::*;

            proptest! {
                #![proptest_config(seeded())]

                #[test]
                fn splitting_changes_nothing(codec in $any, input in bytes(200), sizes in read_sizes()) {
                    prop_assert_eq!(decode_split(&codec, &input, &sizes), decode(&codec, &input));
                }

                #[test]
                fn what_is_written_is_read_back(codec in $symmetric, frames in vec(bytes(8), 12)) {
                    let (mut stream, mut written) = (Vec::new(), Vec::new());
                    for frame in frames {
                        if let Ok(encoded) = encode(&codec, &frame) {
                            stream.extend(encoded);
                            written.push(Ok(frame));
                        }
                    }
                    prop_assert_eq!(decode(&codec, stream), written);
                }

                #[test]
                fn any_bytes_stay_within_the_limit(codec in $any, input in bytes(100), filler: u8) {
                    let input = [input, vec![filler; 2000]].concat();
                    let mut channel = discarding(codec);
                    let used = measure(|| receive_split(&mut channel, &input, &[7]));
                    // A buffer that doubles, its box, and an error.
                    prop_assert!(used.bytes_max <= 4 * MAX as u64 + 128 + cost_of_closing(), "{used:?}");
                }
            }
        }
    )*};
}

properties! {
    length_field: reading any_length_field(), writing plain_length_field();
    varint: reading any_varint(), writing any_varint();
    lines: reading any_lines(), writing any_lines();
    delimited: reading any_delimited(), writing any_delimited();
    fixed_length: reading any_fixed_length(), writing any_fixed_length();
}
