//! The application behind the gateway: what it is asked, and what it may answer.
//!
//! The gateway reaches it over HTTP, at the URLs in `[backend]`, or through a [`Backend`] of the
//! program that embeds it.

mod client;
mod erased;
mod failure;
mod http;
mod queues;
mod redis_stream;
mod requests;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub(crate) use self::http::HttpBackend;
pub(crate) use client::BackendClient;
pub(crate) use erased::AnyBackend;
pub use failure::{Failure, Rejection};
pub(crate) use queues::Writers;
pub(crate) use redis_stream::StreamBackend;
pub use requests::*;

pub use crate::model::{
    Approval, Call, Capability, Credentials, Event, EventKind, Extension, Grant, Overrides,
};

/// The application's own code, in place of HTTP calls.
///
/// Write each method that you need as an `async fn`, and list it in [`calls`](Self::calls).
///
/// The futures run on the gateway's tokio thread, which they share with Redis and all timers, so
/// they must not block: use `tokio::task::spawn_blocking`. Each is dropped at `backend.timeout`, or
/// when its client has gone. A panic counts as a [`Failure`].
pub trait Backend: Send + Sync + 'static {
    /// The methods to use. Other calls go to their URL in `[backend]`, if any.
    fn calls(&self) -> Vec<Call>;

    /// Signs in a client that has no token. `None` says that it has no credentials.
    fn connect(
        &self,
        _request: ConnectRequest,
    ) -> impl Future<Output = Result<Option<Credentials>, Failure>> + Send {
        not_implemented()
    }

    /// Extends a connection. `None` says that it has expired; a failure gives it another minute.
    fn refresh(
        &self,
        _request: RefreshRequest,
    ) -> impl Future<Output = Result<Option<Extension>, Failure>> + Send {
        not_implemented()
    }

    /// Allows a subscription, in a namespace with `subscribe_proxy_enabled`.
    fn subscribe(
        &self,
        _request: SubscribeRequest,
    ) -> impl Future<Output = Result<Grant, Failure>> + Send {
        not_implemented()
    }

    /// Extends a subscription, in a namespace with `sub_refresh_proxy_enabled`. `None` ends it.
    fn sub_refresh(
        &self,
        _request: SubRefreshRequest,
    ) -> impl Future<Output = Result<Option<Extension>, Failure>> + Send {
        not_implemented()
    }

    /// Allows a publication, in a namespace with `publish_proxy_enabled`.
    fn publish(
        &self,
        _request: PublishRequest,
    ) -> impl Future<Output = Result<Approval, Failure>> + Send {
        not_implemented()
    }

    /// Answers a client's call with a payload.
    fn rpc(&self, _request: RpcRequest) -> impl Future<Output = Result<Bytes, Failure>> + Send {
        not_implemented()
    }

    /// Takes a batch of events. After a failure the same batch comes again, and no other before it.
    fn events(&self, _events: Vec<Event>) -> impl Future<Output = Result<(), Failure>> + Send {
        not_implemented()
    }
}

async fn not_implemented<T>() -> Result<T, Failure> {
    Err("`Backend::calls` lists it, but the method is not implemented".into())
}
