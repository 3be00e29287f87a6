//! Starts the servers and the clients, restarts the nodes, and records what happens.

use std::process::ExitStatus;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::{Args, Fault, Mode};
use crate::drills::balancer::{Backend, Balancer};
use crate::drills::node::{API_KEY, Node, token};
use crate::drills::sdk::{SdkClients, Seen};
use crate::gateway::Binary;
use crate::process::WAIT_LIMIT;
use crate::redis_server::RedisServer;
use crate::sys;
use crate::traffic::{
    Client, ClientRecord, MAX_DELAY, MixedFeed, Published, Publisher, Schedule, Stats, TaskThread,
};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// The time between two clients' first connections.
const ARRIVAL_SPACING: Duration = Duration::from_micros(400);
/// The quiet time before, between and after the restarts.
const QUIET: Duration = Duration::from_secs(1);

/// The results of one mode's run.
pub(super) struct Run {
    pub(super) mode: Mode,
    /// Its records are those of the clients, the SDK's clients and the observers, in that order.
    pub(super) stats: Stats,
    pub(super) sdk: Option<Seen>,
    pub(super) published: Published,
    pub(super) samples: Vec<Sample>,
    pub(super) restarts: Vec<Restart>,
    pub(super) log: String,
}

pub(super) struct Sample {
    pub(super) time: Instant,
    pub(super) backends: Vec<Backend>,
}

pub(super) struct Restart {
    pub(super) signalled: Instant,
    pub(super) started: Instant,
    /// `None` if it was killed, on purpose or for overrunning its deadline.
    pub(super) exit: Option<ExitStatus>,
}

struct Runner<'a> {
    args: &'a Args,
    mode: Mode,
    origin: Instant,
    stats: Arc<Mutex<Stats>>,
    samples: Vec<Sample>,
    sdk: Option<SdkClients>,
    balancer: Balancer,
    nodes: Vec<Node>,
    /// A further node, which never restarts, so that its observers miss no join or leave.
    observer_node: Option<Node>,
}

pub(super) fn run(args: &Args, mode: Mode) -> Result<Run> {
    let redis = mode.has_redis().then(|| RedisServer::start_with(&args.access)).transpose()?;
    let mut runner = Runner::new(args, mode, redis.as_ref())?;
    let clients = TaskThread::start()?;
    let outcome = runner.connect_clients(&clients).and_then(|()| runner.run_under_load());
    let stats = runner.stats.lock().clone();
    drop(clients);
    let sdk = runner.sdk.map(SdkClients::finish);

    let log: String =
        runner.nodes.into_iter().chain(runner.observer_node).map(Node::into_log).collect();
    let (published, restarts) = outcome.inspect_err(|_| {
        eprintln!("Connections ended with {:?}. The gateway printed:\n{log}", stats.close_causes);
    })?;
    Ok(Run { mode, stats, sdk, published, samples: runner.samples, restarts, log })
}

/// Long enough for one node to drain every client without going faster than `--rate`.
fn drain_deadline(args: &Args) -> Duration {
    Duration::from_secs(args.members() as u64 / u64::from(args.rate) + 20)
}

/// How many publications each channel keeps.
fn history(args: &Args) -> u64 {
    let mixed_rate = if args.mix.is_on() { MixedFeed::PER_SECOND } else { 0 };
    let busiest = args.publications.div_ceil(args.channels).max(mixed_rate);
    // A lone node's clients can be away for the drain, the downtime and the longest backoff.
    let missed = (drain_deadline(args) + MAX_DELAY).as_secs() * u64::from(busiest);
    if args.fault == Some(Fault::History) { 1 } else { missed.max(1000) }
}

fn settings(args: &Args, mode: Mode, redis: Option<&RedisServer>) -> String {
    let rate = if mode == Mode::Unpaced { 0 } else { args.rate };
    let (deadline, history) = (drain_deadline(args).as_secs(), history(args));
    let engine = redis.map(RedisServer::engine_settings).unwrap_or_default();
    let (for_clients, for_channels) = (args.mix.client_settings(), args.mix.channel_settings());
    format!(
        "threads = 1
        [clients]
        personal_channel = false
        {for_clients}
        [channels.default]
        {for_channels}
        history_size = {history}
        presence = true
        join_leave = true
        allow_subscribe_for_client = true
        allow_presence_for_client = true
        [drain]
        announce = '4s'
        rate = {rate}
        deadline = '{deadline}s'
        {engine}"
    )
}

impl<'a> Runner<'a> {
    fn new(args: &'a Args, mode: Mode, redis: Option<&RedisServer>) -> Result<Self> {
        let (members, channels) = (args.members(), args.channels as usize);
        let all_channels = channels + usize::from(args.mix.is_on());
        sys::allow_connections(members + all_channels)?;
        let settings = settings(args, mode, redis);
        let earlier = args.from.as_deref().map(Binary::at);
        let start = |name| -> Result<Node> {
            let mut node = match mode.is_centrifugo() {
                true => Node::centrifugo(name, history(args), redis)?,
                false => Node::new(name, &settings)?,
            };
            node.start(earlier.as_ref().unwrap_or(&args.binary))?;
            Ok(node)
        };
        let count = if mode.is_cluster() { 3 } else { 1 };
        let nodes = (1..=count).map(|number| start(format!("node{number}")));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        let observer_node = mode.is_cluster().then(|| start("observer".into())).transpose()?;

        let observers = if observer_node.is_some() { all_channels } else { 0 };
        let records = (0..args.clients as usize)
            .map(|index| ClientRecord::new(index % channels))
            .chain(args.mix.records(channels))
            .chain((0..observers).map(ClientRecord::new));
        Ok(Self {
            args,
            mode,
            origin: Instant::now(),
            stats: Arc::new(Mutex::new(Stats::new(records.collect()))),
            samples: Vec::new(),
            sdk: None,
            // A client without WebSocket has a second connection for its posts.
            balancer: Balancer::start(&nodes, members + args.mix.count as usize)?,
            nodes,
            observer_node,
        })
    }

    /// Subscribes everyone, the observers first.
    fn connect_clients(&mut self, runtime: &TaskThread) -> Result<()> {
        let (clients, members) = (self.args.clients as usize, self.args.members());
        let (stats, origin) = (Arc::clone(&self.stats), self.origin);
        let channels = self.args.channels();
        let spawn = |index: usize, server, delay| -> Result<()> {
            let user = format!("user-{index}");
            let (token, stats) = (token(&user)?, Arc::clone(&stats));
            let channel = channels.name(stats.lock().records[index].channel);
            let wants_join_leave = index >= members;
            let client = Client {
                index,
                server,
                tls: None,
                channel,
                idle_channels: Vec::new(),
                user,
                token,
                wants_join_leave,
                stats,
                origin,
            };
            runtime.spawn(client.run_after(delay));
            Ok(())
        };

        let everyone = stats.lock().records.len();
        if let Some(observer_node) = &self.observer_node {
            (members..everyone)
                .try_for_each(|it| spawn(it, observer_node.listener(), Duration::ZERO))?;
        }
        let is_ready =
            self.wait_until(WAIT_LIMIT, |runner| Ok(runner.is_up() && runner.is_settled(members)))?;
        ensure!(is_ready, "the nodes did not become ready");

        let front = self.balancer.address();
        (0..clients).try_for_each(|index| spawn(index, front, ARRIVAL_SPACING * index as u32))?;
        if self.args.mix.is_on() {
            let mixed = channels.name(channels.count as usize);
            // A drain does not promise that posts arrive, so these clients only subscribe.
            self.sdk = Some(self.args.mix.start(front, &mixed, false)?);
        }
        self.wait_until(ARRIVAL_SPACING * self.args.clients + WAIT_LIMIT, |runner| {
            Ok(runner.is_settled(0))
        })?;
        let absent = stats.lock().records.iter().filter(|record| !record.is_subscribed).count();
        ensure!(absent == 0, "{absent} clients could not subscribe");

        // This also shows that the observers would see what the restarts must not cause.
        if self.observer_node.is_some() {
            let is_seen =
                self.wait_until(WAIT_LIMIT, |_| Ok(stats.lock().joins >= members as u64))?;
            ensure!(is_seen, "the observers did not see every client join");
            stats.lock().joins -= members as u64;
        }
        Ok(())
    }

    fn run_under_load(&mut self) -> Result<(Published, Vec<Restart>)> {
        let spoiled = (self.args.fault == Some(Fault::Content)).then_some(2);
        let publisher = Publisher::start(Schedule {
            apis: self.nodes.iter().map(|node| format!("http://{}", node.api())).collect(),
            api_key: API_KEY.into(),
            channels: self.args.channels(),
            per_second: self.args.publications,
            mixed: self.args.mix.is_on().then_some(MixedFeed { spoiled }),
            skipped: (self.args.fault == Some(Fault::Gap)).then_some(2),
            origin: self.origin,
        })?;
        self.samples.clear();
        self.wait_until(QUIET, |_| Ok(false))?;
        let restarts = (0..self.nodes.len()).map(|node| self.restart(node));
        let restarts = restarts.collect::<Result<_>>()?;
        if let Some(sdk) = &mut self.sdk {
            sdk.mark(self.stats.lock().highest_in(self.args.channels as usize));
        }
        self.wait_until(WAIT_LIMIT, |runner| Ok(runner.sdk.iter().all(SdkClients::have_resumed)))?;
        let published = publisher.finish()?;

        // What has not come by then counts as lost.
        self.wait_until(WAIT_LIMIT, |runner| {
            let has_all =
                |it: &ClientRecord| it.has_given_up || it.has_reached(published.last[it.channel]);
            Ok(runner.stats.lock().records.iter().all(has_all))
        })?;
        Ok((published, restarts))
    }

    /// Returns when the node is back in the balancer and its clients have subscribed again.
    fn restart(&mut self, node: usize) -> Result<Restart> {
        let (signalled, mut exit) = (Instant::now(), None);
        if self.mode != Mode::Kill {
            sys::terminate(self.nodes[node].process()?.id())?;
            self.wait_until(drain_deadline(self.args), |runner| {
                exit = runner.nodes[node].process()?.wait_until(Instant::now())?;
                Ok(exit.is_some())
            })?;
        }
        self.nodes[node].kill();
        // Otherwise the balancer's view of the old process could pass for the new one's readiness.
        self.wait_until(WAIT_LIMIT, |runner| Ok(!runner.is_up()))?;
        self.nodes[node].start(&self.args.binary)?;
        let started = Instant::now();

        let is_back = self.wait_until(WAIT_LIMIT, |runner| Ok(runner.is_up()))?;
        ensure!(is_back, "node {} did not become ready again", node + 1);
        // Clients that stay away fail a check later.
        self.wait_until(MAX_DELAY + WAIT_LIMIT, |runner| Ok(runner.is_settled(0)))?;
        self.wait_until(QUIET, |_| Ok(false))?;
        Ok(Restart { signalled, started, exit })
    }

    fn is_up(&self) -> bool {
        self.samples.last().is_some_and(|sample| sample.backends.iter().all(|it| it.is_up))
    }

    /// Whether no client from number `first` on is still trying to subscribe.
    fn is_settled(&self, first: usize) -> bool {
        self.stats.lock().records[first..].iter().all(|it| it.is_subscribed || it.has_given_up)
    }

    /// Takes samples until `is_done`, for `limit` at most. Returns whether it is done.
    fn wait_until(
        &mut self,
        limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        let deadline = Instant::now() + limit;
        loop {
            let backends = self.balancer.backends().context("HAProxy gave no statistics")?;
            self.samples.push(Sample { time: Instant::now(), backends });
            if let Some(sdk) = &mut self.sdk {
                sdk.update(&self.stats, self.args.clients as usize)?;
            }
            let is_done = is_done(self)?;
            if is_done || Instant::now() >= deadline {
                return Ok(is_done);
            }
            thread::sleep(SAMPLE_INTERVAL);
        }
    }
}
