//! A tower service behind hyper, and what a drain means for each version of HTTP.

use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::service::{Service as _, service_fn};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use neap::executor::{spawn_local, timeout};
use neap::{Error, Result};
use tokio::runtime::Handle;
use tower_service::Service;

use crate::{Io, IoBridge};

/// Serves `service` with the defaults of [`HttpService`]. Give the result to
/// [`ServerBuilder::listen`](neap::ServerBuilder::listen).
pub fn serve<S, B>(service: S) -> impl Fn() -> IoBridge + Send + Sync + 'static
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<Error>>,
    S: Clone + Send + Sync + 'static,
    B: Body<Error: Into<Error>> + 'static,
{
    let service = HttpService::new(service);
    move || service.accept()
}

/// Serves a tower service, such as an axum `Router` or tonic's `Routes`, over HTTP/1.1 and HTTP/2.
///
/// Each request has the connection's [`Peer`](crate::Peer) in its extensions. When a drain reaches a
/// connection, requests in flight are finished, and:
///
/// | Connection | What it gets |
/// |---|---|
/// | HTTP/1.1 | `Connection: close` on its next response. It is closed if it stays idle for the [grace](Self::idle_grace) |
/// | HTTP/2 | GOAWAY: at once if it has a request in flight, and otherwise with its next or after the grace |
/// | a WebSocket, SSE or another stream | [`Peer::draining`](crate::Peer::draining) resolves, and its handler should end it |
///
/// A connection that is still open when the drain's time is over is aborted.
#[derive(Clone)]
#[must_use]
pub struct HttpService<S> {
    service: S,
    configure: Arc<Configure>,
    runtime: Option<Handle>,
    idle_grace: Duration,
}

type Configure = dyn Fn(&mut Builder<LoopExecutor>) + Send + Sync;

impl<S> HttpService<S> {
    /// If this is called inside a tokio runtime, the loops that serve it [enter](crate::enter) that
    /// runtime.
    pub fn new(service: S) -> Self {
        let (configure, runtime) = (Arc::new(|_: &mut _| ()), Handle::try_current().ok());
        Self { service, configure, runtime, idle_grace: Duration::from_secs(3) }
    }

    /// How long a drain waits for one more request on an idle connection. The default is 3 s.
    ///
    /// A client that waits for a response can safely be told to leave. An idle one may be sending a
    /// request at that very moment, which then fails.
    pub fn idle_grace(self, idle_grace: Duration) -> Self {
        Self { idle_grace, ..self }
    }

    /// Has `change` adjust hyper's settings for each connection, in place of an earlier `change`.
    /// As with `axum::serve`, no timeout is set by default.
    ///
    /// ```
    /// use std::time::Duration;
    /// use hyper_util::rt::TokioTimer;
    ///
    /// let service = neap_tokio::HttpService::new(axum::Router::<()>::new()).configure(|hyper| {
    ///     hyper.http1().timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(30));
    /// });
    /// ```
    pub fn configure(
        self,
        change: impl Fn(&mut Builder<LoopExecutor>) + Send + Sync + 'static,
    ) -> Self {
        Self { configure: Arc::new(change), ..self }
    }

    /// The handler for one connection. Call it on that connection's loop, as
    /// [`listen`](neap::ServerBuilder::listen) does: `move || (tls.accept(), Raw, service.accept())`.
    pub fn accept<B>(&self) -> IoBridge
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<Error>> + Clone + 'static,
        B: Body<Error: Into<Error>> + 'static,
    {
        self.runtime.iter().for_each(crate::enter);
        let this = self.clone();
        IoBridge::run(async move |io| this.serve_connection(io).await)
    }

    async fn serve_connection<B>(self, io: Io) -> Result
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<Error>> + Clone + 'static,
        B: Body<Error: Into<Error>> + 'static,
    {
        let mut builder = Builder::new(LoopExecutor(()));
        // WebSockets over HTTP/2 need this.
        builder.http2().enable_connect_protocol();
        (self.configure)(&mut builder);

        let (peer, is_http2, requests) = (io.peer().clone(), Cell::new(false), Requests::default());
        let service = TowerToHyperService::new(self.service);
        let service = service_fn(|mut request: Request<Incoming>| {
            is_http2.set(request.version() == Version::HTTP_2);
            let may_close = !is_http2.get() && request.method() != Method::CONNECT;
            request.extensions_mut().insert(peer.clone());
            let (response, peer, in_flight) =
                (service.call(request), peer.clone(), requests.0.clone());
            async move {
                let mut response = response.await?;
                if may_close
                    && peer.is_draining()
                    && response.status() != StatusCode::SWITCHING_PROTOCOLS
                {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                // The closure keeps the request in flight for as long as hyper has its body.
                let keep_in_flight = move |error| {
                    let _owned = &in_flight;
                    error
                };
                Ok::<_, S::Error>(response.map(|body| body.map_err(keep_in_flight)))
            }
        });

        let mut connection =
            pin!(builder.serve_connection_with_upgrades(TokioIo::new(io), service));
        // With HTTP/1.1 the grace begins after the current response, whose head may have gone already.
        let is_due = || peer.is_draining() && (is_http2.get() || !requests.is_any_in_flight());
        if let Some(outcome) = run_until(connection.as_mut(), is_due).await {
            return outcome;
        }
        // HTTP/1.1 ends by itself after its next response.
        let last_request =
            run_until(connection.as_mut(), || is_http2.get() && requests.is_any_in_flight());
        if let Ok(Some(outcome)) = timeout(self.idle_grace, last_request).await {
            return outcome;
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}

/// Each request of one connection holds a clone of this `Rc`, until its response has ended.
#[derive(Default)]
struct Requests(Rc<()>);

impl Requests {
    fn is_any_in_flight(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }
}

/// The output of `future`, or `None` once `is_due` holds after a poll.
async fn run_until<F: Future>(
    mut future: Pin<&mut F>,
    is_due: impl Fn() -> bool,
) -> Option<F::Output> {
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Pending if is_due() => Poll::Ready(None),
        poll => poll.map(Some),
    })
    .await
}

impl<S> fmt::Debug for HttpService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService").field("idle_grace", &self.idle_grace).finish_non_exhaustive()
    }
}

/// Runs each HTTP/2 stream on its connection's loop. See [`HttpService::configure`].
#[derive(Debug, Clone, Copy)]
pub struct LoopExecutor(());

impl<F: Future + 'static> hyper::rt::Executor<F> for LoopExecutor {
    fn execute(&self, future: F) {
        spawn_local(async { _ = future.await });
    }
}
