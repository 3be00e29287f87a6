//! What the clients have seen.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

/// What one subscriber's application was handed.
#[derive(Clone, Default)]
pub(super) struct Ledger {
    pub(super) channel: usize,
    /// By number. They start at 1.
    seen: Vec<bool>,
    pub(super) duplicated: u64,
    pub(super) reordered: u64,
    pub(super) is_subscribed: bool,
    pub(super) subscriptions: u64,
    pub(super) recovered: u64,
    /// It met a code after which an SDK does not try again.
    pub(super) has_given_up: bool,
}

impl Ledger {
    pub(super) fn new(channel: usize) -> Self {
        Self { channel, ..Self::default() }
    }

    pub(super) fn subscribed(&mut self, is_recovered: bool) {
        self.is_subscribed = true;
        self.recovered += u64::from(is_recovered && self.subscriptions > 0);
        self.subscriptions += 1;
    }

    pub(super) fn received(&mut self, number: usize) {
        if number >= self.seen.len() {
            self.seen.resize(number + 1, false);
        } else if self.seen[number] {
            self.duplicated += 1;
        } else {
            self.reordered += 1;
        }
        self.seen[number] = true;
    }

    pub(super) fn highest(&self) -> usize {
        self.seen.len().saturating_sub(1)
    }

    /// How many of the numbers up to `last` never came.
    pub(super) fn lost(&self, last: usize) -> u64 {
        (1..=last).filter(|&number| self.seen.get(number) != Some(&true)).count() as u64
    }

    /// Subscriptions after the first that did not recover, and one more if it is still without.
    pub(super) fn unrecovered(&self) -> u64 {
        self.subscriptions.saturating_sub(1) - self.recovered + u64::from(!self.is_subscribed)
    }
}

#[derive(Clone)]
pub(super) struct Tally {
    pub(super) ledgers: Vec<Ledger>,
    /// When a client that had been subscribed dialled again, with or without success. In order.
    pub(super) reconnects: Vec<Instant>,
    /// How often connections ended, by cause.
    pub(super) endings: BTreeMap<String, u64>,
    pub(super) joins: u64,
    pub(super) leaves: u64,
    /// Microseconds from the first attempt to publish.
    pub(super) live_latency: Histogram<u64>,
    pub(super) recovered_latency: Histogram<u64>,
}

impl Tally {
    pub(super) fn new(ledgers: Vec<Ledger>) -> Self {
        let histogram = || Histogram::new(3).expect("three digits are a valid precision");
        Self {
            ledgers,
            reconnects: Vec::new(),
            endings: BTreeMap::new(),
            joins: 0,
            leaves: 0,
            live_latency: histogram(),
            recovered_latency: histogram(),
        }
    }

    /// The reconnects of the second that ends at `end`.
    pub(super) fn reconnect_rate(&self, end: Instant) -> usize {
        let until_end = &self.reconnects[..self.reconnects.partition_point(|&at| at <= end)];
        until_end.len() - until_end.partition_point(|&at| end - at >= Duration::from_secs(1))
    }

    /// The most reconnects in one second, wherever it starts.
    pub(super) fn reconnect_peak(&self) -> usize {
        self.reconnects.iter().map(|&end| self.reconnect_rate(end)).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losses_repeats_and_swaps_are_told_apart() {
        let mut ledger = Ledger::new(0);
        [1, 3, 2, 3, 3, 6].into_iter().for_each(|number| ledger.received(number));
        assert_eq!((ledger.lost(7), ledger.duplicated, ledger.reordered), (3, 2, 1));
    }

    #[test]
    fn only_the_first_subscription_need_not_recover() {
        let mut ledger = Ledger::new(0);
        [false, true, false].into_iter().for_each(|recovered| ledger.subscribed(recovered));
        assert_eq!(ledger.unrecovered(), 1);
        ledger.is_subscribed = false;
        assert_eq!(ledger.unrecovered(), 2);
    }

    #[test]
    fn the_busiest_second_may_start_anywhere() {
        let (mut tally, start) = (Tally::new(Vec::new()), Instant::now());
        let times = [0, 700, 900, 1100, 1600, 1700, 3000];
        tally.reconnects = times.map(|millis| start + Duration::from_millis(millis)).into();
        assert_eq!(tally.reconnect_peak(), 4);
    }
}
