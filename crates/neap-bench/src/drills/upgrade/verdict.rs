//! Judges a run, and prints its figures.

use std::time::Duration;

use super::Args;
use super::runner::Run;
use crate::drills::check::{self, Check};
use crate::traffic::{ClientRecord, Totals, latency};

/// The last process may have this many times the memory of the first successor, since history and
/// idempotency keys grow meanwhile.
const MEMORY_LIMIT: f64 = 1.15;

/// Returns how many checks failed.
pub(super) fn report(args: &Args, run: &Run) -> usize {
    let Run { stats, published, pauses, memory, .. } = run;
    let [descriptors, last_descriptors] = run.descriptors;
    let Totals { due, lost, duplicated, reordered, .. } = Totals::of(&stats.records, published);
    let disconnects: u64 =
        stats.records.iter().map(|it| it.subscriptions - u64::from(it.is_subscribed)).sum();
    let (first, last) = (memory[1], memory[memory.len() - 1]);
    check::note(
        "published",
        &format!("{} with {} retries", published.last.iter().sum::<usize>(), published.retries),
    );
    check::note("latency", &latency(&stats.live_latency));
    let check = |name, passed, finding| Check { name, passed, finding };
    let mut checks = vec![
        check(
            "connected",
            disconnects == 0,
            format!("{disconnects} disconnects {:?}", stats.close_causes),
        ),
        check("lost", lost == 0 && due > 0, format!("{lost} of {due} deliveries")),
        check("duplicated", duplicated == 0, duplicated.to_string()),
        check("reordered", reordered == 0, reordered.to_string()),
        check(
            "presence",
            stats.joins + stats.leaves == 0,
            format!("{} joins and {} leaves", stats.joins, stats.leaves),
        ),
        check(
            "pause",
            pauses.iter().all(|&millis| Duration::from_millis(millis) < args.max_pause),
            format!("the slowest delivery in each upgrade took {pauses:?} ms"),
        ),
        check(
            "files",
            last_descriptors <= descriptors,
            format!("{descriptors} descriptors, then {last_descriptors}"),
        ),
        check(
            "memory",
            last as f64 <= MEMORY_LIMIT * first as f64,
            format!("each process had {memory:?} MB"),
        ),
    ];
    let (clients, others) = stats.records.split_at(args.clients as usize);
    checks.extend((args.subscriptions > 1).then(|| idle(clients, args.idle_per_client())));
    if let Some(sdk) = &run.sdk {
        checks.extend(sdk.checks(&others[..args.mix.count as usize], published));
    }
    check::report(&checks, &run.log)
}

fn idle(clients: &[ClientRecord], each: usize) -> Check {
    let received: usize = clients.iter().map(|it| it.idle_deliveries).sum();
    Check {
        name: "idle",
        passed: clients.iter().all(|it| it.idle_deliveries == each),
        finding: format!("{received} deliveries to {} idle subscriptions", clients.len() * each),
    }
}
