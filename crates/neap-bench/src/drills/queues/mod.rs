//! The drill of queues: numbered messages go both ways through two gateways, which are restarted,
//! upgraded and killed, and then the broker is killed too.

mod runner;
mod verdict;
mod writers;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

use super::check;
use crate::gateway::Binary;
use crate::queues::Systems;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    systems: Systems,
    /// What happens, in this order and with commas between [default: all]
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    steps: Vec<Step>,
    /// How many clients subscribe, each to one of eight channels
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(8..))]
    clients: u32,
    /// How many further clients publish, each one message after the other
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..=256))]
    writers: u32,
    /// Break promises on purpose, to see the drill fail
    #[arg(long = "fault", value_name = "FAULT", value_delimiter = ',')]
    faults: Vec<Fault>,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Step {
    /// Drain and restart each gateway in turn
    Restart,
    /// Upgrade each gateway in place
    Upgrade,
    /// Send SIGKILL to each gateway in turn, and start it again
    Kill,
    /// Send SIGKILL to the broker, and start it again
    Broker,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fault {
    /// Leave a number out of the queue of commands
    Gap,
    /// Put a number into that queue twice
    Repeat,
    /// Have a client's publication acknowledged that goes to no queue
    Unstored,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let steps = if args.steps.is_empty() { Step::value_variants() } else { &args.steps };
    let mut failed = 0;
    for &kind in args.systems.kinds()? {
        println!("{}", kind.name());
        let server = neap_queues::testing::start(kind);
        let mut runner = runner::Runner::start(args, &*server)?;
        let checks = runner.run(steps);
        let log = runner.into_log();
        failed += check::report(&checks.inspect_err(|_| check::print_log(&log))?, &log);
    }
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}
