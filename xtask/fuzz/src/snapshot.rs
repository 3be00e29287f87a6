//! The memory engine's snapshot.

use std::io::{self, Read};

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use neap_gateway::__fuzz::{continue_snapshot, rewrite_snapshot};

const SAMPLE: &[u8] = include_bytes!("../seeds/snapshot/snapshot-v1.bin");
const ROOMY: usize = usize::MAX;

/// What is read is written as a file that comes back the same, even from a slow pipe. A file that
/// is changed or cut short is refused. As an upgrade's second step, it gives a sound snapshot.
///
/// The input is a file, whose checksum is put right first.
pub fn check(input: &[u8]) -> usize {
    let Some((content, _)) = input.split_last_chunk::<SHA256_OUTPUT_LEN>() else { return 0 };
    let checksum = digest(&SHA256, content);
    let mut file = [content, checksum.as_ref()].concat();
    let written = rewrite_snapshot(&file[..], ROOMY);
    assert_eq!(rewrite_snapshot(Trickle(&file), ROOMY), written, "a byte at a time");
    let Some(written) = written else { return 0 };
    assert_eq!(rewrite_snapshot(&written[..], ROOMY).as_ref(), Some(&written), "read back");

    // The checksum gives each input other choices.
    let &[a, b, bit] = checksum.as_ref().first_chunk().unwrap();
    let choice = usize::from(u16::from_le_bytes([a, b]));
    let tight = rewrite_snapshot(&file[..], choice).expect("too little room is no damage");
    assert!(tight.len() <= written.len(), "less room kept more");
    let continued = continue_snapshot(SAMPLE, &file, u64::from(bit % 4)).expect("it was read");
    assert!(rewrite_snapshot(&continued[..], ROOMY).is_some(), "continued");

    let at = choice % file.len();
    assert_eq!(rewrite_snapshot(&file[..at], ROOMY), None, "cut short");
    file[at] ^= 1 << (bit % 8);
    assert_eq!(rewrite_snapshot(&file[..], ROOMY), None, "changed");
    1
}

struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}
