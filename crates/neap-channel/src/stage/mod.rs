mod boxed;
mod codec;
mod mapped;
mod optional;
mod raw;

use std::time::Instant;

pub use boxed::BoxStage;
pub use codec::Codec;
pub use mapped::{Mapped, Mapping};
pub use raw::Raw;

use crate::{ChannelError, Chunk, CloseReason, Input, Payload, Result, Wire};

const DEFAULT_MAX_BUFFERED: usize = 1024 * 1024;

/// A part of a pipeline that turns bytes into messages and back: TLS, WebSocket, framing.
///
/// A stage returns each message instead of calling onwards, so it is free to encode while the
/// handler runs, and is never re-entered. If yours needs no deadline and never writes by itself,
/// implement [`Codec`].
pub trait Stage: 'static {
    /// What it decodes. This may borrow from the input.
    type In<'a>;
    /// What it encodes.
    type Out<'a>;

    /// Takes the next message off the front of `input`, which may be empty.
    ///
    /// After `None` it is called again at once if it consumed something, and otherwise when more
    /// has arrived. An error of the last stage goes to [`Handler::error`](crate::Handler::error),
    /// which may carry on; use [`Wire::fail`] where that makes no sense.
    fn decode<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Self::In<'a>>>;

    /// Writes `message` to `wire`. If it fails, it should have written nothing.
    fn encode(&mut self, message: Self::Out<'_>, wire: &mut Wire) -> Result;

    /// The connection has opened, or the stage has been put in place by an upgrade.
    fn start(&mut self, _wire: &mut Wire) -> Result {
        Ok(())
    }

    /// Whether its handshake is over. What lies inside it starts only then.
    ///
    /// The [`decode`](Self::decode) that ends the handshake should return `None`. A message that it
    /// returns is delivered even if [`Handler::active`](crate::Handler::active) pauses or upgrades.
    fn is_ready(&self) -> bool {
        true
    }

    /// Input has ended, and `input` is what [`decode`](Self::decode) left. It is called until it
    /// returns `None`, and perhaps again after that. The rest is dropped.
    fn decode_last<'a>(
        &mut self,
        _input: &mut Input<'a>,
        _wire: &mut Wire,
    ) -> Result<Option<Self::In<'a>>> {
        Ok(None)
    }

    /// A round is ending: write whatever [`encode`](Self::encode) held back. An error
    /// aborts the connection.
    fn flush(&mut self, _wire: &mut Wire) -> Result {
        Ok(())
    }

    /// When it wants [`timeout`](Self::timeout) to be called. It is asked after every round.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Its deadline has passed. It must move the deadline on, clear it or fail; otherwise the
    /// connection closes with [`StuckDeadline`](crate::ChannelError::StuckDeadline).
    fn timeout(&mut self, _wire: &mut Wire) -> Result {
        Ok(())
    }

    /// Output is ending gracefully: write the protocol's closing bytes, such as a close frame.
    fn close(&mut self, _reason: &CloseReason, _wire: &mut Wire) -> Result {
        Ok(())
    }

    /// The connection has ended, in whatever way, and the handler has heard. This comes even to a
    /// stage that was never started.
    fn closed(&mut self, _reason: &CloseReason, _wire: &Wire) {}

    /// The most input that it may leave unconsumed while it waits for the rest of a message. More
    /// closes the connection. The default is 1 MiB.
    fn max_buffered(&self) -> usize {
        DEFAULT_MAX_BUFFERED
    }

    /// Its state, for the same stage in a process that takes over. Unconsumed input moves by
    /// itself, and settings do not move. With the default, `None`, the connection cannot move.
    fn export(&self) -> Option<Vec<u8>> {
        None
    }

    /// Takes on what [`export`](Self::export) gave, before [`start`](Self::start). The default is
    /// for a stage that exports nothing but `Some(Vec::new())`.
    fn import(&mut self, state: &[u8]) -> Result {
        import_nothing(state)
    }
}

fn import_nothing(state: &[u8]) -> Result {
    if state.is_empty() { Ok(()) } else { Err(ChannelError::NotImportable.into()) }
}

/// A stage with a byte stream on both sides, such as TLS. Other stages can be stacked inside it,
/// and it can be left out by making it an [`Option`].
pub trait ByteStage: for<'a> Stage<In<'a> = Chunk<'a>, Out<'a> = Payload<'a>> {
    /// Erases its type, so that a pipeline can choose between stages at run time.
    fn boxed(self) -> BoxStage
    where
        Self: Sized,
    {
        BoxStage::new(self)
    }
}

impl<S: for<'a> Stage<In<'a> = Chunk<'a>, Out<'a> = Payload<'a>>> ByteStage for S {}
