//! Benchmarks and drills for neap, with their load generators and the servers that neap is
//! compared with. `docs/performance.md` describes the method.

mod drills;
mod echo;
mod gateway;
mod peers;
mod port;
mod process;
mod redis_server;
mod rows;
#[cfg(target_os = "linux")]
mod sys;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Benchmarks and drills for neap. All load goes to servers that it starts on loopback.
#[derive(Parser)]
enum Command {
    /// Measure neap beside its peers
    Bench(rows::Args),
    /// Check the gateway's promises under load
    Drill(drills::Args),
    /// Run one of the echo servers that the benchmarks measure
    Serve { peer: peers::Peer },
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Bench(args) => rows::run(&args),
        Command::Drill(args) => drills::run(args),
        Command::Serve { peer } => peer.serve(),
    }
}
