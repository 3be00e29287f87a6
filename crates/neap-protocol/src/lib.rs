#![doc = include_str!("../README.md")]

mod codes;
mod command;
mod encoding;
pub mod json;
mod push;
mod reply;

pub use codes::*;
pub use command::*;
pub use encoding::{DecodeError, Encoding, Item};
pub use push::*;
pub use reply::*;
