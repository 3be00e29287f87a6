//! The side thread: one tokio runtime for the API and the engine.

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use neap::ServerHandle;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;

use crate::api;
use crate::engine::redis::{self, RedisEngine};
use crate::engine::{Engine, Fanout, MemoryEngine, Requests};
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

/// Dropping it also stops the thread, without waiting.
#[derive(Debug)]
pub(crate) struct SideThread {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl SideThread {
    /// Returns when the engine is ready.
    pub(crate) fn start(
        runtime: SideRuntime,
        node: Arc<Node>,
        api: TcpListener,
        requests: Requests,
        jobs: Option<redis::Jobs>,
    ) -> anyhow::Result<Self> {
        api.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.get().enter();
            tokio::net::TcpListener::from_std(api)?
        };
        let (stop, stopped) = oneshot::channel();
        let (started, has_started) = mpsc::channel();
        let run = move || {
            let duties = Duties { node, fanout: Rc::default(), listener, requests, stopped };
            runtime.get().block_on(duties.run(jobs, started));
        };
        let thread = thread::Builder::new().name("neap-side".into()).spawn(run);
        let thread = thread.context("cannot start the side thread")?;
        has_started.recv().context("the side thread panicked")??;
        Ok(Self { stop, thread })
    }

    pub(crate) fn stop(self) -> neap::Result {
        drop(self.stop);
        self.thread.join().map_err(|_| "the side thread panicked".into())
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
    fanout: Rc<Fanout>,
    listener: tokio::net::TcpListener,
    requests: Requests,
    stopped: oneshot::Receiver<()>,
}

impl Duties {
    async fn run(self, jobs: Option<redis::Jobs>, started: mpsc::Sender<anyhow::Result<()>>) {
        let (node, fanout) = (Arc::clone(&self.node), Rc::clone(&self.fanout));
        let Node { settings, events, redis, .. } = &*node;
        // Sending fails only if the starting thread has panicked.
        let Some(queue) = redis.clone().zip(jobs) else {
            let engine = MemoryEngine::new(fanout, &settings.node, settings.engine.max_history.0);
            let _ = started.send(Ok(()));
            return self.serve(&engine).await;
        };
        match RedisEngine::connect(fanout, settings, events.clone(), queue).await {
            Ok(engine) => {
                let _ = started.send(Ok(()));
                self.serve(&engine).await;
            }
            Err(error) => drop(started.send(Err(error))),
        }
    }

    async fn serve(self, engine: &impl Engine) {
        let Self { node, fanout, listener, requests, stopped } = self;
        let _guard = DrainOnDrop(node.server.clone());
        let stopped = stopped.map(drop).shared();
        let router = api::router(Arc::clone(&node));
        let api = axum::serve(listener, router).with_graceful_shutdown(stopped.clone());
        let serve_and_stop = async {
            tokio::select! {
                _ = api => {}
                () = stopped.then(|()| tokio::time::sleep(LAST_CALLS)) => {}
            }
            if node.engine.stop().await.is_err() {
                tracing::warn!("Redis was not told that this node stops; its presence will expire");
            }
        };
        tokio::select! {
            () = requests.serve(engine, &fanout) => {}
            () = serve_and_stop => {}
        }
    }
}
