mod backoff;
mod connector;
mod dial;
mod reconnecting;

use std::sync::Arc;
use std::time::{Duration, Instant};

use neap_reactor::Reactor;

pub use backoff::Backoff;
pub use connector::{ConnectError, Connector};
pub use reconnecting::ReconnectingHandle;

use crate::drain::Status;
use crate::worker::Worker;
use crate::{Phase, Result};

/// How long [`run`] waits for its connections to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs `main` on a loop of its own, where it can [connect](Connector::connect), and blocks until it
/// has ended.
///
/// Connections that are still open then are drained, for 5 s at most, so that what was written to
/// them arrives. Output that could not be sent by then is an error, and so is a panic in `main`.
pub fn run<T: Send + 'static>(main: impl AsyncFnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let executor = Reactor::builder().name("neap-client").build()?;
    let status = Arc::new(Status::default());
    let shared = status.clone();
    let task = executor.spawn(move || {
        Worker::install(shared);
        main()
    });
    let outcome = task.wait();

    status.request(None);
    status.enter(Phase::Settle);
    executor.call(|| Worker::current().close_outgoing()).wait()?;
    status.wait_until(Instant::now() + CLOSE_TIMEOUT, |_| status.outgoing() == 0);
    executor.shutdown_gracefully(Duration::ZERO, CLOSE_TIMEOUT).wait();
    match (outcome??, status.progress().unsent_bytes) {
        (output, 0) => Ok(output),
        (_, unsent) => Err(format!("{unsent} bytes were still unsent at the end").into()),
    }
}

/// Runs a blocking call on a pool of threads, so that a loop can await it, as in
/// `cx.wait(unblock(|| read_a_file()))`.
///
/// The pool is shared by the process. It grows to 500 threads, and shrinks when they are idle. A
/// panic in `call` reaches whoever awaits it.
pub fn unblock<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> + Send + Unpin {
    blocking::unblock(call)
}
