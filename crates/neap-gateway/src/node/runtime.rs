//! The tokio thread, for what needs one: backend calls, Redis and timers.

use std::io;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Dropping it also stops the thread, without waiting.
#[derive(Debug)]
pub(crate) struct TokioThread {
    handle: Handle,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl TokioThread {
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = thread::Builder::new().name("neap-tokio".into()).spawn(move || {
            _ = runtime.block_on(stopped);
            // A plain drop would wait for a name lookup that hangs.
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, stop, thread })
    }

    pub(crate) fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub(crate) fn run<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<T> {
        run_on(&self.handle, future)
    }

    pub(crate) fn stop(self) -> neap::Result {
        drop(self.stop);
        Ok(self.thread.join().map_err(|_| "the tokio thread panicked")?)
    }
}

/// Runs `future` on the tokio thread, and blocks until it has finished.
///
/// Unlike tokio's own `block_on`, it may be called inside another runtime.
pub(crate) fn run_on<T: Send + 'static>(
    runtime: &Handle,
    future: impl Future<Output = T> + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = std::sync::mpsc::channel();
    runtime.spawn(async move { _ = sender.send(future.await) });
    result
        .recv()
        .map_err(|_| io::Error::other("the tokio thread has stopped, or its task panicked"))
}
