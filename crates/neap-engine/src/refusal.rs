//! Tells the operator why clients are turned away, without letting them flood the log.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Each thread logs each cause at most this often.
const PERIOD: Duration = Duration::from_secs(1);

/// A cause, and the setting that would change it. Neither holds a client's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub cause: &'static str,
    pub setting: &'static str,
}

thread_local! {
    /// When each cause may next be logged, and how often it has come up since it last was.
    static RECENT: RefCell<HashMap<Refusal, (Instant, u64)>> = RefCell::default();
}

impl Refusal {
    pub const fn new(cause: &'static str, setting: &'static str) -> Self {
        Self { cause, setting }
    }

    pub fn log(self, now: Instant) {
        RECENT.with_borrow_mut(|recent| {
            let (next, count) = recent.entry(self).or_insert((now, 0));
            *count += 1;
            if now >= *next {
                tracing::warn!(setting = self.setting, count, "refused: {}", self.cause);
                (*next, *count) = (now + PERIOD, 0);
            }
        });
    }
}
