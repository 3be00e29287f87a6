//! Judges a soak, and prints its figures.

use super::Args;
use super::disturbances::Outcomes;
use super::runner::{Run, StepResults};
use super::usage::levels;
use crate::drills::check::{self, Check};
use crate::traffic::{Totals, latency};

/// Under load, the count varies with the visitors of the moment and the publisher's connections,
/// of which there are up to ten each. At rest there is no such allowance.
const DESCRIPTOR_ALLOWANCE: u64 = 20;
const EXCERPT_LINES: usize = 30;

pub(super) fn print_notes(run: &Run) {
    let (count, retries) = (run.published.last.iter().sum::<usize>(), run.published.retries);
    check::note("published", &format!("{count} with {retries} retries"));
    check::note("latency", &latency(&run.steady.live_latency));
    let upgrades = run.results.upgrades;
    check::note("upgrades", &format!("{upgrades}, and each old process exited with 0"));
    let [gateway, drill] = run.results.cores;
    check::note("CPU", &format!("the gateway took {gateway:.2} cores, and the drill {drill:.2}"));
}

pub(super) fn checks(args: &Args, run: &Run, log: &str) -> Vec<Check> {
    let StepResults { rebuilds, confirmed_rebuilds, .. } = run.results;
    let everyone = [&run.steady.records[..], &run.reconnecting.records].concat();
    let Totals { due, lost, duplicated, reordered, .. } = Totals::of(&everyone, &run.published);
    let panics = log.lines().filter(|line| is_panic(line)).count();
    let check = |name, passed, finding| Check { name, passed, finding };

    let mut checks = vec![
        check("lost", lost == 0 && due > 0, format!("{lost} of {due} deliveries")),
        check("duplicated", duplicated == 0, duplicated.to_string()),
        check("reordered", reordered == 0, reordered.to_string()),
        connected(run),
        recovery(run),
    ];
    checks.extend(run.outcomes.iter().map(disturbed));
    checks.extend([
        check(
            "rebuilds",
            rebuilds > 0 && confirmed_rebuilds == rebuilds,
            format!("the metrics confirm {confirmed_rebuilds} of {rebuilds}, on every loop"),
        ),
        memory(run, args.max_growth),
        files(run),
        check("panics", panics == 0, format!("{panics} in {} lines of log", log.lines().count())),
        check(
            "exit",
            run.exit.is_some_and(|status| status.success()),
            run.exit.map_or("still running after its deadline".into(), |it| it.to_string()),
        ),
    ]);
    checks
}

/// The log's panics, each with the line of its message, and its end.
pub(super) fn excerpt(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    let (earlier, end) = lines.split_at(lines.len().saturating_sub(EXCERPT_LINES));
    let panics = earlier.windows(2).filter(|pair| is_panic(pair[0])).flatten();
    panics.take(EXCERPT_LINES).chain(&["..."]).chain(end).copied().collect::<Vec<_>>().join("\n")
}

fn is_panic(line: &str) -> bool {
    line.contains("panic")
}

fn connected(run: &Run) -> Check {
    let (records, close_causes) = (&run.steady.records, &run.steady.close_causes);
    let stayed = records.iter().filter(|it| it.is_subscribed && it.subscriptions == 1).count();
    let mut finding = format!("{stayed} of {} steady clients stayed throughout", records.len());
    if !close_causes.is_empty() {
        finding += &format!("; {close_causes:?}");
    }
    Check { name: "connected", passed: stayed == records.len(), finding }
}

/// A client that is between two connections at the end has not failed to recover.
fn recovery(run: &Run) -> Check {
    let records = &run.reconnecting.records;
    let returns: u64 = records.iter().map(|it| it.subscriptions - 1).sum();
    let recovered: u64 = records.iter().map(|it| it.recovered).sum();
    let missed = run.reconnecting.recovered_latency.len();
    Check {
        name: "recovery",
        passed: recovered == returns && missed > 0,
        finding: format!("{recovered} of {returns} returns recovered, with {missed} publications"),
    }
}

fn disturbed(outcomes: &Outcomes) -> Check {
    let Outcomes { name, as_expected, otherwise, first_failure } = outcomes;
    let mut finding = format!("{as_expected} {name}");
    if let Some(failure) = first_failure {
        finding += &format!("; {otherwise} more went wrong, the first thus: {failure:#}");
    }
    Check { name: "disturbed", passed: *as_expected > 0 && *otherwise == 0, finding }
}

fn memory(run: &Run, max_growth: u64) -> Check {
    let [first, second, last] = levels(run.results.samples.iter().map(|it| it.kilobytes));
    Check {
        name: "memory",
        passed: last <= first + max_growth,
        finding: format!("{first}, {second} and {last} kB after warm-up (limit +{max_growth})"),
    }
}

fn files(run: &Run) -> Check {
    let [first, second, last] = levels(run.results.samples.iter().map(|it| it.descriptors));
    let [before, after] = run.descriptors_at_rest;
    Check {
        name: "files",
        passed: last <= first + DESCRIPTOR_ALLOWANCE && after <= before,
        finding: format!(
            "{first}, {second} and {last} descriptors after warm-up (limit +{DESCRIPTOR_ALLOWANCE}); \
             at rest {before} before the load and {after} after"
        ),
    }
}
