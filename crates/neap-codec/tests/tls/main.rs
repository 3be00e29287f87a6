//! The TLS stage, against itself and against plain rustls.

mod closing;
mod configuration;
mod handshake;
mod pki;
mod records;
mod support;
