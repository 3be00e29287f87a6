//! The scale drill: more clients than one process may hold, on many nodes and a Redis Cluster.

mod client;
mod load;
mod runner;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

pub(crate) use self::load::hold_clients;
use crate::gateway::Binary;

/// The channel that every client has, besides its personal one.
const ROOM: &str = "room";
/// A personal channel's name is this, followed by its client's number.
const PERSONAL: &str = "#user-";

#[derive(clap::Args)]
#[group(id = "scale")]
pub(crate) struct Args {
    /// How many clients connect. Each number, with commas between, gets a run of its own
    #[arg(long, value_delimiter = ',', default_value = "15000,150000", value_parser = value_parser!(u32).range(2..=1_000_000))]
    clients: Vec<u32>,
    /// How many gateways there are. Each has a process of clients too
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(2..=100))]
    nodes: u32,
    /// Publications a second, to all personal channels together
    #[arg(long, default_value_t = 1_000, value_parser = value_parser!(u32).range(1..=100_000))]
    publications: u32,
    /// Logins a second at the start, and the gateway's `drain.rate`
    #[arg(long, default_value_t = 2_500, value_parser = value_parser!(u32).range(20..))]
    rate: u32,
    /// How long each steady state is measured; the default is one round of pings
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = humantime::parse_duration)]
    phase: Duration,
    /// Leave a number out of the channels, to see the drill fail
    #[arg(long)]
    fault: bool,
    #[command(flatten)]
    binary: Binary,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let mut failures = 0;
    for &clients in &args.clients {
        println!("{clients} clients on {} nodes and a Redis Cluster", args.nodes);
        failures += runner::run(args, clients as usize)?;
    }
    ensure!(failures == 0, "the drill failed {failures} of its checks");
    Ok(())
}
