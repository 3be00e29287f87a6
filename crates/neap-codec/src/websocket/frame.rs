use bytes::Bytes;

use super::header::{self, Opcode};

/// A message that is encoded once and written to many connections, with `cx.write(&frame)`.
///
/// Clones share the bytes, and can go to other threads. Only a server saves work by it: a client
/// must mask each frame anew.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    pub(super) encoded: Bytes,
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

    /// The content of the message.
    pub fn payload(&self) -> &[u8] {
        &self.encoded[self.header_length.into()..]
    }

    fn new(opcode: Opcode, payload: &[u8]) -> Self {
        header::encode(opcode, true, payload.len(), |header| Self {
            encoded: [header, payload].concat().into(),
            opcode,
            header_length: header.len() as u8,
        })
    }
}
