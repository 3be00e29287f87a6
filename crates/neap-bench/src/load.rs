//! A bounded load on a gateway that is running already.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::gateway::{DEV_SECRET, token};
use crate::sys;
use crate::traffic::{
    Channels, Client, ClientRecord, Publisher, Schedule, Stats, TaskThread, Totals, latency,
};

/// How long a client or a message may be late before it counts as missing.
const LATE_LIMIT: Duration = Duration::from_secs(10);

/// The defaults fit `neap-gateway serve --dev`.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A WebSocket listener without TLS
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8000")]
    listener: String,
    /// The API
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:9000")]
    api: String,
    /// The gateway's `api.key`
    #[arg(long, env = "NEAP_API__KEY", hide_env_values = true, default_value = DEV_SECRET)]
    api_key: String,
    /// Its `auth.hmac_secret`, to sign the clients' tokens
    #[arg(long, env = "NEAP_AUTH__HMAC_SECRET", hide_env_values = true, default_value = DEV_SECRET)]
    secret: String,
    /// A namespace to which any client may subscribe [default: none]
    #[arg(long)]
    namespace: Option<String>,
    /// How many clients subscribe, each to one channel
    #[arg(long, default_value_t = 1_000, value_parser = value_parser!(u32).range(1..))]
    clients: u32,
    /// How many of them connect in a second
    #[arg(long, default_value_t = 1_000, value_parser = value_parser!(u32).range(1..))]
    connect_rate: u32,
    /// How many channels they are spread over
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=10_000))]
    channels: u32,
    /// Publications a second, to all channels together
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=100_000))]
    publications: u32,
    /// How long to publish
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

pub(crate) fn run(args: Args) -> Result<()> {
    sys::allow_connections((args.clients + args.channels) as usize)?;
    let found = args.listener.to_socket_addrs().ok().and_then(|mut all| all.next());
    let server = found.with_context(|| format!("--listener: cannot find {}", args.listener))?;
    // Names of its own keep a run clear of the last one's history and idempotency keys.
    let namespace = args.namespace.as_ref().map(|name| format!("{name}:")).unwrap_or_default();
    let prefix = format!("{namespace}load-{:08x}-", fastrand::u32(..));
    let (channels, origin) = (Channels { prefix, count: args.channels }, Instant::now());

    let clients = TaskThread::start()?;
    let stats = connect_clients(&args, server, &channels, origin, &clients)?;
    let publisher = Publisher::start(Schedule {
        apis: vec![args.api.trim_end_matches('/').into()],
        api_key: args.api_key,
        channels,
        per_second: args.publications,
        mixed: None,
        skipped: None,
        origin,
    })?;
    let (start, millis) = (Instant::now(), |time: Duration| time.as_millis() as u64);
    show_progress("publishing", millis(args.duration), args.duration, || millis(start.elapsed()));
    let published = publisher.finish()?;
    let totals = || Totals::of(&stats.lock().records, &published);
    let due = totals().due;
    show_progress("receiving", due, LATE_LIMIT, || due - totals().lost);

    let Totals { lost, duplicated, reordered, recovered, unrecovered, .. } = totals();
    let (stats, count) = (stats.lock(), published.last.iter().sum::<usize>());
    let rate = count as f64 / published.duration.as_secs_f64();
    println!("published   {count}, {rate:.0} a second, with {} retries", published.retries);
    println!("deliveries  {due}: {lost} lost, {duplicated} duplicated, {reordered} reordered");
    println!("reconnects  {recovered} recovered, {unrecovered} not");
    println!("latency     {}", latency(&(stats.live_latency.clone() + &stats.recovered_latency)));
    ensure!(lost + duplicated + reordered == 0, "not every message came once and in order");
    Ok(())
}

fn connect_clients(
    args: &Args,
    server: SocketAddr,
    channels: &Channels,
    origin: Instant,
    runtime: &TaskThread,
) -> Result<Arc<Mutex<Stats>>> {
    let channel_of = |index| (index % args.channels) as usize;
    let records = (0..args.clients).map(channel_of).map(ClientRecord::new).collect();
    let stats = Arc::new(Mutex::new(Stats::new(records)));
    let spacing = Duration::from_secs(1) / args.connect_rate;
    for index in 0..args.clients {
        let user = format!("load-{index}");
        let client = Client {
            index: index as usize,
            server,
            tls: None,
            channel: channels.name(channel_of(index)),
            idle_channels: Vec::new(),
            token: token(&args.secret, &user)?,
            user,
            wants_join_leave: false,
            stats: Arc::clone(&stats),
            origin,
        };
        runtime.spawn(client.run_after(spacing * index));
    }
    let count = |holds: fn(&&ClientRecord) -> bool| {
        stats.lock().records.iter().filter(holds).count() as u64
    };
    let limit = spacing * args.clients + LATE_LIMIT;
    show_progress("connecting", args.clients.into(), limit, || {
        count(|it| it.is_subscribed || it.has_given_up)
    });
    let absent = count(|it| !it.is_subscribed);
    ensure!(absent == 0, "{absent} clients could not subscribe: {:?}", stats.lock().close_causes);
    Ok(stats)
}

/// Shows a bar until `done` has reached `total`, for `limit` at most.
fn show_progress(step: &'static str, total: u64, limit: Duration, done: impl Fn() -> u64) {
    let style = ProgressStyle::with_template("{prefix:11.bold} {wide_bar:.cyan/dim} {percent:>3}%");
    let bar = ProgressBar::new(total).with_prefix(step);
    bar.set_style(style.expect("the template is valid"));
    while bar.position() < total && bar.elapsed() < limit {
        thread::sleep(Duration::from_millis(100));
        bar.set_position(done());
    }
    bar.finish_and_clear();
}
