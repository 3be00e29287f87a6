//! The arithmetic of paced notices. Each loop earns [`Credit`] for its share of the rate, and the
//! server's one [`Window`] caps the notices in any second.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

const SECOND: Duration = Duration::from_secs(1);

/// The documented limit is 1.2 times the rate. This stays below it, to allow for jitter on the way
/// to the clients.
const HEADROOM: f64 = 1.1;

/// How many notices one loop has earned and not yet given.
#[derive(Debug)]
pub(crate) struct Credit {
    rate: f64,
    interval: Duration,
    balance: f64,
    last: Option<Instant>,
    /// The time between the last two batches.
    last_gap: Duration,
}

impl Credit {
    pub(crate) fn new(rate: u32, interval: Duration) -> Self {
        Self { rate: rate.into(), interval, balance: 0.0, last: None, last_gap: interval }
    }

    /// The size of the next batch, for a loop that holds `share` of the connections to be notified.
    pub(crate) fn earn(&mut self, share: f64, now: Instant) -> usize {
        let gap = self.last.replace(now).map_or(self.interval, |last| now - last);
        // One long gap is a stall, and is not made up for. Two in a row are a loop whose turns are
        // slow, and which can only keep the rate with larger batches.
        let usual_gap = gap.min(mem::replace(&mut self.last_gap, gap)).min(SECOND / 2);
        let per_second = self.rate * share;
        // The second batch makes up for a late turn, or for handlers that were busy.
        let most = 2.0 * per_second * usual_gap.max(self.interval).as_secs_f64() + 1.0;
        self.balance = (self.balance + per_second * gap.as_secs_f64()).min(most);
        self.balance as usize
    }

    pub(crate) fn spend(&mut self, notices: usize) {
        self.balance -= notices as f64;
    }
}

/// The notices of the last second, on all loops.
#[derive(Debug)]
pub(crate) struct Window {
    limit: usize,
    batches: VecDeque<(Instant, usize)>,
    /// Those in `batches`, and those reserved.
    total: usize,
}

impl Window {
    pub(crate) fn new(rate: u32, interval: Duration) -> Self {
        let seconds = interval.as_secs_f64().max(HEADROOM);
        Self { limit: (f64::from(rate) * seconds) as usize, batches: VecDeque::new(), total: 0 }
    }

    /// Grants up to `wanted` notices. Each grant must be [settled](Self::settle).
    pub(crate) fn reserve(&mut self, wanted: usize, now: Instant) -> usize {
        while let Some((_, count)) = self.batches.pop_front_if(|(at, _)| *at + SECOND < now) {
            self.total -= count;
        }
        let granted = wanted.min(self.limit - self.total);
        self.total += granted;
        granted
    }

    /// Records the notices that were given by `now`, and frees the rest of the grant.
    pub(crate) fn settle(&mut self, granted: usize, given: usize, now: Instant) {
        self.total -= granted - given;
        self.batches.push_back((now, given));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The time of every notice, when each of `loops` is late for its batches by `delays` in turn.
    fn notices(rate: u32, interval: Duration, loops: usize, delays: &[u64]) -> Vec<Duration> {
        let start = Instant::now();
        let mut window = Window::new(rate, interval);
        let mut loops: Vec<_> = (0..loops).map(|_| (start, Credit::new(rate, interval))).collect();
        let share = 1.0 / loops.len() as f64;
        let mut times = Vec::new();
        for delay in delays.iter().cycle() {
            let (now, credit) = loops.iter_mut().min_by_key(|(next, _)| *next).unwrap();
            if *now - start >= 10 * SECOND {
                break;
            }
            let given = window.reserve(credit.earn(share, *now), *now);
            window.settle(given, given, *now);
            credit.spend(given);
            times.extend(std::iter::repeat_n(*now - start, given));
            *now += interval + Duration::from_millis(*delay);
        }
        times
    }

    fn peak(times: &[Duration], span: Duration) -> usize {
        let from = |(index, at): (usize, &Duration)| {
            times[index..].partition_point(|later| *later < *at + span)
        };
        times.iter().enumerate().map(from).max().unwrap_or(0)
    }

    #[test]
    fn late_turns_do_not_slow_the_drain() {
        let given = notices(750, Duration::from_millis(50), 2, &[0, 30, 3, 45, 1]).len();
        assert!((7_400..=7_575).contains(&given), "{given} notices in 10 s");
    }

    #[test]
    fn a_loop_whose_every_turn_is_slow_keeps_most_of_the_rate() {
        let given = notices(750, Duration::from_millis(50), 2, &[300, 220, 410]).len();
        assert!(given >= 6_500, "{given} notices in 10 s");
    }

    #[test]
    fn a_rate_below_one_per_batch_is_kept() {
        let given = notices(3, Duration::from_millis(50), 1, &[0]).len();
        assert!((28..=30).contains(&given), "{given} notices in 10 s");
    }

    #[test]
    fn a_stalled_loop_does_not_catch_up_in_a_burst() {
        let times = notices(1_000, Duration::from_millis(50), 1, &[0, 0, 3_000]);
        assert_eq!(peak(&times, Duration::from_millis(1)), 101);
    }

    #[test]
    fn unused_notices_return_to_the_window() {
        let (mut window, now) = (Window::new(100, Duration::from_millis(50)), Instant::now());
        assert_eq!(window.reserve(500, now), 110);
        assert_eq!(window.reserve(1, now), 0);
        window.settle(110, 10, now);
        assert_eq!(window.reserve(500, now), 100);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn no_second_holds_more_than_the_promise(
            rate in 1..2_000u32,
            interval in 5..1_500u64,
            loops in 1..16usize,
            delays in prop::collection::vec(prop_oneof![4 => 0..5u64, 1 => 0..1_500u64], 1..20),
        ) {
            let interval = Duration::from_millis(interval);
            let promise = f64::from(rate) * interval.as_secs_f64().max(1.2);
            let peak = peak(&notices(rate, interval, loops, &delays), SECOND);
            prop_assert!(peak as f64 <= promise, "{peak} notices in one second");
        }
    }
}
