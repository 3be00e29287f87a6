use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::CloseReason;

const PERIOD: Duration = Duration::from_secs(10);
const EVENTS_PER_PERIOD: u64 = 10;

/// Reports a loop's failed connections, at a rate that peers cannot turn into a flood.
#[derive(Debug, Default)]
pub(crate) struct CloseLog {
    /// A failure of the program is never crowded out by those of peers.
    serious: Quota,
    ordinary: Quota,
}

impl CloseLog {
    pub(crate) fn closed(&self, peer: Option<SocketAddr>, reason: &CloseReason) {
        let serious = matches!(reason, CloseReason::Panicked | CloseReason::Overflow);
        let quota = if serious { &self.serious } else { &self.ordinary };
        if !reason.is_orderly()
            && let Some(suppressed) = quota.admit(Instant::now())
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

#[derive(Debug, Default)]
struct Quota {
    period_began: Cell<Option<Instant>>,
    admitted: Cell<u64>,
    suppressed: Cell<u64>,
}

impl Quota {
    /// If there is room for an event, how many had none since the last.
    fn admit(&self, now: Instant) -> Option<u64> {
        if self.period_began.get().is_none_or(|began| now - began >= PERIOD) {
            self.period_began.set(Some(now));
            self.admitted.set(0);
        }
        if self.admitted.get() == EVENTS_PER_PERIOD {
            self.suppressed.update(|count| count + 1);
            return None;
        }
        self.admitted.update(|count| count + 1);
        Some(self.suppressed.take())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_and_counted_in_the_next_period() {
        let (quota, start) = (Quota::default(), Instant::now());
        assert_eq!((0..1000).filter_map(|_| quota.admit(start)).collect::<Vec<_>>(), [0; 10]);
        assert_eq!(quota.admit(start + PERIOD), Some(990));
        assert_eq!(quota.admit(start + PERIOD), Some(0));
    }
}
