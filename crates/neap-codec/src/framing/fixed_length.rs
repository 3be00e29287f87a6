use std::cmp::Ordering;

use neap_channel::{Codec, Input, Payload, Result, Wire};

use super::FrameError;
use super::limit::checked_max;

/// Frames that all have the same length, in both directions.
#[derive(Debug, Clone)]
pub struct FixedLength(u32);

impl FixedLength {
    /// Frames of exactly `length` bytes.
    ///
    /// # Panics
    ///
    /// If `length` is 0, or 2 GiB or more.
    #[track_caller]
    pub fn new(length: usize) -> Self {
        Self(checked_max(length))
    }

    /// Changes the length, from the next frame on. It panics as [`new`](Self::new) does.
    #[track_caller]
    pub fn set_length(&mut self, length: usize) {
        *self = Self::new(length);
    }
}

impl Codec for FixedLength {
    type In<'a> = &'a [u8];
    type Out<'a> = Payload<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        Ok(input.take(self.0 as usize).map(|frame| &*frame))
    }

    #[inline]
    fn encode(&mut self, frame: Payload<'_>, wire: &mut Wire) -> Result {
        let length = self.0 as usize;
        match frame.len().cmp(&length) {
            Ordering::Less => return FrameError::TooShort(length).raise(),
            Ordering::Greater => return FrameError::TooLong(length).raise(),
            Ordering::Equal => wire.write(frame),
        }
        Ok(())
    }

    fn max_buffered(&self) -> usize {
        self.0 as usize
    }

    fn export(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}
