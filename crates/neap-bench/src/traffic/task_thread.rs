//! A thread that runs tasks until it is dropped.

use std::{io, thread};

use futures::channel::oneshot;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

pub(crate) struct TaskThread {
    runtime: Handle,
    _keep_running: oneshot::Sender<()>,
}

impl TaskThread {
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (keep_running, dropped) = oneshot::channel();
        let task_thread = Self { runtime: runtime.handle().clone(), _keep_running: keep_running };
        thread::spawn(move || runtime.block_on(dropped));
        Ok(task_thread)
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.spawn(task)
    }
}
