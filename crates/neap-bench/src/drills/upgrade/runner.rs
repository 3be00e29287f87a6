//! Starts the node and the clients, upgrades the node, and records what happens.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::json;

use super::Args;
use crate::certificate::Certificate;
use crate::drills::node::{API_KEY, Node, token};
use crate::drills::sdk::{SdkClients, Seen};
use crate::gateway::{Api, Binary};
use crate::process::{WAIT_LIMIT, wait_for};
use crate::redis_server::RedisServer;
use crate::sys;
use crate::traffic::{
    Client, ClientRecord, MixedFeed, Published, Publisher, Schedule, Stats, TaskThread,
};

const ARRIVAL_SPACING: Duration = Duration::from_micros(300);
const TLS_ARRIVAL_SPACING: Duration = Duration::from_micros(1_500);
/// How many clients subscribe to their idle channels at the same time.
const ARRIVAL_GROUP: usize = 50;
/// The quiet time before, between and after the upgrades.
const QUIET: Duration = Duration::from_millis(700);

pub(super) struct Run {
    /// Its records are those of the clients, the SDK's clients and their observer, in that order.
    pub(super) stats: Stats,
    pub(super) sdk: Option<Seen>,
    pub(super) published: Published,
    /// The slowest delivery in each upgrade, in milliseconds.
    pub(super) pauses: Vec<u64>,
    /// Each process's resident memory, in MB.
    pub(super) memory: Vec<u64>,
    /// The node's descriptors before the upgrades and after them, without the SDK's connections.
    pub(super) descriptors: [usize; 2],
    pub(super) log: String,
}

struct Runner<'a> {
    args: &'a Args,
    origin: Instant,
    node: Node,
    certificate: Option<Certificate>,
    stats: Arc<Mutex<Stats>>,
    sdk: Option<SdkClients>,
}

pub(super) fn run(args: &Args) -> Result<Run> {
    // A client without WebSocket has a second connection for its posts.
    sys::allow_connections((args.clients + 2 * args.mix.count) as usize)?;
    let redis = args.redis.then(|| RedisServer::start_with(&args.access)).transpose()?;
    let certificate = args.tls.then(Certificate::new).transpose()?;
    let tls = certificate.as_ref().map(|it| it.setting(true)).unwrap_or_default();
    let mut node = Node::with_listener("node".into(), &settings(args, redis.as_ref()), &tls)?;
    node.start(args.from.as_deref().map(Binary::at).as_ref().unwrap_or(&args.binary))?;
    fill_history(&node, args.history)?;

    let channels = args.channels().count as usize;
    let records = (0..args.clients as usize)
        .map(|index| ClientRecord::new(index % channels))
        .chain(args.mix.records(channels))
        .chain(args.mix.is_on().then(|| ClientRecord::new(channels)));
    let stats = Arc::new(Mutex::new(Stats::new(records.collect())));
    let mut runner = Runner { args, origin: Instant::now(), node, certificate, stats, sdk: None };
    let runtime = TaskThread::start()?;
    let outcome = runner.connect_clients(&runtime).and_then(|()| runner.run_under_load());
    let log = runner.node.into_log();
    let run = outcome.inspect_err(|_| eprintln!("{log}"))?;
    Ok(Run { log, ..run })
}

fn settings(args: &Args, redis: Option<&RedisServer>) -> String {
    // A client's personal channel counts too. 128 is the gateway's default.
    let max_channels = (args.subscriptions + 1).max(128);
    let (for_clients, for_channels) = (args.mix.client_settings(), args.mix.channel_settings());
    let engine = redis.map(RedisServer::engine_settings).unwrap_or_default();
    format!(
        "[clients]
        max_channels = {max_channels}
        {for_clients}
        [channels.namespaces.room]
        presence = true
        join_leave = true
        allow_subscribe_for_client = true
        allow_presence_for_client = true
        {for_channels}
        [channels.namespaces.idle]
        allow_subscribe_for_client = true
        [drain]
        announce = '0s'
        {engine}"
    )
}

/// Fills history with publications of 1 KiB, 512 to a channel.
fn fill_history(node: &Node, mebibytes: u32) -> Result<()> {
    let (api, data) = (Api::new(node.api(), API_KEY)?, "x".repeat(1022));
    let channels: Vec<_> = (0..2 * mebibytes).map(|number| format!("archive-{number}")).collect();
    (0..512).take_while(|_| mebibytes > 0).try_for_each(|_| api.broadcast(&channels, &data))
}

impl Runner<'_> {
    /// Subscribes all but the SDK's clients.
    fn connect_clients(&mut self, runtime: &TaskThread) -> Result<()> {
        let (clients, channels) = (self.args.clients as usize, self.args.channels().count as usize);
        let (idle, idle_each) = (self.args.idle_channels(), self.args.idle_per_client());
        let mut idle = idle.iter().cycle().cloned();
        let spacing = if self.args.tls { TLS_ARRIVAL_SPACING } else { ARRIVAL_SPACING };
        for index in 0..clients {
            // One client in each channel counts joins and leaves.
            let mut client = self.client(index, index < channels)?;
            client.idle_channels.extend(idle.by_ref().take(idle_each));
            if idle_each == 0 {
                runtime.spawn(client.run_after(spacing * index as u32));
                continue;
            }
            runtime.spawn(client.run_after(Duration::ZERO));
            if (index + 1).is_multiple_of(ARRIVAL_GROUP) || index + 1 == clients {
                self.wait_for_idle_subscriptions((index + 1) * idle_each)?;
            }
        }
        let sdk_clients = self.args.mix.count as usize;
        if self.args.mix.is_on() {
            runtime.spawn(self.client(clients + sdk_clients, true)?.run_after(Duration::ZERO));
        }
        self.wait_for_subscriptions(sdk_clients)
    }

    fn client(&self, index: usize, wants_join_leave: bool) -> Result<Client> {
        let user = format!("user-{index}");
        Ok(Client {
            index,
            server: self.node.listener(),
            tls: self.certificate.as_ref().map(|it| Arc::clone(&it.client).into()),
            channel: self.args.channels().name(self.stats.lock().records[index].channel),
            idle_channels: Vec::new(),
            token: token(&user)?,
            user,
            wants_join_leave,
            stats: Arc::clone(&self.stats),
            origin: self.origin,
        })
    }

    /// Waits until all but `absent` clients are subscribed, and forgets their joins.
    fn wait_for_subscriptions(&mut self, absent: usize) -> Result<()> {
        let are_in = self.wait_until(|stats| {
            stats.records.iter().filter(|it| !it.is_subscribed).count() == absent
        })?;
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

    fn run_under_load(&mut self) -> Result<Run> {
        let (args, channels) = (self.args, self.args.channels());
        let mixed = channels.count as usize;
        // The SDK's connections for posts come and go, so descriptors are counted without it.
        let mut descriptors = self.descriptors()?;
        if args.mix.is_on() {
            self.sdk = Some(args.mix.start(self.node.listener(), &channels.name(mixed), true)?);
            self.wait_for_subscriptions(0)?;
        }
        let publisher = Publisher::start(Schedule {
            apis: vec![format!("http://{}", self.node.api())],
            api_key: API_KEY.into(),
            channels,
            per_second: args.publications,
            mixed: args.mix.is_on().then_some(MixedFeed { spoiled: None }),
            skipped: None,
            origin: self.origin,
        })?;
        let (mut memory, mut pauses) = (vec![self.resident()?], Vec::new());
        for upgrade in 0..args.upgrades {
            thread::sleep(QUIET);
            if args.fault && upgrade == 0 {
                self.node.kill();
                self.node.start(&args.binary)?;
            } else {
                self.node.upgrade(&args.binary)?;
            }
            thread::sleep(QUIET);
            if args.from.is_some() && upgrade == 0 {
                // Another version may hold another number of descriptors.
                descriptors = self.descriptors()?.saturating_sub(args.mix.count as usize);
            }
            memory.push(self.resident()?);
            pauses.push(std::mem::take(&mut self.stats.lock().slowest) / 1000);
            self.update_sdk()?;
        }
        if let Some(sdk) = &mut self.sdk {
            sdk.mark(self.stats.lock().highest_in(mixed));
        }
        wait_for(WAIT_LIMIT, || {
            self.update_sdk()?;
            Ok(self.sdk.iter().all(SdkClients::have_resumed))
        })?;
        let published = publisher.finish()?;
        self.wait_until(|stats| {
            stats.records.iter().all(|it| it.has_reached(published.last[it.channel]))
        })?;
        thread::sleep(QUIET);
        if args.subscriptions > 1 {
            self.publish_to_idle_channels()?;
        }
        self.update_sdk()?;

        // The copy comes first, because the SDK's clients leave when their process ends.
        let stats = self.stats.lock().clone();
        let sdk = self.sdk.take().map(SdkClients::finish);
        wait_for(WAIT_LIMIT, || Ok(self.descriptors()? <= descriptors))?;
        let descriptors = [descriptors, self.descriptors()?];
        Ok(Run { stats, sdk, published, pauses, memory, descriptors, log: String::new() })
    }

    /// Publishes once to each idle channel, to see that every subscription has survived.
    fn publish_to_idle_channels(&mut self) -> Result<()> {
        let api = Api::new(self.node.api(), API_KEY)?;
        for group in self.args.idle_channels().chunks(256) {
            let channels: Vec<&str> = group.iter().map(AsRef::as_ref).collect();
            let data = json!({ "number": 1, "due": 0 });
            api.call("broadcast", &json!({ "channels": channels, "data": data }))?;
        }
        let (clients, each) = (self.args.clients as usize, self.args.idle_per_client());
        self.wait_until(|stats| {
            stats.records[..clients].iter().all(|it| it.idle_deliveries == each)
        })?;
        Ok(())
    }

    fn descriptors(&mut self) -> Result<usize> {
        sys::descriptors(self.node.process()?.id())
    }

    fn resident(&mut self) -> Result<u64> {
        Ok(sys::resident_bytes(self.node.process()?.id())? / 1_000_000)
    }

    fn update_sdk(&mut self) -> Result<()> {
        let Some(sdk) = &mut self.sdk else { return Ok(()) };
        sdk.update(&self.stats, self.args.clients as usize)
    }

    fn wait_until(&mut self, is_done: impl Fn(&Stats) -> bool) -> Result<bool> {
        let deadline = Instant::now() + WAIT_LIMIT;
        loop {
            thread::sleep(Duration::from_millis(50));
            self.update_sdk()?;
            let stats = self.stats.lock();
            if is_done(&stats) || Instant::now() > deadline {
                return Ok(is_done(&stats));
            }
        }
    }
}
