use std::time::Instant;

use neap_channel::{CloseReason, Input, Payload, Result, Stage, Wire};

use super::assembly::utf8;
use super::header::{self, MAX_CONTROL_BYTES, MAX_HEADER_BYTES, Opcode};
use super::message::Kind;
use super::reader::{Reader, Received};
use super::{Close, Handshake, Message, Outbound, WriteError};
use crate::http::Http;

const DEFAULT_MAX_MESSAGE_BYTES: usize = 1024 * 1024;

/// The stage that reads [`Message`]s and writes [`Outbound`]s. It owns no buffer between messages.
///
/// It answers pings by itself. A graceful close sends a close frame, unless the handler has written
/// a [`Close`] of its own:
///
/// | Cause | Code |
/// |---|---|
/// | The peer's close frame | the peer's code |
/// | A [`ProtocolError`](super::ProtocolError) | 1002, 1007 or 1009 |
/// | A drain | 1001 |
/// | Any other error | 1011 |
/// | Anything else | 1000 |
#[derive(Debug)]
pub struct WebSocket {
    /// Present until the handshake of [`Self::accept`] is over.
    opening: Option<Http>,
    reader: Reader,
    /// The code that the peer has earned, by its close frame or by a fault. Input ends there.
    owed_code: Option<u16>,
    close_sent: bool,
}

const _: () = assert!(size_of::<WebSocket>() <= 32, "every idle connection holds one");

impl WebSocket {
    /// The server's side of a connection whose [`Handshake`] is over.
    pub fn server() -> Self {
        let reader = Reader::new(DEFAULT_MAX_MESSAGE_BYTES);
        Self { opening: None, reader, owed_code: None, close_sent: false }
    }

    /// The server's side of a new connection. It accepts any valid handshake, whatever its path and
    /// `Origin`, with no subprotocol. The handler becomes active after that.
    pub fn accept() -> Self {
        Self::accept_with(Http::server())
    }

    /// Like [`accept`](Self::accept), with the limits of `http` on the request.
    pub fn accept_with(http: Http) -> Self {
        Self { opening: Some(http), ..Self::server() }
    }

    /// An incoming message that is longer than this, over all its fragments, is refused with code
    /// 1009 as soon as a header shows it. The default is 1 MiB.
    #[must_use]
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.set_max_message_bytes(bytes);
        self
    }

    /// Changes [`max_message_bytes`](Self::max_message_bytes) from the next frame on.
    pub fn set_max_message_bytes(&mut self, bytes: usize) {
        self.reader.max_message_bytes = bytes;
    }

    #[cold]
    fn open(&mut self, input: &mut Input<'_>, wire: &mut Wire) -> Result {
        let Some(http) = &mut self.opening else { return Ok(()) };
        let Some(request) = http.decode(input, wire)? else { return Ok(()) };
        match Handshake::new(&request) {
            Ok(handshake) => http.encode(handshake.response(), wire)?,
            Err(error) => return http.refuse(error.response(), error, wire),
        }
        self.opening = None;
        Ok(())
    }

    #[cold]
    fn end_input(&mut self, owed_code: u16, wire: &mut Wire) {
        self.owed_code = Some(owed_code);
        self.reader.discard();
        wire.end_input();
    }

    fn write_close(&mut self, close: Close<'_>, wire: &mut Wire) -> Result<(), WriteError> {
        if !self.close_sent {
            close.write(wire)?;
            self.close_sent = true;
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, message: Kind<'_>, wire: &mut Wire) -> Result<(), WriteError> {
        match message {
            _ if self.opening.is_some() => return Err(WriteError::NotOpen),
            Kind::Close(close) => return self.write_close(close, wire),
            _ if self.close_sent => return Err(WriteError::AfterClose),
            Kind::Encoded(frame) => wire.write(&frame.encoded),
            Kind::UncheckedText(bytes) if utf8(&bytes).is_err() => {
                return Err(WriteError::InvalidUtf8);
            }
            Kind::Text(text) | Kind::UncheckedText(text) => write_frame(Opcode::Text, text, wire),
            Kind::Binary(bytes) => write_frame(Opcode::Binary, bytes, wire),
            Kind::Ping(bytes) | Kind::Pong(bytes) if bytes.len() > MAX_CONTROL_BYTES => {
                return Err(WriteError::ControlTooLong);
            }
            Kind::Ping(bytes) => write_frame(Opcode::Ping, bytes.into(), wire),
            Kind::Pong(bytes) => write_frame(Opcode::Pong, bytes.into(), wire),
        }
        Ok(())
    }
}

impl Stage for WebSocket {
    type In<'a> = Message<'a>;
    type Out<'a> = Outbound<'a>;

    #[inline]
    fn decode<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Message<'a>>> {
        if self.opening.is_some() {
            return self.open(input, wire).map(|()| None);
        }
        if self.owed_code.is_some() {
            input.take_all();
            return Ok(None);
        }
        match self.reader.read(input) {
            Ok(Some(Received::Message(message))) => {
                if let Message::Close(close) = &message {
                    self.end_input(close.code(), wire);
                }
                return Ok(Some(message));
            }
            Ok(Some(Received::Ping(bytes))) if !self.close_sent => {
                write_frame(Opcode::Pong, bytes.into(), wire);
            }
            Ok(Some(Received::Ping(_)) | None) => {}
            Err(error) => {
                self.end_input(error.close_code(), wire);
                wire.fail(error);
            }
        }
        Ok(None)
    }

    #[inline]
    fn encode(&mut self, message: Outbound<'_>, wire: &mut Wire) -> Result {
        Ok(self.write(message.0, wire)?)
    }

    fn start(&mut self, wire: &mut Wire) -> Result {
        self.opening.as_mut().map_or(Ok(()), |http| http.start(wire))
    }

    fn is_ready(&self) -> bool {
        self.opening.is_none()
    }

    fn decode_last<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Message<'a>>> {
        if let Some(http) = &mut self.opening {
            http.decode_last(input, wire)?;
        }
        self.reader.discard();
        Ok(None)
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        self.opening.as_ref()?.deadline()
    }

    fn timeout(&mut self, wire: &mut Wire) -> Result {
        self.opening.as_mut().map_or(Ok(()), |http| http.timeout(wire))
    }

    fn close(&mut self, reason: &CloseReason, wire: &mut Wire) -> Result {
        if self.opening.is_some() {
            return Ok(());
        }
        let code = self.owed_code.unwrap_or(match reason {
            CloseReason::Drained => Close::GOING_AWAY,
            reason if reason.is_orderly() => Close::NORMAL,
            _ => Close::INTERNAL_ERROR,
        });
        Ok(self.write_close(Close::new(code, ""), wire)?)
    }

    #[inline]
    fn max_buffered(&self) -> usize {
        self.opening.as_ref().map_or(MAX_HEADER_BYTES + MAX_CONTROL_BYTES, Http::max_buffered)
    }
}

#[inline]
fn write_frame(opcode: Opcode, payload: Payload<'_>, wire: &mut Wire) {
    header::encode(opcode, payload.len(), |header| wire.write(header));
    wire.write(payload);
}
