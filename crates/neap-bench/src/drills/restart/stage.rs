//! Starts the servers and the clients, restarts the nodes, and records what happens.

use std::process::ExitStatus;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::{Args, Fault, Mode};
use crate::crowd::{Background, Client, Ledger, MAX_DELAY, Published, Publisher, Schedule, Tally};
use crate::drills::balancer::{Backend, Balancer};
use crate::drills::node::{API_KEY, Node, token};
use crate::drills::sdk::SdkClients;
use crate::gateway::Binary;
use crate::process::PATIENCE;
use crate::redis_server::RedisServer;
use crate::sys;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// Between two clients' first connections.
const ARRIVAL_SPACING: Duration = Duration::from_micros(400);
/// The calm before, between and after the restarts.
const CALM: Duration = Duration::from_secs(1);

/// What one mode's run left behind.
pub(super) struct Run {
    pub(super) mode: Mode,
    /// Its ledgers are those of the clients, the SDK's clients and the observers, in that order.
    pub(super) tally: Tally,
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

struct Stage<'a> {
    args: &'a Args,
    mode: Mode,
    origin: Instant,
    tally: Arc<Mutex<Tally>>,
    samples: Vec<Sample>,
    sdk: Option<SdkClients>,
    balancer: Balancer,
    nodes: Vec<Node>,
    /// A further node, which never restarts, so that its observers miss no join or leave.
    witness: Option<Node>,
}

pub(super) fn play(args: &Args, mode: Mode) -> Result<Run> {
    let redis =
        (mode != Mode::Single).then(|| RedisServer::start_with(&args.access)).transpose()?;
    let mut stage = Stage::new(args, mode, redis.as_ref())?;
    let clients = Background::start()?;
    let outcome = stage.gather(&clients).and_then(|()| stage.perform());
    let tally = stage.tally.lock().clone();
    drop((clients, stage.sdk));

    let log: String = stage.nodes.into_iter().chain(stage.witness).map(Node::into_log).collect();
    let (published, restarts) = outcome.inspect_err(|_| {
        eprintln!("Connections ended with {:?}. The gateway printed:\n{log}", tally.endings);
    })?;
    Ok(Run { mode, tally, published, samples: stage.samples, restarts, log })
}

/// Long enough for one node to drain every client without going faster than `--rate`.
fn drain_deadline(args: &Args) -> Duration {
    Duration::from_secs(u64::from((args.clients + args.sdk_clients) / args.rate) + 20)
}

fn settings(args: &Args, mode: Mode, redis: Option<&RedisServer>) -> String {
    let rate = if mode == Mode::Unpaced { 0 } else { args.rate };
    let deadline = drain_deadline(args).as_secs();
    // A lone node's clients can be away for the drain, the downtime and the longest backoff.
    let missed =
        (deadline + MAX_DELAY.as_secs()) * u64::from(args.publications.div_ceil(args.channels));
    let history = if args.fault == Some(Fault::History) { 1 } else { missed.max(1000) };
    let engine = redis.map(RedisServer::engine_settings).unwrap_or_default();
    format!(
        "threads = 1
        [clients]
        personal_channel = false
        [channels.default]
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

impl<'a> Stage<'a> {
    fn new(args: &'a Args, mode: Mode, redis: Option<&RedisServer>) -> Result<Self> {
        let (members, channels) =
            ((args.clients + args.sdk_clients) as usize, args.channels as usize);
        sys::allow_connections(members + channels)?;
        let settings = settings(args, mode, redis);
        let earlier = args.from.as_deref().map(Binary::at);
        let start = |name| -> Result<Node> {
            let mut node = Node::new(name, &settings)?;
            node.start(earlier.as_ref().unwrap_or(&args.binary))?;
            Ok(node)
        };
        let count = if redis.is_some() { 3 } else { 1 };
        let nodes = (1..=count).map(|number| start(format!("node{number}")));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        let witness = redis.map(|_| start("witness".into())).transpose()?;
        let listeners: Vec<_> = nodes.iter().map(Node::listener).collect();

        let observers = if witness.is_some() { channels } else { 0 };
        let ledgers = (0..members + observers).map(|index| Ledger::new(index % channels));
        Ok(Self {
            args,
            mode,
            origin: Instant::now(),
            tally: Arc::new(Mutex::new(Tally::new(ledgers.collect()))),
            samples: Vec::new(),
            sdk: None,
            balancer: Balancer::start(&listeners, members)?,
            nodes,
            witness,
        })
    }

    /// Subscribes everyone, the observers first.
    fn gather(&mut self, runtime: &Background) -> Result<()> {
        let clients = self.args.clients as usize;
        let members = clients + self.args.sdk_clients as usize;
        let (tally, origin) = (Arc::clone(&self.tally), self.origin);
        let channels = self.args.channels();
        let spawn = |index: usize, server, delay| -> Result<()> {
            let user = format!("user-{index}");
            let (token, tally) = (token(&user)?, Arc::clone(&tally));
            let channel = channels.name(tally.lock().ledgers[index].channel);
            let wants_join_leave = index >= members;
            let client = Client {
                index,
                server,
                channel,
                idle_channels: Vec::new(),
                user,
                token,
                wants_join_leave,
                tally,
                origin,
            };
            runtime.spawn(client.run_after(delay));
            Ok(())
        };

        let everyone = tally.lock().ledgers.len();
        if let Some(witness) = &self.witness {
            (members..everyone).try_for_each(|it| spawn(it, witness.listener(), Duration::ZERO))?;
        }
        let is_ready =
            self.watch(PATIENCE, |stage| Ok(stage.is_up() && stage.is_settled(members)))?;
        ensure!(is_ready, "the nodes did not become ready");

        let front = self.balancer.address();
        (0..clients).try_for_each(|index| spawn(index, front, ARRIVAL_SPACING * index as u32))?;
        if members > clients {
            self.sdk =
                Some(SdkClients::start(front, &channels, &tally.lock().ledgers[clients..members])?);
        }
        self.watch(
            ARRIVAL_SPACING * self.args.clients + PATIENCE,
            |stage| Ok(stage.is_settled(0)),
        )?;
        let absent = tally.lock().ledgers.iter().filter(|ledger| !ledger.is_subscribed).count();
        ensure!(absent == 0, "{absent} clients could not subscribe");

        // This also shows that the observers would see what the restarts must not cause.
        if self.witness.is_some() {
            let is_seen = self.watch(PATIENCE, |_| Ok(tally.lock().joins >= members as u64))?;
            ensure!(is_seen, "the observers did not see every client join");
            tally.lock().joins -= members as u64;
        }
        Ok(())
    }

    fn perform(&mut self) -> Result<(Published, Vec<Restart>)> {
        let publisher = Publisher::start(Schedule {
            apis: self.nodes.iter().map(|node| format!("http://{}", node.api())).collect(),
            api_key: API_KEY.into(),
            channels: self.args.channels(),
            per_second: self.args.publications,
            skipped: (self.args.fault == Some(Fault::Gap)).then_some(2),
            origin: self.origin,
        })?;
        self.samples.clear();
        self.watch(CALM, |_| Ok(false))?;
        let restarts = (0..self.nodes.len()).map(|node| self.restart(node));
        let restarts = restarts.collect::<Result<_>>()?;
        let published = publisher.finish()?;

        // What has not come by then counts as lost.
        self.watch(PATIENCE, |stage| {
            let has_all =
                |it: &Ledger| it.has_given_up || it.highest() >= published.last[it.channel];
            Ok(stage.tally.lock().ledgers.iter().all(has_all))
        })?;
        Ok((published, restarts))
    }

    /// Returns when the node is back in the balancer and its clients have found a place.
    fn restart(&mut self, node: usize) -> Result<Restart> {
        let (signalled, mut exit) = (Instant::now(), None);
        if self.mode != Mode::Kill {
            sys::terminate(self.nodes[node].process()?.id())?;
            self.watch(drain_deadline(self.args), |stage| {
                exit = stage.nodes[node].process()?.wait_until(Instant::now())?;
                Ok(exit.is_some())
            })?;
        }
        self.nodes[node].kill();
        // Otherwise the balancer's view of the old process could pass for the new one's readiness.
        self.watch(PATIENCE, |stage| Ok(!stage.is_up()))?;
        self.nodes[node].start(&self.args.binary)?;
        let started = Instant::now();

        let is_back = self.watch(PATIENCE, |stage| Ok(stage.is_up()))?;
        ensure!(is_back, "node {} did not become ready again", node + 1);
        // Those who stay away show in the verdict.
        self.watch(MAX_DELAY + PATIENCE, |stage| Ok(stage.is_settled(0)))?;
        self.watch(CALM, |_| Ok(false))?;
        Ok(Restart { signalled, started, exit })
    }

    fn is_up(&self) -> bool {
        self.samples.last().is_some_and(|sample| sample.backends.iter().all(|it| it.is_up))
    }

    /// Whether no client from number `first` on is still trying to subscribe.
    fn is_settled(&self, first: usize) -> bool {
        self.tally.lock().ledgers[first..].iter().all(|it| it.is_subscribed || it.has_given_up)
    }

    /// Takes samples until `is_done`, for `limit` at most. Returns whether it is done.
    fn watch(
        &mut self,
        limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        let deadline = Instant::now() + limit;
        loop {
            let backends = self.balancer.backends().context("HAProxy gave no statistics")?;
            self.samples.push(Sample { time: Instant::now(), backends });
            if let Some(sdk) = &mut self.sdk {
                sdk.update(&mut self.tally.lock().ledgers[self.args.clients as usize..])?;
            }
            let is_done = is_done(self)?;
            if is_done || Instant::now() >= deadline {
                return Ok(is_done);
            }
            thread::sleep(SAMPLE_INTERVAL);
        }
    }
}
