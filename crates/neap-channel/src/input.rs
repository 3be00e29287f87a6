use std::mem;
use std::ops::{Deref, DerefMut};

/// The bytes that a stage has not consumed yet. It reads as a slice.
///
/// They usually lie in the loop's one read buffer, so a message that borrows from them costs no
/// copy, and the compiler sees to it that nobody keeps that buffer. Whatever a stage leaves here is
/// offered again, with more behind it.
#[derive(Debug)]
pub struct Input<'a> {
    bytes: &'a mut [u8],
    /// Whether [`take_all`](Self::take_all) has been called.
    pub(crate) is_taken_whole: bool,
}

impl<'a> Input<'a> {
    /// Offers `bytes` to a stage.
    #[inline]
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, is_taken_whole: false }
    }

    /// Consumes the first `count` bytes and lends them out, or does nothing if there are fewer.
    #[inline]
    pub fn take(&mut self, count: usize) -> Option<&'a mut [u8]> {
        self.bytes.split_off_mut(..count)
    }

    /// Consumes everything and lends it out.
    #[inline]
    pub fn take_all(&mut self) -> &'a mut [u8] {
        self.is_taken_whole = true;
        mem::take(&mut self.bytes)
    }

    /// Discards up to `count` bytes, and says how many that was.
    #[inline]
    pub fn skip(&mut self, count: usize) -> usize {
        let count = count.min(self.len());
        self.take(count);
        count
    }
}

impl Deref for Input<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

/// A piece of the byte stream, as a [`ByteStage`](crate::ByteStage) passes it inwards.
#[derive(Debug)]
pub struct Chunk<'a>(Storage<'a>);

#[derive(Debug)]
enum Storage<'a> {
    Borrowed(&'a mut [u8]),
    Owned(Vec<u8>),
}

impl<'a> From<&'a mut [u8]> for Chunk<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self(Storage::Borrowed(bytes))
    }
}

impl From<Vec<u8>> for Chunk<'_> {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self(Storage::Owned(bytes))
    }
}

impl Deref for Chunk<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Borrowed(bytes) => bytes,
            Storage::Owned(bytes) => bytes,
        }
    }
}

impl DerefMut for Chunk<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Storage::Borrowed(bytes) => bytes,
            Storage::Owned(bytes) => bytes,
        }
    }
}
