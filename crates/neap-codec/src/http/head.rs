//! Finds and parses a request's head: its request line and its headers.

use std::mem::MaybeUninit;

use httparse::Status;
use neap_channel::Input;

use super::RequestError;

pub(crate) const MAX_HEADERS: usize = 256;

/// How the end of a request's body is found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    Chunked,
}

/// What a stage needs to know about a head. It borrows nothing, so the head can be consumed next.
#[derive(Debug)]
pub(super) struct Head {
    /// The length of the head, with its blank line.
    pub(super) length: usize,
    /// How many lines it has, with the blank one.
    lines: usize,
    pub(super) method_length: usize,
    pub(super) target_length: usize,
    pub(super) minor_version: u8,
    pub(super) is_head_method: bool,
    pub(super) expects_continue: bool,
    /// Whether the client lets the connection carry another request.
    pub(super) keep_alive: bool,
    /// The `Content-Length`, if there is one. A number beyond `u64` reads as `u64::MAX`.
    pub(super) content_length: Result<Option<u64>, RequestError>,
    pub(super) has_transfer_encoding: bool,
    /// How many transfer codings are named.
    codings: usize,
    /// Whether the last transfer coding is `chunked`.
    is_chunked: bool,
}

impl Head {
    /// Parses the head at the front of `bytes`, once all of it is there.
    pub(super) fn parse(bytes: &[u8]) -> Result<Option<Self>, RequestError> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut []);
        let length = match parsed.parse_with_uninit_headers(bytes, &mut headers) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) => return Ok(None),
            Err(httparse::Error::TooManyHeaders) => return Err(RequestError::TooManyHeaders),
            Err(error) => return Err(RequestError::Malformed(error.to_string())),
        };
        let method = parsed.method.unwrap_or_default();
        let minor_version = parsed.version.unwrap_or_default();
        let mut head = Self {
            length,
            lines: parsed.headers.len() + 2,
            method_length: method.len(),
            target_length: parsed.path.unwrap_or_default().len(),
            minor_version,
            is_head_method: method == "HEAD",
            expects_continue: false,
            keep_alive: minor_version > 0,
            content_length: Ok(None),
            has_transfer_encoding: false,
            codings: 0,
            is_chunked: false,
        };
        // What follows a CONNECT may be meant for a tunnel, and must not be read as a request.
        let mut closes = method == "CONNECT";
        let mut first_length = None;
        for &httparse::Header { name, value } in &*parsed.headers {
            if name.eq_ignore_ascii_case("content-length") {
                let is_same = *first_length.get_or_insert(value) == value;
                let length = parse_length(value).filter(|_| is_same && head.content_length.is_ok());
                head.content_length = length.map(Some).ok_or(RequestError::BadContentLength);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                head.has_transfer_encoding = true;
                for coding in value.split(|&byte| byte == b',') {
                    head.codings += 1;
                    head.is_chunked = coding.trim_ascii().eq_ignore_ascii_case(b"chunked");
                }
            } else if name.eq_ignore_ascii_case("connection") {
                closes |= has_token(value, "close");
                head.keep_alive |= has_token(value, "keep-alive");
            } else if name.eq_ignore_ascii_case("expect") {
                head.expects_continue |= minor_version > 0 && has_token(value, "100-continue");
            }
        }
        head.keep_alive &= !closes;
        Ok(Some(head))
    }

    /// Refuses a head in which only some lines end in a bare LF. A proxy may take such an LF for
    /// part of a value, and miss the header behind it. `input` begins with the head.
    ///
    /// `echo` ends a hand-written request with a bare LF. That passes if no body follows, and the
    /// connection then carries no further request.
    pub(super) fn check_line_endings(&mut self, input: &[u8]) -> Result<(), RequestError> {
        // httparse allows a CR only before the LF that ends a line.
        let crlf_lines = memchr::memchr_iter(b'\r', &input[..self.length]).count();
        if crlf_lines == 0 || crlf_lines == self.lines {
            return Ok(());
        }
        let only_the_last =
            crlf_lines + 1 == self.lines && input[..self.length].ends_with(b"\r\n\n");
        if only_the_last && self.framing() == Ok(Framing::Length(0)) {
            self.keep_alive = false;
            return Ok(());
        }
        Err(RequestError::Malformed("some lines end in CRLF and others in LF".into()))
    }

    /// Refuses any head whose body a proxy might end elsewhere (RFC 9112, section 6.3).
    pub(super) fn framing(&self) -> Result<Framing, RequestError> {
        match self.content_length.clone()? {
            length if !self.has_transfer_encoding => Ok(Framing::Length(length.unwrap_or(0))),
            None if self.minor_version > 0 && self.is_chunked => match self.codings {
                1 => Ok(Framing::Chunked),
                _ => Err(RequestError::UnsupportedCoding),
            },
            _ => Err(RequestError::AmbiguousFraming),
        }
    }
}

fn parse_length(digits: &[u8]) -> Option<u64> {
    let append = |number: u64, &digit| {
        Some(number.saturating_mul(10).saturating_add(char::from(digit).to_digit(10)?.into()))
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

/// Whether `token` is an item of the comma-separated `list`, in any letter case.
pub(super) fn has_token(list: &[u8], token: &str) -> bool {
    let mut items = list.split(|&byte| byte == b',');
    items.any(|item| item.trim_ascii().eq_ignore_ascii_case(token.as_bytes()))
}

/// Whether a header's name may contain `byte` (RFC 9110, section 5.6.2).
pub(super) fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-' || b"!#$%&'*+.^_`|~".contains(&byte)
}

/// Whether a header's value may contain `byte` (RFC 9110, section 5.5).
pub(super) fn is_value_byte(byte: u8) -> bool {
    !byte.is_ascii_control() || byte == b'\t'
}

/// Finds the end of a request's head, in linear time however few bytes each read brings.
#[derive(Debug, Default)]
pub(super) struct HeadSearch {
    schedule: ParseSchedule,
    line_length: Option<usize>,
}

impl HeadSearch {
    /// Parses the head if all of it is in `input`, which starts with what earlier calls were given.
    pub(super) fn advance(
        &mut self,
        input: &[u8],
        max: usize,
    ) -> Result<Option<Head>, RequestError> {
        let searched = self.schedule.searched;
        if self.line_length.is_none() {
            let end = input.iter().take(max).skip(searched).position(|&byte| byte == b'\n');
            self.line_length = end.map(|end| searched + end + 1);
        }
        let (limit, too_long) = match self.line_length {
            Some(line) => {
                (max.saturating_add(line + "\r\n".len()), RequestError::HeadersTooLong(max))
            }
            None => (max, RequestError::LineTooLong(max)),
        };
        let head = &input[..input.len().min(limit)];
        let is_full = head.len() == limit;
        if !self.schedule.is_worth_parsing(head) && !is_full {
            return Ok(None);
        }
        match Head::parse(head)? {
            None if is_full => Err(too_long),
            parsed => Ok(parsed),
        }
    }

    /// Whether any byte of the head has arrived.
    pub(super) fn has_begun(&self) -> bool {
        self.schedule.searched > 0
    }
}

/// Decides when to run httparse on a head that is still arriving. Each run starts from the first
/// byte, so running it after every read would take quadratic time.
#[derive(Debug, Default)]
pub(crate) struct ParseSchedule {
    searched: usize,
}

impl ParseSchedule {
    /// Whether `head` may be complete, or has doubled since the last call. Parsing at each
    /// doubling refuses another protocol, such as TLS, at its first bytes.
    pub(crate) fn is_worth_parsing(&mut self, head: &[u8]) -> bool {
        let searched = std::mem::replace(&mut self.searched, head.len());
        let has_doubled = head.len().checked_ilog2() != searched.checked_ilog2();
        has_doubled || has_blank_line(&head[searched.saturating_sub(2)..])
    }
}

/// Blank lines may come first (RFC 9112, section 2.2), and must not look like the end of a head.
pub(crate) fn skip_blank_lines(input: &mut Input<'_>) {
    input.skip(input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
}

fn has_blank_line(bytes: &[u8]) -> bool {
    (0..bytes.len()).any(|at| matches!(bytes[at..], [b'\n', b'\n', ..] | [b'\n', b'\r', b'\n', ..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_that_arrives_byte_by_byte_is_parsed_in_linear_time() {
        let head = format!("GET / HTTP/1.1\r\n{}\r\n", "Name: value\r\n".repeat(2000));
        let mut schedule = ParseSchedule::default();
        let parsed: Vec<usize> = (1..=head.len())
            .filter(|&end| schedule.is_worth_parsing(&head.as_bytes()[..end]))
            .collect();
        assert_eq!(parsed.last(), Some(&head.len()));
        assert!(parsed.iter().sum::<usize>() <= 3 * head.len(), "{} runs", parsed.len());
    }
}
