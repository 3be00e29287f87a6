//! Starts the gateways and the load, and takes the steps.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use neap_queues::testing::Server;
use parking_lot::Mutex;
use serde_json::json;

use super::writers::Writers;
use super::{Args, Fault, Step, verdict};
use crate::drills::check::{self, Check};
use crate::drills::node::{Node, token};
use crate::process::{WAIT_LIMIT, wait_for};
use crate::queues::{publication, queue_settings};
use crate::redis_server::RedisServer;
use crate::sys;
use crate::traffic::{Client, ClientRecord, Stats, TaskThread};

const CHANNELS: usize = 8;
/// Each disturbance meets this many fresh messages for each channel, so that some are under way.
const BURST: usize = 100;
/// Time enough for a group to replace a member that has died.
const RESUME_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Runner<'a> {
    args: &'a Args,
    server: &'a dyn Server,
    nodes: Vec<Node>,
    stats: Arc<Mutex<Stats>>,
    /// The highest number that has been queued, which is the same for every channel.
    last: usize,
    _engine: RedisServer,
}

impl<'a> Runner<'a> {
    pub(super) fn start(args: &'a Args, server: &'a dyn Server) -> Result<Self> {
        sys::allow_connections((args.clients + args.writers) as usize)?;
        server.create_commands("commands", "neap");
        server.create_records("chat");
        let engine = RedisServer::start()?;
        let settings = format!(
            "threads = 2
            drain.announce = '0s'
            clients.ping_interval = '1h'
            consumers = [{{ from = 'mq:commands' }}]
            channels.default = {{ history_size = 10000, history_ttl = '1h', allow_subscribe_for_client = true, allow_publish_for_client = true }}
            channels.namespaces.stored = {{ publish_queue = 'mq:chat', allow_publish_for_client = true }}
            {}
            {}",
            queue_settings(server),
            engine.engine_settings()
        );
        let mut nodes = Vec::new();
        for name in ["node1", "node2"] {
            nodes.push(Node::new(name.into(), &settings)?);
            nodes.last_mut().expect("it was just added").start(&args.binary)?;
        }
        let records = (0..args.clients as usize).map(|index| ClientRecord::new(index % CHANNELS));
        let stats = Arc::new(Mutex::new(Stats::new(records.collect())));
        Ok(Self { args, server, nodes, stats, last: 0, _engine: engine })
    }

    pub(super) fn into_log(self) -> String {
        self.nodes.into_iter().map(Node::into_log).collect()
    }

    pub(super) fn run(&mut self, steps: &[Step]) -> Result<Vec<Check>> {
        let _subscribers = self.subscribe()?;
        let listeners = self.nodes.iter().map(Node::listener).collect();
        let unstored = self.args.faults.contains(&Fault::Unstored);
        let writers = Writers::start(self.args.writers as usize, listeners, unstored);
        self.await_traffic(&writers).context("at the start")?;

        for &step in steps {
            let start = Instant::now();
            for node in 0..if step == Step::Broker { 1 } else { self.nodes.len() } {
                self.queue(BURST);
                self.disturb(step, node)?;
                self.await_traffic(&writers).with_context(|| format!("after {step:?}"))?;
            }
            let seconds = start.elapsed().as_secs_f64();
            check::note(
                &format!("{step:?}").to_lowercase(),
                &format!("all flowed again after {seconds:.1} s"),
            );
        }
        let mut checks = verdict::of_writes(&writers.finish(), &self.server.records("chat"));
        checks.extend(verdict::of_deliveries(&self.stats.lock().records, self.last));
        Ok(checks)
    }

    fn subscribe(&self) -> Result<TaskThread> {
        let runtime = TaskThread::start()?;
        for index in 0..self.args.clients as usize {
            let user = format!("user-{index}");
            let client = Client {
                index,
                server: self.nodes[index / CHANNELS % self.nodes.len()].listener(),
                tls: None,
                channel: format!("room-{}", index % CHANNELS),
                idle_channels: Vec::new(),
                token: token(&user)?,
                user,
                wants_join_leave: false,
                stats: Arc::clone(&self.stats),
                origin: Instant::now(),
            };
            runtime.spawn(client.run_after(Duration::ZERO));
        }
        let are_in = || Ok(self.stats.lock().records.iter().all(|it| it.is_subscribed));
        ensure!(wait_for(WAIT_LIMIT, are_in)?, "not all clients could subscribe");
        Ok(runtime)
    }

    /// Queues the next `count` numbers for every channel.
    fn queue(&mut self, count: usize) {
        let copies = |number| match number {
            2 if self.args.faults.contains(&Fault::Gap) => 0,
            3 if self.args.faults.contains(&Fault::Repeat) => 2,
            _ => 1,
        };
        let numbers = (self.last + 1..=self.last + count).flat_map(|it| vec![it; copies(it)]);
        let commands = numbers.flat_map(|number| {
            let data = json!({ "number": number, "due": 0 });
            (0..CHANNELS).map(move |channel| publication(format!("room-{channel}"), &data))
        });
        self.server.send("commands", &Vec::from_iter(commands));
        self.last += count;
    }

    fn disturb(&mut self, step: Step, node: usize) -> Result<()> {
        let (node, binary) = (&mut self.nodes[node], &self.args.binary);
        match step {
            Step::Upgrade => return node.upgrade(binary),
            Step::Broker => {
                self.server.kill();
                // The writers must meet a queue that is away, however quickly it starts.
                thread::sleep(Duration::from_secs(1));
                self.server.revive();
                return Ok(());
            }
            Step::Restart => {
                sys::terminate(node.process()?.id())?;
                let exit = node.process()?.wait_until(Instant::now() + WAIT_LIMIT)?;
                ensure!(exit.is_some_and(|it| it.success()), "a drain ended with {exit:?}");
            }
            Step::Kill => {}
        }
        node.kill();
        node.start(binary)
    }

    /// Waits until new messages have passed in both directions, for every client.
    fn await_traffic(&mut self, writers: &Writers) -> Result<()> {
        let before = writers.counts();
        self.queue(5);
        let has_all = |it: &ClientRecord| it.is_subscribed && it.highest() >= self.last;
        let arrive = || Ok(self.stats.lock().records.iter().all(has_all));
        ensure!(wait_for(RESUME_LIMIT, arrive)?, "queued publications do not reach every client");
        let are_written =
            || Ok(writers.counts().iter().zip(&before).all(|(now, then)| *now > then + 1));
        ensure!(wait_for(RESUME_LIMIT, are_written)?, "clients' writes are not acknowledged");
        Ok(())
    }
}
