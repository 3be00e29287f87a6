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

use crate::api::{self, ApiListener};
use crate::data_dir::DataDir;
use crate::engine::redis::{self, RedisEngine};
use crate::engine::{
    ENGINE_TIMEOUT, Engine, Fanout, Inheritance, NodeId, ReadyEngine, Requests,
    set_aside_stale_snapshot,
};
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
    /// With the name that a predecessor had.
    Redis(redis::Jobs, Arc<DataDir>, Option<String>),
}

/// What the side thread of a successor waits for. If either is dropped, it serves nothing.
pub(crate) struct Heir {
    pub(crate) inheritance: oneshot::Receiver<(Inheritance, oneshot::Sender<()>)>,
    pub(crate) committed: oneshot::Receiver<()>,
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
        heir: Option<Heir>,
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
            runtime.get().block_on(duties.run(engine, heir, started))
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
        heir: Option<Heir>,
        started: mpsc::Sender<anyhow::Result<()>>,
    ) -> neap::Result {
        let (node, fanout) = (Arc::clone(&self.node), Rc::<Fanout>::default());
        let (is_successor, _guard) = (heir.is_some(), DrainOnDrop(node.server.clone()));
        match engine {
            EngineParts::Memory(engine) => {
                started.send(Ok(()))?;
                let mut due = Heir::receive(heir).await?;
                let changes =
                    due.as_mut().and_then(|((inheritance, _), _)| inheritance.changes.take());
                let id = NodeId { uid: node.uid, name: node.settings.node.clone() };
                let memory = engine.start(changes, Rc::clone(&fanout), id);
                take_up(due, &node, &memory.engine, &fanout).await?;
                memory.engine.set_max_history(node.settings.engine.max_history.0);
                self.serve(|requests| memory.serve(requests, &fanout)).await
            }
            EngineParts::Redis(jobs, data_dir, former_name) => {
                let queue = (node.redis.clone().expect("jobs come with their client"), jobs);
                let engine = async {
                    let (settings, events) = (&node.settings, node.events.clone());
                    let engine = RedisEngine::new(
                        Rc::clone(&fanout),
                        settings,
                        events,
                        queue,
                        node.uid,
                        former_name,
                    )?;
                    let reached =
                        if is_successor { engine.probe().await } else { engine.connect().await };
                    reached.with_context(|| {
                        format!("cannot use Redis ({})", settings.engine.place())
                    })?;
                    // A start that cannot reach Redis leaves the snapshot good.
                    set_aside_stale_snapshot(&data_dir).map(|()| engine)
                };
                let engine = match engine.await {
                    Ok(engine) => engine,
                    Err(error) => return Ok(started.send(Err(error))?),
                };
                started.send(Ok(()))?;
                take_up(Heir::receive(heir).await?, &node, &engine, &fanout).await?;
                if is_successor && let Err(error) = engine.connect().await {
                    tracing::warn!("cannot use Redis: {error:#}");
                }
                self.serve(|requests| requests.serve(&engine, &fanout)).await
            }
        }
    }

    async fn serve<F: Future<Output = ()>>(
        self,
        engine: impl FnOnce(Requests) -> F,
    ) -> neap::Result {
        let Self { node, listener, requests, stopped } = self;
        let stopped = stopped.map(drop).shared();
        let service = api::service(Arc::clone(&node)).into_make_service();
        let api = axum::serve(ApiListener::new(listener, &node), service)
            .with_graceful_shutdown(stopped.clone());
        // The successor has to answer the calls that were passed on to it.
        let has_successor = || node.succession.successor().is_some();
        let last_calls =
            |()| tokio::time::sleep(if has_successor() { ENGINE_TIMEOUT } else { LAST_CALLS });
        let serve_and_stop = async {
            tokio::select! {
                _ = api => {}
                () = stopped.then(last_calls) => {}
            }
            if node.redis.is_some() && !has_successor() && node.engine.stop().await.is_err() {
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

type Due = ((Inheritance, oneshot::Sender<()>), oneshot::Receiver<()>);

impl Heir {
    async fn receive(heir: Option<Self>) -> neap::Result<Option<Due>> {
        let Some(Self { inheritance, committed }) = heir else { return Ok(None) };
        Ok(Some((inheritance.await?, committed)))
    }
}

/// Returns once the predecessor has committed, if there is one.
async fn take_up(
    due: Option<Due>,
    node: &Node,
    engine: &impl Engine,
    fanout: &Fanout,
) -> neap::Result {
    if let Some(((Inheritance { members, events, roll, .. }, done), committed)) = due {
        // The roll call cannot fail, so it may overlap the commit and the loops' opening.
        _ = done.send(());
        let findings = roll.call(members, engine, fanout);
        committed.await?;
        node.events.restore(events);
        findings.announce(&node.engine, fanout);
    }
    Ok(())
}
