#![doc = include_str!("../README.md")]

mod address;
mod client;
mod drain;
mod hand_over;
mod log_throttle;
mod options;
mod server;
mod stats;
mod sys;
mod worker;

pub use address::Address;
pub use client::{Backoff, ConnectError, Connector, ReconnectingHandle, run, unblock};
pub use drain::{
    DrainReport, DrainSettings, HookOutcome, HookReport, Phase, PhaseReport, Progress, ShedOutcome,
    ShedReport, Unmoved,
};
#[cfg(feature = "__fuzz")]
#[doc(hidden)]
pub use hand_over::fuzz as __fuzz;
pub use hand_over::{Estate, HandOver, HandOverError, Parcel, Predecessor};
#[doc(hidden)]
pub use log_throttle::LogThrottle;
#[doc(no_inline)]
pub use neap_channel::{
    BoxPipeline, BoxStage, Bridge, ByteStage, Bytes, Canceller, ChannelError, Chunk, CloseReason,
    Codec, Connection, Context, Drain, Error, Flushed, Group, Handle, Handler, Idle, Incoming,
    Input, Limiter, Limits, Mapped, Mapping, MemoryChannel, MemorySetup, Outgoing, Payload,
    Pipeline, Rate, Raw, Result, SendError, Stage, TlsInfo, Wire,
};
pub use neap_codec as codec;
pub use neap_executor as executor;
pub use neap_reactor as reactor;
pub use options::SocketOptions;
pub use server::{Listener, Server, ServerBuilder, ServerHandle, StartError};
pub use stats::LoopStats;

/// Has `cargo test` compile the code in the project's pages.
#[cfg(all(doctest, feature = "framing", feature = "tls"))]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/guide.md")]
struct Pages;
