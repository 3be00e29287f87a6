//! Judges what the SDK's clients saw, and whether they were the mix that was planned.

use super::plan::{KINDS, Kind};
use super::{Seen, Tally};
use crate::drills::check::{self, Check};
use crate::traffic::{ClientRecord, Published, Totals};

impl Seen {
    /// `records` are those of the SDK's clients. If a check fails, the SDK's incidents are printed.
    pub(in crate::drills) fn checks(
        &self,
        records: &[ClientRecord],
        published: &Published,
    ) -> Vec<Check> {
        let mut checks = vec![
            self.mix(),
            delivery(records, published),
            self.payloads(),
            self.deltas(),
            filters(records, published),
        ];
        checks.extend(self.keeps_calling.then(|| self.calls()));
        if checks.iter().any(|check| !check.passed) {
            for (incident, count) in &self.incidents {
                check::note("incident", &format!("{incident}: {count}"));
            }
        }
        checks
    }

    fn sum(&self, count: impl Fn(&Tally) -> u64) -> u64 {
        self.clients.iter().map(count).sum()
    }

    fn mix(&self) -> Check {
        let mut missing = self.kinds_where(|kind, it| {
            it.payloads == 0 || it.wires.is_empty() || it.wires.iter().any(|&it| it != kind.wire)
        });
        missing.extend((self.clients.len()..KINDS as usize).map(Kind::of));
        let finding = format!(
            "{} clients, for {KINDS} kinds of transport, encoding and subscription{}",
            self.clients.len(),
            listed("none served over", &missing)
        );
        Check { name: "mix", passed: missing.is_empty(), finding }
    }

    fn payloads(&self) -> Check {
        let (wrong, all) = (self.sum(|it| it.wrong_payloads), self.sum(|it| it.payloads));
        let kinds = listed("wrong over", &self.kinds_where(|_, it| it.wrong_payloads > 0));
        let finding = format!("{wrong} of {all} differ from what was published{kinds}");
        Check { name: "payloads", passed: wrong == 0 && all > 0, finding }
    }

    fn deltas(&self) -> Check {
        let (deltas, without) = (self.sum(|it| it.deltas), self.without_deltas());
        let finding = format!("{deltas} applied{}", listed("none at the end over", &without));
        Check { name: "deltas", passed: deltas > 0 && without.is_empty(), finding }
    }

    fn calls(&self) -> Check {
        let (failed, without) = (self.sum(|it| it.failed_calls), self.without_answers());
        let finding = format!(
            "{} answered, {failed} failed{}",
            self.sum(|it| it.answers),
            listed("none at the end over", &without)
        );
        Check { name: "calls", passed: failed == 0 && without.is_empty(), finding }
    }
}

fn delivery(records: &[ClientRecord], published: &Published) -> Check {
    let Totals { due, lost, duplicated, reordered, recovered, unrecovered } =
        Totals::of(records, published);
    Check {
        name: "SDK",
        passed: lost + duplicated + reordered + unrecovered == 0,
        finding: format!(
            "{lost} of {due} lost, {duplicated} duplicated, {reordered} reordered; \
             {unrecovered} unrecovered, {recovered} recovered"
        ),
    }
}

fn filters(records: &[ClientRecord], published: &Published) -> Check {
    let filtered: Vec<_> = records.iter().filter(|it| it.filter.is_some()).cloned().collect();
    let Totals { due, lost, .. } = Totals::of(&filtered, published);
    let unwanted: u64 = filtered.iter().map(ClientRecord::unwanted).sum();
    Check {
        name: "filters",
        passed: due > 0 && lost + unwanted == 0,
        finding: format!("{lost} of {due} matches lost, and {unwanted} others let through"),
    }
}

/// A further clause of a finding, or nothing if there are no `kinds`.
fn listed(words: &str, kinds: &[Kind]) -> String {
    let names: Vec<_> = kinds.iter().map(Kind::to_string).collect();
    if names.is_empty() { String::new() } else { format!("; {words} {}", names.join(", ")) }
}
