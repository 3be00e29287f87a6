use std::mem;

use neap_channel::{Input, Result};

use super::FrameError;
use super::limit::checked_max;

/// Where the first delimiter in some bytes is.
#[derive(Debug, Clone, Copy)]
pub(super) enum Found {
    At {
        start: usize,
        end: usize,
    },
    /// No delimiter starts before this offset. The bytes after it may be the beginning of one.
    NotBefore(usize),
}

/// Cuts frames that end in a delimiter, and skips those above the maximum.
#[derive(Debug, Clone)]
pub(super) struct Scanner {
    max: u32,
    /// No delimiter starts in this much of the unconsumed input, so it is not searched again.
    searched: u32,
    skipping: bool,
    pub(super) fail_fast: bool,
    pub(super) keep_delimiter: bool,
}

impl Scanner {
    #[track_caller]
    pub(super) fn new(max: usize, fail_fast: bool) -> Self {
        let max = checked_max(max);
        Self { max, searched: 0, skipping: false, fail_fast, keep_delimiter: false }
    }

    #[inline]
    pub(super) fn max(&self) -> usize {
        self.max as usize
    }

    #[track_caller]
    pub(super) fn set_max(&mut self, max: usize) {
        self.max = checked_max(max);
    }

    #[inline]
    pub(super) fn next<'a>(
        &mut self,
        input: &mut Input<'a>,
        find: impl FnOnce(&[u8]) -> Found,
    ) -> Result<Option<&'a [u8]>> {
        let from = mem::take(&mut self.searched) as usize;
        match find(&input[from..]) {
            Found::At { start, end } if self.allows(from + start) => {
                let kept = from + if self.keep_delimiter { end } else { start };
                Ok(input.take(from + end).map(|frame| &frame[..kept]))
            }
            Found::NotBefore(start) if self.allows(from + start) => {
                self.searched = (from + start) as u32;
                Ok(None)
            }
            Found::At { end, .. } => self.skip(input, from + end, true),
            Found::NotBefore(start) => self.skip(input, from + start, false),
        }
    }

    /// Checks an outgoing frame, and says whether it ends in a delimiter already. `found` is the
    /// first delimiter that the peer would find in it.
    #[inline]
    pub(super) fn check_outgoing(&self, frame: &[u8], found: Found) -> Result<bool> {
        let (length, delimited) = match found {
            Found::At { start, end } if self.keep_delimiter && end == frame.len() => (start, true),
            Found::At { .. } => return FrameError::ContainsDelimiter.raise(),
            Found::NotBefore(_) => (frame.len(), false),
        };
        if length > self.max() { FrameError::TooLong(self.max()).raise() } else { Ok(delimited) }
    }

    #[inline]
    fn allows(&self, length: usize) -> bool {
        !self.skipping && length <= self.max()
    }

    #[cold]
    fn skip<T>(&mut self, input: &mut Input<'_>, bytes: usize, last: bool) -> Result<Option<T>> {
        input.skip(bytes);
        let first = !mem::replace(&mut self.skipping, !last);
        let report = if self.fail_fast { first } else { last };
        if report { FrameError::TooLong(self.max()).raise() } else { Ok(None) }
    }

    /// The new process searches the input again. A connection cannot move while it skips a frame.
    pub(super) fn export(&self) -> Option<Vec<u8>> {
        (!self.skipping).then(Vec::new)
    }
}
