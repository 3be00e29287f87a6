//! The soak: one node under a steady load and every kind of disturbance, for a long time.

mod churn;
mod disturbances;
mod junk;
mod leak;
mod progress;
mod runner;
mod slow;
mod target;
mod usage;
mod verdict;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

use self::runner::Runner;
use super::check;
use super::node::Node;
use crate::gateway::Binary;
use crate::sys;

/// Whatever the gateway keeps on purpose must stop growing early. A channel's history is full after
/// a minute, and the positions of abandoned channels fill the rest of `max_history` from the start.
/// Only idempotency keys need longer: five minutes, which no setting changes.
const SETTINGS: &str = "threads = 2
[clients]
max_queue = '256KiB'
# However busy the machine is, a visitor has left before its first ping.
ping_interval = '2m'
pong_timeout = '1m'
login_timeout = '30s'
[engine]
max_history = '{max_history}'
[channels.namespaces.room]
history_ttl = '1m'
presence = true
join_leave = true
allow_subscribe_for_client = true
[channels.namespaces.visit]
history_size = 10
presence = true
join_leave = true
allow_subscribe_for_client = true
allow_publish_for_client = true
allow_presence_for_client = true
allow_history_for_client = true
[channels.namespaces.flood]
history_size = 0
force_recovery = false
presence = true
allow_subscribe_for_client = true
[channels.namespaces.leak]
history_ttl = '365d'
[drain]
announce = '0s'";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long it runs. Below 10 minutes, idempotency keys still add up while memory is judged
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How many clients stay connected. A tenth as many more drop out and recover, again and again
    #[arg(long, default_value_t = 1_000, value_parser = value_parser!(u32).range(10..=100_000))]
    clients: u32,
    /// Publications a second, to ten channels together
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(10..=100))]
    publications: u32,
    /// How many times the node is replaced, all in the first 40% of the time
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(1..=80))]
    upgrades: u32,
    /// By how many kB the last process's anonymous memory may grow after its warm-up
    #[arg(long, value_name = "KB", default_value_t = 1_000, value_parser = value_parser!(u64).range(1..=50_000))]
    max_growth: u64,
    /// Break promises on purpose, to see the drill fail. Several have commas between
    #[arg(long = "fault", value_name = "FAULT", value_delimiter = ',')]
    faults: Vec<Fault>,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fault {
    /// Leave a number out of every channel
    Gap,
    /// Keep adding to a history that never expires
    Memory,
    /// Keep opening connections, and close none
    Descriptors,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let Args { duration, clients, publications, .. } = *args;
    let duration = humantime::format_duration(duration);
    println!("{clients} clients and {publications} publications a second, for {duration}");
    sys::allow_connections(2 * clients as usize + 200)?;
    let max_history = if args.faults.contains(&Fault::Memory) { "1GiB" } else { "2MiB" };
    let mut node = Node::new("node".into(), &SETTINGS.replace("{max_history}", max_history))?;
    node.start(&args.binary)?;

    let run = Runner::new(args, &mut node).run();
    let log = node.into_log();
    let excerpt = verdict::excerpt(&log);
    let run = run.inspect_err(|_| eprintln!("The gateway printed:\n{excerpt}\n"))?;
    verdict::print_notes(&run);
    let failed = check::report(&verdict::checks(args, &run, &log), &excerpt);
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}
