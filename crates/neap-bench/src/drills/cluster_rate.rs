//! The drill of `drain.cluster_rate`: several nodes drain at once, and keep one pace.

use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use super::check::{self, Check};
use crate::gateway::{Binary, Received, Subscribers};
use crate::redis_server::{Access, RedisServer};
use crate::sys;

/// No second may hold more than this many times the rate.
const MAX_PEAK: f64 = 1.2;
/// The nodes together must use this much of the rate.
const MIN_USE: f64 = 0.8;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many nodes drain
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(2..=32))]
    nodes: u32,
    /// How many connections each of them has
    #[arg(long, default_value_t = 2_000, value_parser = value_parser!(u32).range(1..))]
    connections: u32,
    /// The nodes' `drain.cluster_rate`. Each has the default `drain.rate` of 750
    #[arg(long, default_value_t = 1_000, value_parser = value_parser!(u32).range(10..=1_500))]
    rate: u32,
    /// Leave the setting out, to see the drill fail
    #[arg(long)]
    fault: bool,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    binary: Binary,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let Args { nodes, connections, rate, .. } = *args;
    println!(
        "{nodes} nodes with {connections} connections each, at {rate} notices a second together"
    );
    sys::allow_connections((nodes * connections) as usize)?;
    let redis = RedisServer::start_with(&args.access)?;
    // With the waits of 7 s, the deadline leaves a third more time than the rate needs.
    let settings = format!(
        "threads = 1
        clients.ping_interval = '1h'
        channels.default = {{ presence = false, join_leave = false }}
        drain = {{ announce = '0s', deadline = '{}s', cluster_rate = {} }}
        {}",
        (nodes * connections * 4 / 3 / rate).max(7) + 7,
        if args.fault { 0 } else { rate },
        redis.engine_settings()
    );
    let gateways = (0..nodes).map(|_| args.binary.start(&settings)).collect::<Result<Vec<_>>>()?;
    let mut listening = Vec::new();
    for gateway in &gateways {
        let subscribers = Subscribers::connect(gateway.listener, "news", connections as usize)?;
        listening.push(thread::spawn(|| subscribers.listen()));
    }
    gateways.iter().try_for_each(|gateway| sys::terminate(gateway.process.id()))?;
    let mut received = Vec::new();
    for listener in listening {
        received.extend(listener.join().expect("listening does not panic")?);
    }

    let log: Vec<_> = gateways.into_iter().map(|it| it.process.into_log()).collect();
    let failed = check::report(&checks(&received, rate.into())?, &log.join("\n"));
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}

fn checks(received: &[Received], rate: f64) -> Result<[Check; 3]> {
    let mut notices: Vec<SystemTime> = received.iter().filter_map(|it| it.notice).collect();
    notices.sort_unstable();
    let (first, last) = notices.first().zip(notices.last()).context("nobody got a notice")?;
    let (count, took) = (notices.len(), last.duration_since(*first)?);
    let in_second_from = |start: usize| {
        notices[start..].partition_point(|at| *at < notices[start] + Duration::from_secs(1))
    };
    let peak = (0..count).map(in_second_from).max().unwrap_or(0) as f64;
    let used = count as f64 / took.as_secs_f64() / rate;
    let check = |name, passed, finding| Check { name, passed, finding };
    Ok([
        check("notified", count == received.len(), format!("{count} of {}", received.len())),
        check(
            "peak",
            peak <= MAX_PEAK * rate,
            format!("{peak} in one second, {:.2} times the rate", peak / rate),
        ),
        check("pace", used >= MIN_USE, format!("{took:.1?} in all, {used:.2} times the rate")),
    ])
}
