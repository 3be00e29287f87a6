use neap_channel::{Codec, Input, Payload, Result, Wire};

use super::FrameError;
use super::scanner::{Found, Scanner};

/// Lines of UTF-8 text that end in LF or CRLF.
///
/// The handler reads and writes them without the ending. Empty lines are delivered, and a line that
/// is not UTF-8 is skipped with an error. For lines of other bytes, use
/// [`Delimited`](super::Delimited).
#[derive(Debug, Clone)]
pub struct Lines {
    scanner: Scanner,
    crlf: bool,
}

impl Lines {
    /// Lines of up to `max` bytes, without the ending.
    ///
    /// # Panics
    ///
    /// If `max` is 0, or 2 GiB or more.
    #[track_caller]
    pub fn new(max: usize) -> Self {
        Self { scanner: Scanner::new(max, false), crlf: false }
    }

    /// Ends outgoing lines with CRLF instead of LF.
    #[must_use]
    pub fn crlf(self) -> Self {
        Self { crlf: true, ..self }
    }

    /// Delivers each line with its ending, and lets an outgoing line bring its own.
    #[must_use]
    pub fn keep_ending(mut self) -> Self {
        self.scanner.keep_delimiter = true;
        self
    }

    /// Whether a long line is reported as it passes the maximum or, which is the default, at its end.
    #[must_use]
    pub fn fail_fast(mut self, fail_fast: bool) -> Self {
        self.scanner.fail_fast = fail_fast;
        self
    }

    /// Changes the maximum, from the next line on. It panics as [`new`](Self::new) does.
    #[track_caller]
    pub fn set_max(&mut self, max: usize) {
        self.scanner.set_max(max);
    }
}

impl Codec for Lines {
    type In<'a> = &'a str;
    type Out<'a> = Payload<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a str>> {
        self.scanner.next(input, find_ending)?.map(text).transpose()
    }

    #[inline]
    fn encode(&mut self, line: Payload<'_>, wire: &mut Wire) -> Result {
        let ended = self.scanner.check_outgoing(&line, find_ending(&line))?;
        text(&line)?;
        // Before a bare LF, a CR of the line's own would be read as part of the ending.
        let ending = if self.crlf || line.ends_with(b"\r") { "\r\n" } else { "\n" };
        wire.write(line);
        if !ended {
            wire.write(ending);
        }
        Ok(())
    }

    fn max_buffered(&self) -> usize {
        self.scanner.max() + "\r".len()
    }

    fn export(&self) -> Option<Vec<u8>> {
        self.scanner.export()
    }
}

#[inline]
fn find_ending(bytes: &[u8]) -> Found {
    let without_cr = |end: usize| end - usize::from(bytes[..end].ends_with(b"\r"));
    match memchr::memchr(b'\n', bytes) {
        Some(lf) => Found::At { start: without_cr(lf), end: lf + 1 },
        None => Found::NotBefore(without_cr(bytes.len())),
    }
}

#[inline]
fn text(line: &[u8]) -> Result<&str> {
    str::from_utf8(line).or_else(|_| FrameError::InvalidUtf8.raise())
}
