//! Writes responses, and decides whether the connection outlasts each.

use std::io::Write;
use std::mem;

use http::Version;
use neap_channel::{Payload, Wire};

use super::{MAX_SKIPPED_BYTES, Reading, State, Timer, Writing};
use crate::http::parts::Kind;
use crate::http::response::{CONTINUE, Length, Persistence};
use crate::http::{RequestError, Response, ResponseError};

impl State {
    pub(super) fn write(&mut self, part: Kind<'_>, wire: &mut Wire) -> Result<(), ResponseError> {
        match (part, self.writing) {
            (Kind::Whole(response), Writing::Owed) if response.switches_protocols() => {
                self.switch_protocols(response, wire)?;
            }
            (Kind::Whole(response), Writing::Owed) => {
                response.check(Length::Known)?;
                self.request.keep_alive &= self.can_reach_next_request();
                self.write_whole(response, wire);
                self.finish_response(wire);
            }
            (Kind::Head(response), Writing::Owed) => self.start_stream(response, wire)?,
            (Kind::Whole(_) | Kind::Head(_), _) => return Err(ResponseError::AlreadyAnswered),
            (Kind::Body(bytes), Writing::Streaming) => self.write_piece(bytes, wire),
            (Kind::End, Writing::Streaming) => {
                if !self.request.is_head_method && !self.request.is_http_10 {
                    wire.write("0\r\n\r\n");
                }
                self.request.keep_alive &= self.can_reach_next_request();
                self.finish_response(wire);
            }
            (Kind::Body(_) | Kind::End, _) => return Err(ResponseError::NotStreaming),
        }
        Ok(())
    }

    /// Closes the connection for a bad request, and tells the peer why if no response has begun.
    #[cold]
    pub(super) fn refuse(&mut self, error: RequestError, wire: &mut Wire) {
        if self.writing == Writing::Owed || matches!(self.reading, Reading::Head(_)) {
            self.request.keep_alive = false;
            self.write_whole(error.response(), wire);
        }
        wire.fail(error);
        self.end_connection(wire);
    }

    fn write_whole(&mut self, response: Response<'_>, wire: &mut Wire) {
        let body = self.write_head(response, Length::Known, wire);
        if !self.request.is_head_method {
            wire.write(body);
        }
    }

    fn write_head<'a>(
        &mut self,
        response: Response<'a>,
        length: Length,
        wire: &mut Wire,
    ) -> Payload<'a> {
        self.request.keep_alive &= !response.closes() && length != Length::UntilClose;
        let persistence = match (self.request.keep_alive, self.request.is_http_10) {
            (true, false) => Persistence::Implied,
            (true, true) => Persistence::KeepAlive,
            (false, _) => Persistence::Close,
        };
        // Scripts that send HTTP/1.0 by hand often look for the same version in the answer.
        let is_http_10 = self.request.is_http_10 && !self.always_http_11;
        let version = if is_http_10 { Version::HTTP_10 } else { Version::HTTP_11 };
        response.write_head(version, length, persistence, wire)
    }

    fn switch_protocols(
        &mut self,
        response: Response<'_>,
        wire: &mut Wire,
    ) -> Result<(), ResponseError> {
        response.check(Length::Known)?;
        if matches!(&self.reading, Reading::Body(body) if body.remaining() != Some(0)) {
            return Err(ResponseError::UnreadBody);
        }
        self.write_head(response, Length::Known, wire);
        (self.reading, self.writing, self.timer) = (Reading::Switched, Writing::Idle, Timer::Off);
        Ok(())
    }

    fn start_stream(
        &mut self,
        response: Response<'_>,
        wire: &mut Wire,
    ) -> Result<(), ResponseError> {
        let length = if self.request.is_http_10 { Length::UntilClose } else { Length::Chunked };
        response.check(length)?;
        // The handler may still read the body, and nothing can be put before the head later.
        if mem::take(&mut self.request.awaits_continue) {
            wire.write(CONTINUE);
        }
        let first_piece = self.write_head(response, length, wire);
        self.writing = Writing::Streaming;
        self.write_piece(first_piece, wire);
        Ok(())
    }

    fn write_piece(&self, bytes: Payload<'_>, wire: &mut Wire) {
        // An empty chunk would end the body.
        if bytes.is_empty() || self.request.is_head_method {
            return;
        }
        if self.request.is_http_10 {
            return wire.write(bytes);
        }
        let mut line = [0; "ffffffffffffffff\r\n".len()];
        let mut room = &mut line[..];
        write!(room, "{:x}\r\n", bytes.len()).expect("the line has room for any length");
        let unused = room.len();
        wire.write(&line[..line.len() - unused]);
        wire.write(bytes);
        wire.write("\r\n");
    }

    /// Whether what is left of the request's body is sure to come, and is short enough to skip.
    fn can_reach_next_request(&self) -> bool {
        let Reading::Body(body) = &self.reading else { return true };
        !self.request.awaits_continue && body.remaining().is_some_and(|it| it <= MAX_SKIPPED_BYTES)
    }

    fn finish_response(&mut self, wire: &mut Wire) {
        self.writing = Writing::Idle;
        match self.reading {
            _ if !self.request.keep_alive => self.end_connection(wire),
            Reading::Body(body) if body.remaining() != Some(0) => {
                self.reading = Reading::Skipping(body);
                self.restart_timer(wire.now());
            }
            Reading::Complete { has_more_input: true } => {
                self.expect_next_request(wire);
                self.timer = Timer::DecodeAgain(wire.now());
            }
            _ => self.expect_next_request(wire),
        }
    }
}
