//! The drill of `shed`: after a rolling restart, the nodes are evened out and nobody loses a message.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;
use parking_lot::Mutex;

use super::balancer::Balancer;
use super::check::{self, Check};
use super::node::{API_KEY, Node, token};
use crate::gateway::Binary;
use crate::process::{WAIT_LIMIT, wait_for};
use crate::redis_server::RedisServer;
use crate::sys;
use crate::traffic::{
    Channels, Client, ClientRecord, MAX_DELAY, Publisher, Schedule, Stats, TaskThread, Totals,
};

const NODES: usize = 3;
const CLIENTS_PER_CHANNEL: u32 = 10;
const ARRIVAL_SPACING: Duration = Duration::from_micros(400);
/// How far from the mean a node may be in the end.
const MAX_DEVIATION: f64 = 0.1;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many clients sign in, ten to a channel
    #[arg(long, default_value_t = 9_000, value_parser = value_parser!(u32).range(100..))]
    clients: u32,
    /// Publications a second, to all channels together
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..=10_000))]
    publications: u32,
    /// How HAProxy chooses a node
    #[arg(long, default_value = "leastconn", value_parser = ["leastconn", "roundrobin"])]
    balance: String,
    /// How often `shed` is run on all nodes at once. With 0 the drill must fail
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(..=10))]
    passes: u32,
    #[command(flatten)]
    binary: Binary,
}

struct Runner<'a> {
    args: &'a Args,
    nodes: Vec<Node>,
    balancer: Balancer,
    stats: Arc<Mutex<Stats>>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    println!("{} clients on {NODES} nodes, balanced by {}", args.clients, args.balance);
    let redis = RedisServer::start()?;
    let settings = format!(
        "threads = 1
        channels.default.allow_subscribe_for_client = true
        drain = {{ announce = '0s', deadline = '2m' }}
        {}",
        redis.engine_settings()
    );
    let mut nodes = Vec::new();
    for number in 1..=NODES {
        nodes.push_mut(Node::new(format!("node{number}"), &settings)?).start(&args.binary)?;
    }

    let balancer = Balancer::start_with(&nodes, args.clients as usize, &args.balance)?;
    let records =
        (0..args.clients).map(|it| ClientRecord::new((it / CLIENTS_PER_CHANNEL) as usize));
    let stats = Arc::new(Mutex::new(Stats::new(records.collect())));

    let mut runner = Runner { args, nodes, balancer, stats };
    let checks = runner.run();
    let log: String = runner.nodes.into_iter().map(Node::into_log).collect();
    let failed = check::report(&checks.inspect_err(|_| check::print_log(&log))?, &log);
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}

impl Runner<'_> {
    fn run(&mut self) -> Result<[Check; 3]> {
        let channels = Channels {
            prefix: "room-".into(),
            count: self.args.clients.div_ceil(CLIENTS_PER_CHANNEL),
        };
        let (origin, client_thread) = (Instant::now(), TaskThread::start()?);
        self.connect_clients(&client_thread, &channels, origin)?;
        let publisher = Publisher::start(Schedule {
            apis: self.nodes.iter().map(|node| format!("http://{}", node.api())).collect(),
            api_key: API_KEY.into(),
            channels,
            per_second: self.args.publications,
            mixed: None,
            skipped: None,
            origin,
        })?;

        (0..NODES).try_for_each(|node| self.restart(node))?;
        let mut counts = self.settled_counts()?;
        check::note("restarted", &format!("{counts:?}"));
        for _ in 0..self.args.passes {
            let began = Instant::now();
            self.shed_all()?;
            counts = self.settled_counts()?;
            check::note("shed", &format!("{counts:?} after {:.1?}", began.elapsed()));
        }

        let published = publisher.finish()?;
        let has_all = |it: &ClientRecord| it.has_reached(published.last[it.channel]);
        wait_for(WAIT_LIMIT, || Ok(self.stats.lock().records.iter().all(has_all)))?;
        let Totals { due, lost, duplicated, reordered, unrecovered, .. } =
            Totals::of(&self.stats.lock().records, &published);
        let mean = f64::from(self.args.clients) / NODES as f64;
        let deviation =
            counts.iter().map(|&it| (f64::from(it) / mean - 1.0).abs()).fold(0.0, f64::max);
        let check = |name, passed, finding| Check { name, passed, finding };
        Ok([
            check(
                "balance",
                deviation <= MAX_DEVIATION,
                format!("every node is within {:.1}% of the mean", 100.0 * deviation),
            ),
            check(
                "lost",
                lost + unrecovered == 0 && due > 0,
                format!("{lost} of {due} deliveries, and {unrecovered} recoveries failed"),
            ),
            check(
                "order",
                duplicated + reordered == 0,
                format!("{duplicated} repeated, {reordered} reordered"),
            ),
        ])
    }

    fn connect_clients(
        &self,
        thread: &TaskThread,
        channels: &Channels,
        origin: Instant,
    ) -> Result<()> {
        for index in 0..self.args.clients as usize {
            let user = format!("user-{index}");
            let client = Client {
                index,
                server: self.balancer.address(),
                tls: None,
                channel: channels.name(index / CLIENTS_PER_CHANNEL as usize),
                idle_channels: Vec::new(),
                token: token(&user)?,
                user,
                wants_join_leave: false,
                stats: Arc::clone(&self.stats),
                origin,
            };
            thread.spawn(client.run_after(ARRIVAL_SPACING * index as u32));
        }
        self.settled_counts().map(drop)
    }

    /// The node stays down until its clients have found another, as during a slow start.
    fn restart(&mut self, node: usize) -> Result<()> {
        let process = self.nodes[node].process()?;
        sys::terminate(process.id())?;
        let exit = process.wait_until(Instant::now() + 4 * WAIT_LIMIT)?;
        ensure!(exit.is_some_and(|it| it.success()), "a node ended with {exit:?}");
        self.nodes[node].kill();
        self.settled_counts()?;
        self.nodes[node].start(&self.args.binary)?;
        let is_back = wait_for(WAIT_LIMIT, || Ok(self.balancer.backends()?[node].is_up))?;
        ensure!(is_back, "a node did not become ready again");
        Ok(())
    }

    fn shed_all(&self) -> Result<()> {
        let start = |node: &Node| {
            let mut command = self.args.binary.command(node.home())?;
            command.args(["shed", "--config", "neap.toml"]);
            Ok(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
        };
        for command in self.nodes.iter().map(start).collect::<Result<Vec<_>>>()? {
            let output = command.wait_with_output()?;
            ensure!(output.status.success(), "`shed` failed: {output:?}");
        }
        Ok(())
    }

    /// Each node's connections, once every client is subscribed.
    fn settled_counts(&self) -> Result<Vec<u32>> {
        let are_in = || Ok(self.stats.lock().records.iter().all(|it| it.is_subscribed));
        let limit = ARRIVAL_SPACING * self.args.clients + MAX_DELAY + WAIT_LIMIT;
        ensure!(
            wait_for(limit, are_in)?,
            "not all clients could subscribe: {:?}",
            self.stats.lock().close_causes
        );
        Ok(self.balancer.backends()?.iter().map(|it| it.connections).collect())
    }
}
