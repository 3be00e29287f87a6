//! Codecs that cut a byte stream into frames.
//!
//! | Codec | A frame is | The maximum counts |
//! |---|---|---|
//! | [`LengthField`] | as long as a field in its header says | the header and the body |
//! | [`Varint`] | a base-128 length and a body, as in Protocol Buffers streams | the body |
//! | [`Lines`] | UTF-8 text up to LF or CRLF | the text without its ending |
//! | [`Delimited`] | bytes up to a delimiter of your choice | the bytes before the delimiter |
//! | [`FixedLength`] | always the same length | |
//!
//! A handler reads frames that borrow from the loop's read buffer, and writes anything that
//! converts into a [`Payload`](neap_channel::Payload).
//!
//! ```
//! use neap_channel::{Context, Error, Handler, MemoryChannel, Result};
//! use neap_codec::framing::Lines;
//!
//! struct Shout;
//!
//! impl Handler for Shout {
//!     type Stage = Lines;
//!     type Event = ();
//!
//!     fn read(&mut self, cx: &mut Context<Self>, line: &str) -> Result {
//!         if line == "more room" {
//!             cx.stage().set_max(1024);
//!         }
//!         cx.write(line.to_uppercase())
//!     }
//!
//!     fn error(&mut self, cx: &mut Context<Self>, _: Error) -> Result {
//!         cx.write("pardon?")
//!     }
//! }
//!
//! let mut channel = MemoryChannel::new((Lines::new(10), Shout));
//! channel.receive("far too many words\r\nmore room\r\nfar too many words\r\n");
//! assert_eq!(channel.take_output(), b"pardon?\nMORE ROOM\nFAR TOO MANY WORDS\n");
//! ```
//!
//! # Limits
//!
//! Each codec needs a maximum, from 1 byte to just under 2 GiB, which applies in both directions.
//! Memory is taken as bytes arrive, never because a length field claims it. Settings that make no
//! sense panic where they are given.
//!
//! # Bad input
//!
//! A bad frame gives one [`FrameError`] to [`Handler::error`](neap_channel::Handler::error), which
//! by default closes the connection. If it returns `Ok`, decoding goes on with the next frame, and
//! the rest of a long one is skipped without being stored. The error for a long frame comes as soon
//! as that is known or after its last byte, as `fail_fast` says.
//!
//! A frame that is unfinished when the peer closes is dropped, because half a command must not
//! be taken for a whole one.
//!
//! Writing a frame that the same codec could not read back fails, and sends nothing.

mod delimited;
mod error;
mod fixed_length;
mod length_field;
mod limit;
mod lines;
mod scanner;
mod varint;

pub use delimited::Delimited;
pub use error::FrameError;
pub use fixed_length::FixedLength;
pub use length_field::LengthField;
pub use lines::Lines;
pub use varint::Varint;
