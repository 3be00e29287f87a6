//! Redis Streams, on one server.

mod connection;
mod lease;
mod script;
mod sink;
mod source;

pub(crate) use sink::sink;
pub(crate) use source::{check_source, source};
