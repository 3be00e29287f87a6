use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use neap::{DrainReport, ServerHandle};
use neap_protocol::{Error, StreamPosition};

use crate::methods::{self, Context, PublishRequest};
use crate::node::Node;

/// Publishes, calls the API and drains from any thread. It does not keep the gateway running.
#[derive(Debug, Clone)]
pub struct GatewayHandle {
    node: Arc<OnceLock<Weak<Node>>>,
    /// It is kept after its first use, or all threads that publish would contend for the node's
    /// reference count. Its engine refuses calls once the gateway has stopped.
    context: OnceLock<Context>,
    server: ServerHandle,
}

impl GatewayHandle {
    pub(super) fn new(node: Arc<OnceLock<Weak<Node>>>, server: ServerHandle) -> Self {
        Self { node, context: OnceLock::new(), server }
    }

    fn context(&self) -> Result<&Context, ApiError> {
        if let Some(context) = self.context.get() {
            return Ok(context);
        }
        let node = self.node.get().and_then(Weak::upgrade);
        let node = node.ok_or_else(|| ApiError(Error::new(100, "the gateway is not running")))?;
        Ok(self.context.get_or_init(|| node.api.methods.clone()))
    }

    /// Publishes as the API does. The future runs on any executor.
    ///
    /// `data` must be JSON if the channel has subscribers who speak JSON.
    ///
    /// # Errors
    ///
    /// As the API's `publish`, and error 100 if the gateway is not running.
    pub async fn publish(
        &self,
        channel: impl Into<String>,
        data: impl Into<Bytes>,
    ) -> Result<Published, ApiError> {
        let (context, request) =
            (self.context()?, PublishRequest::new(channel.into(), data.into()));
        let published = context.with_example(methods::publish(context, request)).await;
        let StreamPosition { offset, epoch, .. } = published.map_err(ApiError)?;
        Ok(Published { offset, epoch })
    }

    /// Like [`publish`](Self::publish), for a thread that may block. Never call it in a [`Backend`](crate::backend::Backend).
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish).
    pub fn blocking_publish(
        &self,
        channel: impl Into<String>,
        data: impl Into<Bytes>,
    ) -> Result<Published, ApiError> {
        futures::executor::block_on(self.publish(channel, data))
    }

    /// Calls any method of the HTTP API, such as `disconnect` or `history`, without HTTP or a key.
    /// `request` is its JSON body, and the answer is the JSON of its `result`. The future runs on
    /// any executor. The API's limit on the size of an answer applies, and so does `api.strict`.
    ///
    /// ```no_run
    /// # async fn kick(gateway: neap_gateway::GatewayHandle) -> Result<(), neap_gateway::ApiError> {
    /// gateway.call("disconnect", r#"{"user":"42","block_for":60}"#).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As that method, error 107 for a malformed request, and error 100 if the gateway is not
    /// running.
    pub async fn call(&self, method: &str, request: impl AsRef<[u8]>) -> Result<String, ApiError> {
        let context = self.context()?;
        let called = context.with_example(methods::call(context, method, request.as_ref())).await;
        let json = called.map_err(|failure| ApiError(failure.into_error()))?;
        String::from_utf8(json).map_err(|_| ApiError(Error::internal()))
    }

    /// Starts the drain, without waiting for it. False if it had been started already.
    pub fn drain(&self) -> bool {
        self.server.drain()
    }

    /// Resolves, on any executor, when the drain is over.
    pub fn closed(&self) -> impl Future<Output = DrainReport> + Send + use<> {
        self.server.closed()
    }

    /// The server's own handle, for its readiness, progress and counters.
    pub fn server(&self) -> &ServerHandle {
        &self.server
    }
}

/// A publication's place in its channel's history.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// Zero if the channel keeps no history.
    pub offset: u64,
    /// Empty if the channel keeps no history.
    pub epoch: String,
}

/// Why the gateway refused a publication or a call.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{} (error {})", .0.message, .0.code)]
pub struct ApiError(Error);

impl ApiError {
    /// The protocol's error code, such as 102 for an unknown namespace.
    pub fn code(&self) -> u32 {
        self.0.code
    }

    /// Whether trying again may help.
    pub fn is_temporary(&self) -> bool {
        self.0.temporary
    }
}
