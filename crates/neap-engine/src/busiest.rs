//! Counts each namespace's traffic, and finds the busiest channels in bounded memory.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::shards::PerThread;

/// A rate covers the current window and the one before.
const WINDOW: Duration = Duration::from_secs(30);

/// How many channels each thread keeps for each measure and window.
const CAPACITY: usize = 512;

/// The longest list that can be asked for.
pub const MAX_BUSIEST: usize = 100;

/// A value for publications, one for deliveries and one for the bytes delivered.
pub type ByMeasure<T> = [T; 3];

/// Channels with their rates per second, the busiest first. Nodes send it to each other, so the tags
/// must stay.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Busiest {
    #[prost(message, repeated, tag = "1")]
    pub publications: Vec<ChannelRate>,
    #[prost(message, repeated, tag = "2")]
    pub deliveries: Vec<ChannelRate>,
    #[prost(message, repeated, tag = "3")]
    pub bytes: Vec<ChannelRate>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ChannelRate {
    #[prost(string, tag = "1")]
    pub channel: String,
    #[prost(double, tag = "2")]
    pub per_second: f64,
}

impl Busiest {
    /// Adds up the lists of several nodes, and keeps the first `limit` of each.
    pub fn sum(parts: &[Self], limit: usize) -> Self {
        let sum = |list: fn(&Self) -> &Vec<ChannelRate>| {
            highest(parts.iter().flat_map(list).map(|it| (&*it.channel, it.per_second)), limit)
        };
        Self {
            publications: sum(|it| &it.publications),
            deliveries: sum(|it| &it.deliveries),
            bytes: sum(|it| &it.bytes),
        }
    }
}

fn highest<'a>(rates: impl Iterator<Item = (&'a str, f64)>, limit: usize) -> Vec<ChannelRate> {
    let mut sums = HashMap::<_, f64>::new();
    rates.for_each(|(channel, rate)| *sums.entry(channel).or_default() += rate);
    let mut sums = Vec::from_iter(sums);
    sums.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
    let rate =
        |(channel, per_second): (&str, _)| ChannelRate { channel: channel.into(), per_second };
    sums.into_iter().take(limit).map(rate).collect()
}

/// A summary after Misra and Gries. A channel with more than 2 / [`CAPACITY`] of the total is always
/// in it, and its count is at most that much too low.
#[derive(Debug, Default)]
struct Summary(HashMap<Arc<str>, Entry>);

#[derive(Debug, Clone, Copy)]
struct Entry {
    /// All that was added since the channel last entered the summary.
    count: u64,
    /// The same, less what each round of evictions has taken from every channel.
    weight: u64,
}

impl Summary {
    fn add(&mut self, channel: &Arc<str>, amount: u64) {
        if let Some(Entry { count, weight }) = self.0.get_mut(channel) {
            (*count, *weight) = (*count + amount, *weight + amount);
            return;
        }
        if self.0.len() == CAPACITY {
            self.evict_lighter_half();
        }
        self.0.insert(Arc::clone(channel), Entry { count: amount, weight: amount });
    }

    fn evict_lighter_half(&mut self) {
        let mut weights: Vec<_> = self.0.values().map(|entry| entry.weight).collect();
        let median = *weights.select_nth_unstable(CAPACITY / 2).1;
        self.0.retain(|_, entry| {
            entry.weight = entry.weight.saturating_sub(median);
            entry.weight > 0
        });
    }
}

/// One thread's counts.
#[derive(Debug, Default)]
struct Counts {
    window: u64,
    current: ByMeasure<Summary>,
    previous: ByMeasure<Summary>,
    namespaces: BTreeMap<String, ByMeasure<u64>>,
}

impl Counts {
    fn advance(&mut self, uptime: Duration) {
        let window = uptime.as_secs() / WINDOW.as_secs();
        if window > self.window {
            let ended = mem::take(&mut self.current);
            self.previous = if window == self.window + 1 { ended } else { Default::default() };
            self.window = window;
        }
    }
}

#[derive(Debug)]
pub struct Traffic {
    started: Instant,
    threads: PerThread<Mutex<Counts>>,
}

impl Default for Traffic {
    fn default() -> Self {
        Self { started: Instant::now(), threads: PerThread::default() }
    }
}

impl Traffic {
    pub fn add(&self, channel: &Arc<str>, amounts: ByMeasure<u64>) {
        let counts = &mut *self.threads.local().lock();
        counts.advance(self.started.elapsed());
        let namespace = namespace_of(channel);
        let totals = match counts.namespaces.get_mut(namespace) {
            Some(totals) => totals,
            None => counts.namespaces.entry(namespace.into()).or_default(),
        };
        for (measure, amount) in amounts.into_iter().enumerate().filter(|&(_, amount)| amount > 0) {
            totals[measure] += amount;
            counts.current[measure].add(channel, amount);
        }
    }

    /// This node's busiest channels.
    pub fn busiest(&self, limit: usize) -> Busiest {
        let uptime = self.started.elapsed();
        let (seconds, window) = (uptime.as_secs_f64(), WINDOW.as_secs_f64());
        let span = seconds.min(window + seconds % window).max(1.0);
        let mut rates = ByMeasure::<Vec<_>>::default();
        for mut counts in self.threads.iter().map(Mutex::lock) {
            counts.advance(uptime);
            for (measure, rates) in rates.iter_mut().enumerate() {
                let entries = counts.current[measure].0.iter().chain(&counts.previous[measure].0);
                rates.extend(entries.map(|(name, it)| (Arc::clone(name), it.count as f64 / span)));
            }
        }
        let [publications, deliveries, bytes] =
            rates.map(|rates| highest(rates.iter().map(|(name, rate)| (&**name, *rate)), limit));
        Busiest { publications, deliveries, bytes }
    }

    /// The totals since the start. The default namespace has an empty name.
    pub fn namespaces(&self) -> BTreeMap<String, ByMeasure<u64>> {
        let mut sums = BTreeMap::<_, ByMeasure<u64>>::new();
        for (name, totals) in self.threads.iter().flat_map(|it| it.lock().namespaces.clone()) {
            let sum = sums.entry(name).or_default();
            *sum = std::array::from_fn(|measure| sum[measure] + totals[measure]);
        }
        sums
    }
}

/// Only channels of known namespaces have traffic, so there are few results. A colon after a `#` is
/// part of a user's id.
fn namespace_of(channel: &str) -> &str {
    let parts = channel.strip_prefix('$').unwrap_or(channel).split_once(':');
    parts.map(|(namespace, _)| namespace).filter(|it| !it.contains('#')).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_busy_channel_is_found_among_many_and_forgotten_after_two_windows() {
        let traffic = Traffic::default();
        for number in 0..100_000 {
            traffic.add(&format!("#user:{number}").into(), [1, 0, 0]);
            traffic.add(&"$news:busy".into(), [u64::from(number % 100 == 0), 0, 0]);
        }
        assert!(traffic.threads.local().lock().current[0].0.len() <= CAPACITY);
        let totals = [("".into(), [100_000, 0, 0]), ("news".into(), [1_000, 0, 0])];
        assert_eq!(traffic.namespaces(), totals.into());

        tokio::time::advance(Duration::from_secs(50)).await;
        let busy = ChannelRate { channel: "$news:busy".into(), per_second: 20.0 };
        assert_eq!(traffic.busiest(1), Busiest { publications: vec![busy], ..Busiest::default() });
        tokio::time::advance(Duration::from_secs(10)).await;
        assert_eq!(traffic.busiest(1), Busiest::default());
    }
}
