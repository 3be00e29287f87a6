//! Starts the servers and the users, and takes the steps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use humantime::format_duration;
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinHandle;

use super::confirmations::{self, Pending, Recipient};
use super::population::{NODES, Population, user_name};
use super::user::UserClient;
use super::verdict::{self, MAX_LATENESS};
use super::{Args, Fault, Step};
use crate::drills::backend::Backend;
use crate::drills::check::{self, Check};
use crate::drills::node::Node;
use crate::process::{WAIT_LIMIT, wait_for};
use crate::redis_server::RedisServer;
use crate::sys;
use crate::traffic::{MAX_DELAY, TaskThread};

/// The time between two users' first connections.
const ARRIVAL_SPACING: Duration = Duration::from_micros(500);
/// The most users that one `user_status` may name.
const STATUS_PAGE: usize = 5_000;
/// How long a push may take after the backend has got the same change.
const PUSH_LIMIT: Duration = Duration::from_secs(3);

pub(super) struct Runner<'a> {
    args: &'a Args,
    population: Arc<Mutex<Population>>,
    clients: Vec<JoinHandle<()>>,
    client_thread: TaskThread,
    /// How many names have been made for clients outside the population.
    guests: usize,
    nodes: Vec<Node>,
    backend: Backend,
    _redis: RedisServer,
}

fn node_name(node: usize) -> String {
    format!("node{}", node + 1)
}

impl<'a> Runner<'a> {
    pub(super) fn start(args: &'a Args) -> Result<Self> {
        sys::allow_connections(args.users as usize)?;
        let (redis, backend) = (RedisServer::start()?, Backend::start()?);
        backend.events().is_doubling = args.has(Fault::Repeat);
        // The clients know which nodes are up, so no load balancer needs an announcement.
        let settings = format!(
            "threads = 2
            drain.announce = '0s'
            [status]
            enabled = true
            offline_after = '{}'
            confirm_within = '{}'
            [channels.namespaces.room]
            allow_subscribe_for_client = true
            events = ['occupied', 'vacated']
            vacated_after = '{}'
            {}
            {}",
            format_duration(args.offline_after),
            format_duration(args.confirm_within),
            format_duration(args.vacated_after),
            backend.settings(),
            redis.engine_settings()
        );
        let mut nodes = Vec::new();
        for index in 0..NODES {
            let mut node = Node::new(node_name(index), &settings)?;
            node.start(&args.binary)?;
            nodes.push(node);
        }
        Ok(Self {
            args,
            population: Arc::new(Mutex::new(Population::new(args.users as usize))),
            clients: Vec::new(),
            client_thread: TaskThread::start()?,
            guests: 0,
            nodes,
            backend,
            _redis: redis,
        })
    }

    pub(super) fn into_log(self) -> String {
        self.nodes.into_iter().map(Node::into_log).collect()
    }

    /// Prints the checks of each step as it ends. Returns how many failed.
    pub(super) fn run(&mut self, steps: &[Step]) -> Result<usize> {
        let rooms = self.population.lock().rooms().count();
        println!("{} users in {rooms} rooms, on {NODES} nodes", self.args.users);
        self.connect_users()?;

        let mut failed = 0;
        for &step in steps {
            println!("{}", step.name());
            let start = Instant::now();
            let checks = match step {
                Step::Confirm => self.confirm(),
                Step::Restart => self.restart(),
                Step::Kill => self.kill(),
            };
            let mut checks = checks.with_context(|| step.name())?;
            checks.extend(self.check_users(start)?);
            checks.extend(self.check_watchers()?);
            check::note("took", &format!("{:.1?}", start.elapsed()));
            failed += check::report(&checks, "");
        }

        // This shows whether a node that has gone still keeps anybody online.
        println!("everybody leaves");
        let start = Instant::now();
        for (user, client) in self.population.lock().users.iter_mut().zip(&self.clients) {
            user.left.get_or_insert(start);
            client.abort();
        }
        self.wait_for_events();
        let checks = self.check_users(start)?;
        check::note("endings", &format!("{:?}", self.population.lock().close_causes));
        check::note(
            "skipped",
            &format!("{} events with a known id", self.backend.events().repeats),
        );
        Ok(failed + check::report(&checks, ""))
    }

    fn connect_users(&mut self) -> Result<()> {
        for user in 0..self.args.users {
            let client = self.start_client(user as usize, ARRIVAL_SPACING * user)?;
            self.clients.push(client);
        }
        self.wait_until_subscribed()?;
        self.wait_for_events();
        ensure!(self.wait_for_views(WAIT_LIMIT)?, "not every watcher saw its contacts come online");
        self.population.lock().shown_offline.clear();
        Ok(())
    }

    fn start_client(&self, user: usize, delay: Duration) -> Result<JoinHandle<()>> {
        let listeners = std::array::from_fn(|node| self.nodes[node].listener());
        let client = UserClient::new(user, listeners, &self.population)?;
        Ok(self.client_thread.spawn(client.run_after(delay)))
    }

    fn guest_name(&mut self) -> String {
        self.guests += 1;
        format!("guest-{}", self.guests)
    }

    /// Each node publishes to a healthy and a silent client on each node.
    fn confirm(&mut self) -> Result<Vec<Check>> {
        let mut pending = Vec::new();
        for (from, to) in (0..NODES).flat_map(|from| (0..NODES).map(move |to| (from, to))) {
            let name = self.guest_name();
            for recipient in Recipient::pair(&self.nodes[to], &name, self.args.has(Fault::Pong))? {
                let mut publication = recipient.publish_through(&self.nodes[from])?;
                publication.answer(self.args.has(Fault::Pong))?;
                pending.push(publication);
            }
        }
        self.wait_for_outcomes(&pending)?;
        self.wait_for_later_events()?;
        Ok(confirmations::checks(&pending, &self.backend.events(), self.args.confirm_within).into())
    }

    fn restart(&mut self) -> Result<Vec<Check>> {
        self.population.lock().emptied.clear();
        // The first user has a room to themselves.
        self.population.lock().users[0].stays_away |= self.args.has(Fault::Late);
        for node in 0..NODES {
            self.population.lock().is_up[node] = false;
            let process = self.nodes[node].process()?;
            sys::terminate(process.id())?;
            let exit = process.wait_until(Instant::now() + WAIT_LIMIT)?;
            ensure!(exit.is_some_and(|it| it.success()), "{} ended with {exit:?}", node_name(node));
            self.nodes[node].kill();
            self.start_again(node)?;
        }
        if self.args.has(Fault::Late) {
            self.wait_for_later_events()?;
            self.population.lock().users[0].stays_away = false;
            self.clients[0] = self.start_client(0, Duration::ZERO)?;
            self.wait_until_subscribed()?;
        }
        self.wait_for_later_events()?;
        let emptied = self.population.lock().emptied.len();
        ensure!(emptied > 0, "no drain emptied a room, so the step shows nothing about `vacated`");
        check::note("emptied", &format!("{emptied} rooms had no subscriber for a moment"));
        Ok(Vec::new())
    }

    /// The node dies with a batch of events that the backend has not accepted, if it is the one
    /// that sends them, and with publications that nobody has confirmed yet.
    fn kill(&mut self) -> Result<Vec<Check>> {
        let first = self.guest_name();
        self.backend.events().refused_user = Some(first.clone());
        let _client = self.nodes[0].log_in(&first)?;
        let has_come =
            wait_for(WAIT_LIMIT, || Ok(self.backend.events().has("user_online", &first)))?;
        ensure!(has_come, "a new user got no `user_online`");
        let sender = self.backend.events().of("user_online", &first)[0].node.clone();
        let victim = self.choose_victim(&sender);

        let mut pending = Vec::new();
        for node in (0..NODES).filter(|&node| node != victim) {
            let name = self.guest_name();
            for recipient in Recipient::pair(&self.nodes[node], &name, self.args.has(Fault::Pong))?
            {
                pending.push(recipient.publish_through(&self.nodes[victim])?);
            }
        }
        let (users, leavers) = self.send_sigkill(victim);
        self.backend.events().refused_user = None;
        pending.iter_mut().try_for_each(|it| it.answer(self.args.has(Fault::Pong)))?;
        let name = node_name(victim);
        let summary = format!("{name} with {users} users, of whom {leavers} stay away");
        check::note("killed", &format!("{summary}; {sender} was sending the events"));

        self.start_again(victim)?;
        self.wait_for_outcomes(&pending)?;
        self.wait_for_events();
        self.wait_for_later_events()?;
        let events = self.backend.events();
        let limit = self.args.confirm_within + MAX_LATENESS;
        let mut checks = Vec::from(confirmations::checks(&pending, &events, limit));
        let is_resent = matches!(events.of("user_online", &first), [it] if events.was_accepted(it));
        let promise = "a refused event came again with the same id".into();
        checks.push(verdict::check("resent", promise, (!is_resent).then_some(first)));
        Ok(checks)
    }

    /// The `sender` of the events, unless it has few users. Then it is the node with the most.
    fn choose_victim(&self, sender: &str) -> usize {
        let population = self.population.lock();
        let enough = population.present().count() / (2 * NODES);
        let rank = |&node: &usize| {
            let users = population.on_node(node).len();
            (node_name(node) == sender && users >= enough, users)
        };
        (0..NODES).max_by_key(rank).expect("there are nodes")
    }

    /// Returns how many users the node had, and how many of them stay away.
    fn send_sigkill(&mut self, node: usize) -> (usize, usize) {
        let mut population = self.population.lock();
        population.is_up[node] = false;
        let users = population.on_node(node);
        for (index, &user) in users.iter().step_by(3).enumerate() {
            let user = &mut population.users[user];
            user.left = Some(Instant::now());
            user.stays_away = index > 0 || !self.args.has(Fault::Return);
        }
        drop(population);
        self.nodes[node].kill();
        (users.len(), users.len().div_ceil(3))
    }

    /// Returns when the node is up, and its former users have subscribed again.
    fn start_again(&mut self, node: usize) -> Result<()> {
        let have_noticed =
            wait_for(WAIT_LIMIT, || Ok(self.population.lock().on_node(node).is_empty()))?;
        ensure!(have_noticed, "some clients did not notice that {} has gone", node_name(node));
        self.nodes[node].start(&self.args.binary)?;
        self.population.lock().is_up[node] = true;
        self.wait_until_subscribed()
    }

    fn wait_until_subscribed(&self) -> Result<()> {
        let are_in = wait_for(ARRIVAL_SPACING * self.args.users + MAX_DELAY + WAIT_LIMIT, || {
            Ok(self.population.lock().users.iter().all(|it| it.node.is_some() || it.stays_away))
        })?;
        ensure!(are_in, "not all users could subscribe: {:?}", self.population.lock().close_causes);
        Ok(())
    }

    fn longest_linger(&self) -> Duration {
        self.args.offline_after.max(self.args.vacated_after)
    }

    /// An event that does not come fails its check.
    fn wait_for_events(&self) {
        let deadline = Instant::now() + self.longest_linger() + MAX_LATENESS;
        // Each look holds up the clients and the backend, so there are few of them.
        let pause = Duration::from_micros(20) * self.args.users;
        while Instant::now() < deadline
            && !verdict::has_all_events(self.args, &self.population.lock(), &self.backend.events())
        {
            std::thread::sleep(pause.max(Duration::from_millis(20)));
        }
    }

    fn wait_for_outcomes(&self, pending: &[Pending]) -> Result<()> {
        let have_come = || Ok(pending.iter().all(|it| it.has_event(&self.backend.events())));
        wait_for(self.args.confirm_within + MAX_LATENESS, have_come).map(drop)
    }

    fn wait_for_views(&self, limit: Duration) -> Result<bool> {
        wait_for(limit, || {
            let population = self.population.lock();
            Ok(population.present().all(|user| population.has_right_view(user)))
        })
    }

    /// One more user comes and leaves. Events are in order, so by the time of that user's last
    /// ones, all that the step has caused have arrived.
    fn wait_for_later_events(&mut self) -> Result<()> {
        let user = self.guest_name();
        let room = format!("room:{user}");
        self.nodes[0].log_in(&user)?.call("subscribe", json!({ "channel": room }))?;
        let have_come = wait_for(self.longest_linger() + WAIT_LIMIT, || {
            let events = self.backend.events();
            Ok(events.has("user_offline", &user) && events.has("vacated", &room))
        })?;
        ensure!(have_come, "a user who left got no `user_offline`, or their room no `vacated`");
        Ok(())
    }

    fn check_users(&self, start: Instant) -> Result<Vec<Check>> {
        let names: Vec<_> = (0..self.args.users as usize).map(user_name).collect();
        let mut online = Vec::new();
        for (users, node) in names.chunks(STATUS_PAGE).zip(self.nodes.iter().cycle()) {
            let result = node.call("user_status", json!({ "users": users }))?;
            let statuses = result["statuses"].as_array().context("the result has no statuses")?;
            online.extend(statuses.iter().map(|it| it["online"] == true));
        }
        let population = self.population.lock();
        let mut checks = verdict::of_events(self.args, &population, &self.backend.events(), start);
        checks.push(verdict::of_statuses(&population, &online));
        Ok(checks)
    }

    fn check_watchers(&self) -> Result<[Check; 2]> {
        self.wait_for_views(PUSH_LIMIT)?;
        Ok(verdict::of_watchers(&self.population.lock()))
    }
}
