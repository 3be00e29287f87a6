//! Carries calls from the loops to the backend, a bounded number at a time.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use neap::LogThrottle;
use neap_engine::{Example, Refusal};
use neap_protocol::Error;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::erased::{Answer, AnyBackend};
use super::{
    Approval, Call, Caller, ConnectRequest, Credentials, Event, Extension, Failure, Grant,
    PublishRequest, RefreshRequest, Rejection, RpcRequest, SubRefreshRequest, SubscribeRequest,
};
use crate::metrics::BackendMetrics;

/// The most bytes that the calls which wait for a permit may hold.
const MAX_WAITING: usize = 64 << 20;

/// What a waiting call holds besides the client's own bytes.
const CALL_OVERHEAD: usize = 2 << 10;

/// Each kind of call logs its failures at most this often.
const LOG_PERIOD: Duration = Duration::from_secs(1);

const BUSY: Refusal = Refusal::new("too many calls wait for the backend", "backend.max_in_flight");

/// Calls the backend. Its futures run on any executor, and dropping one cancels its call. Every
/// failure of the backend is logged here, and becomes a temporary error.
#[derive(Debug, Clone)]
pub(crate) struct BackendClient(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    routes: HashMap<Call, Arc<dyn AnyBackend>>,
    runtime: Handle,
    timeout: Duration,
    permits: Semaphore,
    /// Limits connect and subscribe calls to three quarters of `permits`, so that connected clients
    /// keep the rest.
    connect_permits: Semaphore,
    waiting_bytes: Arc<Semaphore>,
    log_throttle: LogThrottle<Call>,
    metrics: BackendMetrics,
}

impl BackendClient {
    /// Each call goes to the last of `backends` that lists it.
    pub(crate) fn new(
        backends: impl IntoIterator<Item = Arc<dyn AnyBackend>>,
        timeout: Duration,
        max_in_flight: usize,
        runtime: Handle,
    ) -> Self {
        let mut routes = HashMap::new();
        for backend in backends {
            routes.extend(backend.calls().into_iter().map(|call| (call, Arc::clone(&backend))));
        }
        Self(Arc::new(Shared {
            routes,
            runtime,
            timeout,
            permits: Semaphore::new(max_in_flight.min(Semaphore::MAX_PERMITS)),
            connect_permits: Semaphore::new(
                (max_in_flight - max_in_flight / 4).min(Semaphore::MAX_PERMITS),
            ),
            waiting_bytes: Arc::new(Semaphore::new(MAX_WAITING)),
            log_throttle: LogThrottle::new(1, LOG_PERIOD),
            metrics: BackendMetrics::default(),
        }))
    }

    pub(crate) fn metrics(&self) -> &BackendMetrics {
        &self.0.metrics
    }

    /// Whether anybody takes this call. One that nobody takes gets error 108.
    pub(crate) fn has(&self, call: Call) -> bool {
        self.0.routes.contains_key(&call)
    }

    /// Returns `None` if the client has no credentials.
    pub(crate) async fn connect(
        &self,
        request: ConnectRequest,
    ) -> Result<Option<Credentials>, Rejection> {
        let ConnectRequest { caller, name, version, data, channels } = &request;
        let channels: usize = channels.iter().map(|name| size_of::<String>() + name.len()).sum();
        let bytes = caller_bytes(caller) + name.len() + version.len() + data.len() + channels;
        self.call(Call::Connect, bytes, |backend| backend.connect(request)).await
    }

    /// Returns `None` if the connection has expired.
    pub(crate) async fn refresh(
        &self,
        request: RefreshRequest,
    ) -> Result<Option<Extension>, Rejection> {
        self.call(Call::Refresh, caller_bytes(&request.caller), |backend| backend.refresh(request))
            .await
    }

    pub(crate) async fn subscribe(&self, request: SubscribeRequest) -> Result<Grant, Rejection> {
        let bytes = caller_bytes(&request.caller) + request.token.len() + request.data.len();
        self.call(Call::Subscribe, bytes, |backend| backend.subscribe(request)).await
    }

    /// Returns `None` if the subscription has expired.
    pub(crate) async fn sub_refresh(
        &self,
        request: SubRefreshRequest,
    ) -> Result<Option<Extension>, Rejection> {
        let bytes = caller_bytes(&request.caller);
        self.call(Call::SubRefresh, bytes, |backend| backend.sub_refresh(request)).await
    }

    pub(crate) async fn publish(&self, request: PublishRequest) -> Result<Approval, Rejection> {
        let bytes = caller_bytes(&request.caller) + request.data.len();
        self.call(Call::Publish, bytes, |backend| backend.publish(request)).await
    }

    pub(crate) async fn rpc(&self, request: RpcRequest) -> Result<Bytes, Rejection> {
        let bytes = caller_bytes(&request.caller) + request.method.len() + request.data.len();
        self.call(Call::Rpc, bytes, |backend| backend.rpc(request)).await
    }

    /// Returns a function that delivers a batch of events and says whether it was accepted, or
    /// `None` if nobody takes events. The function must run on the tokio thread, and needs no
    /// permit.
    pub(crate) fn event_sink(
        &self,
        timeout: Duration,
    ) -> Option<impl Fn(Vec<Event>) -> BoxFuture<'static, bool> + Send + Sync + use<>> {
        let shared = Arc::clone(&self.0);
        self.has(Call::Events).then_some(move |events| {
            let (shared, deadline) = (Arc::clone(&shared), Instant::now() + timeout);
            async move { shared.ask(Call::Events, deadline, |it| it.events(events)).await.is_ok() }
                .boxed()
        })
    }

    async fn call<T: Send + 'static>(
        &self,
        call: Call,
        bytes: usize,
        method: impl FnOnce(&dyn AnyBackend) -> Answer<'_, T> + Send + 'static,
    ) -> Result<T, Rejection> {
        let shared = Arc::clone(&self.0);
        let deadline = Instant::now() + shared.timeout;
        let bytes = bytes.min(MAX_WAITING) as u32;
        let queued_bytes = Arc::clone(&shared.waiting_bytes).try_acquire_many_owned(bytes);
        let queued_bytes = queued_bytes.map_err(|_| shared.busy(call))?;
        let work = async move {
            // A call begins only with a quarter of its time left. Otherwise, under lasting
            // overload, every call would time out halfway.
            let permit =
                timeout_at(deadline - shared.timeout / 4, shared.acquire_permit(call)).await;
            if permit.is_err() {
                sleep_until(deadline).await;
                return Err(shared.busy(call));
            }
            drop(queued_bytes);
            shared.ask(call, deadline, method).await
        };
        let (mut answer, answered) = tokio::sync::oneshot::channel();
        self.0.runtime.spawn(Example::carry_into(async move {
            tokio::select! {
                biased;
                () = answer.closed() => {}
                result = work => drop(answer.send(result)),
            }
        }));
        answered.await.unwrap_or_else(|_| Err(Rejection::Error(Error::internal())))
    }
}

impl Shared {
    /// Waits for a permit, which is held until the result is dropped.
    async fn acquire_permit(&self, call: Call) -> impl Sized {
        let share = match call {
            Call::Connect | Call::Subscribe => self.connect_permits.acquire().await.ok(),
            _ => None,
        };
        (share, self.permits.acquire().await)
    }

    async fn ask<T>(
        &self,
        call: Call,
        deadline: Instant,
        method: impl FnOnce(&dyn AnyBackend) -> Answer<'_, T>,
    ) -> Result<T, Rejection> {
        let backend =
            self.routes.get(&call).ok_or_else(|| Rejection::Error(Error::not_available()))?;
        let answer = AssertUnwindSafe(async { method(&**backend).await }).catch_unwind();
        let asked = Instant::now();
        let answer = timeout_at(deadline, answer).await;
        self.metrics.duration(call).observe(asked.elapsed().as_secs_f64());
        let failure = match answer {
            Ok(Ok(Ok(result))) => return Ok(result),
            Ok(Ok(Err(Failure(Ok(_))))) if call == Call::Events => "it rejected them".into(),
            Ok(Ok(Err(failure))) => failure,
            Ok(Err(_)) => "it panicked".into(),
            Err(_) => "no answer within `backend.timeout`".into(),
        };
        Err(failure.into_rejection().unwrap_or_else(|cause| {
            self.metrics.count_failure(call);
            self.log(call, &*cause);
            Rejection::Error(Error::internal())
        }))
    }

    /// Counts and logs a call that was refused before it reached the backend.
    fn busy(&self, call: Call) -> Rejection {
        self.metrics.count_failure(call);
        BUSY.log(Instant::now().into_std());
        Rejection::Error(Error::too_many_requests())
    }

    fn log(&self, call: Call, cause: &dyn StdError) {
        if let Some(suppressed) = self.log_throttle.admit(call, Instant::now().into_std()) {
            let causes = std::iter::successors(Some(cause), |&cause| cause.source());
            // The cause is quoted, since it may repeat a client's text.
            let cause = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
            tracing::warn!(count = suppressed + 1, ?cause, "the backend's {call} call failed");
        }
    }
}

fn caller_bytes(caller: &Caller) -> usize {
    let headers: usize = caller.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    CALL_OVERHEAD + headers + caller.meta.len()
}
