//! The body of an HTTP response that lasts as long as its connection.

use std::convert::Infallible;
use std::io::{Cursor, Write};

use neap::{ChannelError, CloseReason, Input, Payload, Result, Stage, Wire};

/// It takes over from `HttpServer` after the head, because it is one byte and needs no heap.
#[derive(Debug)]
pub(super) struct ResponseBody {
    /// It is false for HTTP/1.0, which nginx speaks to its servers by default.
    pub(super) is_chunked: bool,
}

impl Stage for ResponseBody {
    type In<'a> = Infallible;
    type Out<'a> = Payload<'a>;

    /// No further request is answered, so input is dropped.
    fn decode(&mut self, input: &mut Input<'_>, _: &mut Wire) -> Result<Option<Infallible>> {
        input.take_all();
        Ok(None)
    }

    /// `piece` must not be empty, which would end the body.
    fn encode(&mut self, piece: Payload<'_>, wire: &mut Wire) -> Result {
        if !self.is_chunked {
            wire.write(piece);
            return Ok(());
        }
        let mut line = Cursor::new([0; "ffffffffffffffff\r\n".len()]);
        write!(line, "{:x}\r\n", piece.len())?;
        wire.write(&line.get_ref()[..line.position() as usize]);
        wire.write(piece);
        wire.write("\r\n");
        Ok(())
    }

    fn close(&mut self, _: &CloseReason, wire: &mut Wire) -> Result {
        if self.is_chunked {
            wire.write("0\r\n\r\n");
        }
        Ok(())
    }

    fn export(&self) -> Option<Vec<u8>> {
        Some(vec![self.is_chunked.into()])
    }

    fn import(&mut self, state: &[u8]) -> Result {
        let &[flag @ (0 | 1)] = state else { return Err(ChannelError::NotImportable.into()) };
        self.is_chunked = flag == 1;
        Ok(())
    }
}
