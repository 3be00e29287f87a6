use super::deflate::inflate;
use super::header::Opcode;
use super::{Message, ProtocolError};

/// The content of a message that arrives in pieces.
#[derive(Debug)]
pub(super) enum Assembly {
    Text(Text),
    Binary(Vec<u8>),
    /// A text or binary message, which is inflated when all of it is there.
    Compressed(Opcode, Vec<u8>),
}

impl Assembly {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Text(text) => text.valid.len() + text.unfinished.len(),
            Self::Binary(bytes) | Self::Compressed(_, bytes) => bytes.len(),
        }
    }

    /// The kind of message, and all that has been pushed.
    pub(super) fn contents(&self) -> (Opcode, Vec<u8>) {
        match self {
            Self::Text(text) => (Opcode::Text, [text.valid.as_bytes(), &text.unfinished].concat()),
            Self::Binary(bytes) => (Opcode::Binary, bytes.clone()),
            Self::Compressed(opcode, bytes) => (*opcode, bytes.clone()),
        }
    }

    /// Appends `piece` to a message that will have at most `bound` bytes.
    pub(super) fn push(&mut self, piece: &[u8], bound: usize) -> Result<(), ProtocolError> {
        // The buffer grows with what has arrived, not with what a header claims, and never beyond `bound`.
        let needed = self.len() + piece.len();
        let grown = |capacity: usize| match capacity {
            enough if enough >= needed => enough,
            _ => (2 * needed).min(bound).max(needed),
        };
        match self {
            Self::Text(text) => {
                text.valid.reserve_exact(grown(text.valid.capacity()) - text.valid.len());
                text.push(piece)
            }
            Self::Binary(bytes) | Self::Compressed(_, bytes) => {
                bytes.reserve_exact(grown(bytes.capacity()) - bytes.len());
                bytes.extend_from_slice(piece);
                Ok(())
            }
        }
    }

    pub(super) fn finish(self, max_bytes: usize) -> Result<Message<'static>, ProtocolError> {
        match self {
            Self::Text(text) if text.unfinished.is_empty() => Ok(Message::Text(text.valid.into())),
            Self::Text(_) => Err(ProtocolError::InvalidUtf8),
            Self::Binary(bytes) => Ok(Message::Binary(bytes.into())),
            Self::Compressed(Opcode::Text, bytes) => String::from_utf8(inflate(bytes, max_bytes)?)
                .map(|text| Message::Text(text.into()))
                .map_err(|_| ProtocolError::InvalidUtf8),
            Self::Compressed(_, bytes) => Ok(Message::Binary(inflate(bytes, max_bytes)?.into())),
        }
    }
}

/// Text that is checked as it arrives, and fails at the first byte that cannot be UTF-8.
#[derive(Debug, Default)]
pub(super) struct Text {
    valid: String,
    /// The first bytes of a character whose end is still to come.
    unfinished: Vec<u8>,
}

impl Text {
    fn push(&mut self, mut piece: &[u8]) -> Result<(), ProtocolError> {
        while !self.unfinished.is_empty() {
            let Some(&byte) = piece.split_off_first() else { return Ok(()) };
            self.unfinished.push(byte);
            if let (character, []) = split_valid(&self.unfinished)? {
                self.valid.push_str(character);
                self.unfinished.clear();
            }
        }
        let (valid, unfinished) = split_valid(piece)?;
        self.valid.push_str(valid);
        self.unfinished.extend_from_slice(unfinished);
        Ok(())
    }
}

/// Splits `bytes` into whole characters and the start of one more.
fn split_valid(bytes: &[u8]) -> Result<(&str, &[u8]), ProtocolError> {
    match simdutf8::compat::from_utf8(bytes) {
        Ok(text) => Ok((text, &[])),
        Err(error) if error.error_len().is_none() => {
            let (valid, unfinished) = bytes.split_at(error.valid_up_to());
            Ok((utf8(valid)?, unfinished))
        }
        Err(_) => Err(ProtocolError::InvalidUtf8),
    }
}

#[inline]
pub(super) fn utf8(bytes: &[u8]) -> Result<&str, ProtocolError> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| ProtocolError::InvalidUtf8)
}
