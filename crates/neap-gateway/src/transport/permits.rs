//! Limits the work that one loop does at once for new clients, so that a burst of them cannot delay
//! those who are connected. New clients wait for permits in order.

use neap::executor::yield_now;
use neap_engine::ENGINE_TIMEOUT;
use neap_protocol::Error;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// How many TLS handshakes and token checks may begin in one iteration of the loop.
pub(super) const HANDSHAKES: usize = 16;

/// How many logins and recoveries may wait for the engine at once.
pub(super) const RECOVERIES: usize = 32;

#[derive(Debug)]
pub(super) struct Permits {
    handshakes: Semaphore,
    recoveries: Semaphore,
}

impl Default for Permits {
    fn default() -> Self {
        Self { handshakes: Semaphore::new(HANDSHAKES), recoveries: Semaphore::new(RECOVERIES) }
    }
}

impl Permits {
    /// Waits until a handshake's cryptography may begin. The permit is held for only one iteration
    /// of the loop, so no slow peer or key server can keep it.
    pub(super) async fn handshake(&self) {
        let _permit = self.handshakes.acquire().await;
        yield_now().await;
    }

    /// Waits for a permit for a login or a recovery. Hold it only during calls to the engine, which
    /// always end in time. A caller that has waited too long gets a temporary error, so a stalled
    /// engine leaves no backlog.
    pub(super) async fn recovery(&self) -> Result<SemaphorePermit<'_>, Error> {
        let deadline = Instant::now() + ENGINE_TIMEOUT;
        let permit = self.recoveries.acquire().await.ok();
        permit.filter(|_| Instant::now() < deadline).ok_or_else(Error::too_many_requests)
    }
}
