//! The side thread: one tokio runtime for the API and the engine.

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures::FutureExt;
use neap::ServerHandle;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;

use crate::api;
use crate::engine::{Fanout, MemoryEngine, Requests};
use crate::node::Node;
use crate::settings::EngineKind;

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
    pub(crate) fn start(
        runtime: SideRuntime,
        node: Arc<Node>,
        api: TcpListener,
        requests: Requests,
    ) -> io::Result<Self> {
        api.set_nonblocking(true)?;
        let api = {
            let _inside = runtime.get().enter();
            tokio::net::TcpListener::from_std(api)?
        };
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new()
            .name("neap-side".into())
            .spawn(move || runtime.get().block_on(run(node, api, requests, stopped)))?;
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

async fn run(
    node: Arc<Node>,
    listener: tokio::net::TcpListener,
    requests: Requests,
    stopped: oneshot::Receiver<()>,
) {
    let _guard = DrainOnDrop(node.server.clone());
    let fanout = Rc::new(Fanout::default());
    let (name, max_history) = (&node.settings.node, node.settings.engine.max_history.0);
    let engine = match node.settings.engine.kind {
        EngineKind::Memory => MemoryEngine::new(Rc::clone(&fanout), name, max_history),
    };
    let stopped = stopped.map(drop).shared();
    let api = axum::serve(listener, api::router(node)).with_graceful_shutdown(stopped.clone());
    tokio::select! {
        () = requests.serve(&engine, &fanout) => {}
        _ = api => {}
        () = stopped.then(|()| tokio::time::sleep(LAST_CALLS)) => {}
    }
}
