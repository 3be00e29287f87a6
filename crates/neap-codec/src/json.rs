//! Messages as JSON, through serde.

use std::fmt;
use std::marker::PhantomData;

use neap_channel::{Mapped, Mapping, Result, Stage};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads each frame as one `In`, and writes each `Out` as one frame without line breaks.
///
/// The frame's limit bounds a message's size, and `serde_json` refuses nesting beyond 128 levels.
///
/// ```
/// use neap_channel::{Context, Handler, Mapped, MemoryChannel, Result};
/// use neap_codec::framing::Lines;
/// use neap_codec::json::Json;
///
/// struct Sum;
///
/// impl Handler for Sum {
///     type Stage = Mapped<Lines, Json<Vec<u8>, u64>>;
///     type Event = ();
///
///     fn read(&mut self, cx: &mut Context<Self>, numbers: Vec<u8>) -> Result {
///         cx.write(numbers.into_iter().map(u64::from).sum::<u64>())
///     }
/// }
///
/// let mut channel = MemoryChannel::new((Json::over(Lines::new(1024)), Sum));
/// channel.receive("[1, 2, 3]\n");
/// assert_eq!(channel.take_output(), b"6\n");
/// ```
pub struct Json<In, Out = In>(PhantomData<fn(Out) -> In>);

impl<In, Out> Json<In, Out> {
    /// A stage that has `frames` find the messages.
    pub fn over<S: Stage>(frames: S) -> Mapped<S, Self>
    where
        Self: for<'a> Mapping<'a, S>,
    {
        Mapped::new(frames, Self(PhantomData))
    }
}

impl<'a, S: Stage, In: DeserializeOwned + 'static, Out: Serialize + 'static> Mapping<'a, S>
    for Json<In, Out>
where
    S::In<'a>: AsRef<[u8]>,
    S::Out<'a>: From<String>,
{
    type In = In;
    type Out = Out;

    fn decode(&mut self, frame: S::In<'a>) -> Result<Self::In> {
        Ok(serde_json::from_slice(frame.as_ref())?)
    }

    fn encode(&mut self, message: Self::Out) -> Result<S::Out<'a>> {
        Ok(serde_json::to_string(&message)?.into())
    }

    fn is_movable(&self) -> bool {
        true
    }
}

impl<In, Out> fmt::Debug for Json<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Json")
    }
}
