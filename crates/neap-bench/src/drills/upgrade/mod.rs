//! The upgrade drill: one node is replaced in place again and again, under a steady load.

mod runner;
mod verdict;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::sdk::Mix;
use crate::gateway::Binary;
use crate::redis_server::Access;
use crate::traffic::{Channels, IDLE_PREFIX};

const CLIENTS_PER_CHANNEL: u32 = 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many clients sign in, ten to a channel
    #[arg(long, default_value_t = 15_000, value_parser = value_parser!(u32).range(1..))]
    clients: u32,
    #[command(flatten)]
    mix: Mix,
    /// How many channels each of `--clients` subscribes to. All but one are idle until the end
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    subscriptions: u32,
    /// How many idle channels they share, or more if one client needs more
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    idle_channels: u32,
    /// Publications a second, to all channels together
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(1..=100_000))]
    publications: u32,
    /// How many times the node is replaced
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=1_000))]
    upgrades: u32,
    /// MiB of payloads in the history of other channels
    #[arg(long, value_name = "MIB", default_value_t = 64, value_parser = value_parser!(u32).range(..=128))]
    history: u32,
    /// The longest that a delivery may take
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = humantime::parse_duration)]
    max_pause: Duration,
    /// Use the Redis engine
    #[arg(long)]
    redis: bool,
    /// Connect over movable TLS. It needs `--sdk-clients 0`
    #[arg(long)]
    tls: bool,
    /// Restart the node once in place of an upgrade, to see the drill fail
    #[arg(long)]
    fault: bool,
    /// Start with this earlier gateway, which the first upgrade replaces
    #[arg(long, value_name = "PATH")]
    from: Option<PathBuf>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    binary: Binary,
}

impl Args {
    fn channels(&self) -> Channels {
        Channels { prefix: "room:".into(), count: self.clients.div_ceil(CLIENTS_PER_CHANNEL) }
    }

    fn idle_per_client(&self) -> usize {
        self.subscriptions as usize - 1
    }

    /// The names of the idle channels that have subscribers.
    fn idle_channels(&self) -> Vec<Arc<str>> {
        let count = (self.idle_channels as usize)
            .clamp(self.idle_per_client(), self.idle_per_client() * self.clients as usize);
        (0..count).map(|number| format!("{IDLE_PREFIX}{number}").into()).collect()
    }
}

pub(super) fn run(args: &Args) -> Result<()> {
    let Args { upgrades, history, .. } = *args;
    ensure!(!args.tls || !args.mix.is_on(), "--tls needs --sdk-clients 0");
    let everyone = args.clients + args.mix.count;
    println!("{everyone} clients and {history} MiB of history, upgraded {upgrades} times");
    let failed = verdict::report(args, &runner::run(args)?);
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}
