//! Limits how often a line is logged, so that peers cannot flood the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The most keys that a throttle tracks. Further keys are suppressed until a key's period ends.
const MAX_KEYS: usize = 32;

/// Allows a fixed number of log lines per period for each key. A key names a kind of line.
///
/// It is shared with neap's own crates, and is no part of the API.
#[derive(Debug)]
pub struct LogThrottle<K = ()> {
    lines_per_period: u32,
    period: Duration,
    counters: Mutex<Vec<Counter<K>>>,
}

#[derive(Debug)]
struct Counter<K> {
    key: K,
    period_end: Instant,
    logged: u32,
    suppressed: u64,
}

impl<K: PartialEq> LogThrottle<K> {
    /// Allows `lines_per_period` lines for each key. A key's period starts with its first line.
    pub const fn new(lines_per_period: u32, period: Duration) -> Self {
        Self { lines_per_period, period, counters: Mutex::new(Vec::new()) }
    }

    /// Returns `None` if the line must be suppressed. Otherwise, returns how many lines with this
    /// key were suppressed since the last one that was logged.
    pub fn admit(&self, key: K, now: Instant) -> Option<u64> {
        let mut counters = self.counters.lock();
        let counter = match counters.iter().position(|counter| counter.key == key) {
            Some(index) => &mut counters[index],
            None => {
                if counters.len() == MAX_KEYS {
                    let expired = counters.iter().position(|counter| counter.period_end <= now)?;
                    counters.remove(expired);
                }
                counters.push_mut(Counter { key, period_end: now, logged: 0, suppressed: 0 })
            }
        };
        if counter.period_end <= now {
            (counter.period_end, counter.logged) = (now + self.period, 0);
        }
        if counter.logged == self.lines_per_period {
            counter.suppressed += 1;
            return None;
        }
        counter.logged += 1;
        Some(std::mem::take(&mut counter.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_secs(10);

    #[test]
    fn a_flood_is_cut_and_counted_in_the_next_period() {
        let (throttle, start) = (LogThrottle::new(10, PERIOD), Instant::now());
        let admitted: Vec<_> = (0..1000).filter_map(|_| throttle.admit("a", start)).collect();
        assert_eq!(admitted, [0; 10]);
        assert_eq!(throttle.admit("b", start), Some(0));
        assert_eq!(throttle.admit("a", start + PERIOD), Some(990));
        assert_eq!(throttle.admit("a", start + PERIOD), Some(0));
    }

    #[test]
    fn a_flood_of_different_keys_is_cut_in_each_period() {
        let (throttle, start) = (LogThrottle::new(1, PERIOD), Instant::now());
        for (keys, now) in [(0..1000, start), (1000..2000, start + PERIOD)] {
            assert_eq!(keys.filter_map(|key| throttle.admit(key, now)).count(), MAX_KEYS);
        }
    }
}
