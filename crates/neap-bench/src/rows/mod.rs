//! The benchmarks. A new row is a module with a `run` function, and a variant of [`Row`].

mod compare;
mod echo;
mod idle;
mod redis;
mod scale;

use anyhow::Result;
use clap::ValueEnum;

use self::compare::Bench;
use crate::gateway::Binary;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The rows to run [default: all]
    rows: Vec<Row>,
    /// How many times each server is measured
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(5..))]
    repeats: u16,
    /// One short, small run, to show that a row works; its figures mean nothing
    #[arg(long, conflicts_with = "repeats")]
    quick: bool,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    /// CPU time per echoed message, at 1 and 16 in flight
    Echo,
    /// Resident bytes per idle TCP connection
    Idle,
    /// The gateway's CPU time per member, channel and recovered publication, at two sizes
    Scale,
    /// Publications a second through one node into Redis, beside redis-benchmark
    Redis,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let bench = Bench::new(args.repeats.into(), args.quick)?;
    let rows = if args.rows.is_empty() { Row::value_variants() } else { &args.rows };
    rows.iter().try_for_each(|row| match row {
        Row::Echo => echo::run(&bench),
        Row::Idle => idle::run(&bench),
        Row::Redis => redis::run(&bench, &args.binary),
        Row::Scale => scale::run(&bench, &args.binary),
    })
}
