//! The result of work that was sent to a loop.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{AbortHandle, AbortRegistration, Abortable, Aborted};

use crate::local::Local;
use crate::shared::Shared;
use crate::{Executor, spawn_local};

/// Why a loop refused a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejected {
    /// The queue holds as many tasks as [`queue_capacity`](crate::Builder::queue_capacity) allows.
    #[error("the executor's task queue is full")]
    Full,
    /// The loop takes no more tasks.
    #[error("the executor has shut down")]
    ShutDown,
    /// The system would not start the loop's thread. The next task tries again.
    #[error("the executor's thread could not be started: {0}")]
    NoThread(io::ErrorKind),
}

/// Why a [`Task`] has no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// The loop never accepted it.
    #[error(transparent)]
    Rejected(#[from] Rejected),
    /// The loop ended first.
    #[error("the executor shut down before the task finished")]
    Dropped,
    /// [`Task::cancel`] was called.
    #[error("the task was cancelled")]
    Cancelled,
    /// It panicked, with this message.
    #[error("the task panicked: {0}")]
    Panicked(String),
}

/// The result of work on a loop, as a future that any executor can await.
///
/// Dropping it leaves the work running.
#[must_use = "the result is the only sign that the work was refused"]
pub struct Task<T> {
    result: Result<oneshot::Receiver<Result<T, TaskError>>, Rejected>,
    abort: AbortHandle,
    shared: Arc<Shared>,
}

impl<T: Send + 'static> Task<T> {
    pub(crate) fn call(executor: &Executor, task: impl FnOnce() -> T + Send + 'static) -> Self {
        Self::submit(executor, |result, abort| {
            _ = result.send(if abort.handle().is_aborted() {
                Err(TaskError::Cancelled)
            } else {
                catch_unwind(AssertUnwindSafe(task)).map_err(panicked)
            });
        })
    }

    pub(crate) fn spawn<F>(executor: &Executor, make: impl FnOnce() -> F + Send + 'static) -> Self
    where
        F: Future<Output = T> + 'static,
    {
        Self::submit(executor, |result, abort| {
            spawn_local(async {
                let work = AssertUnwindSafe(async { make().await }).catch_unwind();
                let outcome = Abortable::new(work, abort).await;
                _ = result.send(match outcome {
                    Ok(finished) => finished.map_err(panicked),
                    Err(Aborted) => Err(TaskError::Cancelled),
                });
            });
        })
    }

    fn submit(
        executor: &Executor,
        run: impl FnOnce(oneshot::Sender<Result<T, TaskError>>, AbortRegistration) + Send + 'static,
    ) -> Self {
        let (sender, receiver) = oneshot::channel();
        let (abort, registration) = AbortHandle::new_pair();
        let result = executor.execute(|| run(sender, registration)).map(|()| receiver);
        Self { result, abort, shared: executor.shared().clone() }
    }
}

impl<T> Task<T> {
    /// Stops the work before it starts, or at its next `.await`. Code that is running finishes.
    pub fn cancel(&self) {
        self.abort.abort();
    }

    /// Blocks this thread until the result is known.
    ///
    /// # Panics
    ///
    /// On the thread of the task's own loop, where it would never return.
    pub fn wait(mut self) -> Result<T, TaskError> {
        assert!(!Local::runs(&self.shared), "a loop cannot wait for its own task");
        // `futures::executor::block_on` would panic if the caller is itself inside one.
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match self.poll_unpin(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return result,
                Poll::Pending => thread::park(),
            }
        }
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T, TaskError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.result {
            Ok(result) => result.poll_unpin(cx).map(|sent| sent.unwrap_or(Err(TaskError::Dropped))),
            Err(cause) => Poll::Ready(Err((*cause).into())),
        }
    }
}

impl<T> std::fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Task").field("executor", &self.shared.name).finish_non_exhaustive()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn panicked(payload: Box<dyn Any + Send>) -> TaskError {
    TaskError::Panicked(Local::with(|local| local.note_panic(&*payload)))
}
