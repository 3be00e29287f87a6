//! Serves the API on the tokio thread.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::ServiceExt;
use futures::FutureExt;
use neap_engine::ENGINE_TIMEOUT;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::context::Api;
use super::successor::ApiListener;

/// How long a stop waits for API calls under way. A caller that stalls must not fail the drain.
const LAST_CALLS: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct ApiServer {
    api: Arc<Api>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<std::io::Result<()>>,
}

impl ApiServer {
    /// It accepts nothing before `go` has been sent the word.
    pub(crate) fn start(
        api: &Arc<Api>,
        listener: TcpListener,
        go: oneshot::Receiver<()>,
        runtime: &Handle,
    ) -> std::io::Result<Self> {
        listener.set_nonblocking(true)?;
        let _inside = runtime.enter();
        let listener = ApiListener::new(tokio::net::TcpListener::from_std(listener)?, api);
        let (stop, stopped) = oneshot::channel();
        let service = super::service(Arc::clone(api)).into_make_service();
        let serving = axum::serve(listener, service).with_graceful_shutdown(stopped.map(drop));
        let task = runtime.spawn(async { if go.await.is_ok() { serving.await } else { Ok(()) } });
        Ok(Self { api: Arc::clone(api), stop, task })
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        // The successor has to answer the calls that were passed on to it.
        let has_successor = self.api.gate.successor().is_some();
        _ = tokio::time::timeout(
            if has_successor { ENGINE_TIMEOUT } else { LAST_CALLS },
            self.task,
        )
        .await;
    }
}
