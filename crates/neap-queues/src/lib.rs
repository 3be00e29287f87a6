#![doc = include_str!("../README.md")]
//!
//! A system is a module with the functions `sink`, `source` and `check_source`, and an arm in
//! `open.rs`. Everything runs on a tokio runtime, which may have only one thread.
#![allow(
    missing_docs,
    clippy::exhaustive_enums,
    clippy::exhaustive_structs,
    reason = "only the gateway uses this crate"
)]

mod command;
#[cfg(feature = "kafka")]
mod kafka;
mod open;
mod pem;
#[cfg(feature = "postgres")]
mod postgres;
mod redis;
#[cfg(feature = "rocketmq")]
mod rocketmq;
mod settings;
mod sink;
mod source;
#[cfg(feature = "__servers")]
pub mod testing;
mod writer;

pub use command::Command;
pub use open::{check_source, open_sink, open_source};
pub use settings::{Kind, Settings, Subscription, Tls};
pub use sink::{Record, Sink, WriteError};
pub use source::{MAX_BATCH, MAX_BATCH_TIME, Message, Outcome, Source};
pub use writer::{MAX_WAITING_BYTES, Writer, WriterStats};
