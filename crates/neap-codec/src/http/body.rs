//! Reads a request's body, which has a `Content-Length` or is chunked (RFC 9112, sections 6 and 7).

use neap_channel::Input;

use super::head::{Framing, is_token_byte, is_value_byte};
use super::{RequestError, RequestPart};

/// A chunk size has at most this many hexadecimal digits, leading zeros included.
const MAX_SIZE_DIGITS: u8 = 16;

/// Consumes a body as it arrives, and leaves nothing of it in the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BodyReader {
    expected: Expected,
    /// How many digits of the current chunk size have been read.
    digits: u8,
    /// The bytes still to come of the current chunk, or of a body with a `Content-Length`.
    remaining: u64,
    /// The bytes that count against the limit: announced data, chunk extensions and trailers.
    counted: u64,
}

/// What the next byte is part of. Exported state holds these numbers, so they never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Expected {
    SizedData = 0,
    ChunkSize = 1,
    SpaceAfterSize = 2,
    Extension = 3,
    SizeLf = 4,
    ChunkData = 5,
    DataCr = 6,
    DataLf = 7,
    TrailerOrEnd = 8,
    TrailerName = 9,
    TrailerValue = 10,
    TrailerLf = 11,
    FinalLf = 12,
}

use Expected::*;

impl BodyReader {
    pub(super) fn new(framing: Framing) -> Self {
        let (expected, length) = match framing {
            Framing::Length(length) => (SizedData, length),
            Framing::Chunked => (ChunkSize, 0),
        };
        Self { expected, digits: 0, remaining: length, counted: length }
    }

    /// How many bytes are still to come, if that is known.
    pub(super) fn remaining(&self) -> Option<u64> {
        (self.expected == SizedData).then_some(self.remaining)
    }

    pub(super) fn check_length(&self, max: usize) -> Result<(), RequestError> {
        if self.counted > max as u64 { Err(RequestError::BodyTooLong(max)) } else { Ok(()) }
    }

    /// The next `Body` or `End`, or `None` when the input has run out.
    pub(super) fn read<'a>(
        &mut self,
        input: &mut Input<'a>,
        max: usize,
    ) -> Result<Option<RequestPart<'a>>, RequestError> {
        while !matches!(self.expected, SizedData | ChunkData) {
            let Some(&mut [byte]) = input.take(1) else { return Ok(None) };
            if (self.expected, byte) == (FinalLf, b'\n') {
                return Ok(Some(RequestPart::End(&[])));
            }
            self.expected = self.read_framing(byte).ok_or(RequestError::BadChunk)?;
            self.check_length(max)?;
        }
        let count = self.remaining.min(input.len() as u64);
        let piece = input.take(count as usize).unwrap_or_default();
        self.remaining -= count;
        if self.remaining == 0 {
            if self.expected == SizedData {
                return Ok(Some(RequestPart::End(piece)));
            }
            self.expected = DataCr;
        }
        Ok((count > 0).then_some(RequestPart::Body(piece)))
    }

    /// Says what follows `byte`, or `None` if `byte` may not stand here. Every line must end in
    /// CRLF, because proxies disagree about a bare LF.
    fn read_framing(&mut self, byte: u8) -> Option<Expected> {
        let next = match (self.expected, byte) {
            (ChunkSize, _) if byte.is_ascii_hexdigit() && self.digits < MAX_SIZE_DIGITS => {
                self.remaining = self.remaining << 4 | u64::from(char::from(byte).to_digit(16)?);
                self.digits += 1;
                ChunkSize
            }
            (ChunkSize, _) if self.digits == 0 => return None,
            (ChunkSize | SpaceAfterSize, b' ' | b'\t') => SpaceAfterSize,
            (ChunkSize | SpaceAfterSize, b';') => Extension,
            (ChunkSize | SpaceAfterSize | Extension, b'\r') => SizeLf,
            (Extension, _) if is_value_byte(byte) => Extension,
            (SizeLf, b'\n') => {
                (self.digits, self.counted) = (0, self.counted.saturating_add(self.remaining));
                if self.remaining == 0 { TrailerOrEnd } else { ChunkData }
            }
            (DataCr, b'\r') => DataLf,
            (DataLf, b'\n') => ChunkSize,
            (TrailerOrEnd, b'\r') => FinalLf,
            (TrailerOrEnd | TrailerName, _) if is_token_byte(byte) => TrailerName,
            (TrailerName, b':') => TrailerValue,
            (TrailerValue, b'\r') => TrailerLf,
            (TrailerValue, _) if is_value_byte(byte) => TrailerValue,
            (TrailerLf, b'\n') => TrailerOrEnd,
            _ => return None,
        };
        if matches!(next, SpaceAfterSize | Extension | TrailerName | TrailerValue) {
            self.counted = self.counted.saturating_add(1);
        }
        Some(next)
    }

    pub(super) fn export(&self, state: &mut Vec<u8>) {
        state.extend([self.expected as u8, self.digits]);
        state.extend(self.remaining.to_be_bytes());
        state.extend(self.counted.to_be_bytes());
    }

    pub(super) fn import(state: &[u8]) -> Option<Self> {
        let (&[expected, digits], numbers) = state.split_first_chunk()?;
        let (&[remaining, counted], []) = numbers.as_chunks() else { return None };
        let all = [
            SizedData,
            ChunkSize,
            SpaceAfterSize,
            Extension,
            SizeLf,
            ChunkData,
            DataCr,
            DataLf,
            TrailerOrEnd,
            TrailerName,
            TrailerValue,
            TrailerLf,
            FinalLf,
        ];
        Some(Self {
            expected: all.into_iter().find(|&it| it as u8 == expected)?,
            digits,
            remaining: u64::from_be_bytes(remaining),
            counted: u64::from_be_bytes(counted),
        })
    }
}
