use std::ops::Deref;

use bytes::Bytes;

/// Bytes to write, made with `into` from slices, strings, vectors and [`Bytes`].
///
/// The difference shows only when the kernel does not take a large payload at once: the rest of a
/// borrowed one is copied, while an owned or shared one is queued by reference.
#[derive(Debug, Clone)]
pub struct Payload<'a>(Storage<'a>);

#[derive(Debug, Clone)]
enum Storage<'a> {
    Borrowed(&'a [u8]),
    /// Cloned only if it has to be queued, which spares a broadcast two atomics per receiver.
    Shared(&'a Bytes),
    Owned(Bytes),
}

impl Payload<'_> {
    /// Keeps the bytes from `start` on.
    pub(crate) fn keep_from(self, start: usize) -> Bytes {
        match self.0 {
            Storage::Borrowed(bytes) => Bytes::copy_from_slice(&bytes[start..]),
            Storage::Shared(bytes) => bytes.slice(start..),
            Storage::Owned(bytes) => bytes.slice(start..),
        }
    }
}

impl Deref for Payload<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Borrowed(bytes) => bytes,
            Storage::Shared(bytes) => bytes,
            Storage::Owned(bytes) => bytes,
        }
    }
}

impl From<Payload<'_>> for Bytes {
    fn from(payload: Payload<'_>) -> Self {
        payload.keep_from(0)
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(Storage::Borrowed(bytes))
    }
}

macro_rules! conversions {
    ($($source:ty => $storage:ident($convert:expr),)*) => {$(
        impl<'a> From<$source> for Payload<'a> {
            #[inline]
            fn from(source: $source) -> Self {
                Self(Storage::$storage($convert(source)))
            }
        }
    )*};
}

conversions! {
    &'a [u8] => Borrowed(std::convert::identity),
    &'a str => Borrowed(str::as_bytes),
    &'a String => Borrowed(String::as_bytes),
    &'a Vec<u8> => Borrowed(Vec::as_slice),
    &'a Bytes => Shared(std::convert::identity),
    Bytes => Owned(std::convert::identity),
    String => Owned(Bytes::from),
    Vec<u8> => Owned(Bytes::from),
}
