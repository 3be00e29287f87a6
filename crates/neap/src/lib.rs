#![doc = include_str!("../README.md")]

mod drain;
mod server;
mod sys;
mod worker;

pub use drain::{
    DrainReport, DrainSettings, HookOutcome, HookReport, Phase, PhaseReport, Progress,
};
#[doc(no_inline)]
pub use neap_channel::{
    BoxStage, ByteStage, ChannelError, Chunk, CloseReason, Codec, Context, Drain, Error, Flushed,
    Group, Handle, Handler, Incoming, Input, Limits, MemoryChannel, Outgoing, Payload, Pipeline,
    Raw, Result, SendError, Stage, TlsInfo, Wire,
};
pub use neap_codec as codec;
pub use neap_executor as executor;
pub use neap_reactor as reactor;
pub use server::{Listener, Server, ServerBuilder, ServerHandle, StartError};

/// Has `cargo test` compile the code in the project's pages.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Pages;
