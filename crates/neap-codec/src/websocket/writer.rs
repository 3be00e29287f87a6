use neap_channel::{Payload, Wire};

use super::assembly::utf8;
use super::deflate::compress;
use super::frame::compressed_frame;
use super::header::{self, MAX_CONTROL_BYTES, Opcode, Side};
use super::mask::Mask;
use super::message::Kind;
use super::{Close, Deflate, WriteError};

/// Turns messages into frames, in an order that the protocol allows.
#[derive(Debug)]
pub(super) struct Writer {
    pub(super) side: Side,
    pub(super) deflate: Option<Deflate>,
    /// The kind of message whose last fragment is still to come.
    unfinished: Option<Opcode>,
    close_sent: bool,
}

impl Writer {
    pub(super) fn new(side: Side) -> Self {
        Self { side, deflate: None, unfinished: None, close_sent: false }
    }

    #[inline]
    pub(super) fn write(&mut self, message: Kind<'_>, wire: &mut Wire) -> Result<(), WriteError> {
        let (opcode, payload) = match message {
            Kind::Close { code, reason } => return self.close(code, &reason, wire),
            _ if self.close_sent => return Err(WriteError::AfterClose),
            Kind::Ping(bytes) | Kind::Pong(bytes) if bytes.len() > MAX_CONTROL_BYTES => {
                return Err(WriteError::ControlTooLong);
            }
            Kind::Ping(bytes) => (Opcode::Ping, bytes),
            Kind::Pong(bytes) => (Opcode::Pong, bytes),
            Kind::Fragment { opcode, is_last, payload } => {
                return self.fragment(opcode, is_last, payload, wire);
            }
            _ if self.unfinished.is_some() => return Err(WriteError::InsideMessage),
            Kind::Encoded(frame) if self.side == Side::Server => {
                let compressed = frame.compressed.as_deref().filter(|_| self.may_compress());
                wire.write(compressed.unwrap_or(&frame.encoded));
                return Ok(());
            }
            Kind::Encoded(frame) => (frame.opcode, frame.payload().into()),
            Kind::UncheckedText(bytes) if utf8(&bytes).is_err() => {
                return Err(WriteError::InvalidUtf8);
            }
            Kind::Text(text) | Kind::UncheckedText(text) => (Opcode::Text, text),
            Kind::Binary(bytes) => (Opcode::Binary, bytes),
        };
        if self.may_compress() && !opcode.is_control() {
            self.compressed_message(opcode, payload, wire);
        } else {
            self.frame(opcode, true, payload, wire);
        }
        Ok(())
    }

    #[inline]
    fn may_compress(&self) -> bool {
        self.deflate.is_some_and(|terms| terms.may_compress)
    }

    #[inline(never)]
    fn compressed_message(&self, opcode: Opcode, payload: Payload<'_>, wire: &mut Wire) {
        match (compress(&payload), self.side) {
            (None, _) => self.frame(opcode, true, payload, wire),
            (Some(bytes), Side::Server) => wire.write(compressed_frame(opcode, &bytes)),
            (Some(bytes), Side::Client) => {
                let mut frame = masked_frame(opcode, true, &bytes);
                frame[0] |= header::COMPRESSED;
                wire.write(frame);
            }
        }
    }

    /// Whether it has no state to export: it is a server's, between messages, and has sent no close.
    pub(super) fn can_move(&self) -> bool {
        self.side == Side::Server && self.unfinished.is_none() && !self.close_sent
    }

    pub(super) fn answer_ping(&self, payload: &[u8], wire: &mut Wire) {
        if !self.close_sent {
            self.frame(Opcode::Pong, true, payload.into(), wire);
        }
    }

    pub(super) fn close(
        &mut self,
        code: u16,
        reason: &[u8],
        wire: &mut Wire,
    ) -> Result<(), WriteError> {
        if !self.close_sent {
            self.frame(Opcode::Close, true, Close::encode(code, reason)?.into(), wire);
            self.close_sent = true;
        }
        Ok(())
    }

    fn fragment(
        &mut self,
        kind: Opcode,
        is_last: bool,
        payload: Payload<'_>,
        wire: &mut Wire,
    ) -> Result<(), WriteError> {
        let opcode = match self.unfinished {
            None => kind,
            Some(begun) if begun == kind => Opcode::Continuation,
            Some(_) => return Err(WriteError::InsideMessage),
        };
        self.frame(opcode, is_last, payload, wire);
        self.unfinished = (!is_last).then_some(kind);
        Ok(())
    }

    #[inline]
    fn frame(&self, opcode: Opcode, is_final: bool, payload: Payload<'_>, wire: &mut Wire) {
        match self.side {
            Side::Server => {
                header::encode(opcode, is_final, payload.len(), |header| wire.write(header));
                wire.write(payload);
            }
            Side::Client => wire.write(masked_frame(opcode, is_final, &payload)),
        }
    }
}

/// Each frame has a fresh key from a cryptographic generator (RFC 6455, section 10.3).
#[inline(never)]
fn masked_frame(opcode: Opcode, is_final: bool, payload: &[u8]) -> Vec<u8> {
    let key = rand::random::<u32>().to_ne_bytes();
    header::encode(opcode, is_final, payload.len(), |header| {
        let mut frame = [header, &key, payload].concat();
        frame[1] |= header::MASKED;
        Mask::new(key).apply(&mut frame[header.len() + key.len()..]);
        frame
    })
}
