//! Turns input into the parts of requests.

use std::mem;

use neap_channel::{Input, Wire};

use super::{Reading, RequestFlags, State, Timer, Writing};
use crate::http::body::BodyReader;
use crate::http::head::{Framing, HeadSearch, skip_blank_lines};
use crate::http::response::CONTINUE;
use crate::http::{Request, RequestError, RequestPart};

type Decoded<'a> = Result<Option<RequestPart<'a>>, RequestError>;

impl State {
    pub(super) fn read<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Decoded<'a> {
        match self.timer {
            Timer::Expired(at) if at == wire.now() => self.time_out(wire)?,
            Timer::Expired(_) | Timer::DecodeAgain(_) => self.restart_timer(wire.now()),
            Timer::Off | Timer::Running(_) => {}
        }
        match &mut self.reading {
            Reading::Head(_) => return self.read_head(input, wire),
            Reading::Body(body) => {
                body.check_length(self.max_body_bytes)?;
                if mem::take(&mut self.request.awaits_continue) {
                    wire.write(CONTINUE);
                }
                let part = body.read(input, self.max_body_bytes)?;
                if let Some(RequestPart::End(_)) = part {
                    self.reading = Reading::Complete { has_more_input: !input.is_empty() };
                }
                self.restart_timer(wire.now());
                return Ok(part);
            }
            // The timer is not restarted here, so an unwanted body cannot hold the connection.
            Reading::Skipping(body) => {
                if let Some(RequestPart::End(_)) = body.read(input, usize::MAX)? {
                    self.expect_next_request(wire);
                    return self.read_head(input, wire);
                }
            }
            Reading::Complete { has_more_input } => *has_more_input = !input.is_empty(),
            Reading::Closed => _ = input.take_all(),
            Reading::Switched => {}
        }
        Ok(None)
    }

    fn read_head<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Decoded<'a> {
        skip_blank_lines(input);
        let Reading::Head(search) = &mut self.reading else { return Ok(None) };
        if input.is_empty() {
            return Ok(None);
        }
        let was_idle = self.is_reused && !search.has_begun();
        let Some(mut head) = search.advance(input, self.max_header_bytes)? else {
            if was_idle {
                self.restart_timer(wire.now());
            }
            return Ok(None);
        };
        self.request.is_head_method = head.is_head_method;
        head.check_line_endings(input)?;
        let framing = head.framing()?;
        self.request = RequestFlags {
            is_head_method: head.is_head_method,
            is_http_10: head.minor_version == 0,
            keep_alive: head.keep_alive,
            awaits_continue: head.expects_continue && framing != Framing::Length(0),
        };
        (self.reading, self.writing) = (Reading::Body(BodyReader::new(framing)), Writing::Owed);
        // The `decode` that follows starts the body's timer.
        self.timer = Timer::Off;
        Ok(input.take(head.length).map(|bytes| RequestPart::Head(Request::new(&head, bytes))))
    }

    pub(super) fn expect_next_request(&mut self, wire: &Wire) {
        self.reading = Reading::Head(HeadSearch::default());
        (self.request, self.is_reused) = (RequestFlags::default(), true);
        self.restart_timer(wire.now());
    }

    /// A peer that has no request under way is not sent a 408, which it might take for the
    /// response to its next request.
    #[cold]
    fn time_out(&mut self, wire: &mut Wire) -> Result<(), RequestError> {
        match &self.reading {
            Reading::Head(search) if search.has_begun() => return Err(RequestError::TimedOut),
            Reading::Body(_) => return Err(RequestError::TimedOut),
            _ => self.end_connection(wire),
        }
        Ok(())
    }
}
