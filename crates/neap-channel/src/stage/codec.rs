use std::{iter, mem};

use super::{DEFAULT_MAX_BUFFERED, import_nothing};
use crate::{ChannelError, Input, Result, Stage, Wire};

/// Compressed input can hold more messages than it has bytes.
const MESSAGES_IN_A_SMALL_READ: usize = 4096;

/// A protocol in two methods. Every codec is a [`Stage`].
///
/// ```
/// use neap_channel::{Codec, Input, Result, Wire};
///
/// /// Frames of up to 255 bytes, behind their length.
/// struct Short;
///
/// impl Codec for Short {
///     type In<'a> = &'a [u8];
///     type Out<'a> = &'a [u8];
///
///     fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
///         let Some(&length) = input.first() else { return Ok(None) };
///         Ok(input.take(1 + usize::from(length)).map(|frame| &frame[1..]))
///     }
///
///     fn encode(&mut self, body: &[u8], wire: &mut Wire) -> Result {
///         wire.write(&[u8::try_from(body.len())?]);
///         wire.write(body);
///         Ok(())
///     }
/// }
/// ```
pub trait Codec: 'static {
    /// What it decodes. This may borrow from the input.
    type In<'a>;
    /// What it encodes.
    type Out<'a>;

    /// Takes the next message off the front of `input`, or returns `None` to wait for more.
    ///
    /// Take no more than that message, since the rest is offered again. Messages in a buffer of the
    /// codec's own would wait there until the peer sent more; only a [`Stage`] may keep them. To
    /// catch that mistake, a codec that owns memory and makes an owned message after
    /// [`Input::take_all`] is asked again with no input. Its connection fails with
    /// [`KeptMessages`](ChannelError::KeptMessages) if it had more.
    ///
    /// An error goes to [`Handler::error`](crate::Handler::error). The handler can only carry on if
    /// some of the offending bytes were consumed.
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<Self::In<'a>>>;

    /// Writes `message` to `wire`. If it fails, it should have written nothing.
    fn encode(&mut self, message: Self::Out<'_>, wire: &mut Wire) -> Result;

    /// See [`Stage::decode_last`].
    fn decode_last<'a>(&mut self, _input: &mut Input<'a>) -> Result<Option<Self::In<'a>>> {
        Ok(None)
    }

    /// See [`Stage::max_buffered`].
    fn max_buffered(&self) -> usize {
        DEFAULT_MAX_BUFFERED
    }

    /// See [`Stage::export`]. A codec that remembers nothing gives `Some(Vec::new())`.
    fn export(&self) -> Option<Vec<u8>> {
        None
    }

    /// See [`Stage::import`].
    fn import(&mut self, state: &[u8]) -> Result {
        import_nothing(state)
    }
}

impl<C: Codec> Stage for C {
    type In<'a> = C::In<'a>;
    type Out<'a> = C::Out<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<C::In<'a>>> {
        let offered = input.len();
        let message = with_progress(input, |input| Codec::decode(self, input))?;
        // Only a codec that owns memory, and gives messages that do, is likely to have a buffer.
        let may_buffer = mem::needs_drop::<C>() && mem::needs_drop::<C::In<'a>>();
        if may_buffer && input.is_taken_whole && message.is_some() {
            check_for_kept_messages(self, offered, wire);
        }
        Ok(message)
    }

    #[inline]
    fn encode(&mut self, message: C::Out<'_>, wire: &mut Wire) -> Result {
        Codec::encode(self, message, wire)
    }

    fn decode_last<'a>(
        &mut self,
        input: &mut Input<'a>,
        _: &mut Wire,
    ) -> Result<Option<C::In<'a>>> {
        with_progress(input, |input| Codec::decode_last(self, input))
    }

    fn max_buffered(&self) -> usize {
        Codec::max_buffered(self)
    }

    fn export(&self) -> Option<Vec<u8>> {
        Codec::export(self)
    }

    fn import(&mut self, state: &[u8]) -> Result {
        Codec::import(self, state)
    }
}

#[inline]
fn with_progress<'a, M>(
    input: &mut Input<'a>,
    decode: impl FnOnce(&mut Input<'a>) -> Result<Option<M>>,
) -> Result<Option<M>> {
    let before = input.len();
    if before == 0 {
        return Ok(None);
    }
    match decode(input)? {
        Some(_) if input.len() == before => Err(ChannelError::NoProgress.into()),
        message => Ok(message),
    }
}

/// Fails the connection if `codec`, which has taken `taken` bytes, has further messages in it.
///
/// A codec that gives more messages than those bytes could hold passes on whatever it is offered,
/// even nothing, and is not asked again.
fn check_for_kept_messages(codec: &mut impl Codec, taken: usize, wire: &mut Wire) {
    if wire.state.codec_passes_through {
        return;
    }
    let next = || Codec::decode(codec, &mut Input::new(&mut [])).ok()?.map(drop);
    let most = taken.max(MESSAGES_IN_A_SMALL_READ);
    match iter::from_fn(next).take(most).count() {
        0 => {}
        kept if kept < most => wire.fail(ChannelError::KeptMessages),
        _ => wire.state.codec_passes_through = true,
    }
}
