use std::time::Instant;

use neap_channel::{ChannelError, CloseReason, Input, Result, Stage, Wire};

use super::connecting::{Agreement, Connecting, MAX_REPLY_BYTES};
use super::header::{MAX_CONTROL_BYTES, MAX_HEADER_BYTES, Side};
use super::reader::{Reader, Received};
use super::writer::Writer;
use super::{Close, Endpoint, Handshake, Message, Outbound, WriteError};
use crate::http::Http;

const DEFAULT_MAX_MESSAGE_BYTES: usize = 1024 * 1024;

/// Begins the exported state of a connection whose handshake is over.
const OPEN: u8 = 1;

/// The stage that reads [`Message`]s and writes [`Outbound`]s. It owns no buffer between messages.
///
/// It answers pings by itself. A graceful close sends a close frame, unless the handler has written
/// a [`Close`] of its own:
///
/// | Cause | Code |
/// |---|---|
/// | The peer's close frame | the peer's code |
/// | A [`ProtocolError`](super::ProtocolError) | 1002, 1007 or 1009 |
/// | A drain, or idleness | 1001 |
/// | Any other error | 1011 |
/// | Anything else | 1000 |
#[derive(Debug)]
pub struct WebSocket {
    /// The handshake or its subprotocol. It is `None` after a handshake that agreed on none.
    setup: Option<Box<Setup>>,
    /// Whether the handshake is over. It is kept here so that a message need not read `setup`.
    is_open: bool,
    reader: Reader,
    /// The close code to send, once the peer's close frame or a protocol error has ended input.
    reply_code: Option<u16>,
    writer: Writer,
}

#[derive(Debug)]
enum Setup {
    Accepting(Http),
    Connecting(Connecting),
    Agreed { protocol: String },
}

const _: () = assert!(size_of::<WebSocket>() <= 32, "every idle connection holds one");

impl WebSocket {
    /// The server's side of a connection whose [`Handshake`] is over.
    pub fn server() -> Self {
        Self::new(Side::Server, None)
    }

    /// The server's side of a new connection. It accepts any valid handshake, whatever its path and
    /// `Origin`, with no subprotocol. The handler becomes active after that.
    pub fn accept() -> Self {
        Self::accept_with(Http::server())
    }

    /// Like [`accept`](Self::accept), with the limits of `http` on the request.
    pub fn accept_with(http: Http) -> Self {
        Self::new(Side::Server, Some(Setup::Accepting(http)))
    }

    /// The client's side of a new connection. It sends the request for `endpoint`, and the handler
    /// becomes active when the server has agreed. Otherwise the connection closes with a
    /// [`ConnectError`](super::ConnectError).
    pub fn connect(endpoint: &Endpoint) -> Self {
        Self::new(Side::Client, Some(Setup::Connecting(Connecting::new(endpoint.clone()))))
    }

    /// The subprotocol that the server chose in answer to [`connect`](Self::connect). A handler
    /// reads it as `cx.stage().protocol()`. A server has it from [`Handshake::choose_protocol`].
    pub fn protocol(&self) -> Option<&str> {
        match self.setup.as_deref()? {
            Setup::Agreed { protocol } => Some(protocol),
            Setup::Accepting(_) | Setup::Connecting(_) => None,
        }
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

    fn new(side: Side, setup: Option<Setup>) -> Self {
        Self {
            is_open: setup.is_none(),
            setup: setup.map(Box::new),
            reader: Reader::new(DEFAULT_MAX_MESSAGE_BYTES),
            reply_code: None,
            writer: Writer::new(side),
        }
    }

    /// The close code that input has ended with: the peer's own, or that of a protocol error.
    #[doc(hidden)]
    pub fn reply_code(&self) -> Option<u16> {
        self.reply_code
    }

    #[cold]
    fn open(&mut self, input: &mut Input<'_>, wire: &mut Wire) -> Result {
        let agreement = match self.setup.as_deref_mut() {
            Some(Setup::Accepting(http)) => answer_request(http, input, wire)?,
            Some(Setup::Connecting(connecting)) => connecting.read(input)?,
            _ => None,
        };
        if let Some(Agreement { protocol }) = agreement {
            self.setup = protocol.map(|protocol| Box::new(Setup::Agreed { protocol }));
            self.is_open = true;
        }
        Ok(())
    }

    #[cold]
    fn end_input(&mut self, reply_code: u16, wire: &mut Wire) {
        self.reply_code = Some(reply_code);
        self.reader.discard();
        wire.end_input();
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
        if !self.is_open {
            return self.open(input, wire).map(|()| None);
        }
        if self.reply_code.is_some() {
            input.take_all();
            return Ok(None);
        }
        match self.reader.read(input, self.writer.side) {
            Ok(Some(Received::Message(message))) => {
                if let Message::Close(close) = &message {
                    self.end_input(close.code(), wire);
                }
                return Ok(Some(message));
            }
            Ok(Some(Received::Ping(payload))) => self.writer.answer_ping(payload, wire),
            Ok(None) => {}
            Err(error) => {
                self.end_input(error.close_code(), wire);
                wire.fail(error);
            }
        }
        Ok(None)
    }

    #[inline]
    fn encode(&mut self, message: Outbound<'_>, wire: &mut Wire) -> Result {
        if !self.is_open {
            return Err(WriteError::NotOpen.into());
        }
        Ok(self.writer.write(message.0, wire)?)
    }

    fn start(&mut self, wire: &mut Wire) -> Result {
        match self.setup.as_deref_mut() {
            Some(Setup::Accepting(http)) => http.start(wire)?,
            Some(Setup::Connecting(connecting)) => connecting.start(wire),
            _ => {}
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.is_open
    }

    fn decode_last<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Message<'a>>> {
        match self.setup.as_deref_mut() {
            Some(Setup::Accepting(http)) => _ = http.decode_last(input, wire)?,
            Some(Setup::Connecting(connecting)) => {
                return Err(connecting.error_at_eof(input).into());
            }
            _ => self.reader.discard(),
        }
        Ok(None)
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        match self.setup.as_deref()? {
            Setup::Accepting(http) => http.deadline(),
            Setup::Connecting(connecting) => connecting.deadline,
            Setup::Agreed { .. } => None,
        }
    }

    fn timeout(&mut self, wire: &mut Wire) -> Result {
        match self.setup.as_deref_mut() {
            Some(Setup::Accepting(http)) => http.timeout(wire),
            Some(Setup::Connecting(connecting)) => Err(connecting.timed_out().into()),
            _ => Ok(()),
        }
    }

    fn close(&mut self, reason: &CloseReason, wire: &mut Wire) -> Result {
        if !self.is_open {
            return Ok(());
        }
        let code = self.reply_code.unwrap_or(match reason {
            CloseReason::Drained | CloseReason::Idle(_) => Close::GOING_AWAY,
            reason if reason.is_orderly() => Close::NORMAL,
            _ => Close::INTERNAL_ERROR,
        });
        Ok(self.writer.close(code, b"", wire)?)
    }

    #[inline]
    fn max_buffered(&self) -> usize {
        match self.setup.as_deref() {
            Some(Setup::Accepting(http)) => http.max_buffered(),
            Some(Setup::Connecting(_)) => MAX_REPLY_BYTES,
            _ => MAX_HEADER_BYTES + MAX_CONTROL_BYTES,
        }
    }

    /// The state is empty before the handshake. After it, the state is the byte 1 and the frames
    /// that bring a reader to the same place in an unfinished message. Only a server's side can move.
    fn export(&self) -> Option<Vec<u8>> {
        match self.setup.as_deref() {
            Some(Setup::Accepting(http)) => http.export(),
            None if self.reply_code.is_none() && self.writer.can_move() => {
                Some([&[OPEN][..], &self.reader.replay()].concat())
            }
            _ => None,
        }
    }

    fn import(&mut self, state: &[u8]) -> Result {
        match state {
            [] if matches!(self.setup.as_deref(), Some(Setup::Accepting(_))) => Ok(()),
            [OPEN, frames @ ..] if self.writer.can_move() => {
                (self.setup, self.is_open) = (None, true);
                self.reader.restore(&mut frames.to_vec())
            }
            _ => Err(ChannelError::NotImportable.into()),
        }
    }
}

fn answer_request(
    http: &mut Http,
    input: &mut Input<'_>,
    wire: &mut Wire,
) -> Result<Option<Agreement>> {
    let Some(request) = http.decode(input, wire)? else { return Ok(None) };
    match Handshake::new(&request) {
        Ok(handshake) => http.encode(handshake.response(), wire)?,
        Err(error) => return http.refuse(error.response(), error, wire).map(|()| None),
    }
    Ok(Some(Agreement { protocol: None }))
}
