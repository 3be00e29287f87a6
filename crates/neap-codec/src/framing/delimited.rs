use std::sync::Arc;

use neap_channel::{Codec, Input, Payload, Result, Wire};

use super::FrameError;
use super::scanner::{Found, Scanner};

/// Frames that end in one of some delimiters. Clones share the list.
///
/// The delimiter that starts earliest wins, and a tie goes to the one listed first. Where that
/// depends on bytes still to come, the frame waits for them or for the end of input. The handler
/// reads and writes frames without a delimiter, and outgoing ones get the first.
///
/// ```
/// use neap_channel::{Codec, Input};
/// use neap_codec::framing::Delimited;
///
/// let mut codec = Delimited::new(1024, ["\0", "]]>"]);
/// let mut bytes = *b"one]]>two\0";
/// let mut input = Input::new(&mut bytes);
/// assert_eq!(codec.decode(&mut input)?.unwrap(), b"one");
/// assert_eq!(codec.decode(&mut input)?.unwrap(), b"two");
/// # Ok::<(), neap_channel::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Delimited {
    scanner: Scanner,
    delimiters: Delimiters,
}

#[derive(Debug, Clone)]
struct Delimiters(Arc<[Box<[u8]>]>);

impl Delimited {
    /// Frames of up to `max` bytes, without the delimiter.
    ///
    /// # Panics
    ///
    /// If `max` is 0, or 2 GiB or more, if there is no delimiter, or if one is empty.
    #[track_caller]
    pub fn new(max: usize, delimiters: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let list: Arc<[Box<[u8]>]> = delimiters.into_iter().map(|d| d.as_ref().into()).collect();
        assert!(!list.is_empty(), "there must be a delimiter");
        assert!(list.iter().all(|delimiter| !delimiter.is_empty()), "a delimiter is empty");
        Self { scanner: Scanner::new(max, true), delimiters: Delimiters(list) }
    }

    /// Delivers each frame with its delimiter, and lets an outgoing frame bring its own.
    #[must_use]
    pub fn keep_delimiter(mut self) -> Self {
        self.scanner.keep_delimiter = true;
        self
    }

    /// Whether a long frame is reported as it passes the maximum, which is the default, or at its
    /// end.
    #[must_use]
    pub fn fail_fast(mut self, fail_fast: bool) -> Self {
        self.scanner.fail_fast = fail_fast;
        self
    }

    /// Changes the maximum, from the next frame on. It panics as [`new`](Self::new) does.
    #[track_caller]
    pub fn set_max(&mut self, max: usize) {
        self.scanner.set_max(max);
    }
}

impl Codec for Delimited {
    type In<'a> = &'a [u8];
    type Out<'a> = Payload<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        self.scanner.next(input, |bytes| self.delimiters.find(bytes, true))
    }

    fn decode_last<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        self.scanner.next(input, |bytes| self.delimiters.find(bytes, false))
    }

    fn encode(&mut self, frame: Payload<'_>, wire: &mut Wire) -> Result {
        let found = self.delimiters.find(&frame, true);
        let delimited = self.scanner.check_outgoing(&frame, found)?;
        if matches!(found, Found::NotBefore(tail) if self.delimiters.would_cut(&frame[tail..])) {
            return FrameError::ContainsDelimiter.raise();
        }
        wire.write(frame);
        if !delimited {
            wire.write(self.delimiters.first());
        }
        Ok(())
    }

    fn max_buffered(&self) -> usize {
        let longest = self.delimiters.0.iter().map(|delimiter| delimiter.len()).fold(0, usize::max);
        self.scanner.max() + longest
    }

    fn export(&self) -> Option<Vec<u8>> {
        self.scanner.export()
    }
}

impl Delimiters {
    fn first(&self) -> &[u8] {
        &self.0[0]
    }

    fn find(&self, bytes: &[u8], more_may_come: bool) -> Found {
        let mut start = 0;
        while let Some(distance) = self.next_candidate(&bytes[start..]) {
            start += distance;
            for delimiter in self.0.iter() {
                if bytes[start..].starts_with(delimiter) {
                    return Found::At { start, end: start + delimiter.len() };
                }
                if more_may_come && delimiter.starts_with(&bytes[start..]) {
                    return Found::NotBefore(start);
                }
            }
            start += 1;
        }
        Found::NotBefore(bytes.len())
    }

    fn next_candidate(&self, bytes: &[u8]) -> Option<usize> {
        match &*self.0 {
            [one] => memchr::memchr(one[0], bytes),
            [one, two] => memchr::memchr2(one[0], two[0], bytes),
            many => bytes.iter().position(|&byte| many.iter().any(|one| one[0] == byte)),
        }
    }

    /// Whether the `tail` of a frame, with the delimiter that is put after it, could end it early.
    fn would_cut(&self, tail: &[u8]) -> bool {
        !tail.is_empty() && {
            let (Found::At { start, .. } | Found::NotBefore(start)) =
                self.find(&[tail, self.first()].concat(), true);
            start < tail.len()
        }
    }
}
