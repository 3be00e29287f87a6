//! The cluster drill: three gateways on a Redis Cluster of three masters and three replicas are
//! restarted, slots migrate and masters are killed, all under a steady load.

mod redis_steps;
mod runner;
mod verdict;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

use super::check;
use crate::gateway::Binary;
use crate::traffic::Channels;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What happens, in this order and with commas between [default: all]
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    steps: Vec<Step>,
    /// How many clients subscribe, each to one channel
    #[arg(long, default_value_t = 3_000, value_parser = value_parser!(u32).range(1..))]
    clients: u32,
    /// How many channels they are spread over
    #[arg(long, default_value_t = 120, value_parser = value_parser!(u32).range(12..=1_000))]
    channels: u32,
    /// Publications a second, to all channels together
    #[arg(long, default_value_t = 600, value_parser = value_parser!(u32).range(12..=100_000))]
    publications: u32,
    /// For how long before its death a master's writes do not reach its replica, and so are lost
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = humantime::parse_duration)]
    lag: Duration,
    /// Break promises on purpose, to see the drill fail
    #[arg(long = "fault", value_name = "FAULT", value_delimiter = ',')]
    faults: Vec<Fault>,
    #[command(flatten)]
    binary: Binary,
}

impl Args {
    fn channels(&self) -> Channels {
        Channels { prefix: "room-".into(), count: self.channels }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Step {
    /// Drain and restart each gateway in turn
    Restart,
    /// Move slots from one master, the source, to another, the target
    Migrate,
    /// Send SIGKILL to a master
    Kill,
    /// Kill the source, and migrate as soon as its replica has taken over
    KillSourceBefore,
    /// Kill the target, and migrate as soon as its replica has taken over
    KillTargetBefore,
    /// Kill the source when half of the keys have moved, and then finish the migration
    KillSourceDuring,
    /// Kill the target when half of the keys have moved, and then finish the migration
    KillTargetDuring,
    /// Kill the source as soon as a migration has finished
    KillSourceAfter,
    /// Kill the target as soon as a migration has finished
    KillTargetAfter,
}

impl Step {
    fn name(self) -> String {
        self.to_possible_value().expect("no step is hidden").get_name().into()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fault {
    /// Leave a number out of every channel
    Gap,
    /// In each step, delete the keys of a channel whose epoch must survive
    Epoch,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let Args { clients, channels, publications, .. } = *args;
    ensure!(clients >= channels, "--clients must be at least --channels, so that each is watched");
    println!("{clients} clients in {channels} channels, {publications} publications a second");
    let steps = if args.steps.is_empty() { Step::value_variants() } else { &args.steps };

    let mut runner = runner::Runner::start(args)?;
    let outcome = runner.run(steps);
    let log = runner.into_log();
    let failed = outcome.inspect_err(|_| eprintln!("The gateway printed:\n{log}"))?;
    if failed > 0 {
        check::print_log(&log);
    }
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}
