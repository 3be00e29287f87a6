use super::{Request, RequestError};

/// Finds the end of a request's head, in linear time however the bytes trickle in.
#[derive(Debug, Default)]
pub(super) struct HeadSearch {
    searched: usize,
    line_length: Option<usize>,
}

impl HeadSearch {
    /// Parses the head if all of it is in `input`, which starts with what earlier calls were given.
    pub(super) fn advance<'a>(
        &mut self,
        input: &'a [u8],
        max: usize,
    ) -> Result<Option<(Request<'a>, usize)>, RequestError> {
        let searched = self.searched;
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
        self.searched = head.len();

        // httparse starts afresh each time, so it runs only when it can finish, or when the head
        // has doubled. That still turns away another protocol, such as TLS, at its first bytes.
        let is_full = head.len() == limit;
        let has_doubled = head.len().checked_ilog2() != searched.checked_ilog2();
        if !(is_full || has_doubled || has_blank_line(&head[searched.saturating_sub(2)..])) {
            return Ok(None);
        }
        match Request::parse(head)? {
            None if is_full => Err(too_long),
            parsed => Ok(parsed),
        }
    }
}

fn has_blank_line(bytes: &[u8]) -> bool {
    (0..bytes.len()).any(|at| matches!(bytes[at..], [b'\n', b'\n', ..] | [b'\n', b'\r', b'\n', ..]))
}
