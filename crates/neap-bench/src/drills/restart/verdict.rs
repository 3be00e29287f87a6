//! Judges a run, and prints its figures.

use super::runner::Run;
use super::{Args, Mode};
use crate::drills::check::{self, Check};
use crate::traffic::{Totals, latency};

/// The most reconnects in a second, as a multiple of the drain rate.
const PEAK_LIMIT: f64 = 1.3;

/// Returns how many checks failed.
pub(super) fn report(args: &Args, run: &Run) -> usize {
    let (mut checks, mut notes) = (Vec::new(), Vec::new());
    // Where the gateway promises nothing, the figure is for comparison.
    let mut add = |check: Check, is_promised| match is_promised {
        true => checks.push(check),
        false => notes.push((check.name, check.finding)),
    };
    let is_own = !run.mode.is_centrifugo();
    delivery(args, run).into_iter().for_each(|check| add(check, is_own));
    if run.mode.is_cluster() {
        add(presence(run), run.mode == Mode::Paced);
    }
    add(peak(run, args.rate), run.mode == Mode::Paced);
    if run.mode != Mode::Kill {
        add(exits(run), is_own);
    }

    if !is_own {
        checks.push(peer_is_set_up(run));
    }

    let (published, stats) = (&run.published, &run.stats);
    let count: usize = published.last.iter().sum();
    let rate = count as f64 / published.duration.as_secs_f64();
    let close_causes: Vec<_> =
        stats.close_causes.iter().map(|(cause, n)| format!("{cause}: {n}")).collect();
    notes.extend([
        ("published", format!("{count}, {rate:.0} a second, with {} retries", published.retries)),
        ("latency", format!("live: {}", latency(&stats.live_latency))),
        ("", format!("recovered: {}", latency(&stats.recovered_latency))),
        ("endings", close_causes.join("; ")),
    ]);
    for (name, finding) in notes {
        check::note(name, &finding);
    }
    check::report(&checks, &run.log)
}

fn delivery(args: &Args, run: &Run) -> Vec<Check> {
    let records = &run.stats.records;
    let members = &records[..args.members()];
    let stayed = members.iter().filter(|record| record.subscriptions < 2).count();
    let Totals { due, lost, duplicated, reordered, recovered, unrecovered } =
        Totals::of(records, &run.published);
    let mut checks = vec![
        Check {
            name: "lost",
            passed: lost == 0 && due > 0,
            finding: format!("{lost} of {due} deliveries"),
        },
        Check { name: "duplicated", passed: duplicated == 0, finding: duplicated.to_string() },
        Check { name: "reordered", passed: reordered == 0, finding: reordered.to_string() },
        Check {
            name: "recovery",
            passed: unrecovered == 0 && stayed == 0,
            finding: format!(
                "{unrecovered} subscriptions unrecovered, {recovered} recovered; \
                 {stayed} clients never subscribed again"
            ),
        },
    ];
    if let Some(sdk) = &run.sdk {
        checks.extend(sdk.checks(&members[args.clients as usize..], &run.published));
    }
    checks
}

/// A peer with wrong settings would seem to lose messages.
fn peer_is_set_up(run: &Run) -> Check {
    let Totals { due, lost, recovered, .. } = Totals::of(&run.stats.records, &run.published);
    Check {
        name: "peer",
        passed: lost < due && (recovered > 0 || !run.mode.has_redis()),
        finding: format!(
            "it made {} deliveries, and recovered {recovered} subscriptions",
            due - lost
        ),
    }
}

fn presence(run: &Run) -> Check {
    let (joins, leaves) = (run.stats.joins, run.stats.leaves);
    let finding = format!("{joins} joins and {leaves} leaves");
    Check { name: "presence", passed: joins + leaves == 0, finding }
}

fn peak(run: &Run, rate: u32) -> Check {
    let peak = run.stats.reconnect_peak();
    let ratio = peak as f64 / f64::from(rate);
    let finding =
        format!("{peak} in the busiest second, {ratio:.2} times the drain rate of {rate}");
    Check { name: "reconnects", passed: ratio <= PEAK_LIMIT, finding }
}

fn exits(run: &Run) -> Check {
    let exits = || run.restarts.iter().map(|restart| restart.exit);
    let words = exits()
        .map(|exit| exit.map_or("still running at its deadline".into(), |it| it.to_string()));
    Check {
        name: "exit",
        passed: exits().all(|exit| exit.is_some_and(|status| status.success())),
        finding: words.collect::<Vec<_>>().join("; "),
    }
}
