//! Permits for notices, from a pace that several servers share.
//!
//! A thread asks for them and keeps a few ready, so that no loop ever waits for an answer.

use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use parking_lot::Mutex;

/// The pause between two requests.
const PERIOD: Duration = Duration::from_millis(25);

/// While a request has been unanswered for longer, the server keeps only its own pace.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

type Acquire = dyn Fn(RangeInclusive<usize>) -> Option<usize> + Send + Sync;

/// What [`ServerBuilder::shared_pace`](crate::ServerBuilder::shared_pace) was given.
#[derive(Clone)]
pub(crate) struct SharedPace(pub(crate) Arc<Acquire>);

impl fmt::Debug for SharedPace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedPace").finish_non_exhaustive()
    }
}

/// How fast a server could give notice, and how fast it must.
#[derive(Debug, Clone, Copy)]
pub(super) struct OwnPace {
    pub(super) rate: Option<u32>,
    pub(super) interval: Duration,
    pub(super) finish_by: Option<Instant>,
}

/// Dropping this ends its thread.
#[derive(Debug)]
pub(super) struct Permits(Arc<Mutex<Pool>>);

#[derive(Debug)]
struct Pool {
    own: OwnPace,
    /// `None` while there is no shared pace to keep.
    available: Option<usize>,
    /// How many connections are still to be notified.
    waiting: usize,
    /// The notices that the deadline has called for since the last permits came.
    overdue: f64,
    last_request: Instant,
    is_asking: bool,
}

impl Permits {
    pub(super) fn start(shared: Option<SharedPace>, own: OwnPace) -> Self {
        let mut pool = Pool::new(own, Instant::now());
        pool.available = pool.available.filter(|_| shared.is_some());
        let pool = Arc::new(Mutex::new(pool));
        if let Some(shared) = shared {
            let (weak, thread) = (Arc::downgrade(&pool), thread::Builder::new());
            if thread.name("neap-pace".into()).spawn(move || refill(&weak, &shared)).is_err() {
                pool.lock().available = None;
            }
        }
        Self(pool)
    }

    /// Has `give` give as many of `size` notices as are permitted, and returns how many it gave.
    pub(super) fn spend(
        &self,
        size: usize,
        waiting: usize,
        give: impl FnOnce(usize) -> usize,
    ) -> usize {
        let taken = self.0.lock().take(size, waiting, Instant::now());
        let given = give(taken.unwrap_or(size));
        if let (Some(taken), Some(available)) = (taken, &mut self.0.lock().available) {
            *available += taken - given;
        }
        given
    }
}

fn refill(pool: &Weak<Mutex<Pool>>, SharedPace(acquire): &SharedPace) {
    while let Some(pool) = pool.upgrade() {
        let request = pool.lock().request(Instant::now());
        if let Some(wanted) = request {
            let answer = catch_unwind(AssertUnwindSafe(|| acquire(wanted.clone())));
            let granted = answer.ok().flatten().map(|it| it.clamp(*wanted.start(), *wanted.end()));
            pool.lock().add(granted);
        }
        drop(pool);
        thread::sleep(PERIOD);
    }
}

impl Pool {
    fn new(own: OwnPace, now: Instant) -> Self {
        Self {
            own,
            available: Some(0),
            waiting: 0,
            overdue: 0.0,
            last_request: now,
            is_asking: false,
        }
    }

    /// `None` if the server is on its own.
    fn take(&mut self, size: usize, waiting: usize, now: Instant) -> Option<usize> {
        self.waiting = waiting;
        if self.is_asking && now > self.last_request + ANSWER_TIMEOUT {
            self.available = None;
        }
        let available = self.available.as_mut()?;
        let taken = size.min(*available);
        *available -= taken;
        Some(taken)
    }

    /// From the permits that the deadline calls for, to as many as the server can use soon.
    fn request(&mut self, now: Instant) -> Option<RangeInclusive<usize>> {
        let OwnPace { rate, interval, finish_by } = self.own;
        let gap = (now - self.last_request).clamp(Duration::from_micros(1), ANSWER_TIMEOUT);
        self.last_request = now;
        let available = self.available.unwrap_or(0);
        let lacking = self.waiting.saturating_sub(available);
        if let Some(end) = finish_by {
            let time_left = end.saturating_duration_since(now).max(gap);
            self.overdue += lacking as f64 * gap.div_duration_f64(time_left);
        }
        // Permits that lay unused could later be spent together with everybody else's.
        let usable = rate.map_or(usize::MAX, |rate| {
            (f64::from(rate) * (interval + gap).as_secs_f64()).ceil() as usize
        });
        let most = lacking.min(usable.saturating_sub(available));
        self.is_asking = most > 0;
        self.is_asking.then(|| most.min(self.overdue as usize)..=most)
    }

    fn add(&mut self, granted: Option<usize>) {
        self.is_asking = false;
        self.available = granted.map(|granted| self.available.unwrap_or(0) + granted);
        self.overdue = granted.map_or(0.0, |granted| (self.overdue - granted as f64).max(0.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_millis(50);

    /// How many seconds a server with a rate of 1,000 takes for 2,000 notices.
    fn seconds(
        limit: Option<u64>,
        acquire: impl Fn(RangeInclusive<usize>) -> Option<usize>,
    ) -> f64 {
        let start = Instant::now();
        let finish_by = limit.map(|seconds| start + Duration::from_secs(seconds));
        let mut pool =
            Pool::new(OwnPace { rate: Some(1_000), interval: INTERVAL, finish_by }, start);
        let (mut now, mut waiting) = (start, 2_000);
        while waiting > 0 {
            waiting -= pool.take(waiting.min(50), waiting, now).unwrap_or(waiting.min(50));
            for _ in 0..2 {
                now += PERIOD;
                if let Some(wanted) = pool.request(now) {
                    pool.add(acquire(wanted));
                }
            }
        }
        (now - start).as_secs_f64()
    }

    #[track_caller]
    fn assert_about(seconds: f64, expected: f64) {
        assert!((expected - 0.05..expected + 0.15).contains(&seconds), "{seconds} s");
    }

    #[test]
    fn the_slower_of_the_two_paces_holds() {
        assert_about(seconds(None, |wanted| Some(*wanted.end())), 2.0);
        assert_about(seconds(Some(60), |wanted| Some(10.min(*wanted.end()))), 5.0);
    }

    #[test]
    fn the_deadline_wins_over_a_pace_that_gives_nothing() {
        assert_about(seconds(Some(8), |wanted| Some(*wanted.start())), 8.0);
    }

    #[test]
    fn without_an_answer_the_server_keeps_its_own_pace() {
        assert_about(seconds(Some(60), |_| None), 2.0);

        let (own, now) =
            (OwnPace { rate: None, interval: INTERVAL, finish_by: None }, Instant::now());
        let mut pool = Pool::new(own, now);
        assert_eq!(pool.take(5, 9, now), Some(0));
        assert_eq!(pool.request(now), Some(0..=9));
        assert_eq!(pool.take(5, 9, now + ANSWER_TIMEOUT), Some(0));
        assert_eq!(pool.take(5, 9, now + 2 * ANSWER_TIMEOUT), None);
        pool.add(Some(2));
        assert_eq!(pool.take(5, 9, now + 3 * ANSWER_TIMEOUT), Some(2));
    }
}
