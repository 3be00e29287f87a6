//! The side thread: one tokio runtime for the API and the engine.

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use axum::ServiceExt;
use futures::FutureExt;
use neap::ServerHandle;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;

use crate::api;
use crate::data_dir::DataDir;
use crate::engine::redis::{self, RedisEngine};
use crate::engine::{Fanout, ReadyEngine, Requests, set_aside_stale_snapshot};
use crate::node::Node;

/// How long a stop waits for API calls under way. A caller that stalls must not fail the drain.
const LAST_CALLS: Duration = Duration::from_millis(100);

/// The side thread's runtime. What is spawned on it waits until the thread starts.
#[derive(Debug)]
pub(crate) struct SideRuntime(Option<Runtime>);

impl SideRuntime {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?)))
    }

    pub(crate) fn handle(&self) -> Handle {
        self.get().handle().clone()
    }

    fn get(&self) -> &Runtime {
        self.0.as_ref().expect("only `drop` takes the runtime")
    }
}

impl Drop for SideRuntime {
    /// A plain drop would wait for a name lookup that hangs, and panic inside another runtime.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// What the side thread makes its engine from.
pub(crate) enum EngineParts {
    Memory(Box<ReadyEngine>),
    Redis(redis::Jobs, Arc<DataDir>),
}

/// Dropping it also stops the thread, without waiting.
#[derive(Debug)]
pub(crate) struct SideThread {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<neap::Result>,
}

impl SideThread {
    /// Returns when the engine is ready.
    pub(crate) fn start(
        runtime: SideRuntime,
        node: Arc<Node>,
        api: TcpListener,
        requests: Requests,
        engine: EngineParts,
    ) -> anyhow::Result<Self> {
        api.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.get().enter();
            tokio::net::TcpListener::from_std(api)?
        };
        let (stop, stopped) = oneshot::channel();
        let (started, has_started) = mpsc::channel();
        let run = move || {
            let duties = Duties { node, listener, requests, stopped };
            runtime.get().block_on(duties.run(engine, started))
        };
        let thread = thread::Builder::new().name("neap-side".into()).spawn(run);
        let thread = thread.context("cannot start the side thread")?;
        has_started.recv().context("the side thread panicked")??;
        Ok(Self { stop, thread })
    }

    pub(crate) fn stop(self) -> neap::Result {
        drop(self.stop);
        self.thread.join().map_err(|_| "the side thread panicked")?
    }
}

/// A gateway whose engine has panicked is of no use, so it sends its clients elsewhere.
struct DrainOnDrop(ServerHandle);

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        self.0.drain();
    }
}

/// What the side thread serves, whichever the engine.
struct Duties {
    node: Arc<Node>,
    listener: tokio::net::TcpListener,
    requests: Requests,
    stopped: oneshot::Receiver<()>,
}

impl Duties {
    async fn run(
        self,
        engine: EngineParts,
        started: mpsc::Sender<anyhow::Result<()>>,
    ) -> neap::Result {
        let (node, fanout) = (Arc::clone(&self.node), Rc::<Fanout>::default());
        let Node { settings, events, redis, .. } = &*node;
        // Sending fails only if the starting thread has panicked.
        let (jobs, data_dir) = match engine {
            EngineParts::Memory(engine) => {
                let _ = started.send(Ok(()));
                return self.serve(|requests| engine.serve(requests, fanout, &settings.node)).await;
            }
            EngineParts::Redis(jobs, data_dir) => (jobs, data_dir),
        };
        let queue = (redis.clone().expect("jobs come with their client"), jobs);
        let engine =
            RedisEngine::connect(Rc::clone(&fanout), settings, events.clone(), queue).await;
        // A start that cannot reach Redis leaves the snapshot good.
        match engine.and_then(|engine| set_aside_stale_snapshot(&data_dir).map(|()| engine)) {
            Ok(engine) => {
                let _ = started.send(Ok(()));
                self.serve(|requests| requests.serve(&engine, &fanout)).await
            }
            Err(error) => Ok(started.send(Err(error))?),
        }
    }

    async fn serve<F: Future<Output = ()>>(
        self,
        engine: impl FnOnce(Requests) -> F,
    ) -> neap::Result {
        let Self { node, listener, requests, stopped } = self;
        let _guard = DrainOnDrop(node.server.clone());
        let stopped = stopped.map(drop).shared();
        let service = api::service(Arc::clone(&node)).into_make_service();
        let api = axum::serve(listener, service).with_graceful_shutdown(stopped.clone());
        let serve_and_stop = async {
            tokio::select! {
                _ = api => {}
                () = stopped.then(|()| tokio::time::sleep(LAST_CALLS)) => {}
            }
            if node.redis.is_some() && node.engine.stop().await.is_err() {
                return Err(
                    "Redis was not told that this node stops; its presence will expire".into()
                );
            }
            Ok(())
        };
        tokio::select! {
            () = engine(requests) => Ok(()),
            stopped = serve_and_stop => stopped,
        }
    }
}
