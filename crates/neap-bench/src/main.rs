//! Benchmarks and drills for neap, with their load generators and the servers that neap is
//! compared with. `docs/performance.md` describes the method.

mod certificate;
mod drills;
mod gateway;
mod generators;
mod load;
mod peers;
mod port;
mod process;
mod queues;
mod redis_cluster;
mod redis_server;
mod rows;
mod svg;
#[cfg(target_os = "linux")]
mod sys;
mod tls_echo;
mod traffic;

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Benchmarks and drills for neap. All but `load` start their own servers, on loopback.
#[derive(Parser)]
enum Command {
    /// Measure neap beside its peers
    Bench(rows::Args),
    /// Check the gateway's promises under load
    Drill(drills::Args),
    /// Subscribe and publish on a gateway of yours for a while, and report losses and latency
    Load(load::Args),
    /// Run one of the servers that the benchmarks measure
    Serve(peers::Args),
    /// Hold members of a room for the row `pages`
    #[command(hide = true)]
    Members(rows::members::Args),
    /// Hold clients for the scale drill
    #[command(hide = true)]
    Clients { drill: SocketAddr },
    /// A movable TLS server, or a client of it, for the check of other TLS libraries
    #[command(hide = true, subcommand)]
    TlsEcho(tls_echo::Role),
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
        Command::Load(args) => load::run(args),
        Command::Serve(args) => peers::serve(&args),
        Command::TlsEcho(role) => tls_echo::run(role),
        Command::Members(args) => rows::members::run(&args),
        Command::Clients { drill } => drills::scale::hold_clients(drill),
    }
}
