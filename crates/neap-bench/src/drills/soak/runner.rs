//! Runs the soak: upgrades, then one process that warms up and is measured, then its exit.

use std::ops::Range;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::disturbances::{Disturbances, Outcomes};
use super::leak::Leak;
use super::progress::Progress;
use super::target::Target;
use super::usage::Usage;
use super::{Args, Fault, churn};
use crate::drills::node::{API_KEY, Node, token};
use crate::process::{WAIT_LIMIT, wait_for};
use crate::sys;
use crate::traffic::{
    Channels, Client, ClientRecord, Published, Publisher, Schedule, Stats, TaskThread,
};

const CHANNELS: u32 = 10;
const ARRIVAL_SPACING: Duration = Duration::from_millis(1);
/// How long a client that drops out keeps each connection.
const LIFETIME: Duration = Duration::from_secs(3);
/// Each step has a rebuild, unless the steps are shorter than this.
const REBUILD_SPACING: Duration = Duration::from_millis(500);

/// Each upgrade starts a fresh process, which would hide a leak. So they all come first.
const UPGRADE_STEPS: u32 = 80;
const WARM_UP_STEPS: u32 = 30;
const MEASURED_STEPS: u32 = 90;

/// All that the verdict needs.
pub(super) struct Run {
    pub(super) published: Published,
    /// What the clients that stay connected have seen.
    pub(super) steady: Stats,
    /// What the clients that drop out and recover have seen.
    pub(super) reconnecting: Stats,
    pub(super) outcomes: Vec<Outcomes>,
    pub(super) results: StepResults,
    /// The descriptors before and after the load, with only the steady clients connected.
    pub(super) descriptors_at_rest: [usize; 2],
    /// `None` if the process did not exit.
    pub(super) exit: Option<ExitStatus>,
}

/// What the steps did and found.
#[derive(Default)]
pub(super) struct StepResults {
    /// How many upgrades succeeded. A failed one ends the drill.
    pub(super) upgrades: u32,
    pub(super) rebuilds: u32,
    pub(super) confirmed_rebuilds: u32,
    /// What the last process held at each step after its warm-up.
    pub(super) samples: Vec<Usage>,
    /// The shares of one core that the gateway and the drill took during those steps.
    pub(super) cores: [f64; 2],
}

pub(super) struct Runner<'a> {
    args: &'a Args,
    node: &'a mut Node,
    channels: Channels,
    origin: Instant,
    results: StepResults,
    leak: Leak,
}

/// Subscribers on a thread of their own. Dropping it disconnects them.
struct Group {
    stats: Arc<Mutex<Stats>>,
    _thread: TaskThread,
}

impl<'a> Runner<'a> {
    pub(super) fn new(args: &'a Args, node: &'a mut Node) -> Self {
        let channels = Channels { prefix: "room:".into(), count: CHANNELS };
        let (results, leak) = Default::default();
        Self { args, node, channels, origin: Instant::now(), results, leak }
    }

    pub(super) fn run(mut self) -> Result<Run> {
        let clients = self.args.clients;
        let steady = self.connect_clients(0..clients, None)?;
        let before = sys::descriptors(self.pid()?)?;
        churn::fill_history(&Target::of(self.node)?)?;
        let reconnecting = self.connect_clients(clients..clients + clients / 10, Some(LIFETIME))?;

        let publisher = Publisher::start(Schedule {
            apis: vec![format!("http://{}", self.node.api())],
            api_key: API_KEY.into(),
            channels: self.channels.clone(),
            per_second: self.args.publications,
            mixed: None,
            skipped: self.args.faults.contains(&Fault::Gap).then_some(2),
            origin: self.origin,
        })?;
        let disturbances = Disturbances::start(Target::of(self.node)?);
        self.take_steps(&steady)?;
        let outcomes = disturbances.finish();
        let published = publisher.finish()?;

        let has_all = |it: &ClientRecord| it.highest() >= published.last[it.channel];
        wait_for(WAIT_LIMIT, || Ok(steady.all(has_all) && reconnecting.all(has_all)))?;
        wait_for(WAIT_LIMIT, || Ok(reconnecting.all(|it| it.subscriptions > 1)))?;
        let reconnecting = reconnecting.disconnect();
        let (pid, leaked) = (self.pid()?, self.leak.connections.len());
        wait_for(WAIT_LIMIT, || Ok(sys::descriptors(pid)? <= before + leaked))?;
        let descriptors_at_rest = [before, sys::descriptors(pid)?];

        // The steady clients stay for the drain, but it does not count against them.
        let stats = steady.stats.lock().clone();
        sys::terminate(pid)?;
        let exit = self.node.process()?.wait_until(Instant::now() + WAIT_LIMIT)?;
        let results = self.results;
        Ok(Run {
            published,
            steady: stats,
            reconnecting,
            outcomes,
            results,
            descriptors_at_rest,
            exit,
        })
    }

    /// Returns when each has subscribed. With a `lifetime`, they keep dropping out.
    fn connect_clients(&self, users: Range<u32>, lifetime: Option<Duration>) -> Result<Group> {
        let records = users.clone().map(|user| ClientRecord::new((user % CHANNELS) as usize));
        let stats = Arc::new(Mutex::new(Stats::new(records.collect())));
        let (thread, server, origin) = (TaskThread::start()?, self.node.listener(), self.origin);
        for (index, user) in users.enumerate() {
            let channel = self.channels.name((user % CHANNELS) as usize);
            let (user, stats) = (format!("user-{user}"), Arc::clone(&stats));
            let (token, wants_join_leave) = (token(&user)?, index < CHANNELS as usize);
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
            thread.spawn(client.run_dropping(ARRIVAL_SPACING * index as u32, lifetime));
        }
        let group = Group { stats, _thread: thread };
        let is_in =
            |it: &ClientRecord| it.is_subscribed || lifetime.is_some() && it.subscriptions > 0;
        let are_in = wait_for(WAIT_LIMIT, || Ok(group.all(is_in)))?;
        ensure!(are_in, "not all clients could subscribe: {:?}", group.stats.lock().close_causes);
        Ok(group)
    }

    fn take_steps(&mut self, steady: &Group) -> Result<()> {
        let steps = UPGRADE_STEPS + WARM_UP_STEPS + MEASURED_STEPS;
        let mut progress = Progress::start(self.args.duration, steps);
        let (target, mut next_rebuild) = (Target::of(self.node)?, Instant::now());
        let mut step = |runner: &mut Self, phase| {
            if Instant::now() >= next_rebuild {
                runner.results.rebuilds += 1;
                runner.results.confirmed_rebuilds += u32::from(target.rebuild_selectors()?);
                next_rebuild = Instant::now() + REBUILD_SPACING;
            }
            progress.wait();
            let usage = Usage::of(runner.pid()?)?;
            progress.show(phase, steady.stats.lock().live_latency.len(), usage);
            anyhow::Ok(usage)
        };

        for done in 1..=UPGRADE_STEPS {
            step(self, "upgrading")?;
            if self.results.upgrades < self.args.upgrades * done / UPGRADE_STEPS {
                self.node.upgrade(&self.args.binary)?;
                self.results.upgrades += 1;
            }
        }
        for _ in 0..WARM_UP_STEPS {
            step(self, "warming up")?;
        }
        let (start, pids) = (Instant::now(), [self.pid()?, std::process::id()]);
        let used = [sys::cpu_time(pids[0])?, sys::cpu_time(pids[1])?];
        for _ in 0..MEASURED_STEPS {
            self.leak.step(self.args, &target)?;
            let usage = step(self, "measuring")?;
            self.results.samples.push(usage);
        }
        for ((cores, pid), used) in self.results.cores.iter_mut().zip(pids).zip(used) {
            *cores = (sys::cpu_time(pid)? - used).div_duration_f64(start.elapsed());
        }
        Ok(())
    }

    fn pid(&mut self) -> Result<u32> {
        Ok(self.node.process()?.id())
    }
}

impl Group {
    fn all(&self, holds: impl Fn(&ClientRecord) -> bool) -> bool {
        self.stats.lock().records.iter().all(holds)
    }

    fn disconnect(self) -> Stats {
        self.stats.lock().clone()
    }
}
