use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::{CloseReason, LogThrottle};

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u32 = 10;

/// Logs a loop's failed connections, at a limited rate.
///
/// Serious failures are counted apart from the rest, so that peers' errors cannot hide them.
#[derive(Debug)]
pub(crate) struct CloseLog(LogThrottle<bool>);

impl Default for CloseLog {
    fn default() -> Self {
        Self(LogThrottle::new(LINES_PER_PERIOD, PERIOD))
    }
}

impl CloseLog {
    pub(crate) fn closed(&self, peer: Option<SocketAddr>, reason: &CloseReason) {
        let serious = matches!(reason, CloseReason::Panicked | CloseReason::Overflow);
        if !reason.is_orderly()
            && let Some(suppressed) = self.0.admit(serious, Instant::now())
        {
            // As a string field, text that came from the peer is escaped.
            let (peer, reason) = (peer.map(tracing::field::display), reason.to_string());
            if serious {
                tracing::warn!(peer, reason, suppressed, "a connection failed");
            } else {
                tracing::debug!(peer, reason, suppressed, "a connection failed");
            }
        }
    }
}
