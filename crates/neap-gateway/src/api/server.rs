//! Serves the API on the tokio thread.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::ServiceExt;
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::successor::ApiListener;
use crate::node::Node;
use neap_engine::ENGINE_TIMEOUT;

/// How long a stop waits for API calls under way. A caller that stalls must not fail the drain.
const LAST_CALLS: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct ApiServer {
    node: Arc<Node>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<std::io::Result<()>>,
}

impl ApiServer {
    /// It accepts nothing before `go` has been sent the word.
    pub(crate) fn start(
        node: &Arc<Node>,
        listener: TcpListener,
        go: oneshot::Receiver<()>,
        runtime: &Handle,
    ) -> std::io::Result<Self> {
        listener.set_nonblocking(true)?;
        let _inside = runtime.enter();
        let listener = ApiListener::new(tokio::net::TcpListener::from_std(listener)?, node);
        let (stop, stopped) = oneshot::channel();
        let service = super::service(Arc::clone(node)).into_make_service();
        let serving = axum::serve(listener, service).with_graceful_shutdown(stopped.map(drop));
        let task = runtime.spawn(async { if go.await.is_ok() { serving.await } else { Ok(()) } });
        Ok(Self { node: Arc::clone(node), stop, task })
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        // The successor has to answer the calls that were passed on to it.
        let has_successor = self.node.succession.successor().is_some();
        _ = tokio::time::timeout(
            if has_successor { ENGINE_TIMEOUT } else { LAST_CALLS },
            self.task,
        )
        .await;
    }
}
