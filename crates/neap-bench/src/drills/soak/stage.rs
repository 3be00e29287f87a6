//! The course of the soak: upgrades, then one process that warms up and is measured, then its exit.

use std::ops::Range;
use std::process::ExitStatus;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::disturbances::{Disturbances, Outcomes};
use super::leak::Leak;
use super::progress::Progress;
use super::target::Target;
use super::usage::Usage;
use super::{Args, Fault, churn};
use crate::crowd::{Background, Channels, Client, Ledger, Published, Publisher, Schedule, Tally};
use crate::drills::node::{API_KEY, Node, token};
use crate::process::PATIENCE;
use crate::sys;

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
    /// Of the clients that stay connected.
    pub(super) steady: Tally,
    /// Of those that drop out and recover.
    pub(super) fickle: Tally,
    pub(super) outcomes: Vec<Outcomes>,
    pub(super) course: Course,
    /// With only the steady clients connected: before the load, and after it.
    pub(super) descriptors_at_rest: [usize; 2],
    /// `None` if the process did not exit.
    pub(super) exit: Option<ExitStatus>,
}

/// What the steps did and found.
#[derive(Default)]
pub(super) struct Course {
    /// One that fails ends the drill.
    pub(super) upgrades: u32,
    pub(super) rebuilds: u32,
    pub(super) confirmed_rebuilds: u32,
    /// Of the last process, after its warm-up.
    pub(super) samples: Vec<Usage>,
    /// The share of one core that the gateway took meanwhile, and the drill.
    pub(super) cores: [f64; 2],
}

pub(super) struct Stage<'a> {
    args: &'a Args,
    node: &'a mut Node,
    channels: Channels,
    origin: Instant,
    course: Course,
    leak: Leak,
}

/// Subscribers on a thread of their own. Dropping it disconnects them.
struct Group {
    tally: Arc<Mutex<Tally>>,
    _thread: Background,
}

impl<'a> Stage<'a> {
    pub(super) fn new(args: &'a Args, node: &'a mut Node) -> Self {
        let channels = Channels { prefix: "room:".into(), count: CHANNELS };
        let (course, leak) = Default::default();
        Self { args, node, channels, origin: Instant::now(), course, leak }
    }

    pub(super) fn play(mut self) -> Result<Run> {
        let clients = self.args.clients;
        let steady = self.gather(0..clients, None)?;
        let before = sys::descriptors(self.pid()?)?;
        churn::fill_history(&Target::of(self.node)?)?;
        let fickle = self.gather(clients..clients + clients / 10, Some(LIFETIME))?;

        let publisher = Publisher::start(Schedule {
            apis: vec![format!("http://{}", self.node.api())],
            api_key: API_KEY.into(),
            channels: self.channels.clone(),
            per_second: self.args.publications,
            skipped: self.args.faults.contains(&Fault::Gap).then_some(2),
            origin: self.origin,
        })?;
        let disturbances = Disturbances::start(Target::of(self.node)?);
        self.take_steps(&steady)?;
        let outcomes = disturbances.finish();
        let published = publisher.finish()?;

        let has_all = |it: &Ledger| it.highest() >= published.last[it.channel];
        wait_for(|| Ok(steady.all(has_all) && fickle.all(has_all)))?;
        wait_for(|| Ok(fickle.all(|it| it.subscriptions > 1)))?;
        let fickle = fickle.dismiss();
        let (pid, leaked) = (self.pid()?, self.leak.connections.len());
        wait_for(|| Ok(sys::descriptors(pid)? <= before + leaked))?;
        let descriptors_at_rest = [before, sys::descriptors(pid)?];

        // The steady clients stay for the drain, but it does not count against them.
        let tally = steady.tally.lock().clone();
        sys::terminate(pid)?;
        let exit = self.node.process()?.wait_until(Instant::now() + PATIENCE)?;
        let course = self.course;
        Ok(Run { published, steady: tally, fickle, outcomes, course, descriptors_at_rest, exit })
    }

    /// Returns when each has subscribed. With a `lifetime`, they keep dropping out.
    fn gather(&self, users: Range<u32>, lifetime: Option<Duration>) -> Result<Group> {
        let ledgers = users.clone().map(|user| Ledger::new((user % CHANNELS) as usize));
        let tally = Arc::new(Mutex::new(Tally::new(ledgers.collect())));
        let (thread, server, origin) = (Background::start()?, self.node.listener(), self.origin);
        for (index, user) in users.enumerate() {
            let channel = self.channels.name((user % CHANNELS) as usize);
            let (user, tally) = (format!("user-{user}"), Arc::clone(&tally));
            let (token, wants_join_leave) = (token(&user)?, index < CHANNELS as usize);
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
            thread.spawn(client.run_dropping(ARRIVAL_SPACING * index as u32, lifetime));
        }
        let group = Group { tally, _thread: thread };
        let is_in = |it: &Ledger| it.is_subscribed || lifetime.is_some() && it.subscriptions > 0;
        let are_in = wait_for(|| Ok(group.all(is_in)))?;
        ensure!(are_in, "not all clients could subscribe: {:?}", group.tally.lock().endings);
        Ok(group)
    }

    fn take_steps(&mut self, steady: &Group) -> Result<()> {
        let steps = UPGRADE_STEPS + WARM_UP_STEPS + MEASURED_STEPS;
        let mut progress = Progress::start(self.args.duration, steps);
        let (target, mut next_rebuild) = (Target::of(self.node)?, Instant::now());
        let mut step = |stage: &mut Self, phase| {
            if Instant::now() >= next_rebuild {
                stage.course.rebuilds += 1;
                stage.course.confirmed_rebuilds += u32::from(target.rebuild_selectors()?);
                next_rebuild = Instant::now() + REBUILD_SPACING;
            }
            progress.wait();
            let usage = Usage::of(stage.pid()?)?;
            progress.show(phase, steady.tally.lock().live_latency.len(), usage);
            anyhow::Ok(usage)
        };

        for done in 1..=UPGRADE_STEPS {
            step(self, "upgrading")?;
            if self.course.upgrades < self.args.upgrades * done / UPGRADE_STEPS {
                self.node.upgrade(&self.args.binary)?;
                self.course.upgrades += 1;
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
            self.course.samples.push(usage);
        }
        for ((cores, pid), used) in self.course.cores.iter_mut().zip(pids).zip(used) {
            *cores = (sys::cpu_time(pid)? - used).div_duration_f64(start.elapsed());
        }
        Ok(())
    }

    fn pid(&mut self) -> Result<u32> {
        Ok(self.node.process()?.id())
    }
}

impl Group {
    fn all(&self, holds: impl Fn(&Ledger) -> bool) -> bool {
        self.tally.lock().ledgers.iter().all(holds)
    }

    fn dismiss(self) -> Tally {
        self.tally.lock().clone()
    }
}

/// Returns false if patience runs out first.
fn wait_for(is_done: impl Fn() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + PATIENCE;
    while !is_done()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(true)
}
