#![doc = include_str!("../README.md")]

mod codes;
mod command;
mod encoding;
pub mod json;
mod push;
mod reply;
mod setters;

#[doc(no_inline)]
pub use bytes::Bytes;
pub use codes::*;
pub use command::*;
pub use encoding::{DecodeError, Encoding, Item};
pub use push::*;
pub use reply::*;
