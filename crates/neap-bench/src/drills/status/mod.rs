//! The status drill: three nodes on Redis are restarted and killed, and the backend must still get
//! the right events for users, rooms and confirmations, each of them once.

mod confirmations;
mod population;
mod runner;
mod user;
mod verdict;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

use super::check;
use crate::gateway::Binary;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What happens, in this order and with commas between [default: all]
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    steps: Vec<Step>,
    /// How many users connect, each to a room of one, two or four
    #[arg(long, default_value_t = 9_000, value_parser = value_parser!(u32).range(48..))]
    users: u32,
    /// The gateway's `status.offline_after`
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = humantime::parse_duration)]
    offline_after: Duration,
    /// The rooms' `vacated_after`
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    vacated_after: Duration,
    /// The gateway's `status.confirm_within`
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    confirm_within: Duration,
    /// Break promises on purpose, to see the drill fail
    #[arg(long = "fault", value_name = "FAULT", value_delimiter = ',')]
    faults: Vec<Fault>,
    #[command(flatten)]
    binary: Binary,
}

impl Args {
    fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Step {
    /// Publish with `confirm` to clients that answer, and to clients that have gone silent
    Confirm,
    /// Drain and restart each node in turn
    Restart,
    /// Send SIGKILL to a node with pending confirmations; a third of its users do not return
    Kill,
}

impl Step {
    fn name(self) -> String {
        self.to_possible_value().expect("no step is hidden").get_name().into()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fault {
    /// In `restart`, one user returns only after they have gone offline
    Late,
    /// In `kill`, a user who should stay away returns
    Return,
    /// In `confirm` and `kill`, the clients that should be silent answer, and the others do not
    Pong,
    /// The backend keeps each event twice
    Repeat,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let steps = if args.steps.is_empty() { Step::value_variants() } else { &args.steps };
    let mut runner = runner::Runner::start(args)?;
    let outcome = runner.run(steps);
    let log = runner.into_log();
    let failed = outcome.inspect_err(|_| check::print_log(&log))?;
    if failed > 0 {
        check::print_log(&log);
    }
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}
