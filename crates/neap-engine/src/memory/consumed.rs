//! How far each partition of a queue has been published.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Consumed;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Partitions(pub(super) BTreeMap<Arc<str>, Progress>);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Progress {
    /// That of the last message.
    pub(super) sequence: u128,
    /// The latest of all messages so far.
    pub(super) time: u64,
    /// The publications of the last message that have been made.
    pub(super) steps: BTreeSet<u64>,
}

impl Progress {
    fn is_behind(&self, message: &Consumed) -> bool {
        message.sequence > self.sequence || message.time > self.time
    }
}

impl Partitions {
    pub(super) fn contains(&self, it: &Consumed) -> bool {
        let progress = self.0.get(&it.partition).filter(|progress| !progress.is_behind(it));
        progress.is_some_and(|last| it.sequence < last.sequence || last.steps.contains(&it.step))
    }

    pub(super) fn insert(&mut self, it: &Consumed) {
        let progress = self.0.entry(Arc::clone(&it.partition)).or_default();
        if progress.is_behind(it) {
            let time = progress.time.max(it.time);
            *progress = Progress { sequence: it.sequence, time, steps: BTreeSet::new() };
        }
        progress.steps.insert(it.step);
    }
}
