//! What the clients have seen.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::{Filter, Position, Published};

/// What one subscriber's application was handed.
#[derive(Clone, Default)]
pub(crate) struct ClientRecord {
    pub(crate) channel: usize,
    pub(crate) filter: Option<Filter>,
    /// Whether each publication has come, indexed by its number. Numbers start at 1.
    seen: Vec<bool>,
    pub(crate) duplicated: u64,
    pub(crate) reordered: u64,
    pub(crate) is_subscribed: bool,
    pub(crate) subscriptions: u64,
    pub(crate) recovered: u64,
    /// The client got a code after which an SDK does not try again.
    pub(crate) has_given_up: bool,
    /// Each time that it was told `recovered: false`, in order.
    resets: Vec<Reset>,
    /// How many of the `duplicated` were its newest publication, sent first thing after a reset.
    /// That is a publisher's retry, after Redis lost the first attempt and its idempotency key.
    pub(crate) republished: u64,
    /// Whether no publication has come since the last reset.
    is_just_reset: bool,
    pub(crate) idle_subscriptions: usize,
    pub(crate) idle_deliveries: usize,
}

/// A subscription that was answered with `recovered: false`.
#[derive(Clone)]
struct Reset {
    /// The highest number that had been received before.
    highest: usize,
    /// Where the new subscription starts.
    position: Position,
}

impl ClientRecord {
    pub(crate) fn new(channel: usize) -> Self {
        Self { channel, ..Self::default() }
    }

    pub(crate) fn subscribed(&mut self, is_recovered: bool) {
        self.is_subscribed = true;
        self.recovered += u64::from(is_recovered && self.subscriptions > 0);
        self.subscriptions += 1;
    }

    pub(crate) fn reset_to(&mut self, position: Position) {
        self.resets.push(Reset { highest: self.highest(), position });
        self.is_just_reset = true;
    }

    pub(crate) fn resets(&self) -> usize {
        self.resets.len()
    }

    pub(crate) fn received(&mut self, number: usize) {
        if std::mem::take(&mut self.is_just_reset) && number == self.highest() {
            self.republished += 1;
        }
        if number >= self.seen.len() {
            self.seen.resize(number + 1, false);
        } else if self.seen[number] {
            self.duplicated += 1;
        } else {
            self.reordered += 1;
        }
        self.seen[number] = true;
    }

    pub(crate) fn highest(&self) -> usize {
        self.seen.len().saturating_sub(1)
    }

    fn wants(&self, number: usize) -> bool {
        self.filter.is_none_or(|filter| filter.matches(number))
    }

    /// The numbers up to `last` that its filter matches.
    fn due(&self, last: usize) -> impl DoubleEndedIterator<Item = usize> {
        (1..=last).filter(|&number| self.wants(number))
    }

    /// Whether the newest of the numbers that are due has come.
    pub(crate) fn has_reached(&self, last: usize) -> bool {
        self.due(last).next_back().is_none_or(|number| self.highest() >= number)
    }

    /// How many of the numbers that are due never came.
    pub(crate) fn lost(&self, last: usize) -> u64 {
        self.due(last).filter(|&number| self.seen.get(number) != Some(&true)).count() as u64
    }

    /// How many numbers came that its filter does not match.
    pub(crate) fn unwanted(&self) -> u64 {
        (0..self.seen.len()).filter(|&it| self.seen[it] && !self.wants(it)).count() as u64
    }

    /// The numbers up to `last` that never came, although no `recovered: false` covers them.
    /// `acked` has the position at which each number was acknowledged.
    pub(crate) fn silently_lost(
        &self,
        last: usize,
        acked: &BTreeMap<usize, Position>,
    ) -> Vec<usize> {
        let (mut lost, mut previous) = (Vec::new(), 0);
        for number in 1..=last {
            if self.seen.get(number) == Some(&true) {
                previous = number;
                continue;
            }
            // A reset covers the gap that it falls into, up to the position that it names.
            let reset = self.resets.iter().rfind(|reset| reset.highest == previous);
            let is_covered = reset.zip(acked.get(&number)).is_some_and(|(reset, ack)| {
                ack.epoch != reset.position.epoch || ack.offset <= reset.position.offset
            });
            if !is_covered {
                lost.push(number);
            }
        }
        lost
    }

    /// Counts the resubscriptions that did not recover, plus one if the client is unsubscribed now.
    pub(crate) fn unrecovered(&self) -> u64 {
        self.subscriptions.saturating_sub(1) - self.recovered + u64::from(!self.is_subscribed)
    }
}

#[derive(Clone)]
pub(crate) struct Stats {
    pub(crate) records: Vec<ClientRecord>,
    /// When a client that had been subscribed dialled again, with or without success. In order.
    pub(crate) reconnects: Vec<Instant>,
    /// How often connections ended, by cause.
    pub(crate) close_causes: BTreeMap<String, u64>,
    pub(crate) joins: u64,
    pub(crate) leaves: u64,
    /// Microseconds from when a publication was due until it was pushed to a client.
    pub(crate) live_latency: Histogram<u64>,
    /// The same for publications that a client recovered from history.
    pub(crate) recovered_latency: Histogram<u64>,
    /// The highest live latency since a drill last cleared this field.
    pub(crate) slowest: u64,
}

impl Stats {
    pub(crate) fn new(records: Vec<ClientRecord>) -> Self {
        let histogram = || Histogram::new(3).expect("three digits are a valid precision");
        Self {
            records,
            reconnects: Vec::new(),
            close_causes: BTreeMap::new(),
            joins: 0,
            leaves: 0,
            live_latency: histogram(),
            recovered_latency: histogram(),
            slowest: 0,
        }
    }

    /// The highest number that any subscriber of `channel` has received.
    pub(crate) fn highest_in(&self, channel: usize) -> usize {
        let subscribers = self.records.iter().filter(|record| record.channel == channel);
        subscribers.map(ClientRecord::highest).max().unwrap_or(0)
    }

    /// The reconnects of the second that ends at `end`.
    pub(crate) fn reconnect_rate(&self, end: Instant) -> usize {
        let until_end = &self.reconnects[..self.reconnects.partition_point(|&at| at <= end)];
        until_end.len() - until_end.partition_point(|&at| end - at >= Duration::from_secs(1))
    }

    /// The most reconnects in one second, wherever it starts.
    pub(crate) fn reconnect_peak(&self) -> usize {
        self.reconnects.iter().map(|&end| self.reconnect_rate(end)).max().unwrap_or(0)
    }
}

/// Sums over some clients.
pub(crate) struct Totals {
    pub(crate) due: u64,
    pub(crate) lost: u64,
    pub(crate) duplicated: u64,
    pub(crate) reordered: u64,
    pub(crate) recovered: u64,
    pub(crate) unrecovered: u64,
}

impl Totals {
    pub(crate) fn of(records: &[ClientRecord], published: &Published) -> Self {
        let last = |record: &ClientRecord| published.last[record.channel];
        let sum = |count: &dyn Fn(&ClientRecord) -> u64| records.iter().map(count).sum();
        Self {
            due: sum(&|it| it.due(last(it)).count() as u64),
            lost: sum(&|it| it.lost(last(it))),
            duplicated: sum(&|it| it.duplicated),
            reordered: sum(&|it| it.reordered),
            recovered: sum(&|it| it.recovered),
            unrecovered: sum(&ClientRecord::unrecovered),
        }
    }
}

pub(crate) fn latency(micros: &Histogram<u64>) -> String {
    if micros.is_empty() {
        return "none".into();
    }
    let [median, p99, p999, most] =
        [0.5, 0.99, 0.999, 1.0].map(|at| micros.value_at_quantile(at) as f64 / 1e3);
    format!("median {median:.1} ms, p99 {p99:.1} ms, p99.9 {p999:.1} ms, longest {most:.1} ms")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losses_repeats_and_swaps_are_told_apart() {
        let mut record = ClientRecord::new(0);
        [1, 3, 2, 3, 3, 6].into_iter().for_each(|number| record.received(number));
        assert_eq!((record.lost(7), record.duplicated, record.reordered), (3, 2, 1));
    }

    #[test]
    fn a_filtered_client_is_owed_the_matches_and_nothing_else() {
        let mut record = ClientRecord { filter: Some(Filter::nth(1)), ..ClientRecord::new(0) };
        [1, 5, 7].into_iter().for_each(|number| record.received(number));
        assert_eq!((record.lost(9), record.unwanted()), (1, 1));
        assert!(record.has_reached(9) && !record.has_reached(10));
    }

    fn position(epoch: &str, offset: u64) -> Position {
        Position { epoch: epoch.into(), offset }
    }

    #[test]
    fn a_reset_covers_only_its_own_gap_and_only_up_to_its_position() {
        let old = (1..=4).map(|number| (number, position("old", number as u64)));
        let new = (5..=9).map(|number| (number, position("new", number as u64 - 4)));
        let mut record = ClientRecord::new(0);
        [1, 3].into_iter().for_each(|number| record.received(number));
        record.reset_to(position("new", 1));
        [7, 8].into_iter().for_each(|number| record.received(number));
        assert_eq!(record.silently_lost(9, &old.chain(new).collect()), [2, 6, 9]);
    }

    #[test]
    fn only_the_first_repeat_after_a_reset_counts_as_republished() {
        let mut record = ClientRecord::new(0);
        [1, 2, 2].into_iter().for_each(|number| record.received(number));
        record.reset_to(position("new", 0));
        [2, 2].into_iter().for_each(|number| record.received(number));
        record.reset_to(position("newer", 0));
        record.received(1);
        assert_eq!((record.duplicated, record.republished), (4, 1));
    }

    #[test]
    fn only_the_first_subscription_need_not_recover() {
        let mut record = ClientRecord::new(0);
        [false, true, false].into_iter().for_each(|recovered| record.subscribed(recovered));
        assert_eq!(record.unrecovered(), 1);
        record.is_subscribed = false;
        assert_eq!(record.unrecovered(), 2);
    }

    #[test]
    fn the_busiest_second_may_start_anywhere() {
        let (mut stats, start) = (Stats::new(Vec::new()), Instant::now());
        let times = [0, 700, 900, 1100, 1600, 1700, 3000];
        stats.reconnects = times.map(|millis| start + Duration::from_millis(millis)).into();
        assert_eq!(stats.reconnect_peak(), 4);
    }
}
