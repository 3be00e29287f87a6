use neap_channel::Input;

use super::{Request, RequestError};

pub(crate) const MAX_HEADERS: usize = 256;

/// Finds the end of a request's head, in linear time however the bytes trickle in.
#[derive(Debug, Default)]
pub(super) struct HeadSearch {
    trickle: Trickle,
    line_length: Option<usize>,
}

impl HeadSearch {
    /// Parses the head if all of it is in `input`, which starts with what earlier calls were given.
    pub(super) fn advance<'a>(
        &mut self,
        input: &'a [u8],
        max: usize,
    ) -> Result<Option<(Request<'a>, usize)>, RequestError> {
        let searched = self.trickle.searched;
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
        if !self.trickle.is_worth_parsing(head) && !is_full {
            return Ok(None);
        }
        match Request::parse(head)? {
            None if is_full => Err(too_long),
            parsed => Ok(parsed),
        }
    }
}

/// Follows a head as it arrives, to say when httparse should run, which starts afresh each time.
#[derive(Debug, Default)]
pub(crate) struct Trickle {
    searched: usize,
}

impl Trickle {
    /// Whether `head` may be complete, or has doubled since the last call. The latter turns away
    /// another protocol, such as TLS, at its first bytes.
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
        let mut trickle = Trickle::default();
        let parsed: Vec<usize> = (1..=head.len())
            .filter(|&end| trickle.is_worth_parsing(&head.as_bytes()[..end]))
            .collect();
        assert_eq!(parsed.last(), Some(&head.len()));
        assert!(parsed.iter().sum::<usize>() <= 3 * head.len(), "{} runs", parsed.len());
    }
}
