//! Carries commands and replies over any transport, so that a session need not know which.

use std::borrow::Cow;
use std::mem;

use neap::codec::framing::Varint;
use neap::codec::websocket::{self, Close, Deflate, Message, WebSocket};
use neap::{ChannelError, CloseReason, Context, Handler, Input, Result, Stage, Wire};

use neap_protocol::{Disconnect, Encoding, Push, Reply, json};
use serde::de::IgnoredAny;

use super::admission::AdmissionGuard;
use super::event_stream::EventStream;
use super::response_body::ResponseBody;
use crate::hub::Event;
use crate::model::{Format, Frames, SseEvent};

/// The longest reason that fits in a close frame.
const MAX_REASON_BYTES: usize = 123;

/// What a connection writes.
#[derive(Debug)]
pub(super) enum Outbound<'a> {
    /// A reply from [`Transport::encode_reply`].
    Reply(Vec<u8>),
    /// A WebSocket ping frame.
    Ping,
    Frames(&'a Frames),
    /// A reply from [`Transport::encode_reply`] for one-way SSE.
    Events(Vec<SseEvent>),
    /// The close code and reason. The handler still has to close the connection.
    Disconnect(&'a Disconnect),
}

/// The stage of an admitted client. It reads whole messages, for the session to take apart.
#[derive(Debug)]
pub(super) struct Transport {
    framing: Framing,
    format: Format,
    pings: Pings,
    /// Whether a TCP frame was refused for its length.
    has_long_frame: bool,
    guard: AdmissionGuard,
}

const _: () =
    assert!(size_of::<Transport>() <= 56, "with its connection it fills a block of 256 bytes");

#[derive(Debug)]
pub(super) enum Framing {
    WebSocket(WebSocket),
    Tcp(Varint),
    Stream(ResponseBody),
    Events(Box<EventStream>),
}

impl Framing {
    /// The framing of `format` as it is before a handshake or an import has added to it.
    pub(super) fn of(format: Format, max_message: usize) -> Self {
        let body = ResponseBody { is_chunked: true };
        match format {
            Format::Json | Format::Protobuf | Format::UniWebSocket => {
                Self::websocket(max_message, None)
            }
            Format::Tcp => Self::Tcp(Varint::new(max_message.clamp(1, 1 << 30))),
            Format::Sse | Format::JsonStream | Format::ProtobufStream | Format::UniStream => {
                Self::Stream(body)
            }
            Format::UniSse => Self::Events(EventStream::new(body, None).into()),
        }
    }

    pub(super) fn websocket(max_message: usize, deflate: Option<Deflate>) -> Self {
        Self::WebSocket(WebSocket::server().max_message_bytes(max_message).deflate(deflate))
    }
}

/// How pings and pongs are sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pings {
    /// An empty reply and an empty command, as SDKs expect.
    Messages,
    /// WebSocket control frames, which a hand-written client's library answers by itself.
    Frames { is_outstanding: bool },
}

const PINGS: [Pings; 3] = [
    Pings::Messages,
    Pings::Frames { is_outstanding: false },
    Pings::Frames { is_outstanding: true },
];

impl Transport {
    pub(super) fn new(
        format: Format,
        pings: Pings,
        framing: Framing,
        guard: AdmissionGuard,
    ) -> Self {
        Self { framing, format, pings, has_long_frame: false, guard }
    }

    /// Counts the connection's queue towards `max_total_queue`, which may abort it or another.
    /// Call it after writing, and when writability changes.
    pub(super) fn report_queue(cx: &mut Context<impl Handler<Stage = Self, Event = Event>>) {
        let queued = cx.queued();
        if !cx.stage().guard.covers(queued) {
            let connection = cx.handle();
            cx.stage().guard.report(queued, connection);
        }
    }

    pub(super) fn admission(&mut self) -> &mut AdmissionGuard {
        &mut self.guard
    }

    /// Encodes `reply` for this client. An empty reply is a ping.
    ///
    /// It fails if the client speaks JSON and a payload is not JSON.
    pub(super) fn encode_reply(&self, reply: &Reply) -> Result<Outbound<'static>, json::Error> {
        if let Framing::Events(stream) = &self.framing {
            return stream.events_for(reply.clone()).map(Outbound::Events);
        }
        let mut reply = Cow::Borrowed(reply);
        if let (Pings::Frames { .. }, Framing::WebSocket(_)) = (self.pings, &self.framing) {
            if *reply == Reply::default() {
                return Ok(Outbound::Ping);
            }
            // The client must not wait for pings that it will never see.
            if let Some(terms) = reply.connect.clone().filter(|_| !self.format.is_one_way()) {
                reply.to_mut().connect = Some(terms.ping(0).pong(false));
            }
        }
        let mut bytes = Vec::with_capacity(128);
        self.format.encode(&reply, &mut bytes)?;
        Ok(Outbound::Reply(self.format.delimit(bytes)))
    }

    /// The close code and reason for a connection that an error has ended.
    pub(super) fn disconnect_after_error(&self) -> Disconnect {
        match self.has_long_message() {
            true => Disconnect::new(Close::TOO_BIG.into(), "message too big"),
            false => Disconnect::bad_request(),
        }
    }

    pub(super) fn has_long_message(&self) -> bool {
        match &self.framing {
            Framing::WebSocket(socket) => socket.reply_code() == Some(Close::TOO_BIG),
            Framing::Tcp(_) => self.has_long_frame,
            Framing::Stream(_) | Framing::Events(_) => false,
        }
    }

    fn write_disconnect(&mut self, disconnect: &Disconnect, wire: &mut Wire) -> Result {
        // Only a WebSocket has a close frame, and that cannot hold every code.
        let code = u16::try_from(disconnect.code).ok().filter(|it| (3000..=4999).contains(it));
        let code = code.filter(|_| matches!(self.framing, Framing::WebSocket(_)));
        if code.is_none() || self.format.is_one_way() {
            self.encode(self.encode_reply(&push(disconnect))?, wire)?;
        }
        let (Framing::WebSocket(socket), Some(code)) = (&mut self.framing, code) else {
            return Ok(());
        };
        socket.encode(Close::new(code, &safe_reason(&disconnect.reason)).into(), wire)
    }

    /// Ends a bare stream whose framing is broken, with the code that a WebSocket would get.
    fn refuse(&mut self, BadFrame { error, is_too_long }: BadFrame, wire: &mut Wire) -> Result {
        self.has_long_frame |= is_too_long;
        let disconnect = self.disconnect_after_error();
        wire.fail(error);
        self.write_disconnect(&disconnect, wire)
    }

    /// Turns a pong frame into an empty command if a ping is outstanding. WebSocket also allows
    /// pongs that nobody asked for.
    fn pong(&mut self) -> Option<Cow<'static, [u8]>> {
        let Pings::Frames { is_outstanding } = &mut self.pings else { return None };
        let command: &[u8] = if self.format.encoding() == Encoding::Json { b"{}" } else { b"\0" };
        mem::take(is_outstanding).then_some(command.into())
    }
}

impl Stage for Transport {
    type In<'a> = Cow<'a, [u8]>;
    type Out<'a> = Outbound<'a>;

    fn decode<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Cow<'a, [u8]>>> {
        match &mut self.framing {
            Framing::WebSocket(socket) => Ok(match socket.decode(input, wire)? {
                Some(Message::Text(Cow::Borrowed(text))) => Some(text.as_bytes().into()),
                Some(Message::Text(Cow::Owned(text))) => Some(text.into_bytes().into()),
                Some(Message::Binary(bytes)) => Some(bytes),
                Some(Message::Pong(_)) => self.pong(),
                _ => None,
            }),
            Framing::Tcp(varint) => match take_with_prefix(varint, input, wire) {
                Ok(item) => Ok(item.map(Cow::Borrowed)),
                Err(frame) => self.refuse(frame, wire).map(|()| None),
            },
            Framing::Stream(body) => body.decode(input, wire).map(|_| None),
            Framing::Events(stream) => stream.body.decode(input, wire).map(|_| None),
        }
    }

    fn encode(&mut self, message: Outbound<'_>, wire: &mut Wire) -> Result {
        match (message, &mut self.framing) {
            (Outbound::Reply(bytes), Framing::WebSocket(socket)) => match self.format.encoding() {
                Encoding::Json => socket.encode(websocket::Outbound::text(bytes), wire),
                Encoding::Protobuf => socket.encode(bytes.into(), wire),
            },
            (Outbound::Reply(bytes), Framing::Stream(body)) => body.encode(bytes.into(), wire),
            (Outbound::Reply(bytes), Framing::Tcp(_)) => {
                wire.write(bytes);
                Ok(())
            }
            (Outbound::Ping, Framing::WebSocket(socket)) => {
                self.pings = Pings::Frames { is_outstanding: true };
                // A page cannot see a ping frame, and so could not tell that the gateway is there.
                if self.format.is_one_way() {
                    socket.encode(websocket::Outbound::text(b"{}".to_vec()), wire)?;
                }
                socket.encode(websocket::Outbound::ping(b""), wire)
            }
            (Outbound::Disconnect(disconnect), _) => self.write_disconnect(disconnect, wire),
            (Outbound::Frames(Frames::WebSocket(frame)), Framing::WebSocket(socket)) => {
                socket.encode(frame.into(), wire)
            }
            (Outbound::Frames(Frames::Messages(frames)), Framing::WebSocket(socket)) => {
                frames.iter().try_for_each(|frame| socket.encode(frame.into(), wire))
            }
            (Outbound::Frames(Frames::Events(events)), Framing::Events(stream)) => {
                stream.write(events, wire)
            }
            (Outbound::Events(events), Framing::Events(stream)) => stream.write(&events, wire),
            (Outbound::Frames(Frames::Bytes(bytes)), Framing::Stream(body)) => {
                body.encode(bytes.into(), wire)
            }
            (Outbound::Frames(Frames::Bytes(bytes)), Framing::Tcp(_)) => {
                wire.write(bytes);
                Ok(())
            }
            _ => Err("the message is for another transport".into()),
        }
    }

    fn close(&mut self, reason: &CloseReason, wire: &mut Wire) -> Result {
        match &mut self.framing {
            Framing::WebSocket(socket) => socket.close(reason, wire),
            Framing::Tcp(_) => Ok(()),
            Framing::Stream(body) => body.close(reason, wire),
            Framing::Events(stream) => stream.body.close(reason, wire),
        }
    }

    fn max_buffered(&self) -> usize {
        match &self.framing {
            Framing::WebSocket(socket) => socket.max_buffered(),
            Framing::Tcp(varint) => varint.max_buffered(),
            Framing::Stream(body) => body.max_buffered(),
            Framing::Events(stream) => stream.body.max_buffered(),
        }
    }

    /// The state is an index into [`PINGS`], followed by the framing's own state.
    fn export(&self) -> Option<Vec<u8>> {
        let pings = PINGS.iter().position(|known| *known == self.pings)? as u8;
        let framing = match &self.framing {
            Framing::WebSocket(socket) => socket.export(),
            Framing::Tcp(varint) => varint.export(),
            Framing::Stream(body) => body.export(),
            Framing::Events(stream) => stream.export(),
        };
        Some([&[pings][..], &framing?].concat())
    }

    fn import(&mut self, state: &[u8]) -> Result {
        let (&pings, framing) = state.split_first().ok_or(ChannelError::NotImportable)?;
        self.pings = *PINGS.get(usize::from(pings)).ok_or(ChannelError::NotImportable)?;
        match &mut self.framing {
            Framing::WebSocket(socket) => socket.import(framing),
            Framing::Tcp(varint) => varint.import(framing),
            Framing::Stream(body) => body.import(framing),
            Framing::Events(stream) => stream.import(framing),
        }
    }
}

/// Why a TCP frame was refused.
struct BadFrame {
    error: neap::Error,
    is_too_long: bool,
}

/// The next frame with its length still in front, as it would be inside a WebSocket message.
fn take_with_prefix<'a>(
    varint: &mut Varint,
    input: &mut Input<'a>,
    wire: &mut Wire,
) -> Result<Option<&'a [u8]>, BadFrame> {
    let bytes = input.take_all();
    let available = bytes.len();
    let mut rest = Input::new(bytes);
    let decoded = varint.decode(&mut rest, wire).map(|frame| frame.is_some());
    let left = rest.len();
    // `Varint` consumes a length that is too large, and leaves a malformed one in the input.
    let is_whole = decoded.map_err(|error| BadFrame { error, is_too_long: left < available })?;
    let (frame, rest) = bytes.split_at_mut(available - left);
    *input = Input::new(rest);
    Ok(is_whole.then_some(frame))
}

/// A disconnect as a message of the protocol.
pub(super) fn push(Disconnect { code, reason, .. }: &Disconnect) -> Reply {
    let disconnect = Some(Disconnect::new(*code, safe_reason(reason)));
    Reply::default().push(Push::default().disconnect(disconnect))
}

/// Cuts `reason` to fit a close frame. It also rewords a reason that is empty or valid JSON,
/// because SDKs would then ignore the code.
fn safe_reason(reason: &str) -> String {
    let cut = |text: &str| text[..text.floor_char_boundary(MAX_REASON_BYTES)].to_owned();
    match cut(reason) {
        reason if reason.is_empty() => "disconnected".to_owned(),
        reason if serde_json::from_str::<IgnoredAny>(&reason).is_ok() => {
            cut(&format!("disconnected: {reason}"))
        }
        reason => reason,
    }
}

impl<'a> From<&'a Frames> for Outbound<'a> {
    fn from(frames: &'a Frames) -> Self {
        Self::Frames(frames)
    }
}

impl<'a> From<&'a Disconnect> for Outbound<'a> {
    fn from(disconnect: &'a Disconnect) -> Self {
        Self::Disconnect(disconnect)
    }
}
