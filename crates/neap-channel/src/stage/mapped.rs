use std::time::Instant;

use crate::{CloseReason, Input, Result, Stage, Wire};

/// Turns the messages of stage `S` into others and back, one for one. See [`Mapped`].
///
/// Implement it for every `'a`, which is the lifetime of one message.
pub trait Mapping<'a, S: Stage>: 'static {
    /// What it makes of a decoded message. This may borrow from that message.
    type In;
    /// What it takes for encoding.
    type Out;

    /// An error goes to [`Handler::error`](crate::Handler::error), which can carry on with the
    /// next message.
    fn decode(&mut self, message: S::In<'a>) -> Result<Self::In>;

    /// An error fails the write, and nothing is sent.
    fn encode(&mut self, message: Self::Out) -> Result<S::Out<'a>>;

    /// Whether its connection may move to another process, where a new mapping takes its place.
    /// Return true if it remembers nothing between messages.
    fn is_movable(&self) -> bool {
        false
    }
}

/// A stage with a [`Mapping`] on top, such as JSON over lines. It can be mapped again.
///
/// ```
/// use neap_channel::{Context, Handler, Mapped, Mapping, MemoryChannel, Payload, Raw, Result};
///
/// struct Decimal;
///
/// impl<'a> Mapping<'a, Raw> for Decimal {
///     type In = u32;
///     type Out = u64;
///
///     fn decode(&mut self, digits: &[u8]) -> Result<u32> {
///         Ok(str::from_utf8(digits)?.parse()?)
///     }
///
///     fn encode(&mut self, number: u64) -> Result<Payload<'a>> {
///         Ok(number.to_string().into())
///     }
/// }
///
/// struct Square;
///
/// impl Handler for Square {
///     type Stage = Mapped<Raw, Decimal>;
///     type Event = ();
///
///     fn read(&mut self, cx: &mut Context<Self>, number: u32) -> Result {
///         cx.write(u64::from(number).pow(2))
///     }
/// }
///
/// let mut channel = MemoryChannel::new((Mapped::new(Raw, Decimal), Square));
/// channel.receive("12");
/// assert_eq!(channel.take_output(), b"144");
/// ```
#[derive(Debug, Clone)]
pub struct Mapped<S, M> {
    stage: S,
    mapping: M,
}

impl<S: Stage, M: for<'a> Mapping<'a, S>> Mapped<S, M> {
    /// `stage` is nearer the socket.
    pub fn new(stage: S, mapping: M) -> Self {
        Self { stage, mapping }
    }

    /// The stage below the mapping, whose settings can be changed between messages.
    pub fn stage(&mut self) -> &mut S {
        &mut self.stage
    }
}

impl<S: Stage, M: for<'a> Mapping<'a, S>> Stage for Mapped<S, M> {
    type In<'a> = <M as Mapping<'a, S>>::In;
    type Out<'a> = <M as Mapping<'a, S>>::Out;

    fn decode<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Self::In<'a>>> {
        self.stage.decode(input, wire)?.map(|message| self.mapping.decode(message)).transpose()
    }

    fn encode(&mut self, message: Self::Out<'_>, wire: &mut Wire) -> Result {
        self.stage.encode(self.mapping.encode(message)?, wire)
    }

    fn start(&mut self, wire: &mut Wire) -> Result {
        self.stage.start(wire)
    }

    fn is_ready(&self) -> bool {
        self.stage.is_ready()
    }

    fn decode_last<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Self::In<'a>>> {
        self.stage.decode_last(input, wire)?.map(|message| self.mapping.decode(message)).transpose()
    }

    fn flush(&mut self, wire: &mut Wire) -> Result {
        self.stage.flush(wire)
    }

    fn deadline(&self) -> Option<Instant> {
        self.stage.deadline()
    }

    fn timeout(&mut self, wire: &mut Wire) -> Result {
        self.stage.timeout(wire)
    }

    fn close(&mut self, reason: &CloseReason, wire: &mut Wire) -> Result {
        self.stage.close(reason, wire)
    }

    fn closed(&mut self, reason: &CloseReason, wire: &Wire) {
        self.stage.closed(reason, wire);
    }

    fn max_buffered(&self) -> usize {
        self.stage.max_buffered()
    }

    fn export(&self) -> Option<Vec<u8>> {
        self.stage.export().filter(|_| self.mapping.is_movable())
    }

    fn import(&mut self, state: &[u8]) -> Result {
        self.stage.import(state)
    }
}
