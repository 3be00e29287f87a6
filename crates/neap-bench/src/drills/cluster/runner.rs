//! Starts the servers and the load, and takes the steps.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::redis_steps::{MASTERS, Plan};
use super::verdict::{self, Progress};
use super::{Args, Fault, Step};
use crate::drills::balancer::Balancer;
use crate::drills::check;
use crate::drills::node::{API_KEY, Node, token};
use crate::process::{WAIT_LIMIT, wait_for};
use crate::redis_cluster::RedisCluster;
use crate::sys;
use crate::traffic::{
    Acks, Client, ClientRecord, MAX_DELAY, Publisher, Schedule, Stats, TaskThread, latency,
};

/// The time between two clients' first connections.
const ARRIVAL_SPACING: Duration = Duration::from_micros(500);
/// The quiet time after each step, so that its late effects are not blamed on the next.
const QUIET: Duration = Duration::from_secs(1);

pub(super) struct Runner<'a> {
    args: &'a Args,
    stats: Arc<Mutex<Stats>>,
    balancer: Balancer,
    nodes: Vec<Node>,
    cluster: RedisCluster,
}

impl<'a> Runner<'a> {
    pub(super) fn start(args: &'a Args) -> Result<Self> {
        sys::allow_connections(args.clients as usize)?;
        let cluster = RedisCluster::start(MASTERS, true)?;
        // History covers the longest time that a client can be away.
        let history = (WAIT_LIMIT + MAX_DELAY).as_secs() as u32 * args.publications / args.channels;
        let mut nodes = Vec::new();
        for index in 0..MASTERS {
            // Each gateway is given another server, and must find the rest.
            let engine = cluster.master(index).engine_settings();
            let settings = format!(
                "threads = 2
                [channels.default]
                history_size = {}
                presence = true
                allow_subscribe_for_client = true
                [drain]
                announce = '4s'
                {engine}",
                history.max(1000)
            );
            let mut node = Node::new(format!("node{}", index + 1), &settings)?;
            node.start(&args.binary)?;
            nodes.push(node);
        }

        let balancer = Balancer::start(&nodes, args.clients as usize)?;
        let records =
            (0..args.clients).map(|index| ClientRecord::new((index % args.channels) as usize));
        let stats = Arc::new(Mutex::new(Stats::new(records.collect())));
        Ok(Self { args, stats, balancer, nodes, cluster })
    }

    pub(super) fn into_log(self) -> String {
        self.nodes.into_iter().map(Node::into_log).collect()
    }

    /// Prints the checks of each step as it ends, and then those of the whole run. Returns how many
    /// failed.
    pub(super) fn run(&mut self, steps: &[Step]) -> Result<usize> {
        let (runtime, origin, channels) =
            (TaskThread::start()?, Instant::now(), self.args.channels());
        self.connect_clients(&runtime, origin)?;
        let channel_slots = (0..channels.count as usize)
            .map(|channel| self.cluster.slot_of(&channels.name(channel)))
            .collect::<Result<Vec<_>>>()?;
        let (publisher, acks) = Publisher::start_recording(Schedule {
            apis: self.nodes.iter().map(|node| format!("http://{}", node.api())).collect(),
            api_key: API_KEY.into(),
            channels,
            per_second: self.args.publications,
            mixed: None,
            skipped: self.args.faults.contains(&Fault::Gap).then_some(2),
            origin,
        })?;
        ensure!(self.wait_for_deliveries(&acks)?, "publications do not reach every client");

        let mut failed = 0;
        for &step in steps {
            println!("{}", step.name());
            let (start, before) = (Instant::now(), Progress::of(&self.stats.lock(), &acks.lock()));
            let plan = Plan::new(step, &mut self.cluster, &channel_slots)?;
            self.take_step(step, &plan, &channel_slots).with_context(|| step.name())?;
            thread::sleep(QUIET);
            let has_resumed = self.wait_for_deliveries(&acks)?;

            let mut stats = self.stats.lock();
            let (seconds, slowest) =
                (start.elapsed().as_secs(), std::mem::take(&mut stats.slowest));
            let (moved, slowest) = (plan.moved, slowest / 1000);
            let summary =
                format!("{seconds} s; {moved} channels moved; slowest delivery {slowest} ms");
            check::note("took", &summary);
            let checks = verdict::of_step(step, &plan, &before, &stats, &acks.lock(), has_resumed);
            failed += check::report(&checks, "");
            if !has_resumed {
                break;
            }
        }

        let published = publisher.finish()?;
        // What has not come by then counts as lost.
        let has_all =
            |it: &ClientRecord| it.has_given_up || it.highest() >= published.last[it.channel];
        wait_for(WAIT_LIMIT, || Ok(self.stats.lock().records.iter().all(has_all)))?;
        let (stats, count) = (self.stats.lock(), published.last.iter().sum::<usize>());
        println!("all steps");
        check::note("published", &format!("{count} with {} retries", published.retries));
        check::note("latency", &latency(&stats.live_latency));
        check::note("endings", &format!("{:?}", stats.close_causes));
        Ok(failed + check::report(&verdict::of_run(&stats, &published, &acks.lock()), ""))
    }

    fn connect_clients(&self, runtime: &TaskThread, origin: Instant) -> Result<()> {
        ensure!(wait_for(WAIT_LIMIT, || self.are_nodes_up())?, "the nodes did not become ready");
        for index in 0..self.args.clients {
            let user = format!("user-{index}");
            let client = Client {
                index: index as usize,
                server: self.balancer.address(),
                tls: None,
                channel: self.args.channels().name((index % self.args.channels) as usize),
                idle_channels: Vec::new(),
                token: token(&user)?,
                user,
                wants_join_leave: false,
                stats: Arc::clone(&self.stats),
                origin,
            };
            runtime.spawn(client.run_after(ARRIVAL_SPACING * index));
        }
        let limit = ARRIVAL_SPACING * self.args.clients + WAIT_LIMIT;
        let are_in = wait_for(limit, || Ok(self.are_all_subscribed()))?;
        ensure!(are_in, "not all clients could subscribe: {:?}", self.stats.lock().close_causes);
        Ok(())
    }

    fn take_step(&mut self, step: Step, plan: &Plan, channel_slots: &[usize]) -> Result<()> {
        if self.args.faults.contains(&Fault::Epoch) {
            let channel = (0..channel_slots.len()).find(|it| !plan.may_renew.contains(it));
            self.cluster.delete_keys(channel_slots[channel.context("every epoch may change")?])?;
        }
        if step == Step::Restart {
            (0..self.nodes.len()).try_for_each(|node| self.restart(node))?;
        }
        plan.carry_out(&mut self.cluster, self.args.lag)
    }

    /// Returns when the node is back in the balancer, and its clients have subscribed again.
    fn restart(&mut self, node: usize) -> Result<()> {
        let process = self.nodes[node].process()?;
        sys::terminate(process.id())?;
        let exit = process.wait_until(Instant::now() + WAIT_LIMIT)?;
        ensure!(exit.is_some_and(|it| it.success()), "node{} ended with {exit:?}", node + 1);
        self.nodes[node].kill();
        // Otherwise the balancer's view of the old process could pass for the new one's readiness.
        wait_for(WAIT_LIMIT, || Ok(!self.are_nodes_up()?))?;
        self.nodes[node].start(&self.args.binary)?;
        let is_back = wait_for(WAIT_LIMIT, || self.are_nodes_up())?;
        ensure!(is_back, "node{} did not become ready again", node + 1);
        // Clients that stay away fail the step's checks.
        wait_for(MAX_DELAY + WAIT_LIMIT, || Ok(self.are_all_subscribed())).map(drop)
    }

    /// Waits until every client has a publication that was made after this call began.
    fn wait_for_deliveries(&self, acks: &Mutex<Acks>) -> Result<bool> {
        // The publication after the last acknowledged one may be under way already.
        let wanted: Vec<_> = verdict::last_numbers(&acks.lock()).map(|last| last + 2).collect();
        let has_it = |it: &ClientRecord| it.is_subscribed && it.highest() >= wanted[it.channel];
        wait_for(MAX_DELAY + WAIT_LIMIT, || Ok(self.stats.lock().records.iter().all(has_it)))
    }

    fn are_nodes_up(&self) -> Result<bool> {
        Ok(self.balancer.backends()?.iter().all(|backend| backend.is_up))
    }

    fn are_all_subscribed(&self) -> bool {
        self.stats.lock().records.iter().all(|it| it.is_subscribed)
    }
}
