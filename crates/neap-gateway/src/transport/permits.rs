//! Limits the work that one loop does at once for new clients, so that a burst of them cannot delay
//! those who are connected. New clients wait for permits in order.

use std::cell::Cell;

use neap::executor::yield_now;
use neap_engine::ENGINE_TIMEOUT;
use neap_protocol::Error;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// How many TLS handshakes and token checks get a permit in one iteration of the loop.
pub(super) const HANDSHAKES: usize = 16;

/// How many logins and recoveries may wait for the engine at once.
pub(super) const RECOVERIES: usize = 32;

#[derive(Debug)]
pub(super) struct Permits {
    handshakes: Semaphore,
    recoveries: Semaphore,
    /// How many tokens have been checked since a check last let the loop have a turn.
    checked_tokens: Cell<usize>,
}

impl Default for Permits {
    fn default() -> Self {
        Self {
            handshakes: Semaphore::new(HANDSHAKES),
            recoveries: Semaphore::new(RECOVERIES),
            checked_tokens: Cell::new(0),
        }
    }
}

impl Permits {
    /// Waits until a handshake's cryptography may begin. The permit is held for only one iteration
    /// of the loop, so no slow peer or key server can keep it.
    pub(super) async fn handshake(&self) {
        let _permit = self.handshakes.acquire().await;
        yield_now().await;
    }

    /// Waits until a token may be checked. While nobody waits, [`HANDSHAKES`] checks in a row need no
    /// permit, which lets a login finish in one round. So an iteration may have twice that many.
    pub(super) async fn token(&self) {
        let is_calm = self.handshakes.available_permits() == HANDSHAKES;
        if is_calm && self.checked_tokens.get() < HANDSHAKES {
            self.checked_tokens.update(|count| count + 1);
        } else {
            self.handshake().await;
            self.checked_tokens.set(0);
        }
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

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_burst_of_tokens_waits_for_the_loop_and_nobody_overtakes_it() {
        let permits = Permits::default();
        let mut checks: Vec<_> = (0..3 * HANDSHAKES).map(|_| Box::pin(permits.token())).collect();
        let mut turn = || {
            let before = checks.len();
            checks.retain_mut(|check| check.now_or_never().is_none());
            before - checks.len()
        };
        assert_eq!([turn(), turn()], [HANDSHAKES; 2]);
        assert!(permits.token().now_or_never().is_none());
        assert_eq!(turn(), HANDSHAKES);
        assert!(permits.token().now_or_never().is_some());
    }
}
