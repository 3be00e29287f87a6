//! The upgrade drill: one node is replaced in place again and again, under a steady load.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;
use parking_lot::Mutex;
use serde_json::json;

use super::check::{self, Check};
use super::node::{API_KEY, Node, token};
use super::sdk::SdkClients;
use crate::gateway::{Api, Binary};
use crate::process::WAIT_LIMIT;
use crate::redis_server::{Access, RedisServer};
use crate::sys;
use crate::traffic::{
    Channels, Client, ClientRecord, IDLE_PREFIX, Publisher, Schedule, Stats, TaskThread, Totals,
    latency,
};

const CLIENTS_PER_CHANNEL: u32 = 10;
const ARRIVAL_SPACING: Duration = Duration::from_micros(300);
/// How many clients subscribe to their idle channels at the same time.
const ARRIVAL_GROUP: usize = 50;
/// The quiet time before, between and after the upgrades.
const QUIET: Duration = Duration::from_millis(700);
/// The last process may have this many times the memory of the first successor, since history and
/// idempotency keys grow meanwhile.
const MEMORY_LIMIT: f64 = 1.15;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many clients sign in, ten to a channel
    #[arg(long, default_value_t = 15_000, value_parser = value_parser!(u32).range(1..))]
    clients: u32,
    /// How many more do so through the official JavaScript SDK
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(..=100))]
    sdk_clients: u32,
    /// How many channels each of `--clients` subscribes to. All but one are idle until the end
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    subscriptions: u32,
    /// How many idle channels they share, or more if one client needs more
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    idle_channels: u32,
    /// Publications a second, to all channels together
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(1..=100_000))]
    publications: u32,
    /// How many times the node is replaced
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=1_000))]
    upgrades: u32,
    /// MiB of payloads in the history of other channels
    #[arg(long, value_name = "MIB", default_value_t = 64, value_parser = value_parser!(u32).range(..=128))]
    history: u32,
    /// The longest that a delivery may take
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = humantime::parse_duration)]
    max_pause: Duration,
    /// Use the Redis engine
    #[arg(long)]
    redis: bool,
    /// Restart the node once in place of an upgrade, to see the drill fail
    #[arg(long)]
    fault: bool,
    /// Start with this earlier gateway, which the first upgrade replaces
    #[arg(long, value_name = "PATH")]
    from: Option<PathBuf>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    binary: Binary,
}

impl Args {
    fn idle_per_client(&self) -> usize {
        self.subscriptions as usize - 1
    }

    /// The names of the idle channels that have subscribers.
    fn idle_channels(&self) -> Vec<Arc<str>> {
        let count = (self.idle_channels as usize)
            .clamp(self.idle_per_client(), self.idle_per_client() * self.clients as usize);
        (0..count).map(|number| format!("{IDLE_PREFIX}{number}").into()).collect()
    }
}

const SETTINGS: &str = "[channels.namespaces.room]
presence = true
join_leave = true
allow_subscribe_for_client = true
allow_presence_for_client = true
[channels.namespaces.idle]
allow_subscribe_for_client = true
[drain]
announce = '0s'";

struct Runner<'a> {
    args: &'a Args,
    node: Node,
    stats: Arc<Mutex<Stats>>,
    sdk: Option<SdkClients>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let Args { clients, sdk_clients, upgrades, history, .. } = *args;
    let everyone = clients + sdk_clients;
    println!("{everyone} clients and {history} MiB of history, upgraded {upgrades} times");
    sys::allow_connections(everyone as usize)?;
    let redis = args.redis.then(|| RedisServer::start_with(&args.access)).transpose()?;
    let engine = redis.as_ref().map(RedisServer::engine_settings).unwrap_or_default();
    // A client's personal channel counts too. 128 is the gateway's default.
    let limit = format!("clients.max_channels = {}", (args.subscriptions + 1).max(128));
    let mut node = Node::new("node".into(), &format!("{limit}\n{SETTINGS}\n{engine}"))?;
    node.start(args.from.as_deref().map(Binary::at).as_ref().unwrap_or(&args.binary))?;
    fill_history(&node, history)?;

    let channels =
        Channels { prefix: "room:".into(), count: clients.div_ceil(CLIENTS_PER_CHANNEL) };
    let records = (0..everyone).map(|index| ClientRecord::new((index % channels.count) as usize));
    let stats = Arc::new(Mutex::new(Stats::new(records.collect())));
    let (mut runner, runtime, origin) =
        (Runner { args, node, stats, sdk: None }, TaskThread::start()?, Instant::now());
    let checks = runner
        .connect_clients(&channels, &runtime, origin)
        .and_then(|()| runner.run_under_load(channels, origin));
    let log = runner.node.into_log();
    let failed = check::report(&checks.inspect_err(|_| eprintln!("{log}"))?, &log);
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}

/// Fills history with publications of 1 KiB, 512 to a channel.
fn fill_history(node: &Node, mebibytes: u32) -> Result<()> {
    let (api, data) = (Api::new(node.api(), API_KEY)?, "x".repeat(1022));
    let channels: Vec<_> = (0..2 * mebibytes).map(|number| format!("archive-{number}")).collect();
    (0..512).take_while(|_| mebibytes > 0).try_for_each(|_| api.broadcast(&channels, &data))
}

impl Runner<'_> {
    fn connect_clients(
        &mut self,
        channels: &Channels,
        runtime: &TaskThread,
        origin: Instant,
    ) -> Result<()> {
        let (clients, server) = (self.args.clients as usize, self.node.listener());
        let (idle, idle_each) = (self.args.idle_channels(), self.args.idle_per_client());
        let mut idle = idle.iter().cycle().cloned();
        for index in 0..clients {
            let (user, stats) = (format!("user-{index}"), Arc::clone(&self.stats));
            let (token, channel) =
                (token(&user)?, channels.name(stats.lock().records[index].channel));
            // One client in each channel counts joins and leaves.
            let wants_join_leave = index < channels.count as usize;
            let client = Client {
                index,
                server,
                channel,
                idle_channels: idle.by_ref().take(idle_each).collect(),
                user,
                token,
                wants_join_leave,
                stats,
                origin,
            };
            if idle_each == 0 {
                runtime.spawn(client.run_after(ARRIVAL_SPACING * index as u32));
                continue;
            }
            runtime.spawn(client.run_after(Duration::ZERO));
            if (index + 1).is_multiple_of(ARRIVAL_GROUP) || index + 1 == clients {
                self.wait_for_idle_subscriptions((index + 1) * idle_each)?;
            }
        }
        if self.args.sdk_clients > 0 {
            self.sdk =
                Some(SdkClients::start(server, channels, &self.stats.lock().records[clients..])?);
        }
        let are_in = self.wait_until(|stats| stats.records.iter().all(|it| it.is_subscribed))?;
        ensure!(are_in, "not all clients could subscribe: {:?}", self.stats.lock().close_causes);
        thread::sleep(QUIET);
        self.stats.lock().joins = 0;
        Ok(())
    }

    /// Waits for as long as the number of subscriptions keeps growing towards `wanted`.
    fn wait_for_idle_subscriptions(&mut self, wanted: usize) -> Result<()> {
        let count = |stats: &Stats| stats.records.iter().map(|it| it.idle_subscriptions).sum();
        let mut reached: usize = count(&self.stats.lock());
        while !self.wait_until(|stats| count(stats) == wanted)? {
            let stats = self.stats.lock();
            let before = std::mem::replace(&mut reached, count(&stats));
            ensure!(reached > before, "subscribing stopped at {reached}: {:?}", stats.close_causes);
        }
        Ok(())
    }

    fn run_under_load(&mut self, channels: Channels, origin: Instant) -> Result<Vec<Check>> {
        let mut descriptors = sys::descriptors(self.node.process()?.id())?;
        let publisher = Publisher::start(Schedule {
            apis: vec![format!("http://{}", self.node.api())],
            api_key: API_KEY.into(),
            channels,
            per_second: self.args.publications,
            skipped: None,
            origin,
        })?;
        let (mut memory, mut pauses) = (vec![self.resident()?], Vec::new());
        for upgrade in 0..self.args.upgrades {
            thread::sleep(QUIET);
            if self.args.fault && upgrade == 0 {
                self.node.kill();
                self.node.start(&self.args.binary)?;
            } else {
                self.node.upgrade(&self.args.binary)?;
            }
            thread::sleep(QUIET);
            if self.args.from.is_some() && upgrade == 0 {
                // Another version may hold another number of descriptors.
                descriptors = sys::descriptors(self.node.process()?.id())?;
            }
            memory.push(self.resident()?);
            pauses.push(std::mem::take(&mut self.stats.lock().slowest) / 1000);
        }
        let published = publisher.finish()?;
        self.wait_until(|stats| {
            stats.records.iter().all(|it| it.highest() >= published.last[it.channel])
        })?;
        thread::sleep(QUIET);
        let last_descriptors = sys::descriptors(self.node.process()?.id())?;
        let idle = (self.args.subscriptions > 1).then(|| self.check_idle_channels()).transpose()?;

        let stats = self.stats.lock();
        let Totals { due, lost, duplicated, reordered, .. } =
            Totals::of(&stats.records, &published);
        let disconnects: u64 =
            stats.records.iter().map(|it| it.subscriptions - u64::from(it.is_subscribed)).sum();
        let (first, last) = (memory[1], memory[memory.len() - 1]);
        check::note(
            "published",
            &format!("{} with {} retries", published.last.iter().sum::<usize>(), published.retries),
        );
        check::note("latency", &latency(&stats.live_latency));
        let check = |name, passed, finding| Check { name, passed, finding };
        let checks = [
            check(
                "connected",
                disconnects == 0,
                format!("{disconnects} disconnects {:?}", stats.close_causes),
            ),
            check("lost", lost == 0 && due > 0, format!("{lost} of {due} deliveries")),
            check("duplicated", duplicated == 0, duplicated.to_string()),
            check("reordered", reordered == 0, reordered.to_string()),
            check(
                "presence",
                stats.joins + stats.leaves == 0,
                format!("{} joins and {} leaves", stats.joins, stats.leaves),
            ),
            check(
                "pause",
                pauses.iter().all(|&millis| Duration::from_millis(millis) < self.args.max_pause),
                format!("the slowest delivery in each upgrade took {pauses:?} ms"),
            ),
            check(
                "files",
                last_descriptors <= descriptors,
                format!("{descriptors} descriptors, then {last_descriptors}"),
            ),
            check(
                "memory",
                last as f64 <= MEMORY_LIMIT * first as f64,
                format!("each process had {memory:?} MB"),
            ),
        ];
        Ok(checks.into_iter().chain(idle).collect())
    }

    /// Publishes once to each idle channel, to see that every subscription has survived.
    fn check_idle_channels(&mut self) -> Result<Check> {
        let api = Api::new(self.node.api(), API_KEY)?;
        for group in self.args.idle_channels().chunks(256) {
            let channels: Vec<&str> = group.iter().map(AsRef::as_ref).collect();
            let data = json!({ "number": 1, "due": 0 });
            api.call("broadcast", &json!({ "channels": channels, "data": data }))?;
        }
        let (clients, each) = (self.args.clients as usize, self.args.idle_per_client());
        let passed = self.wait_until(|stats| {
            stats.records[..clients].iter().all(|it| it.idle_deliveries == each)
        })?;
        let received: usize = self.stats.lock().records.iter().map(|it| it.idle_deliveries).sum();
        let finding = format!("{received} deliveries to {} idle subscriptions", clients * each);
        Ok(Check { name: "idle", passed, finding })
    }

    fn resident(&mut self) -> Result<u64> {
        Ok(sys::resident_bytes(self.node.process()?.id())? / 1_000_000)
    }

    fn wait_until(&mut self, is_done: impl Fn(&Stats) -> bool) -> Result<bool> {
        let deadline = Instant::now() + WAIT_LIMIT;
        loop {
            thread::sleep(Duration::from_millis(50));
            let mut stats = self.stats.lock();
            if let Some(sdk) = &mut self.sdk {
                sdk.update(&mut stats.records[self.args.clients as usize..])?;
            }
            if is_done(&stats) || Instant::now() > deadline {
                return Ok(is_done(&stats));
            }
        }
    }
}
