use std::time::Duration;

/// Far enough to mean "never", and near enough to add to any `Instant`.
pub(crate) const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// With less, a stuck loop would leave the stop hooks no time at all.
const LEAST_STOP: Duration = Duration::from_millis(500);

/// How fast a server drains, and how long it waits. [`Phase`](crate::Phase) describes the steps.
///
/// If the deadline is less than twice the sum of `announce`, `grace`, `settle` and `stop`, those
/// four shrink in proportion, so that half of the time is left for notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DrainSettings {
    pub(crate) announce: Duration,
    pub(crate) rate: u32,
    pub(crate) interval: Duration,
    pub(crate) grace: Duration,
    pub(crate) settle: Duration,
    pub(crate) stop: Duration,
    pub(crate) deadline: Duration,
}

impl Default for DrainSettings {
    fn default() -> Self {
        Self {
            announce: Duration::from_secs(5),
            rate: 750,
            interval: Duration::from_millis(50),
            grace: Duration::from_secs(2),
            settle: Duration::from_secs(3),
            stop: Duration::from_secs(2),
            deadline: Duration::from_secs(25),
        }
    }
}

impl DrainSettings {
    /// How long new clients are still accepted, so that a load balancer can notice. The default is
    /// 5 s.
    #[must_use]
    pub fn announce(self, announce: Duration) -> Self {
        Self { announce: announce.min(LONGEST), ..self }
    }

    /// Notices per second, for the whole server; 0 is unpaced. It is raised, with a warning, if the
    /// deadline could not be met otherwise. The default is 750.
    #[must_use]
    pub fn rate(self, per_second: u32) -> Self {
        Self { rate: per_second, ..self }
    }

    /// The pause between batches of notices, 1 ms at least. The default is 50 ms.
    #[must_use]
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.clamp(Duration::from_millis(1), LONGEST), ..self }
    }

    /// How long a connection may stay open after its notice, unless it has queued output still
    /// to take. The default is 2 s.
    #[must_use]
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: grace.min(LONGEST), ..self }
    }

    /// The longest wait for the last connections, and for work that handlers started. The default
    /// is 3 s.
    #[must_use]
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle: settle.min(LONGEST), ..self }
    }

    /// The time that is kept for stopping the loops and running the stop hooks. They also get any
    /// time that is left. The default is 2 s, and the least 0.5 s or half the deadline.
    #[must_use]
    pub fn stop(self, stop: Duration) -> Self {
        Self { stop: stop.min(LONGEST), ..self }
    }

    /// The bound on the whole drain. The default is 25 s, inside the 30 s that Kubernetes allows.
    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: deadline.min(LONGEST), ..self }
    }

    /// How many connections the rate moves within the deadline, or `None` if it is unpaced. With
    /// more, a drain goes faster than the rate.
    pub fn capacity(&self) -> Option<usize> {
        let Self { announce, grace, settle, stop, deadline, rate, .. } = self.fitted();
        let time = deadline.saturating_sub(announce + grace + settle + stop);
        (rate > 0).then(|| (time.as_secs_f64() * f64::from(rate)) as usize)
    }

    /// The same, with the waits made to fit the deadline.
    pub(crate) fn fitted(self) -> Self {
        let needed = 2 * (self.announce + self.grace + self.settle + self.stop);
        let fit = |wait: Duration| {
            if self.deadline < needed {
                wait.mul_f64(self.deadline.div_duration_f64(needed))
            } else {
                wait
            }
        };
        Self {
            announce: fit(self.announce),
            grace: fit(self.grace),
            settle: fit(self.settle),
            stop: fit(self.stop).max(LEAST_STOP.min(self.deadline / 2)),
            ..self
        }
    }

    /// The rate that notifies `connections` within `time`, or the set one if that is more.
    pub(crate) fn planned_rate(&self, connections: usize, time: Duration) -> Option<u32> {
        let needed = connections as f64 / time.max(self.interval).as_secs_f64();
        (self.rate > 0).then(|| self.rate.max(needed.ceil() as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_fit_their_deadline() {
        assert_eq!(DrainSettings::default().fitted(), DrainSettings::default());
    }

    #[test]
    fn a_short_deadline_shrinks_the_waits_in_proportion() {
        let fitted = DrainSettings::default().deadline(Duration::from_secs(6)).fitted();
        let waits = [fitted.announce, fitted.grace, fitted.settle, fitted.stop];
        assert_eq!(waits.map(|wait| wait.as_millis()), [1250, 500, 750, 500]);
    }

    #[test]
    fn the_waits_always_fit_and_leave_time_to_stop() {
        let spans = [0, 1, 90, 1_000, 2_000, 25_000, 600_000].map(Duration::from_millis);
        for (wait, deadline) in spans.iter().flat_map(|wait| spans.map(|span| (*wait, span))) {
            for stop in spans {
                let settings = DrainSettings::default().announce(wait).grace(wait).settle(wait);
                let fitted = settings.stop(stop).deadline(deadline).fitted();
                let waits = fitted.announce + fitted.grace + fitted.settle + fitted.stop;
                assert!(waits <= deadline + Duration::from_nanos(4), "{fitted:?}");
                assert!(fitted.stop >= LEAST_STOP.min(deadline / 2), "{fitted:?}");
            }
        }
    }

    #[test]
    fn the_rate_rises_only_to_meet_the_deadline() {
        let (settings, time) = (DrainSettings::default(), Duration::from_secs(13));
        assert_eq!((settings.capacity(), settings.rate(0).capacity()), (Some(9_750), None));
        assert_eq!(settings.planned_rate(9_000, time), Some(750));
        assert_eq!(settings.planned_rate(10_000, time), Some(770));
        assert_eq!(settings.planned_rate(100, Duration::ZERO), Some(2_000));
        assert_eq!(settings.rate(0).planned_rate(10_000, time), None);
    }
}
