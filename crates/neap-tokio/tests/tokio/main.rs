//! The crate as its users see it: on a `MemoryChannel`, on real sockets, and through its examples.

mod codec;
mod examples;
mod http;
mod io;
mod support;
