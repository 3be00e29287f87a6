//! The frame header of RFC 6455, section 5.2.

use super::ProtocolError;
use super::mask::Mask;

pub(super) const MAX_HEADER_BYTES: usize = 14;
pub(super) const MAX_CONTROL_BYTES: usize = 125;

const FIN: u8 = 0x80;
const RESERVED: u8 = 0x70;
/// The reserved bit that marks the first frame of a compressed message.
pub(super) const COMPRESSED: u8 = 0x40;
const OPCODE: u8 = 0x0f;
pub(super) const MASKED: u8 = 0x80;
const LENGTH_IN_16_BITS: u8 = 126;
const LENGTH_IN_64_BITS: u8 = 127;

/// Which end of the connection this is. Only a client's frames are masked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Server,
    Client,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

impl Opcode {
    #[inline]
    fn parse(bits: u8) -> Result<Self, ProtocolError> {
        Ok(match bits {
            0 => Self::Continuation,
            1 => Self::Text,
            2 => Self::Binary,
            8 => Self::Close,
            9 => Self::Ping,
            10 => Self::Pong,
            _ => return Err(ProtocolError::UnknownOpcode(bits)),
        })
    }

    #[inline]
    pub(super) fn is_control(self) -> bool {
        matches!(self, Self::Close | Self::Ping | Self::Pong)
    }
}

/// The header of an incoming frame.
#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub(super) opcode: Opcode,
    pub(super) is_final: bool,
    pub(super) is_compressed: bool,
    pub(super) mask: Option<Mask>,
    pub(super) payload_length: usize,
}

impl Header {
    /// Gives the header at the front of `input` and its size, once all of it is there.
    #[inline]
    pub(super) fn parse(
        input: &[u8],
        reader: Side,
        has_deflate: bool,
    ) -> Result<Option<(Self, usize)>, ProtocolError> {
        let Some((&[first, second], rest)) = input.split_first_chunk() else { return Ok(None) };
        let is_compressed = first & RESERVED != 0;
        if is_compressed && !(has_deflate && begins_compressed_message(first)) {
            return Err(ProtocolError::ReservedBits);
        }
        let opcode = Opcode::parse(first & OPCODE)?;
        let is_final = first & FIN != 0;
        match (reader, second & MASKED != 0) {
            (Side::Server, false) => return Err(ProtocolError::Unmasked),
            (Side::Client, true) => return Err(ProtocolError::Masked),
            _ => {}
        }
        let short_length = second & !MASKED;
        if opcode.is_control() && !is_final {
            return Err(ProtocolError::FragmentedControl);
        }
        if opcode.is_control() && usize::from(short_length) > MAX_CONTROL_BYTES {
            return Err(ProtocolError::ControlTooLong);
        }

        let (length, rest) = match short_length {
            LENGTH_IN_16_BITS => match rest.split_first_chunk() {
                Some((bytes, rest)) => (u16::from_be_bytes(*bytes).into(), rest),
                None => return Ok(None),
            },
            LENGTH_IN_64_BITS => match rest.split_first_chunk() {
                Some((bytes, rest)) => (u64::from_be_bytes(*bytes), rest),
                None => return Ok(None),
            },
            length => (length.into(), rest),
        };
        if short_length != shortest_form(length) || length > i64::MAX.cast_unsigned() {
            return Err(ProtocolError::BadLength);
        }
        let (mask, rest) = match (reader, rest.split_first_chunk()) {
            (Side::Server, Some((key, rest))) => (Some(Mask::new(*key)), rest),
            (Side::Server, None) => return Ok(None),
            (Side::Client, _) => (None, rest),
        };
        let payload_length = usize::try_from(length).unwrap_or(usize::MAX);
        let header = Self { opcode, is_final, is_compressed, mask, payload_length };
        Ok(Some((header, input.len() - rest.len())))
    }

    /// Unmasks the next piece of the payload.
    #[inline]
    pub(super) fn unmask(&mut self, piece: &mut [u8]) {
        if let Some(mask) = &mut self.mask {
            mask.apply(piece);
        }
    }
}

fn begins_compressed_message(first: u8) -> bool {
    first & RESERVED == COMPRESSED
        && matches!(Opcode::parse(first & OPCODE), Ok(Opcode::Text | Opcode::Binary))
}

/// Gives `write` the header of a frame that is not masked.
#[inline]
pub(super) fn encode<T>(
    opcode: Opcode,
    is_final: bool,
    length: usize,
    write: impl FnOnce(&[u8]) -> T,
) -> T {
    let first = opcode as u8 | if is_final { FIN } else { 0 };
    let length = length as u64;
    let form = shortest_form(length);
    let extended: &[u8] = match form {
        LENGTH_IN_16_BITS => &(length as u16).to_be_bytes(),
        LENGTH_IN_64_BITS => &length.to_be_bytes(),
        _ => return write(&[first, form]),
    };
    let mut header = [first, form, 0, 0, 0, 0, 0, 0, 0, 0];
    let header = &mut header[..2 + extended.len()];
    header[2..].copy_from_slice(extended);
    write(header)
}

/// The header of a frame that is masked with `key`.
pub(super) fn encode_masked(
    opcode: Opcode,
    is_final: bool,
    length: usize,
    key: [u8; 4],
) -> Vec<u8> {
    let mut header = encode(opcode, is_final, length, |header| [header, &key].concat());
    header[1] |= MASKED;
    header
}

/// The seven length bits that a payload of this length must have.
#[inline]
fn shortest_form(length: u64) -> u8 {
    match length {
        0..=125 => length as u8,
        126..=0xffff => LENGTH_IN_16_BITS,
        _ => LENGTH_IN_64_BITS,
    }
}
