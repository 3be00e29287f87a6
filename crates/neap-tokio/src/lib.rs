#![doc = include_str!("../README.md")]

mod codec;
mod http;
mod io;
mod peer;

use std::mem;

pub use codec::TokioCodec;
pub use http::{HttpService, LoopExecutor, serve};
pub use io::{Io, IoBridge};
pub use peer::Peer;
use tokio::runtime::Handle;

/// Lets all later code on this thread use `runtime`'s timers and sockets, and `tokio::spawn`.
///
/// Call it from [`on_loop_start`](neap::ServerBuilder::on_loop_start), or first thing in
/// [`neap::run`]. On a thread that is inside a tokio runtime already, it does nothing.
///
/// ```
/// use std::time::Duration;
/// use neap::{Bridge, Connection, Raw, Result, Server};
///
/// #[tokio::main]
/// async fn main() -> Result {
///     let pause = async |_: Connection<Vec<u8>>| Ok(tokio::time::sleep(Duration::from_secs(1)).await);
///     let runtime = tokio::runtime::Handle::current();
///     let _server = Server::builder()
///         .on_loop_start(move || neap_tokio::enter(&runtime))
///         .listen("127.0.0.1:0", move || (Raw, Bridge::run(pause)))
///         .start()?;
///     Ok(())
/// }
/// ```
pub fn enter(runtime: &Handle) {
    if Handle::try_current().is_err() {
        // The guard only restores the former runtime. The thread lets go of this one when it ends.
        mem::forget(runtime.enter());
    }
}

/// Has `cargo test` compile the code in the guide's page about tokio.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/tokio.md")]
struct Pages;
