//! A record of what really happened, against which the clients' views are checked.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;
use neap_protocol::Publication;

/// How often each kind of thing came about.
pub(super) type Tally = BTreeMap<String, usize>;

#[derive(Default)]
pub(super) struct Model {
    streams: BTreeMap<String, Stream>,
    published: BTreeSet<u32>,
    /// Whether each command must have been executed, or must not. The others may have been.
    verdicts: BTreeMap<u32, bool>,
    last_number: u32,
    tally: Tally,
}

#[derive(Default)]
struct Stream {
    epoch: String,
    /// The payloads' numbers, from offset 1 on.
    numbers: Vec<u32>,
}

pub(super) fn number(payload: &[u8]) -> u32 {
    str::from_utf8(payload).unwrap().trim().parse().unwrap()
}

impl Model {
    pub(super) fn new(tally: Tally) -> Self {
        Self { tally, ..Self::default() }
    }

    pub(super) fn count(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub(super) fn into_tally(self) -> Tally {
        self.tally
    }

    /// A payload with a new number, padded to a random length.
    pub(super) fn payload(&mut self, rng: &mut Rng) -> Bytes {
        self.last_number += 1;
        format!("{:1$}", self.last_number, rng.usize(..400)).into()
    }

    pub(super) fn published(&mut self, channel: &str, epoch: &str, publication: &Publication) {
        let stream = self.streams.entry(channel.into()).or_default();
        stream.epoch = epoch.into();
        stream.numbers.push(number(&publication.data));
        assert_eq!(publication.offset, stream.numbers.len() as u64);
        assert!(self.published.insert(number(&publication.data)), "it was published twice");
    }

    pub(super) fn top(&self, channel: &str) -> u64 {
        self.streams.get(channel).map_or(0, |stream| stream.numbers.len() as u64)
    }

    pub(super) fn check_publication(&self, channel: &str, epoch: &str, received: &Publication) {
        let stream = &self.streams[channel];
        assert_eq!(epoch, stream.epoch);
        assert_eq!(number(&received.data), stream.numbers[received.offset as usize - 1]);
    }

    pub(super) fn expect(&mut self, command: u32, is_executed: bool) {
        self.verdicts.insert(command, is_executed);
    }

    pub(super) fn check_commands(&self, rpcs: &BTreeSet<u32>) {
        for (command, expected) in &self.verdicts {
            let is_executed = self.published.contains(command) || rpcs.contains(command);
            assert_eq!(is_executed, *expected, "command {command} is half done");
        }
    }
}
