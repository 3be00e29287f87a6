use std::fmt;
use std::marker::PhantomData;

use bytes::BytesMut;
use neap::{Error, Input, Result, Stage, Wire};
use tokio_util::codec::{Decoder, Encoder};

/// Twice the largest frame that `LengthDelimitedCodec` takes by default.
const DEFAULT_MAX_BUFFERED: usize = 16 * 1024 * 1024;

/// A `tokio_util` codec as a stage. The handler reads the codec's items, and writes `Out`.
///
/// ```
/// use neap::{Context, Handler, MemoryChannel, Result};
/// use neap_tokio::TokioCodec;
/// use tokio_util::codec::LinesCodec;
///
/// struct Shout;
///
/// impl Handler for Shout {
///     type Stage = TokioCodec<LinesCodec, String>;
///     type Event = ();
///
///     fn read(&mut self, cx: &mut Context<Self>, line: String) -> Result {
///         cx.write(line.to_uppercase())
///     }
/// }
///
/// let mut channel = MemoryChannel::new((TokioCodec::new(LinesCodec::new()), Shout));
/// channel.receive("one\ntwo\n");
/// assert_eq!(channel.take_output(), b"ONE\nTWO\n");
/// ```
///
/// The codec's error closes the connection gracefully, as it ends a `Framed` stream. It does not reach
/// [`Handler::error`](neap::Handler::error).
///
/// Input is copied into the stage, because the codec wants a buffer of its own. So input that has
/// arrived does not follow a [`Context::upgrade`](neap::Context::upgrade), and the connection does
/// not move in a hand-over.
pub struct TokioCodec<C, Out> {
    codec: C,
    buffer: BytesMut,
    max_buffered: usize,
    /// The codec has asked for more input, and none has come since.
    is_starved: bool,
    out: PhantomData<fn(Out)>,
}

impl<C, Out> TokioCodec<C, Out> {
    /// A stage that decodes and encodes with `codec`.
    pub fn new(codec: C) -> Self {
        let (buffer, max_buffered) = (BytesMut::new(), DEFAULT_MAX_BUFFERED);
        Self { codec, buffer, max_buffered, is_starved: true, out: PhantomData }
    }

    /// An unfinished message that is longer than this closes the connection. The default is 16 MiB.
    #[must_use]
    pub fn max_message(self, bytes: usize) -> Self {
        Self { max_buffered: bytes, ..self }
    }

    /// The codec, whose settings can be changed between messages.
    pub fn codec(&mut self) -> &mut C {
        &mut self.codec
    }
}

impl<C, Out: 'static> Stage for TokioCodec<C, Out>
where
    C: Decoder<Error: Into<Error>> + Encoder<Out, Error: Into<Error>> + 'static,
{
    type In<'a> = C::Item;
    type Out<'a> = Out;

    fn decode(&mut self, input: &mut Input<'_>, wire: &mut Wire) -> Result<Option<C::Item>> {
        if self.is_starved && input.is_empty() {
            return Ok(None);
        }
        self.is_starved = false;
        self.buffer.extend_from_slice(input.take_all());
        let item = or_fail(self.codec.decode(&mut self.buffer), wire);
        self.is_starved = item.is_none();
        if self.is_starved && self.buffer.is_empty() {
            // An idle connection owns no buffer.
            self.buffer = BytesMut::new();
        } else if self.is_starved && self.buffer.len() > self.max_buffered {
            wire.fail(format!("an unfinished message is longer than {} bytes", self.max_buffered));
        }
        Ok(item)
    }

    fn decode_last(&mut self, input: &mut Input<'_>, wire: &mut Wire) -> Result<Option<C::Item>> {
        self.buffer.extend_from_slice(input.take_all());
        Ok(or_fail(self.codec.decode_eof(&mut self.buffer), wire))
    }

    fn encode(&mut self, message: Out, wire: &mut Wire) -> Result {
        let mut bytes = BytesMut::new();
        self.codec.encode(message, &mut bytes).map_err(Into::into)?;
        wire.write(bytes.freeze());
        Ok(())
    }
}

fn or_fail<T>(decoded: Result<Option<T>, impl Into<Error>>, wire: &mut Wire) -> Option<T> {
    decoded.map_err(|error| wire.fail(error)).ok()?
}

impl<C: fmt::Debug, Out> fmt::Debug for TokioCodec<C, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokioCodec").field("codec", &self.codec).finish_non_exhaustive()
    }
}
