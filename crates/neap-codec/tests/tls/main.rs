//! The TLS stage, against itself and against plain rustls.

mod closing;
mod configuration;
mod handshake;
mod moving;
mod pki;
mod records;
mod support;
