//! TLS 1.3 after the handshake, with state that is plain data and so can move to another process.
//!
//! rustls does the handshake, and [`SecretLog`] then makes [`Records`] out of its connection. The
//! ciphers and HKDF are aws-lc-rs's. Section numbers are those of RFC 8446.

mod export;
mod records;
mod secret_log;
mod traffic_key;

pub(super) use records::Records;
pub(super) use secret_log::SecretLog;

/// A record begins with its type, two bytes of version and two of length.
const HEADER_BYTES: usize = 5;

/// The length of the record at the front of `input`, with its header, once that header is whole.
pub(super) fn record_length(input: &[u8]) -> Option<usize> {
    let &[.., high, low] = input.first_chunk::<HEADER_BYTES>()?;
    Some(HEADER_BYTES + usize::from(u16::from_be_bytes([high, low])))
}
