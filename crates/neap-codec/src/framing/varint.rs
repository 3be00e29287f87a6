use neap_channel::{Codec, Input, Payload, Result, Wire};

use super::FrameError;
use super::limit::Limit;

const MAX_PREFIX_BYTES: usize = 5;
const CONTINUES: u8 = 0x80;
/// The last byte holds bits 28 to 30.
const MAX_LAST_BYTE: u8 = 0x07;

/// Frames behind a base-128 length, as Protocol Buffers' `writeDelimitedTo` makes them.
///
/// The length has 7 bits in each of up to 5 bytes, lowest first, and does not count itself. It is
/// removed from what the handler reads and put before what it writes.
#[derive(Debug, Clone)]
pub struct Varint(Limit);

impl Varint {
    /// Frames of up to `max` bytes after the length.
    ///
    /// # Panics
    ///
    /// If `max` is 0, or 2 GiB or more.
    #[track_caller]
    pub fn new(max: usize) -> Self {
        Self(Limit::new(max))
    }

    /// Whether a long frame is reported at its length, which is the default, or after its last byte.
    #[must_use]
    pub fn fail_fast(mut self, fail_fast: bool) -> Self {
        self.0.fail_fast = fail_fast;
        self
    }

    /// Changes the maximum, from the next frame on. It panics as [`new`](Self::new) does.
    #[track_caller]
    pub fn set_max(&mut self, max: usize) {
        self.0.set_max(max);
    }
}

impl Codec for Varint {
    type In<'a> = &'a [u8];
    type Out<'a> = Payload<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        if self.0.is_skipping() {
            return self.0.skip(input);
        }
        let Some((prefix, body)) = read_prefix(input)? else { return Ok(None) };
        if body > self.0.max() {
            return self.0.refuse(input, prefix, body as u64);
        }
        Ok(input.take(prefix + body).map(|frame| &frame[prefix..]))
    }

    #[inline]
    fn encode(&mut self, body: Payload<'_>, wire: &mut Wire) -> Result {
        if body.len() > self.0.max() {
            return self.0.too_long();
        }
        let (mut prefix, mut last, mut rest) = ([0; MAX_PREFIX_BYTES], 0, body.len());
        while rest >= CONTINUES.into() {
            prefix[last] = rest as u8 | CONTINUES;
            rest >>= 7;
            last += 1;
        }
        prefix[last] = rest as u8;
        wire.write(&prefix[..=last]);
        wire.write(body);
        Ok(())
    }

    fn max_buffered(&self) -> usize {
        MAX_PREFIX_BYTES + self.0.max()
    }

    fn export(&self) -> Option<Vec<u8>> {
        self.0.export()
    }
}

/// The size and the value of the varint at the front of `bytes`, once it is complete.
#[inline]
fn read_prefix(bytes: &[u8]) -> Result<Option<(usize, usize)>> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        if index == MAX_PREFIX_BYTES - 1 && byte > MAX_LAST_BYTE {
            return FrameError::BadVarint.raise();
        }
        value |= usize::from(byte & !CONTINUES) << (7 * index);
        if byte & CONTINUES == 0 {
            return Ok(Some((index + 1, value)));
        }
    }
    Ok(None)
}
