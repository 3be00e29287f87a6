//! Measures the nodes in each steady state, restarts them in turn, and judges what the clients got.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use serde_json::json;

use super::load::{Load, Plan, Report, Tally};
use super::{Args, PERSONAL, ROOM};
use crate::drills::check::{self, Check, note};
use crate::drills::node::{API_KEY, Node};
use crate::process::WAIT_LIMIT;
use crate::redis_cluster::RedisCluster;
use crate::redis_server::RedisServer;
use crate::sys;
use crate::traffic::{Channels, MAX_DELAY, Payload, Published, Publisher, Schedule};

const MASTERS: usize = 3;
/// How many publications to the room are timed.
const TIMED: usize = 5;
/// A report looks at every client, so asking more often would take the cores from them.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

struct Runner<'a> {
    args: &'a Args,
    clients: usize,
    origin: Instant,
    loads: Vec<Load>,
    nodes: Vec<Node>,
    masters: Vec<RedisServer>,
    /// The node that is being restarted.
    excluded: Option<usize>,
    /// The last number in the room.
    room: usize,
    /// The last number in each personal channel, once publishing has ended.
    personal: Vec<usize>,
}

/// A sum over the gateways, and one over Redis's masters.
#[derive(Clone, Copy)]
struct Usage {
    gateways: f64,
    redis: f64,
}

impl Usage {
    fn above(self, base: Self, divisor: f64) -> Self {
        Self {
            gateways: (self.gateways - base.gateways) / divisor,
            redis: (self.redis - base.redis) / divisor,
        }
    }

    fn describe(self, scale: f64, decimals: usize, unit: &str) -> String {
        let (gateways, redis) = (self.gateways * scale, self.redis * scale);
        format!("{gateways:.decimals$} {unit} in the gateways, {redis:.decimals$} in Redis")
    }
}

/// Returns how many checks failed.
pub(super) fn run(args: &Args, clients: usize) -> Result<usize> {
    let mut runner = Runner::new(args, clients)?;
    let checks = runner.run();
    let log: String = runner.nodes.into_iter().map(Node::into_log).collect();
    Ok(check::report(&checks.inspect_err(|_| check::print_log(&log))?, &log))
}

impl<'a> Runner<'a> {
    fn new(args: &'a Args, clients: usize) -> Result<Self> {
        // While one node restarts, the others hold its clients too.
        sys::allow_connections(clients.div_ceil(args.nodes as usize - 1))?;
        let masters = RedisCluster::start(MASTERS, false)?.into_masters();
        let (rate, engine) = (args.rate, masters[0].engine_settings());
        let deadline = (clients / (args.nodes as usize - 1) / rate as usize) + 20;
        let settings = format!(
            "threads = 1
            drain = {{ announce = '0s', rate = {rate}, deadline = '{deadline}s' }}
            {engine}"
        );
        let mut nodes = Vec::new();
        for number in 1..=args.nodes {
            nodes.push_mut(Node::new(format!("node{number}"), &settings)?).start(&args.binary)?;
        }
        let (loads, personal, origin) = (Vec::new(), Vec::new(), Instant::now());
        Ok(Self { args, clients, origin, loads, nodes, masters, excluded: None, room: 0, personal })
    }

    fn run(&mut self) -> Result<Vec<Check>> {
        let empty = self.memory()?;
        let logins = self.cpu_during(Self::connect)?;
        note("logins", &logins.describe(1e6 / self.clients as f64, 0, "µs each"));

        // A client's first ping comes in the second half of the interval.
        thread::sleep(self.args.phase / 2);
        let idle = self.cores()?;
        note("idle", &idle.describe(1.0, 3, "cores"));
        let memory = self.memory()?;
        note("memory", &memory.describe(1e-6, 0, "MB"));
        note("", &memory.above(empty, self.clients as f64).describe(1.0, 0, "bytes a client"));
        self.time_the_room()?;

        let publisher = self.start_publisher()?;
        let busy = self.cores()?;
        note("personal", &busy.describe(1.0, 3, "cores"));
        let each = busy.above(idle, self.args.publications.into());
        note("", &each.describe(1e6, 0, "µs a publication"));

        let start = Instant::now();
        let exits = (0..self.nodes.len()).map(|node| self.restart(node));
        let clean = exits.collect::<Result<Vec<_>>>()?.into_iter().filter(|&it| it).count();
        note("restarts", &format!("{:.0} s for all nodes", start.elapsed().as_secs_f64()));
        let Published { last, duration, .. } = publisher.finish()?;
        let rate = last.iter().sum::<usize>() as f64 / duration.as_secs_f64();
        note("published", &format!("{rate:.0} a second to personal channels"));
        self.personal = last;

        // What has not come by then counts as lost.
        let report = self.wait_until(WAIT_LIMIT, |it| it.room.behind + it.personal.behind == 0)?;
        note("endings", &format!("{:?}", report.close_causes));
        let finding = format!("{clean} of {} nodes exited with 0", self.nodes.len());
        Ok(vec![
            judge("personal", &report.personal),
            judge("room", &report.room),
            Check { name: "exit", passed: clean == self.nodes.len(), finding },
        ])
    }

    fn connect(&mut self) -> Result<()> {
        let (clients, processes) = (self.clients, self.nodes.len());
        let spacing = Duration::from_secs(1) / self.args.rate;
        for process in 0..processes {
            self.loads.push(Load::start(Plan {
                nodes: self.nodes.iter().map(Node::listener).collect(),
                numbers: clients * process / processes..clients * (process + 1) / processes,
                spacing: spacing * processes as u32,
                origin: SystemTime::now() - self.origin.elapsed(),
            })?);
        }
        let limit = spacing * clients as u32 + WAIT_LIMIT;
        let Report { connected, close_causes, .. } =
            self.wait_until(limit, |it| it.connected == clients)?;
        ensure!(connected == clients, "only {connected} clients connected: {close_causes:?}");
        Ok(())
    }

    /// Publishes to the room, each time when everybody has the publication before.
    fn time_the_room(&mut self) -> Result<()> {
        let mut millis = Vec::new();
        let cpu = self.cpu_during(|runner| {
            for _ in 0..TIMED {
                runner.publish_to_room(0)?;
                let report = runner.wait_until(WAIT_LIMIT, |it| it.room.behind == 0)?;
                millis.push(report.slowest_in_room / 1000);
            }
            Ok(())
        })?;
        millis.sort_unstable();
        note("room", &format!("the last delivery came after {millis:?} ms"));
        note("", &cpu.describe(1e6 / (TIMED * self.clients) as f64, 2, "µs a delivery"));
        Ok(())
    }

    fn publish_to_room(&mut self, node: usize) -> Result<()> {
        self.room += if self.args.fault && self.room == 1 { 2 } else { 1 };
        let data = Payload::new(self.room, self.origin.elapsed());
        self.nodes[node].call("publish", json!({ "channel": ROOM, "data": data })).map(drop)
    }

    fn start_publisher(&self) -> Result<Publisher> {
        Publisher::start(Schedule {
            apis: self.nodes.iter().map(|node| format!("http://{}", node.api())).collect(),
            api_key: API_KEY.into(),
            channels: Channels { prefix: PERSONAL.into(), count: self.clients as u32 },
            per_second: self.args.publications,
            mixed: None,
            skipped: self.args.fault.then_some(1),
            origin: self.origin,
        })
    }

    /// Returns when the node's clients are connected again, and says whether it exited with 0.
    fn restart(&mut self, node: usize) -> Result<bool> {
        self.excluded = Some(node);
        self.ask()?;
        let draining = Duration::from_secs(1) * self.clients as u32 / self.args.rate;
        sys::terminate(self.nodes[node].process()?.id())?;
        // Some clients get this before their notice, and the others have to recover it.
        thread::sleep(draining / (2 * self.args.nodes));
        self.publish_to_room((node + 1) % self.nodes.len())?;
        let exit =
            self.nodes[node].process()?.wait_until(Instant::now() + draining + WAIT_LIMIT)?;
        self.nodes[node].kill();
        self.nodes[node].start(&self.args.binary)?;
        self.excluded = None;
        let clients = self.clients;
        // Clients that stay away fail a check later.
        self.wait_until(MAX_DELAY + WAIT_LIMIT, |it| it.connected == clients)?;
        Ok(exit.is_some_and(|status| status.success()))
    }

    fn ask(&mut self) -> Result<Report> {
        Load::ask_all(&mut self.loads, self.excluded, self.room, &self.personal)
    }

    /// The first report that `is_done`, or the last within `limit`.
    fn wait_until(&mut self, limit: Duration, is_done: impl Fn(&Report) -> bool) -> Result<Report> {
        let (deadline, mut slowest_in_room) = (Instant::now() + limit, 0);
        loop {
            thread::sleep(REPORT_INTERVAL);
            let report = self.ask()?;
            slowest_in_room = report.slowest_in_room.max(slowest_in_room);
            if is_done(&report) || Instant::now() > deadline {
                return Ok(Report { slowest_in_room, ..report });
            }
        }
    }

    /// How many cores are in use, on average over one phase.
    fn cores(&mut self) -> Result<Usage> {
        let before = self.cpu_seconds()?;
        thread::sleep(self.args.phase);
        Ok(self.cpu_seconds()?.above(before, self.args.phase.as_secs_f64()))
    }

    fn cpu_during(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<Usage> {
        let before = self.cpu_seconds()?;
        work(self)?;
        Ok(self.cpu_seconds()?.above(before, 1.0))
    }

    fn cpu_seconds(&mut self) -> Result<Usage> {
        self.usage(|id| Ok(sys::cpu_time(id)?.as_secs_f64()))
    }

    fn memory(&mut self) -> Result<Usage> {
        self.usage(|id| Ok(sys::resident_bytes(id)? as f64))
    }

    fn usage(&mut self, of: impl Fn(u32) -> Result<f64>) -> Result<Usage> {
        Ok(Usage {
            gateways: self.nodes.iter_mut().map(|it| of(it.process()?.id())).sum::<Result<_>>()?,
            redis: self.masters.iter().map(|it| of(it.process().id())).sum::<Result<_>>()?,
        })
    }
}

fn judge(name: &'static str, tally: &Tally) -> Check {
    let &Tally { due, lost, misplaced, recovered, unrecovered, unmoved, .. } = tally;
    Check {
        name,
        passed: due > 0 && lost + misplaced + unrecovered + unmoved == 0,
        finding: format!(
            "of {due} deliveries, {lost} lost and {misplaced} repeated or reordered; \
             {recovered} subscriptions recovered, {unrecovered} not; {unmoved} clients never moved"
        ),
    }
}
