use std::time::Instant;

use super::import_nothing;
use crate::{ByteStage, Chunk, CloseReason, Input, Payload, Result, Stage, Wire};

/// `None` passes bytes through untouched.
impl<S: ByteStage> Stage for Option<S> {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        match self {
            Some(stage) => stage.decode(input, wire),
            None => Ok((!input.is_empty()).then(|| input.take_all().into())),
        }
    }

    #[inline]
    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        match self {
            Some(stage) => return stage.encode(bytes, wire),
            None => wire.write(bytes),
        }
        Ok(())
    }

    fn start(&mut self, wire: &mut Wire) -> Result {
        self.as_mut().map_or(Ok(()), |stage| stage.start(wire))
    }

    fn is_ready(&self) -> bool {
        self.as_ref().is_none_or(S::is_ready)
    }

    fn decode_last<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<Chunk<'a>>> {
        self.as_mut().map_or(Ok(None), |stage| stage.decode_last(input, wire))
    }

    fn flush(&mut self, wire: &mut Wire) -> Result {
        self.as_mut().map_or(Ok(()), |stage| stage.flush(wire))
    }

    fn deadline(&self) -> Option<Instant> {
        self.as_ref()?.deadline()
    }

    fn timeout(&mut self, wire: &mut Wire) -> Result {
        self.as_mut().map_or(Ok(()), |stage| stage.timeout(wire))
    }

    fn close(&mut self, reason: &CloseReason, wire: &mut Wire) -> Result {
        self.as_mut().map_or(Ok(()), |stage| stage.close(reason, wire))
    }

    fn closed(&mut self, reason: &CloseReason, wire: &Wire) {
        if let Some(stage) = self {
            stage.closed(reason, wire);
        }
    }

    fn max_buffered(&self) -> usize {
        self.as_ref().map_or(0, S::max_buffered)
    }

    fn export(&self) -> Option<Vec<u8>> {
        self.as_ref().map_or(Some(Vec::new()), S::export)
    }

    fn import(&mut self, state: &[u8]) -> Result {
        self.as_mut().map_or_else(|| import_nothing(state), |stage| stage.import(state))
    }
}
