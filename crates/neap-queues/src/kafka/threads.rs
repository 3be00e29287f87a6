//! Keeps blocking calls off the runtime.
//!
//! A runtime that ends waits for its `spawn_blocking` tasks. Nothing waits for these threads, so a
//! dead broker cannot delay the process's exit.

use std::ops::Deref;
use std::thread;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

pub(super) const ENDED: &str = "the Kafka client's thread has ended";

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name("neap-kafka".into());
    thread.spawn(work).map(drop).context("cannot start a thread")
}

pub(super) async fn run<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (reply, replied) = oneshot::channel();
    spawn(move || _ = reply.send(work()))?;
    replied.await.context(ENDED)?
}

/// A value that is dropped on a thread of its own.
pub(super) struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send> Detached<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the value")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        _ = spawn(move || drop(value));
    }
}
