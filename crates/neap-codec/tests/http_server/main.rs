//! `HttpServer` on a `MemoryChannel`, with hyper as the independent peer.

mod exchanges;
mod limits;
mod oracle;
mod properties;
mod rig;
