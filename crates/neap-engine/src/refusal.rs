//! Tells the operator why clients are turned away, without letting them flood the log.

use std::time::{Duration, Instant};

use neap::LogThrottle;

/// Each thread logs each cause at most this often.
const PERIOD: Duration = Duration::from_secs(1);

/// A cause, and the setting that would change it. Neither holds a client's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub cause: &'static str,
    pub setting: &'static str,
}

thread_local! {
    static THROTTLE: LogThrottle<Refusal> = const { LogThrottle::new(1, PERIOD) };
}

impl Refusal {
    pub const fn new(cause: &'static str, setting: &'static str) -> Self {
        Self { cause, setting }
    }

    pub fn log(self, now: Instant) {
        if let Some(suppressed) = THROTTLE.with(|throttle| throttle.admit(self, now)) {
            let count = suppressed + 1;
            tracing::warn!(setting = self.setting, count, "refused: {}", self.cause);
        }
    }
}
