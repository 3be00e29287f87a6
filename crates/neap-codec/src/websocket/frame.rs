use std::sync::Arc;

use bytes::Bytes;

use super::deflate::compress;
use super::header::{self, COMPRESSED, Opcode};

/// A message that is encoded once and written to many connections, with `cx.write(&frame)`.
///
/// Clones share the bytes, and can go to other threads. Only a server saves work by it: a client
/// must mask each frame anew.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    pub(super) encoded: Bytes,
    /// It is behind a pointer, so that an event which holds a frame stays small.
    pub(super) compressed: Option<Arc<Bytes>>,
    pub(super) opcode: Opcode,
    header_length: u8,
}

impl Frame {
    /// Encodes a text message.
    pub fn text(text: &str) -> Self {
        Self::new(Opcode::Text, text.as_bytes())
    }

    /// Encodes a binary message.
    pub fn binary(bytes: &[u8]) -> Self {
        Self::new(Opcode::Binary, bytes)
    }

    /// Also compresses the message, once for all connections that have agreed on permessage-deflate.
    /// Without this, a server sends the frame uncompressed to all.
    #[must_use]
    pub fn with_deflate(self) -> Self {
        let frame = compress(self.payload()).map(|bytes| compressed_frame(self.opcode, &bytes));
        Self { compressed: frame.map(|frame| Arc::new(frame.into())), ..self }
    }

    /// The content of the message.
    pub fn payload(&self) -> &[u8] {
        &self.encoded[self.header_length.into()..]
    }

    fn new(opcode: Opcode, payload: &[u8]) -> Self {
        header::encode(opcode, true, payload.len(), |header| Self {
            encoded: [header, payload].concat().into(),
            compressed: None,
            opcode,
            header_length: header.len() as u8,
        })
    }
}

/// A server's frame around a payload that has been compressed.
pub(super) fn compressed_frame(opcode: Opcode, payload: &[u8]) -> Vec<u8> {
    let mut frame = header::encode(opcode, true, payload.len(), |it| [it, payload].concat());
    frame[0] |= COMPRESSED;
    frame
}
