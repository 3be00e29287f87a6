use std::num::NonZeroU16;
use std::time::Instant;

use neap_channel::{ChannelError, CloseReason, Input, Result, Stage, Wire};

use super::connecting::{Agreement, Connecting, MAX_REPLY_BYTES};
use super::header::{MAX_CONTROL_BYTES, MAX_HEADER_BYTES, Side};
use super::reader::{Reader, Received};
use super::writer::Writer;
use super::{Close, Deflate, Endpoint, Handshake, Message, Outbound, WriteError};
use crate::http::Http;

const DEFAULT_MAX_MESSAGE_BYTES: usize = 1024 * 1024;

/// The byte that begins the exported state after the handshake, for each agreement on compression.
const OPEN: [(u8, Option<Deflate>); 3] = [
    (1, None),
    (2, Some(Deflate { may_compress: true })),
    (3, Some(Deflate { may_compress: false })),
];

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
    reply_code: Option<NonZeroU16>,
    writer: Writer,
}

#[derive(Debug)]
enum Setup {
    Accepting { http: Http, allows_deflate: bool },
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
        Self::new(Side::Server, Some(Setup::Accepting { http, allows_deflate: false }))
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
            Setup::Accepting { .. } | Setup::Connecting(_) => None,
        }
    }

    /// Lets a stage from [`accept`](Self::accept) agree on permessage-deflate, if the client offers it.
    #[must_use]
    pub fn allow_deflate(mut self) -> Self {
        if let Some(Setup::Accepting { allows_deflate, .. }) = self.setup.as_deref_mut() {
            *allows_deflate = true;
        }
        self
    }

    /// Tells a stage from [`server`](Self::server) what [`Handshake::accept_deflate`] has agreed on.
    #[must_use]
    pub fn deflate(mut self, agreement: Option<Deflate>) -> Self {
        self.writer.deflate = agreement;
        self
    }

    /// Whether the handshake has agreed on permessage-deflate.
    pub fn has_deflate(&self) -> bool {
        self.writer.deflate.is_some()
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
        self.reply_code.map(NonZeroU16::get)
    }

    #[cold]
    fn open(&mut self, input: &mut Input<'_>, wire: &mut Wire) -> Result {
        let agreement = match self.setup.as_deref_mut() {
            Some(Setup::Accepting { http, allows_deflate }) => {
                answer_request(http, *allows_deflate, input, wire)?
            }
            Some(Setup::Connecting(connecting)) => connecting.read(input)?,
            _ => None,
        };
        if let Some(Agreement { protocol, deflate }) = agreement {
            self.writer.deflate = deflate;
            self.setup = protocol.map(|protocol| Box::new(Setup::Agreed { protocol }));
            self.is_open = true;
        }
        Ok(())
    }

    #[cold]
    fn end_input(&mut self, reply_code: u16, wire: &mut Wire) {
        self.reply_code = NonZeroU16::new(reply_code);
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
        match self.reader.read(input, self.writer.side, self.has_deflate()) {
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
            Some(Setup::Accepting { http, .. }) => http.start(wire)?,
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
            Some(Setup::Accepting { http, .. }) => _ = http.decode_last(input, wire)?,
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
            Setup::Accepting { http, .. } => http.deadline(),
            Setup::Connecting(connecting) => connecting.deadline,
            Setup::Agreed { .. } => None,
        }
    }

    fn timeout(&mut self, wire: &mut Wire) -> Result {
        match self.setup.as_deref_mut() {
            Some(Setup::Accepting { http, .. }) => http.timeout(wire),
            Some(Setup::Connecting(connecting)) => Err(connecting.timed_out().into()),
            _ => Ok(()),
        }
    }

    fn close(&mut self, reason: &CloseReason, wire: &mut Wire) -> Result {
        if !self.is_open {
            return Ok(());
        }
        let code = self.reply_code().unwrap_or(match reason {
            CloseReason::Drained | CloseReason::Idle(_) => Close::GOING_AWAY,
            reason if reason.is_orderly() => Close::NORMAL,
            _ => Close::INTERNAL_ERROR,
        });
        Ok(self.writer.close(code, b"", wire)?)
    }

    #[inline]
    fn max_buffered(&self) -> usize {
        match self.setup.as_deref() {
            Some(Setup::Accepting { http, .. }) => http.max_buffered(),
            Some(Setup::Connecting(_)) => MAX_REPLY_BYTES,
            _ => MAX_HEADER_BYTES + MAX_CONTROL_BYTES,
        }
    }

    /// The state is empty before the handshake. After it, the state is one byte, which is 1 without
    /// compression, and the frames that bring a reader to the same place in an unfinished message. Only a server's side can move.
    fn export(&self) -> Option<Vec<u8>> {
        match self.setup.as_deref() {
            Some(Setup::Accepting { http, .. }) => http.export(),
            None if self.reply_code.is_none() && self.writer.can_move() => {
                let (first, _) = OPEN.into_iter().find(|(_, it)| *it == self.writer.deflate)?;
                Some([&[first][..], &self.reader.replay()].concat())
            }
            _ => None,
        }
    }

    fn import(&mut self, state: &[u8]) -> Result {
        match state {
            [] if matches!(self.setup.as_deref(), Some(Setup::Accepting { .. })) => Ok(()),
            [first, frames @ ..] if self.writer.can_move() => {
                let known = OPEN.into_iter().find(|(byte, _)| byte == first);
                let (_, deflate) = known.ok_or(ChannelError::NotImportable)?;
                (self.setup, self.is_open, self.writer.deflate) = (None, true, deflate);
                self.reader.restore(&mut frames.to_vec(), deflate.is_some())
            }
            _ => Err(ChannelError::NotImportable.into()),
        }
    }
}

fn answer_request(
    http: &mut Http,
    allows_deflate: bool,
    input: &mut Input<'_>,
    wire: &mut Wire,
) -> Result<Option<Agreement>> {
    let Some(request) = http.decode(input, wire)? else { return Ok(None) };
    let mut handshake = match Handshake::new(&request) {
        Ok(handshake) => handshake,
        Err(error) => return http.refuse(error.response(), error, wire).map(|()| None),
    };
    let deflate = allows_deflate.then(|| handshake.accept_deflate()).flatten();
    http.encode(handshake.response(), wire)?;
    Ok(Some(Agreement { protocol: None, deflate }))
}
