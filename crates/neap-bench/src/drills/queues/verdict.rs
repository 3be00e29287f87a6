//! Compares what was acknowledged with the queue, and what was queued with what has arrived.

use std::collections::BTreeSet;

use neap_queues::Record;
use serde_json::Value;

use super::writers::channel_of;
use crate::drills::check::Check;
use crate::traffic::ClientRecord;

fn must_be_zero(name: &'static str, count: u64, finding: String) -> Check {
    Check { name, passed: count == 0, finding: format!("{count} {finding}") }
}

pub(super) fn of_writes(acknowledged: &[Vec<u64>], records: &[Record]) -> Vec<Check> {
    let (mut missing, mut swapped) = (0, 0);
    for (writer, numbers) in acknowledged.iter().enumerate() {
        let (channel, mut seen) = (channel_of(writer), BTreeSet::new());
        let stored = records.iter().filter(|record| record.key == channel).filter_map(|record| {
            serde_json::from_slice::<Value>(&record.payload).ok()?["data"].as_u64()
        });
        // A write that failed may reach the queue at any time, so only the others have an order.
        let stored = stored.filter(|number| numbers.binary_search(number).is_ok());
        let stored = Vec::from_iter(stored.filter(|&number| seen.insert(number)));
        missing += (numbers.len() - stored.len()) as u64;
        swapped += stored.windows(2).filter(|pair| pair[0] > pair[1]).count() as u64;
    }
    let total: usize = acknowledged.iter().map(Vec::len).sum();
    vec![
        must_be_zero(
            "stored",
            missing,
            format!("of {total} acknowledged writes are not among the queue's {}", records.len()),
        ),
        must_be_zero("in order", swapped, "acknowledged writes are out of order".into()),
    ]
}

/// The engine loses nothing in this drill, so no subscriber may need to be told of a gap either.
pub(super) fn of_deliveries(records: &[ClientRecord], last: usize) -> Vec<Check> {
    let sum = |count: &dyn Fn(&ClientRecord) -> u64| records.iter().map(count).sum();
    vec![
        must_be_zero(
            "lost",
            sum(&|it| it.lost(last)),
            format!("of {} deliveries", last * records.len()),
        ),
        must_be_zero("repeated", sum(&|it| it.duplicated), "deliveries".into()),
        must_be_zero("reordered", sum(&|it| it.reordered), "deliveries".into()),
        must_be_zero(
            "recovery",
            sum(&ClientRecord::unrecovered),
            format!("failed, and {} succeeded", sum(&|it| it.recovered)),
        ),
    ]
}
