//! Counts the calls to the engine, for the metrics.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::shards::PerThread;

const BUCKETS: usize = 16;

/// The upper bounds of the histogram of durations: from 0.125 ms, each twice the one before.
pub const DURATION_BUCKETS: [Duration; BUCKETS] = {
    let (mut bounds, mut index) = ([Duration::ZERO; BUCKETS], 0);
    while index < BUCKETS {
        bounds[index] = Duration::from_micros(125 << index);
        index += 1;
    }
    bounds
};

#[derive(Debug, Default)]
pub struct CallStats {
    pub publications: u64,
    /// The calls that got a temporary error.
    pub failures: u64,
    /// The calls that are in flight.
    pub pending: usize,
    /// How many calls fell into each of [`DURATION_BUCKETS`], and last, how many took longer.
    pub durations: [u64; BUCKETS + 1],
    pub total_duration: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Counters(PerThread<ThreadCounters>);

#[derive(Debug, Default)]
struct ThreadCounters {
    publications: AtomicU64,
    failures: AtomicU64,
    nanos: AtomicU64,
    durations: [AtomicU64; BUCKETS + 1],
}

impl Counters {
    pub(crate) fn count_publication(&self) {
        self.0.local().publications.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_call(&self, duration: Duration, has_failed: bool) {
        let own = self.0.local();
        let bucket = DURATION_BUCKETS.iter().position(|&bound| duration <= bound);
        own.durations[bucket.unwrap_or(BUCKETS)].fetch_add(1, Relaxed);
        own.nanos.fetch_add(duration.as_nanos() as u64, Relaxed);
        if has_failed {
            own.failures.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn sum(&self) -> CallStats {
        let mut sum = CallStats::default();
        for counters in self.0.iter() {
            sum.publications += counters.publications.load(Relaxed);
            sum.failures += counters.failures.load(Relaxed);
            sum.total_duration += Duration::from_nanos(counters.nanos.load(Relaxed));
            for (total, count) in sum.durations.iter_mut().zip(&counters.durations) {
                *total += count.load(Relaxed);
            }
        }
        sum
    }
}
