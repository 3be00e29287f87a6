use std::time::Duration;

/// Growing, random pauses between attempts, so that clients which failed together do not return
/// together.
///
/// Each pause is drawn evenly between `min` and a ceiling, which starts at twice `min` and doubles
/// up to `max`. The default is from 100 ms to 20 s.
#[derive(Debug, Clone)]
pub struct Backoff {
    min: Duration,
    max: Duration,
    ceiling: Duration,
}

impl Backoff {
    /// Pauses from `min`, which is raised to 1 ms, up to `max`.
    pub fn new(min: Duration, max: Duration) -> Self {
        let min = min.max(Duration::from_millis(1));
        Self { min, max: max.max(min), ceiling: min }
    }

    /// The next pause.
    pub fn next_delay(&mut self) -> Duration {
        self.ceiling = self.ceiling.saturating_mul(2).min(self.max);
        self.min + (self.ceiling - self.min).mul_f64(fastrand::f64())
    }

    /// Starts again with short pauses.
    pub fn reset(&mut self) {
        self.ceiling = self.min;
    }

    /// Resets it after a connection that outlasted the pauses. One that is accepted and dropped at
    /// once is no success.
    pub(super) fn note_uptime(&mut self, uptime: Duration) {
        if uptime >= self.ceiling.saturating_mul(2).min(self.max) {
            self.reset();
        }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(100), Duration::from_secs(20))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The least and greatest of many draws of the pause after `failures`, in milliseconds.
    fn range(failures: usize, uptime: Duration) -> (u128, u128) {
        let draw = |_| {
            let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
            (0..failures).for_each(|_| _ = backoff.next_delay());
            backoff.note_uptime(uptime);
            backoff.next_delay().as_millis().div_ceil(10) * 10
        };
        fastrand::seed(1);
        let draws: Vec<_> = (0..5_000).map(draw).collect();
        (draws.iter().min().unwrap() / 100 * 100, *draws.iter().max().unwrap())
    }

    #[test]
    fn pauses_spread_over_a_range_that_doubles_up_to_the_maximum() {
        let ranges = [0, 1, 2, 3, 200].map(|failures| range(failures, Duration::ZERO));
        assert_eq!(ranges, [(100, 200), (100, 400), (100, 800), (100, 1000), (100, 1000)]);
    }

    #[test]
    fn only_a_connection_that_lasted_resets_it() {
        assert_eq!(range(9, Duration::from_millis(50)), (100, 1000));
        assert_eq!(range(9, Duration::from_secs(1)), (100, 200));
    }
}
