//! Bounds the work that one loop does for clients that arrive, so that those who are connected
//! never queue behind a whole wave. The others wait, in order.

use neap::executor::yield_now;
use neap_engine::ENGINE_TIMEOUT;
use neap_protocol::Error;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// TLS handshakes and token checks that begin in one turn of the loop.
pub(super) const HANDSHAKES: usize = 16;

/// Logins and recoveries that the engine has in hand.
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
    /// Resolves when the loop has time for a handshake's cryptography. The place is held for one
    /// turn and not for the handshake, so no peer and no key server can keep it.
    pub(super) async fn handshake(&self) {
        let _permit = self.handshakes.acquire().await;
        yield_now().await;
    }

    /// A place that must be held only while waiting for the engine, which answers or refuses in
    /// time. Whoever has waited too long gets a temporary error, so a stalled engine leaves no backlog.
    pub(super) async fn recovery(&self) -> Result<SemaphorePermit<'_>, Error> {
        let deadline = Instant::now() + ENGINE_TIMEOUT;
        let permit = self.recoveries.acquire().await.ok();
        permit.filter(|_| Instant::now() < deadline).ok_or_else(Error::too_many_requests)
    }
}
