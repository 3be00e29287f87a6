//! The restart drill: every node behind a load balancer restarts in turn, under a steady load.

mod chart;
mod runner;
mod verdict;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

use super::sdk::Mix;
use crate::gateway::Binary;
use crate::redis_server::Access;
use crate::svg;
use crate::traffic::Channels;

#[derive(clap::Args)]
#[group(id = "restart")]
pub(crate) struct Args {
    /// How the nodes restart. Several, with commas between, are drawn side by side
    #[arg(long = "mode", value_name = "MODE", value_delimiter = ',', default_value = "paced")]
    modes: Vec<Mode>,
    /// How many clients subscribe, each to one channel
    #[arg(long, default_value_t = 9_000, value_parser = value_parser!(u32).range(1..))]
    clients: u32,
    #[command(flatten)]
    mix: Mix,
    /// How many channels `--clients` are spread over
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u32).range(1..=1_000))]
    channels: u32,
    /// Publications a second, to all channels together
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..=100_000))]
    publications: u32,
    /// The gateway's `drain.rate`, in notices a second
    #[arg(long, default_value_t = 750, value_parser = value_parser!(u32).range(20..))]
    rate: u32,
    /// Where to draw connections and reconnects over time
    #[arg(long, value_name = "PATH", default_value = "target/drill.svg")]
    svg: PathBuf,
    /// Lose or spoil messages on purpose, to see the drill fail
    #[arg(long)]
    fault: Option<Fault>,
    /// Start every node with this earlier gateway, which its restart replaces
    #[arg(long, value_name = "PATH")]
    from: Option<PathBuf>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    binary: Binary,
}

impl Args {
    /// The clients that go through the balancer.
    fn members(&self) -> usize {
        (self.clients + self.mix.count) as usize
    }

    fn channels(&self) -> Channels {
        Channels { prefix: "room-".into(), count: self.channels }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// Three nodes on Redis, each drained at `--rate`
    Paced,
    /// The same, but each closes all its clients at once
    Unpaced,
    /// The same, but each gets SIGKILL
    Kill,
    /// One node with the memory engine, drained at `--rate`
    Single,
    /// Three nodes of Centrifugo on Redis
    Centrifugo,
    /// One node of Centrifugo with its memory engine
    CentrifugoSingle,
    /// One node of Centrifugo on Redis
    CentrifugoSingleRedis,
}

impl Mode {
    fn is_centrifugo(self) -> bool {
        matches!(self, Self::Centrifugo | Self::CentrifugoSingle | Self::CentrifugoSingleRedis)
    }

    fn has_redis(self) -> bool {
        !matches!(self, Self::Single | Self::CentrifugoSingle)
    }

    fn is_cluster(self) -> bool {
        self.has_redis() && self != Self::CentrifugoSingleRedis
    }

    fn title(self) -> &'static str {
        match self {
            Self::Paced => "Three nodes, paced drain",
            Self::Unpaced => "Three nodes, unpaced",
            Self::Kill => "Three nodes, kill -9",
            Self::Single => "One node, memory engine",
            Self::Centrifugo => "Centrifugo, three nodes",
            Self::CentrifugoSingle => "Centrifugo, one node, memory engine",
            Self::CentrifugoSingleRedis => "Centrifugo, one node on Redis",
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fault {
    /// Keep one message of history, which is too little to recover from
    History,
    /// Leave a number out of every channel
    Gap,
    /// Give one publication to the SDK's clients the content and the tags of another
    Content,
}

pub(super) fn run(args: &Args) -> Result<()> {
    ensure!(
        !(args.mix.is_on() && args.modes.iter().any(|mode| mode.is_centrifugo())),
        "the SDK's clients do not run against Centrifugo; add `--sdk-clients 0`"
    );
    let (mut runs, mut failures) = (Vec::new(), 0);
    for &mode in &args.modes {
        println!(
            "{}: {} clients in {} channels, {} publications a second",
            mode.title(),
            args.members(),
            args.channels,
            args.publications
        );
        let run = runner::run(args, mode)?;
        failures += verdict::report(args, &run);
        runs.push(run);
    }
    svg::save(&args.svg, &chart::draw(&runs, args.rate))?;
    ensure!(failures == 0, "the drill failed {failures} of its checks");
    Ok(())
}
