//! `HttpServer` reads the same requests as hyper, however the input is cut or handed over.

#[path = "../../../crates/neap-codec/tests/http_server/oracle.rs"]
mod oracle;

use crate::split::pieces;

/// The first byte of `input` says how to cut the rest, which is what a client sends.
pub fn check(input: &[u8]) -> usize {
    let Some((&seed, bytes)) = input.split_first() else { return 0 };
    oracle::compare(bytes, pieces(bytes, seed))
}
