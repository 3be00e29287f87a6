//! What an echoed message costs as the server gets more to keep track of.

use anyhow::Result;

use super::compare::{Bench, Named};
use super::echo::{COLUMNS, compare, connect, cost};
use crate::generators::Shape;
use crate::peers::{Peer, Running, Work};

pub(super) fn run(bench: &Bench) -> Result<()> {
    // The kernel's own cost grows once its sockets no longer fit in the caches.
    let sizes = [bench.size(15_000), bench.size(1_500)];
    for peer in [Peer::Neap, Peer::Floor] {
        let samples = bench.interleave(
            &sizes,
            |_| Ok(Named(peer.to_string(), peer.start(Work::Echo, &[])?)),
            |&size, server| cost(bench.millis(400), &mut connect(&server, Shape::SMALL, size)?),
        )?;
        bench.print(format!("Echo by busy connections: {peer}"), &sizes, COLUMNS, &samples);
    }

    let with_timers = |count| bench.launch(|| neap_with("timers", count));
    let servers = [with_timers(100_000)?, with_timers(1_000)?];
    compare(bench, "Echo by pending timers", &servers, Shape::SMALL)?;

    let with_loops = |count| bench.launch_on_both_cores(|| neap_with("loops", count));
    let servers = [with_loops(2)?, with_loops(1)?];
    compare(bench, "Echo by loops, which share two cores with the load", &servers, Shape::SMALL)?;
    Ok(())
}

fn neap_with(option: &str, count: usize) -> Result<Named<Running>> {
    Ok(Named(count.to_string(), Peer::Neap.start(Work::Echo, &[format!("--{option}={count}")])?))
}
