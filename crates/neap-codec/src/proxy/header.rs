//! Finds where a header ends, so that `ppp` parses it once however it arrives.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr};

use ppp::{v1, v2};

use super::ProxyError;

const V1_PREFIX: &[u8] = b"PROXY ";
pub(super) const V1_MAX_BYTES: usize = 107;
/// The prefix, the version and command, the family, and the length of the rest.
const V2_FIXED_BYTES: usize = 16;

pub(super) struct Header {
    pub(super) length: usize,
    pub(super) client: Option<SocketAddr>,
}

/// The header at the front of `bytes`, once it is complete.
pub(super) fn parse(bytes: &[u8], max: usize) -> Result<Option<Header>, ProxyError> {
    let agrees_with = |prefix: &[u8]| bytes.iter().zip(prefix).all(|(a, b)| a == b);
    if agrees_with(V1_PREFIX) {
        parse_v1(bytes)
    } else if agrees_with(v2::PROTOCOL_PREFIX) {
        parse_v2(bytes, max)
    } else {
        Err(ProxyError::Missing)
    }
}

fn parse_v1(bytes: &[u8]) -> Result<Option<Header>, ProxyError> {
    let line = match bytes.iter().take(V1_MAX_BYTES).position(|&byte| byte == b'\n') {
        Some(lf) => &bytes[..=lf],
        None if bytes.len() < V1_MAX_BYTES => return Ok(None),
        None => return Err(ProxyError::TooLong(V1_MAX_BYTES)),
    };
    if !line.ends_with(b"\r\n") {
        return Err(malformed("its line does not end in CRLF"));
    }
    // The protocol lets anything follow this word, and `ppp` does not.
    let client = if line.starts_with(b"PROXY UNKNOWN ") { None } else { v1_client(line)? };
    Ok(Some(Header { length: line.len(), client }))
}

fn v1_client(line: &[u8]) -> Result<Option<SocketAddr>, ProxyError> {
    Ok(match v1::Header::try_from(line).map_err(malformed)?.addresses {
        v1::Addresses::Tcp4(ends) => Some((ends.source_address, ends.source_port).into()),
        v1::Addresses::Tcp6(ends) => Some((ends.source_address, ends.source_port).into()),
        v1::Addresses::Unknown => None,
    })
}

fn parse_v2(bytes: &[u8], max: usize) -> Result<Option<Header>, ProxyError> {
    let Some(&[.., command, _, high, low]) = bytes.first_chunk::<V2_FIXED_BYTES>() else {
        return Ok(None);
    };
    let length = V2_FIXED_BYTES + usize::from(u16::from_be_bytes([high, low]));
    if length > max {
        return Err(ProxyError::TooLong(max));
    }
    let Some(header) = bytes.get(..length) else { return Ok(None) };
    // The rest of a LOCAL header must be ignored, and `ppp` would check it.
    let local = command == v2::Version::Two | v2::Command::Local;
    Ok(Some(Header { length, client: if local { None } else { v2_client(header)? } }))
}

fn v2_client(header: &[u8]) -> Result<Option<SocketAddr>, ProxyError> {
    let header = v2::Header::try_from(header).map_err(malformed)?;
    header.tlvs().try_for_each(|tlv| tlv.map(drop)).map_err(malformed)?;
    Ok(match header.addresses {
        _ if header.protocol != v2::Protocol::Stream => None,
        v2::Addresses::IPv4(ends) => Some((ends.source_address, ends.source_port).into()),
        v2::Addresses::IPv6(ends) => Some((ends.source_address, ends.source_port).into()),
        v2::Addresses::Unix(_) | v2::Addresses::Unspecified => None,
    })
}

fn malformed(cause: impl Display) -> ProxyError {
    // One of `ppp`'s messages has a real line break in it.
    ProxyError::Malformed(cause.to_string().replace("\r\n", "CRLF"))
}

/// A version 2 header. Its two addresses must be of one family.
pub(super) fn encode(source: SocketAddr, destination: SocketAddr) -> io::Result<Vec<u8>> {
    let widen = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) if source.is_ipv6() || destination.is_ipv6() => {
            (ip.to_ipv6_mapped(), address.port()).into()
        }
        _ => address,
    };
    let (command, ends) =
        (v2::Version::Two | v2::Command::Proxy, (widen(source), widen(destination)));
    v2::Builder::with_addresses(command, v2::Protocol::Stream, ends).build()
}
