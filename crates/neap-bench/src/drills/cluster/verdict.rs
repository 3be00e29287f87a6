//! Judges each step, and the whole run.

use std::collections::{BTreeSet, HashSet};

use super::Step;
use super::redis_steps::Plan;
use crate::drills::check::Check;
use crate::traffic::{Acks, Published, Stats, Totals};

/// How many examples a failed check lists.
const EXAMPLES: usize = 5;

/// How far the run had come when a step began.
pub(super) struct Progress {
    /// Each channel's last acknowledged number.
    numbers: Vec<usize>,
    /// How often each client had been told `recovered: false`.
    resets: Vec<usize>,
    /// How often each client had subscribed.
    subscriptions: Vec<u64>,
}

impl Progress {
    pub(super) fn of(stats: &Stats, acks: &Acks) -> Self {
        Self {
            numbers: last_numbers(acks).collect(),
            resets: stats.records.iter().map(|it| it.resets()).collect(),
            subscriptions: stats.records.iter().map(|it| it.subscriptions).collect(),
        }
    }
}

/// Each channel's last acknowledged number.
pub(super) fn last_numbers(acks: &Acks) -> impl Iterator<Item = usize> {
    acks.iter().map(|channel| channel.last_key_value().map_or(0, |(&number, _)| number))
}

pub(super) fn of_step(
    step: Step,
    plan: &Plan,
    before: &Progress,
    stats: &Stats,
    acks: &Acks,
    has_resumed: bool,
) -> Vec<Check> {
    let has_new_epoch = |&channel: &usize| {
        let since = acks[channel].range(before.numbers[channel]..);
        since.map(|(_, position)| &position.epoch).collect::<HashSet<_>>().len() > 1
    };
    let renewed: BTreeSet<_> = (0..acks.len()).filter(has_new_epoch).collect();
    let wrongly_renewed: Vec<_> = renewed.difference(&plan.may_renew).collect();

    let clients = || stats.records.iter().enumerate();
    let reset = clients().filter(|&(index, it)| it.resets() > before.resets[index]);
    let (excused, wrongly_reset): (Vec<_>, Vec<_>) =
        reset.map(|(_, it)| it.channel).partition(|it| plan.may_renew.contains(it));
    let resubscribed =
        clients().filter(|&(index, it)| it.subscriptions > before.subscriptions[index]).count();
    let absent = clients().filter(|(_, it)| !it.is_subscribed).count();

    vec![
        Check {
            name: "resumed",
            // A restart that moved no client would show nothing.
            passed: has_resumed && (step != Step::Restart || resubscribed == stats.records.len()),
            finding: format!(
                "{} client gets publications; {resubscribed} subscribed again, {absent} are away",
                if has_resumed { "every" } else { "not every" }
            ),
        },
        Check {
            name: "epochs",
            passed: wrongly_renewed.is_empty(),
            finding: format!(
                "{} renewed among a killed master's {} channels, {} among the other {}{}",
                renewed.len() - wrongly_renewed.len(),
                plan.may_renew.len(),
                wrongly_renewed.len(),
                acks.len() - plan.may_renew.len(),
                examples(wrongly_renewed.iter().map(|it| format!("channel {it}")))
            ),
        },
        Check {
            name: "recovery",
            passed: wrongly_reset.is_empty(),
            finding: format!(
                "`recovered: false` for {} clients of a killed master's channels, and {} others{}",
                excused.len(),
                wrongly_reset.len(),
                examples(wrongly_reset.iter().map(|it| format!("channel {it}")))
            ),
        },
    ]
}

pub(super) fn of_run(stats: &Stats, published: &Published, acks: &Acks) -> Vec<Check> {
    let Totals { due, lost, duplicated, reordered, .. } = Totals::of(&stats.records, published);
    let mut gaps = Vec::new();
    for it in &stats.records {
        let numbers = it.silently_lost(published.last[it.channel], &acks[it.channel]);
        gaps.extend(numbers.into_iter().map(|number| (it.channel, number)));
    }
    let republished: u64 = stats.records.iter().map(|it| it.republished).sum();

    // A position that was given out twice shows that an epoch survived the loss of writes.
    let (mut positions, mut reused) = (HashSet::new(), Vec::new());
    for (channel, own) in acks.iter().enumerate() {
        let again = own.iter().filter(|&(_, position)| !positions.insert((channel, position)));
        reused.extend(again.map(|(&number, _)| (channel, number)));
    }
    let places = |it: &[(usize, usize)]| {
        examples(it.iter().map(|(channel, number)| format!("number {number} of channel {channel}")))
    };

    vec![
        Check {
            name: "lost",
            passed: gaps.is_empty() && due > 0,
            finding: format!(
                "{} of {due} deliveries silently, and {} with `recovered: false`{}",
                gaps.len(),
                lost - gaps.len() as u64,
                places(&gaps)
            ),
        },
        Check {
            name: "duplicated",
            passed: duplicated == republished,
            finding: format!(
                "{}, and {republished} that were published again after `recovered: false`",
                duplicated - republished
            ),
        },
        Check { name: "reordered", passed: reordered == 0, finding: reordered.to_string() },
        Check {
            name: "positions",
            passed: reused.is_empty(),
            finding: format!("{} acknowledged twice{}", reused.len(), places(&reused)),
        },
    ]
}

/// The first few distinct items, as the end of a finding.
fn examples(items: impl Iterator<Item = String>) -> String {
    let mut seen = HashSet::new();
    let first: Vec<_> = items.filter(|it| seen.insert(it.clone())).take(EXAMPLES).collect();
    if first.is_empty() { String::new() } else { format!(", such as {}", first.join(", ")) }
}
