//! Messages as Protocol Buffers, through prost.

use std::fmt;
use std::marker::PhantomData;

use neap_channel::{Mapped, Mapping, Result, Stage};
use prost::Message;

/// Reads each frame as one `In`, and writes each `Out` as one frame.
///
/// The frame's limit bounds a message's size, and prost refuses nesting beyond 100 levels.
///
/// ```
/// use neap_channel::{Context, Handler, Mapped, MemoryChannel, Result};
/// use neap_codec::framing::Varint;
/// use neap_codec::protobuf::Protobuf;
///
/// #[derive(prost::Message)]
/// struct Number {
///     #[prost(uint32, tag = "1")]
///     value: u32,
/// }
///
/// struct Halve;
///
/// impl Handler for Halve {
///     type Stage = Mapped<Varint, Protobuf<Number>>;
///     type Event = ();
///
///     fn read(&mut self, cx: &mut Context<Self>, Number { value }: Number) -> Result {
///         cx.write(Number { value: value / 2 })
///     }
/// }
///
/// let mut channel = MemoryChannel::new((Protobuf::over(Varint::new(1024)), Halve));
/// channel.receive([2, 8, 42]);
/// assert_eq!(channel.take_output(), [2, 8, 21]);
/// ```
pub struct Protobuf<In, Out = In>(PhantomData<fn(Out) -> In>);

impl<In, Out> Protobuf<In, Out> {
    /// A stage that has `frames` find the messages.
    pub fn over<S: Stage>(frames: S) -> Mapped<S, Self>
    where
        Self: for<'a> Mapping<'a, S>,
    {
        Mapped::new(frames, Self(PhantomData))
    }
}

impl<'a, S: Stage, In: Message + Default + 'static, Out: Message + 'static> Mapping<'a, S>
    for Protobuf<In, Out>
where
    S::In<'a>: AsRef<[u8]>,
    S::Out<'a>: From<Vec<u8>>,
{
    type In = In;
    type Out = Out;

    fn decode(&mut self, frame: S::In<'a>) -> Result<Self::In> {
        Ok(In::decode(frame.as_ref())?)
    }

    fn encode(&mut self, message: Self::Out) -> Result<S::Out<'a>> {
        Ok(message.encode_to_vec().into())
    }

    fn is_movable(&self) -> bool {
        true
    }
}

impl<In, Out> fmt::Debug for Protobuf<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Protobuf")
    }
}
