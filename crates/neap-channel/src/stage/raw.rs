use crate::{Codec, Input, Payload, Result, Wire};

/// No protocol: the handler reads bytes as they arrive, and writes bytes.
#[derive(Debug, Clone, Copy, Default)]
#[expect(clippy::exhaustive_structs, reason = "a pipeline names it as a value")]
pub struct Raw;

impl Codec for Raw {
    type In<'a> = &'a [u8];
    type Out<'a> = Payload<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        Ok(Some(input.take_all()))
    }

    #[inline]
    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        wire.write(bytes);
        Ok(())
    }

    fn export(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}
