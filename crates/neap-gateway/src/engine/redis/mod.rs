//! The engine of nodes that share a Redis or Valkey server.
//!
//! One connection carries a node's operations and its subscriptions, so all of them have one order.
//! Whatever is waiting goes to Redis as a batch, which one script runs atomically.

mod client;
mod connection;
mod delivery;
mod events;
mod heartbeat;
mod inbox;
mod names;
mod peers;
mod roster;
mod server;
mod streams;
mod wire;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use neap_protocol::{ClientInfo, Publication};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use uuid::Uuid;

use client::op;
pub(crate) use client::{Client, Jobs};
use connection::Connection;
use delivery::Followed;
pub(crate) use events::EventStream;
use inbox::Inbox;
use names::{Names, tag};
use peers::Peers;
use roster::Roster;
pub(crate) use server::Server;
use streams::Acknowledged;

use super::link::ENGINE_TIMEOUT;
use super::{
    Action, ConnectionInfo, Engine, Fanout, FinalState, HistoryQuery, InitialState, LeaveReason,
    Login, LoginResult, Member, MemberUpdate, NodeInfo, Position, PresenceStats, Publish, Recovery,
    Result, Retention, Subscribed, Target, Visibility,
};
use crate::events::Events;
use crate::settings::Settings;

/// How long a node that is stopping waits for Redis to take its last leaves.
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct RedisEngine {
    fanout: Rc<Fanout>,
    events: Events,
    client: Client,
    server: Server,
    names: Names,
    inbox: Inbox,
    followed: RefCell<Followed>,
    /// How many slices of channels have been caught up.
    catch_ups: Cell<u64>,
    acknowledged: RefCell<Acknowledged>,
    roster: RefCell<Roster>,
    peers: Peers,
    /// Has the heartbeat bring Redis in line with this node again.
    out_of_step: Notify,
    connected: Cell<Instant>,
    /// For `maintain` to take.
    first_connection: RefCell<Option<Connection>>,
    jobs: RefCell<Option<Jobs>>,
    /// A successor is the node now, and this process only delivers its last events.
    is_superseded: watch::Sender<bool>,
    /// The name under which a predecessor entered the node, until it has been replaced.
    former_name: RefCell<Option<String>>,
    /// How long the position of a channel outlives its last use if nothing was published to it.
    blank_lease: Duration,
    /// The most that is fetched to fill one channel's gap.
    max_fill: usize,
    events_stream: Option<String>,
    name: String,
    started: Instant,
}

impl RedisEngine {
    /// It does nothing yet. `former_name` is the name that a predecessor had.
    pub(crate) fn new(
        fanout: Rc<Fanout>,
        settings: &Settings,
        events: Events,
        (client, jobs): (Client, Jobs),
        uid: Uuid,
        former_name: Option<String>,
    ) -> anyhow::Result<Self> {
        let server = Server::new(&settings.engine)?;
        let namespaces = settings.channels.namespaces.values().chain([&settings.channels.default]);
        let engine = Self {
            fanout,
            events,
            client,
            names: Names::new(&settings.engine.prefix, server.database(), uid),
            server,
            inbox: Inbox::new(),
            followed: RefCell::default(),
            catch_ups: Cell::new(0),
            acknowledged: RefCell::default(),
            roster: RefCell::default(),
            peers: Peers::new(),
            out_of_step: Notify::new(),
            connected: Cell::new(Instant::now()),
            first_connection: RefCell::default(),
            jobs: Some(jobs).into(),
            is_superseded: watch::Sender::new(false),
            former_name: former_name.filter(|name| *name != settings.node).into(),
            blank_lease: namespaces
                .map(|it| it.history_ttl)
                .fold(Duration::from_hours(1), Ord::max),
            max_fill: settings.clients.max_queue.0,
            events_stream: settings.backend.events_stream.clone(),
            name: settings.node.clone(),
            started: Instant::now(),
        };
        Ok(engine)
    }

    /// Fails unless Redis answers and lets this node do its work. It changes nothing there.
    pub(crate) async fn probe(&self) -> anyhow::Result<()> {
        self.try_writing(self.open(|_| Ok::<_, ()>(())).await?).await
    }

    /// Enters the node in Redis, and subscribes.
    pub(crate) async fn connect(&self) -> anyhow::Result<()> {
        self.first_connection.replace(Some(self.dial().await?));
        Ok(())
    }
}

/// For work that has no caller, or none with a deadline of its own.
fn default_deadline() -> Instant {
    Instant::now() + ENGINE_TIMEOUT
}

/// A time to live that Redis accepts.
fn millis(duration: Duration) -> u64 {
    duration.clamp(Duration::from_millis(1), Duration::from_hours(100 * 365 * 24)).as_millis()
        as u64
}

impl Engine for RedisEngine {
    async fn publish(
        &self,
        channel: Arc<str>,
        publish: Publish,
        deadline: Instant,
    ) -> Result<Option<Position>> {
        self.append(channel, publish, deadline).await
    }

    async fn subscribe(&self, channel: Arc<str>, recovery: Option<Recovery>) -> Result<Subscribed> {
        if self.followed.borrow_mut().add(&channel) {
            self.client.review_subscription(Arc::clone(&channel));
        }
        let Some(Recovery { since, max_bytes, .. }) = recovery else {
            self.client.run::<()>(op!("nothing"), default_deadline()).await?;
            return Ok(Subscribed::default());
        };
        let catch_ups = self.catch_ups.get();
        let (top, recovered) = self.recover(&channel, since, max_bytes).await?;
        // One that has begun meanwhile may have passed the channel over, as it had no position.
        if self.followed.borrow_mut().begin_at(&channel, top) && self.catch_ups.get() != catch_ups {
            self.inbox.ask_to_catch_up();
        }
        Ok(Subscribed { top: Some(top), recovered })
    }

    async fn unsubscribe(&self, channel: &str) {
        self.followed.borrow_mut().remove(channel);
        self.client.review_subscription(channel.into());
    }

    async fn history(
        &self,
        channel: Arc<str>,
        _: Retention,
        query: HistoryQuery,
    ) -> Result<(Vec<Publication>, Position)> {
        self.read_history(&channel, query).await
    }

    async fn history_remove(&self, channel: &str) -> Result<()> {
        self.client.run(op!("forget", tag(channel)), default_deadline()).await
    }

    async fn presence(&self, channel: &str, max_bytes: usize) -> Result<Vec<ClientInfo>> {
        self.members(channel, max_bytes).await
    }

    async fn presence_stats(&self, channel: &str) -> Result<PresenceStats> {
        let (clients, users) =
            self.client.run(op!("count", tag(channel)), default_deadline()).await?;
        Ok(PresenceStats { clients, users })
    }

    async fn join(
        &self,
        channel: Arc<str>,
        info: ClientInfo,
        visibility: Visibility,
        deadline: Instant,
    ) -> Result<()> {
        let op = self.roster.borrow_mut().add_member(Member { channel, info, visibility });
        self.client.run(op, deadline).await
    }

    async fn update_member(&self, update: MemberUpdate) {
        self.change_member(update).await;
    }

    async fn leave(&self, channel: Arc<str>, client: Uuid, leave_reason: LeaveReason) {
        self.release(roster::member_field(&client.to_string(), &channel), leave_reason).await;
    }

    async fn login(&self, login: Login) -> Result<LoginResult> {
        let op = self.roster.borrow_mut().add_login(login);
        self.admit(op).await
    }

    async fn logout(&self, _user: &str, _device: &str, client: Uuid) {
        self.release(client.to_string(), LeaveReason::ForGood).await;
    }

    async fn control(&self, target: Target, action: Action, deadline: Instant) -> Result<()> {
        self.command_all(target, action, deadline).await
    }

    async fn block(&self, user: &str, device: &str, duration: Duration) -> Result<()> {
        self.client.run(op!("block", tag(user), device, millis(duration)), default_deadline()).await
    }

    async fn channels(&self, pattern: &str, deadline: Instant) -> Result<Vec<(Arc<str>, usize)>> {
        self.channels_of_all(pattern, deadline).await
    }

    async fn connections(&self, user: &str, deadline: Instant) -> Result<Vec<ConnectionInfo>> {
        self.connections_on_all(user, deadline).await
    }

    async fn nodes(&self, deadline: Instant) -> Result<Vec<NodeInfo>> {
        self.describe_all(deadline).await
    }

    async fn maintain(&self) {
        let jobs = self.jobs.take().expect("it is maintained only once");
        let duties = async {
            tokio::join!(
                self.deliver(),
                self.answer_peers(),
                self.beat(),
                self.mend(),
                self.extend_leases()
            )
        };
        let until_superseded = async {
            tokio::select! {
                _ = duties => {}
                () = self.superseded() => {}
            }
        };
        tokio::join!(self.stay_connected(self.first_connection.take(), jobs), until_superseded);
    }

    fn copy(&self) -> InitialState {
        InitialState { contents: None }
    }

    fn bequest(&self) -> FinalState {
        FinalState { members: self.roster.borrow().members(), ..FinalState::default() }
    }

    fn step_down(&self) {
        self.is_superseded.send_replace(true);
    }

    /// The first connection fetches what has been published since.
    fn resume_channel(&self, channel: &Arc<str>, position: Option<Position>) -> Option<Position> {
        let mut followed = self.followed.borrow_mut();
        followed.add(channel);
        position.into_iter().for_each(|position| followed.go_back_to(channel, position));
        // If the predecessor had another engine, Redis has yet to hear of its members and devices.
        self.out_of_step.notify_one();
        None
    }

    fn resume_login(&self, login: Login) {
        self.roster.borrow_mut().add_login(login);
        self.out_of_step.notify_one();
    }

    fn resume_member(&self, member: Member) {
        self.roster.borrow_mut().add_member(member);
    }

    async fn stop(&self) -> Result<()> {
        self.roster.borrow_mut().is_retired = true;
        self.client.run(op!("retire", &self.name), Instant::now() + LAST_WORDS).await
    }
}
