//! Makes deltas in Fossil's format, which the SDKs apply.
//!
//! A delta is the target's length, commands that copy from the base or insert bytes, and a checksum.

use std::collections::HashMap;

const DIGITS: &[u8; 64] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz~";

/// The base is indexed in blocks of this length.
const BLOCK: usize = 8;

/// A shorter match is no cheaper to copy than to insert.
const MIN_COPY: usize = 10;

/// If `target` is UTF-8, so is the delta: it is cut only between characters.
pub(super) fn delta(base: &[u8], target: &[u8]) -> Vec<u8> {
    let (blocks, _) = base.as_chunks::<BLOCK>();
    // In reverse, so that of equal blocks the first wins, which leaves the longest match.
    let places: HashMap<_, _> =
        blocks.iter().enumerate().map(|(n, it)| (it, n * BLOCK)).rev().collect();
    let text = str::from_utf8(target).ok();
    let mut output = Vec::new();
    write_number(&mut output, target.len(), b'\n');
    let (mut done, mut at) = (0, 0);
    while let Some(block) = target[at..].first_chunk::<BLOCK>() {
        if let Some(&place) = places.get(block) {
            let before = common(base[..place].iter().rev(), target[done..at].iter().rev());
            let after = common(base[place..].iter(), target[at..].iter());
            let start = text.map_or(at - before, |text| text.ceil_char_boundary(at - before));
            let end = text.map_or(at + after, |text| text.floor_char_boundary(at + after));
            if end >= start + MIN_COPY {
                write_insert(&mut output, &target[done..start]);
                write_number(&mut output, end - start, b'@');
                write_number(&mut output, place + start - at, b',');
                (done, at) = (end, end);
                continue;
            }
        }
        at += 1;
    }
    write_insert(&mut output, &target[done..]);
    write_number(&mut output, checksum(target) as usize, b';');
    output
}

fn common<'a>(a: impl Iterator<Item = &'a u8>, b: impl Iterator<Item = &'a u8>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count()
}

fn write_insert(output: &mut Vec<u8>, bytes: &[u8]) {
    if !bytes.is_empty() {
        write_number(output, bytes.len(), b':');
        output.extend_from_slice(bytes);
    }
}

fn write_number(output: &mut Vec<u8>, number: usize, terminator: u8) {
    let highest = number.checked_ilog(64).unwrap_or(0);
    output.extend((0..=highest).rev().map(|place| DIGITS[number >> (6 * place) & 63]));
    output.push(terminator);
}

/// The sum of the big-endian words, of which the last is padded with zeros.
fn checksum(bytes: &[u8]) -> u32 {
    let shifted = bytes.iter().zip([24, 16, 8, 0].into_iter().cycle());
    shifted.fold(0, |sum, (&byte, shift)| sum.wrapping_add(u32::from(byte) << shift))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn apply(base: &[u8], mut delta: &[u8]) -> Vec<u8> {
        fn number(delta: &mut &[u8]) -> (usize, u8) {
            let mut value = 0;
            loop {
                let byte = *delta.split_off_first().unwrap();
                match DIGITS.iter().position(|&digit| digit == byte) {
                    Some(digit) => value = value * 64 + digit,
                    None => return (value, byte),
                }
            }
        }
        let ((length, _), mut target) = (number(&mut delta), Vec::new());
        loop {
            match number(&mut delta) {
                (count, b'@') => target.extend(&base[number(&mut delta).0..][..count]),
                (count, b':') => target.extend(delta.split_off(..count).unwrap()),
                end => {
                    assert_eq!((end, target.len()), ((checksum(&target) as usize, b';'), length));
                    return target;
                }
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_delta_of_text_is_text_and_gives_the_target(parts in prop::array::uniform4("[aéè€₭😀😁]{0,40}")) {
            let [start, old, new, end] = parts;
            let (base, target) = (format!("{start}{old}{end}"), format!("{start}{new}{end}"));
            let delta = delta(base.as_bytes(), target.as_bytes());
            prop_assert!(str::from_utf8(&delta).is_ok());
            prop_assert_eq!(apply(base.as_bytes(), &delta), target.as_bytes());
        }

        #[test]
        fn a_small_change_of_any_bytes_gives_a_small_delta(
            base in prop::collection::vec(any::<u8>(), 100..2000),
            at: prop::sample::Index,
        ) {
            let mut target = base.clone();
            target.insert(at.index(base.len()), 7);
            let delta = delta(&base, &target);
            prop_assert!(delta.len() < 48, "{}", delta.len());
            prop_assert_eq!(apply(&base, &delta), target);
        }
    }
}
