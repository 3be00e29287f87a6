#![doc = include_str!("../README.md")]

mod batch;
mod bridge;
mod cancel;
mod context;
#[doc(hidden)]
pub mod driver;
mod error;
mod handler;
mod input;
mod limiter;
mod limits;
mod mail;
mod memory;
mod outbound;
mod payload;
mod pipeline;
mod stage;
mod state;
mod timers;
mod tls_info;
mod wire;

pub use bridge::{Bridge, Connection};
#[doc(no_inline)]
pub use bytes::Bytes;
pub use cancel::Canceller;
pub use context::Context;
pub use error::{ChannelError, CloseReason, Error, Result};
pub use handler::{Drain, Handler, Incoming, Outgoing};
pub use input::{Chunk, Input};
pub use limiter::{Limiter, Rate};
pub use limits::Limits;
pub use mail::{Group, Handle, SendError};
pub use memory::{MemoryChannel, MemorySetup};
pub use outbound::Flushed;
pub use payload::Payload;
pub use pipeline::{BoxPipeline, Pipeline};
pub use stage::{BoxStage, ByteStage, Codec, Mapped, Mapping, Raw, Stage};
pub use timers::Idle;
pub use tls_info::TlsInfo;
pub use wire::Wire;
