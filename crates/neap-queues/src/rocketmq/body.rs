//! Undoes a producer's compression.

use std::io::Read;

use bytes::Bytes;
use flate2::read::{GzDecoder, ZlibDecoder};

/// The largest body that RocketMQ takes by default.
const MAX_BYTES: usize = 4 << 20;

/// The proxy calls any compression gzip. Clients of the remoting protocol use zlib, by default for
/// every body of 4 KiB or more.
pub(super) fn decompress(body: &[u8]) -> Result<Bytes, String> {
    let decoder: Box<dyn Read> = match body {
        [0x1f, 0x8b, ..] => Box::new(GzDecoder::new(body)),
        _ => Box::new(ZlibDecoder::new(body)),
    };
    let mut plain = Vec::new();
    match decoder.take(MAX_BYTES as u64 + 1).read_to_end(&mut plain) {
        Ok(0..=MAX_BYTES) => Ok(plain.into()),
        Ok(_) => Err(format!("expected a compressed body to hold {MAX_BYTES} bytes at most")),
        Err(_) => Err("expected a compressed body to be gzip or zlib".into()),
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::{GzEncoder, ZlibEncoder};

    use super::*;

    fn all(mut encoder: impl Read) -> Vec<u8> {
        let mut all = Vec::new();
        encoder.read_to_end(&mut all).unwrap();
        all
    }

    #[test]
    fn a_body_is_read_if_it_is_whole_and_not_too_large() {
        let (plain, level) = (vec![b'x'; MAX_BYTES + 1], Compression::fast());
        let gzip: fn(&[u8], _) -> _ = |plain, level| all(GzEncoder::new(plain, level));
        for compress in [gzip, |plain, level| all(ZlibEncoder::new(plain, level))] {
            let body = compress(&plain[1..], level);
            assert!(decompress(&body).unwrap() == plain[1..]);
            assert!(decompress(&body[..body.len() / 2]).unwrap_err().contains("gzip or zlib"));
            assert!(decompress(&compress(&plain, level)).unwrap_err().contains("at most"));
        }
    }
}
