//! The drill of services: the axum and tonic examples are replaced under load. For comparison, so
//! is the same axum service under `axum::serve`.

mod client;

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, value_parser};
use tempfile::TempDir;

use self::client::{INTERVAL, Protocol, Tally};
use super::check::{self, Check};
use crate::process::{Process, WAIT_LIMIT, wait_for};
use crate::sys;

/// The examples have the default rate, and no second may hold more than 1.2 times that.
const MAX_PEAK: usize = 900;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to restart, with commas between
    #[arg(long, value_delimiter = ',', default_value = "axum,tonic,axum-serve")]
    servers: Vec<Server>,
    /// How many connections there are. Each sends a request a second
    #[arg(long, default_value_t = 5_000, value_parser = value_parser!(u32).range(1..=9_000))]
    connections: u32,
    /// Kill the old process before the new one starts, to see the drill fail
    #[arg(long)]
    fault: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Server {
    Axum,
    Tonic,
    /// axum on tokio, with its own graceful shutdown and `SO_REUSEPORT`. It is not judged
    AxumServe,
}

impl Server {
    fn start(self, address: SocketAddr, home: &TempDir) -> Result<(Process, SocketAddr)> {
        let (program, options): (_, &[_]) = match self {
            Self::Axum => ("neap-bench-axum", &[]),
            Self::Tonic => ("neap-bench-tonic", &[]),
            Self::AxumServe => ("neap-bench", &["serve", "tokio", "axum", "--address"]),
        };
        let mut command = Command::new(std::env::current_exe()?.with_file_name(program));
        command.args(options).arg(address.to_string()).current_dir(home);
        let mut process = Process::spawn(command)?;
        process.logged_address(&["listening"]).map(|address| (process, address))
    }
}

pub(super) fn run(args: &Args) -> Result<()> {
    sys::allow_connections(2 * args.connections as usize)?;
    let mut failed = 0;
    for &server in &args.servers {
        let name = server.to_possible_value().context("no value is hidden")?;
        println!("{}, under {} connections", name.get_name(), args.connections);
        let (checks, log) = restart(server, args)?;
        if server == Server::AxumServe {
            checks.iter().for_each(|it| check::note(it.name, &it.finding));
        } else {
            failed += check::report(&checks, &log);
        }
    }
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}

fn restart(server: Server, args: &Args) -> Result<(Vec<Check>, String)> {
    let (home, count) = (TempDir::new()?, args.connections as usize);
    let (mut old, address) = server.start(([127, 0, 0, 1], 0).into(), &home)?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let protocol = if server == Server::Tonic { Protocol::Grpc } else { Protocol::Http1 };
    let tally = Arc::new(parking_lot::Mutex::new(Tally::default()));
    (0..count)
        .for_each(|index| _ = runtime.spawn(client::run(protocol, address, index, tally.clone())));
    let is_warm = wait_for(WAIT_LIMIT, || Ok(tally.lock().answered >= 2 * count))?;
    ensure!(is_warm, "the clients get no answers: {:?}", tally.lock().failures);

    let start = Instant::now();
    if args.fault {
        old.kill();
    }
    let _new = server.start(address, &home)?;
    if server == Server::AxumServe && !args.fault {
        sys::terminate(old.id())?;
    }
    let (exit, took) = (old.wait_until(start + WAIT_LIMIT)?, start.elapsed());
    wait_for(5 * INTERVAL, || Ok(tally.lock().reconnects.len() >= count))?;
    drop(runtime);

    let Tally { answered, failures, reconnects } = &*tally.lock();
    let (failed, peak) = (failures.values().sum::<usize>(), busiest_second(reconnects));
    let check = |name, passed, finding| Check { name, passed, finding };
    let checks = vec![
        check(
            "requests",
            failed == 0,
            format!("{failed} of {} failed {failures:?}", answered + failed),
        ),
        check(
            "moved",
            reconnects.len() == count,
            format!("{} of {count} reconnected", reconnects.len()),
        ),
        check("pace", peak <= MAX_PEAK, format!("{peak} reconnects in the busiest second")),
        check(
            "exit",
            exit.is_some_and(|it| it.success()),
            format!("the old process took {took:.1?}"),
        ),
    ];
    Ok((checks, old.into_log()))
}

/// `times` are in order.
fn busiest_second(times: &[Instant]) -> usize {
    let from = |first: usize| {
        times[first..].partition_point(|at| *at < times[first] + Duration::from_secs(1))
    };
    (0..times.len()).map(from).max().unwrap_or(0)
}
