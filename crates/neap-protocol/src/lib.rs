//! The messages that the neap gateway and its clients exchange, without any I/O.
//!
//! They are those of the [Centrifugo](https://centrifugal.dev) client protocol, whose SDKs therefore
//! work unchanged. This crate is not affiliated with that project.
//!
//! A client sends [`Command`]s and a server sends [`Reply`]s. As in Protobuf, a field that is zero
//! or empty counts as absent.
//!
//! ```
//! use neap_protocol::{Command, PublishResult, Reply, json};
//!
//! let mut input: &[u8] = br#"{"id":7,"publish":{"channel":"news","data":{"n": 1.50}}}"#;
//! let command: Command = json::decode(&mut input)?;
//! assert_eq!(command.publish.unwrap().data, r#"{"n": 1.50}"#);
//!
//! let mut output = Vec::new();
//! let reply = Reply { id: command.id, publish: Some(PublishResult {}), ..Reply::default() };
//! json::encode(&reply, &mut output)?;
//! assert_eq!(output, br#"{"id":7,"publish":{}}"#);
//! # Ok::<(), json::Error>(())
//! ```

mod codes;
mod command;
pub mod json;
mod push;
mod reply;

pub use codes::*;
pub use command::*;
pub use push::*;
pub use reply::*;
