//! The permessage-deflate extension (RFC 7692).
//!
//! Neither side may refer to an earlier message. So a connection holds no zlib state, and one
//! compressed frame suits every connection.

use std::cell::RefCell;

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::ProtocolError;

/// A client's offer, and the start of a server's answer.
pub(super) const TERMS: &str =
    "permessage-deflate; server_no_context_takeover; client_no_context_takeover";

/// A shorter message gains too little to pay for the work.
const MIN_BYTES: usize = 128;

/// A flush ends with these bytes, which are left out on the wire.
const FLUSH_END: [u8; 4] = [0, 0, 0xff, 0xff];

const FULL_WINDOW_BITS: u8 = 15;

thread_local! {
    static COMPRESSOR: RefCell<Compress> = Compress::new(Compression::new(4), false).into();
    static DECOMPRESSOR: RefCell<Decompress> = Decompress::new(false).into();
}

/// An agreement on permessage-deflate, which [`Handshake::accept_deflate`](super::Handshake::accept_deflate)
/// gives and [`WebSocket::deflate`](super::WebSocket::deflate) takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deflate {
    /// It is false if the peer has asked for a smaller window than the shared compressor has.
    pub(super) may_compress: bool,
}

/// The parameters of one offer or answer.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Parameters {
    server_no_context_takeover: bool,
    client_no_context_takeover: bool,
    server_max_window_bits: Option<u8>,
    client_max_window_bits: bool,
}

impl Parameters {
    /// Returns `None` for another extension, and for a parameter that is unknown, repeated or has
    /// a bad value.
    pub(super) fn parse(extension: &str) -> Option<Self> {
        let mut parts = extension.split(';').map(str::trim_ascii);
        parts.next().filter(|name| name.eq_ignore_ascii_case("permessage-deflate"))?;
        let mut found = Self::default();
        for part in parts {
            let (name, bits) = match part.split_once('=') {
                Some((name, value)) => (name.trim_ascii(), Some(window_bits(value)?)),
                None => (part, None),
            };
            let set = |flag: &mut bool| std::mem::replace(flag, true);
            let is_repeated = match (&*name.to_ascii_lowercase(), bits) {
                ("server_no_context_takeover", None) => set(&mut found.server_no_context_takeover),
                ("client_no_context_takeover", None) => set(&mut found.client_no_context_takeover),
                ("client_max_window_bits", _) => set(&mut found.client_max_window_bits),
                ("server_max_window_bits", Some(bits)) => {
                    found.server_max_window_bits.replace(bits).is_some()
                }
                _ => return None,
            };
            if is_repeated {
                return None;
            }
        }
        Some(found)
    }

    /// What a server agrees to by accepting this offer.
    pub(super) fn as_offer(self) -> Deflate {
        let bits = self.server_max_window_bits.unwrap_or(FULL_WINDOW_BITS);
        Deflate { may_compress: bits == FULL_WINDOW_BITS }
    }

    /// The header value with which a server accepts this offer.
    pub(super) fn answer(self) -> String {
        match self.server_max_window_bits {
            Some(bits) => format!("{TERMS}; server_max_window_bits={bits}"),
            None => TERMS.to_owned(),
        }
    }

    /// What a client agrees to, if this is a valid answer to [`TERMS`].
    pub(super) fn as_answer(self) -> Option<Deflate> {
        let is_valid = self.server_no_context_takeover && !self.client_max_window_bits;
        is_valid.then_some(Deflate { may_compress: true })
    }
}

fn window_bits(value: &str) -> Option<u8> {
    let digits = value.trim_ascii().trim_matches('"');
    digits.parse().ok().filter(|bits| (8..=FULL_WINDOW_BITS).contains(bits))
}

/// Returns `None` if the message is short, or would not get shorter.
pub(super) fn compress(message: &[u8]) -> Option<Vec<u8>> {
    if message.len() < MIN_BYTES {
        return None;
    }
    // zlib needs room to finish, or its state is no good for the next message.
    let mut output = Vec::with_capacity(message.len() + message.len() / 8 + 64);
    COMPRESSOR.with_borrow_mut(|zlib| {
        zlib.reset();
        zlib.compress_vec(message, &mut output, FlushCompress::Sync).ok()
    })?;
    let length = output.strip_suffix(&FLUSH_END)?.len();
    output.truncate(length);
    (length < message.len()).then_some(output)
}

/// It stops as soon as the message has more than `max_bytes`.
pub(super) fn inflate(mut input: Vec<u8>, max_bytes: usize) -> Result<Vec<u8>, ProtocolError> {
    input.extend(FLUSH_END);
    DECOMPRESSOR.with_borrow_mut(|zlib| {
        zlib.reset(false);
        let mut output = Vec::new();
        loop {
            let room = (max_bytes - output.len()).saturating_add(1);
            output.reserve_exact(output.len().max(4 * input.len()).min(room));
            let rest = &input[zlib.total_in() as usize..];
            let status = zlib.decompress_vec(rest, &mut output, FlushDecompress::Sync);
            let status = status.map_err(|_| ProtocolError::InvalidDeflate)?;
            if output.len() > max_bytes {
                return Err(ProtocolError::MessageTooLong(max_bytes));
            }
            if status == Status::StreamEnd || output.len() < output.capacity() {
                return Ok(output);
            }
        }
    })
}
