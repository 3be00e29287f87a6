//! A connection as `AsyncRead + AsyncWrite`. The handler and the stream share two buffers.

mod bridge;
mod pipe;
mod stream;

pub use bridge::IoBridge;
pub use stream::Io;
