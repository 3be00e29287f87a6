//! The benchmarks. A new row is a function, and a variant of [`Row`].

mod broadcast;
mod chart;
mod chat;
mod cluster;
mod commands;
mod compare;
mod echo;
mod growth;
mod http;
mod idle;
mod latency;
mod logins;
mod outage;
mod push;
mod queues;
mod realistic;
mod redis;
mod released;
mod report;
mod scale;
mod tasks;
mod threads;
mod tls;
mod transports;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;

pub(crate) use self::chat::members;
use self::compare::Bench;
use crate::gateway::Binary;
use crate::queues::Systems;
use crate::{svg, sys};

/// The most connections that a row opens.
const CONNECTIONS: usize = 15_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The rows to run [default: all but `queues`]
    rows: Vec<Row>,
    /// How many times each server is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(5..))]
    repeats: u16,
    /// One short, small run, to show that a row works; its figures mean nothing
    #[arg(long, conflicts_with = "repeats")]
    quick: bool,
    /// Where to draw the results
    #[arg(long, value_name = "PATH", default_value = "target/bench.svg")]
    svg: PathBuf,
    /// The largest Redis Cluster that the row `cluster` measures
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u16).range(3..=32))]
    masters: u16,
    /// The gateway that the row `released` compares with; `cargo xtask bench` builds it
    #[arg(long, value_name = "PATH")]
    released: Option<PathBuf>,
    #[command(flatten)]
    binary: Binary,
    #[command(flatten)]
    systems: Systems,
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    /// Framed echo: CPU time at 1 and 16 in flight and at 64 KiB, and latency at half load
    Echo,
    /// WebSocket echo at 16 in flight
    Websocket,
    /// HTTP requests: axum on neap beside axum on tokio, and the HTTP stage beside hyper
    Http,
    /// Tasks handed to a loop from another thread
    Tasks,
    /// Deliveries to 2,000 subscribers, one at a time and in bursts
    FanOut,
    /// API publishes to 10,000 personal channels, in memory and through Redis
    Publish,
    /// A client's publish, and a recovery of 100 publications
    Commands,
    /// The time from an API publish to its delivery, at half of Centrifugo's capacity
    Latency,
    /// CPU time per login at the gateway
    Logins,
    /// Resident bytes per idle TCP connection
    Idle,
    /// Resident bytes per idle client of the gateway
    Clients,
    /// Idle connections, logins and fan-out over movable TLS, beside rustls
    Tls,
    /// Idle clients on SSE and on HTTP streams, and fan-out over SSE, beside WebSocket
    Streams,
    /// Deliveries of 2 KiB of JSON to 2,000 subscribers, with compression and without
    Compression,
    /// Echo with more connections, more timers and more loops
    Growth,
    /// The latency of connections beside one that floods
    Flood,
    /// The gateway's CPU time per member, channel and recovered publication, at two sizes
    Scale,
    /// Resident bytes per idle connection that watches 200 contacts, beside one without status
    Watching,
    /// CPU time per delivered change of status, at 10,000 watchers and at 1,000
    Changes,
    /// CPU time per member in a page of presence, at up to 100,000 members and at 1,000
    Pages,
    /// CPU time per login, with 1,000,000 revoked tokens and with 100,000
    Revoked,
    /// Publications a second through one node into Redis, beside redis-benchmark
    Redis,
    /// Publications a second into an embedded gateway, from two threads and from one
    Threads,
    /// The busiest master's CPU time per publication, in Redis Clusters and a lone Redis
    Cluster,
    /// Publishing through Redis, fan-out and idle connections, beside the released gateway
    Released,
    /// The gateway's memory while clients publish for a minute to a queue that never answers
    Outage,
    /// Consuming from each queue and acknowledged writes to it, beside its bare client
    Queues,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (bench, binary) = (&Bench::new(args.repeats.into(), args.quick)?, &args.binary);
    sys::allow_connections(bench.size(CONNECTIONS))?;
    let (_queues, others) = Row::value_variants().split_last().expect("there are rows");
    let rows = if args.rows.is_empty() { others } else { &args.rows };
    rows.iter().try_for_each(|row| match row {
        Row::Echo => echo::framed(bench),
        Row::Websocket => echo::websocket(bench),
        Row::Http => http::run(bench),
        Row::Tasks => tasks::run(bench),
        Row::FanOut => push::fan_out(bench, binary),
        Row::Publish => push::personal(bench, binary),
        Row::Idle => idle::tcp(bench),
        Row::Clients => idle::gateways(bench, binary),
        Row::Commands => commands::run(bench, binary),
        Row::Latency => latency::run(bench, binary),
        Row::Logins => logins::run(bench, binary),
        Row::Tls => tls::run(bench, binary),
        Row::Streams => transports::streams(bench, binary),
        Row::Compression => transports::compression(bench, binary),
        Row::Growth => growth::run(bench),
        Row::Flood => echo::flood(bench),
        Row::Scale => scale::run(bench, binary),
        Row::Watching => chat::watching::run(bench, binary),
        Row::Changes => chat::changes::run(bench, binary),
        Row::Pages => chat::pages::run(bench, binary),
        Row::Revoked => chat::revoked::run(bench, binary),
        Row::Redis => redis::run(bench, binary),
        Row::Threads => threads::run(bench),
        Row::Cluster => cluster::run(bench, binary, args.masters.into()),
        Row::Outage => outage::run(bench, binary),
        Row::Queues => queues::run(bench, binary, args.systems.kinds()?),
        Row::Released => {
            let path = args.released.as_ref().context("the row `released` needs --released")?;
            released::run(bench, binary, &Binary::at(path))
        }
    })?;
    svg::save(&args.svg, &chart::draw(&bench.tables.borrow()))
}
