//! The engine of nodes that share a Redis or Valkey server.
//!
//! Each master of a Cluster is a shard. A lone Redis is treated as one shard with one slot.
//!
//! ```text
//! stores --> client --> dispatch --> batch --> a shard's connection --> script
//! script --> a shard's connection --> inbox --> delivery --> the loops
//! ```
//!
//! Callers on any thread queue operations. All I/O happens on the tokio thread.

mod batch;
mod blank_positions;
mod blocks;
mod catch_up;
mod client;
mod cluster_nodes;
mod cluster_roster;
mod commands;
mod connection;
mod data_loss;
mod delivery;
mod denials;
mod discovery;
mod dispatch;
mod events;
mod features;
mod first_sightings;
mod hand_over;
mod heartbeat;
mod holds;
mod inbox;
mod keys;
mod lifecycle;
mod names;
mod peers;
mod presence;
mod progress;
mod roster;
mod scan;
mod script;
mod server;
mod shard;
mod slots;
mod status;
mod stores;
mod streams;
mod subscriptions;
mod tick;
mod topology;
mod wire;

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use crossbeam_utils::atomic::AtomicCell;
use neap::LogThrottle;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

pub use ::redis::parse_redis_url as parse_url;
use catch_up::CatchUps;
use client::{Client, Job};
use commands::Commands;
use data_loss::Doubts;
pub use events::EventStream;
use features::Features;
use first_sightings::FirstSightings;
use hand_over::HandOver;
use inbox::Inbox;
use names::Names;
use peers::Peers;
use roster::Roster;
pub use server::{Server, ServerSettings};
use shard::NewShard;
use subscriptions::Subscriptions;
use tick::LogReader;
use topology::Topology;

use crate::blank_positions::BlankPositions;
use crate::holds::Holds;
use crate::timer::Timer;
use crate::{Engine, Fanout, NodeId};

#[derive(Debug)]
pub struct RedisSettings {
    pub server: Server,
    /// The beginning of every key and topic. It has no braces, which would make a hash tag.
    pub prefix: String,
    pub node: NodeId,
    /// The longest `history_ttl` of all namespaces.
    pub max_history_ttl: Duration,
    /// The most that is fetched to fill one channel's gap.
    pub max_fill: usize,
    /// The key of the stream that takes the backend's events.
    pub events_stream: Option<String>,
    /// Is told of each node that this one finds dead.
    pub dead_nodes: mpsc::UnboundedSender<NodeId>,
    pub predecessor: Option<Predecessor>,
}

/// The process that this one takes over from, whichever engine that has.
#[derive(Debug)]
pub struct Predecessor {
    /// The name that the node has had so far, if the predecessor said.
    pub name: Option<String>,
    /// From [`InitialState::redis`](crate::InitialState::redis).
    pub state: Bytes,
}

/// This process's role in its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// It has not started, or a predecessor is still the node.
    Standby,
    Serving,
    /// A successor is the node now, and this process only delivers its last events.
    Superseded,
}

type Receivers = (mpsc::UnboundedReceiver<Job>, mpsc::UnboundedReceiver<NewShard>);

#[derive(Debug)]
pub struct RedisStore {
    this: Weak<Self>,
    fanout: Arc<Fanout>,
    names: Names,
    name: String,
    started: Instant,
    /// How long the position of a channel outlives its last use if nothing was published to it.
    blank_lease: Duration,
    max_fill: usize,
    events_stream: Option<String>,

    server: Server,
    client: Client,
    topology: watch::Sender<Arc<Topology>>,
    survey_wanted: Notify,
    new_shards: mpsc::UnboundedSender<NewShard>,
    /// The other ends of `client` and `new_shards`, until the tasks take them.
    receivers: Mutex<Option<Receivers>>,
    /// The tasks that `connect` has spawned, until `run` takes them.
    connection_tasks: Mutex<JoinSet<()>>,
    refusal_log: LogThrottle,

    subscriptions: Mutex<Subscriptions>,
    /// Starts a search for subscriptions that have been lost.
    subscriptions_changed: Notify,
    inbox: Inbox,
    catch_ups: CatchUps,
    blank_positions: Mutex<BlankPositions>,
    doubts: Mutex<Doubts>,
    first_sightings: Mutex<FirstSightings>,

    roster: Arc<Mutex<Roster>>,
    /// Each change to the roster that no caller waits for holds a receiver.
    roster_changes: watch::Sender<()>,
    /// Has Redis brought in line with this node again.
    out_of_step: Arc<Notify>,
    beat_wanted: Notify,
    /// When Redis was last out of reach, or refused the heartbeat.
    last_outage: AtomicCell<Instant>,
    features: Mutex<Features>,
    /// Whether Redis has any denials. It is `None` until Redis has been asked.
    has_denials: AtomicCell<Option<bool>>,

    holds: Mutex<Holds>,
    holds_out_of_step: Notify,
    tick_wanted: Notify,
    log_reader: Mutex<LogReader>,
    report_ready: Notify,

    dead_nodes: mpsc::UnboundedSender<NodeId>,
    peers: Peers,
    commands: Commands,

    phase: watch::Sender<Phase>,
    hand_over: HandOver,
    is_successor: bool,
    /// The predecessor's, until `connect` takes it.
    initial_state: Mutex<Option<Bytes>>,
    /// The name under which a predecessor entered the node, until it has been replaced.
    former_name: Mutex<Option<String>>,
}

impl RedisStore {
    /// It connects to nothing yet.
    pub fn new(settings: RedisSettings, runtime: Handle) -> Arc<Self> {
        let RedisSettings { server, node: NodeId { uid, name }, predecessor, .. } = settings;
        let (client, jobs) = Client::new(Timer(runtime.clone()));
        let (new_shards, shards_to_keep) = mpsc::unbounded_channel();
        let blank_lease = settings.max_history_ttl.max(Duration::from_hours(1));
        let (former_name, initial_state) = predecessor.map(|it| (it.name, it.state)).unzip();
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            fanout: Fanout::new(Timer(runtime)),
            names: Names::new(&settings.prefix, server.database(), uid),
            former_name: former_name.flatten().filter(|it| *it != name).into(),
            name,
            started: Instant::now(),
            blank_lease,
            max_fill: settings.max_fill,
            events_stream: settings.events_stream,
            server,
            client,
            topology: watch::Sender::default(),
            survey_wanted: Notify::new(),
            new_shards,
            receivers: Some((jobs, shards_to_keep)).into(),
            connection_tasks: Mutex::default(),
            refusal_log: LogThrottle::new(1, shard::LOG_PERIOD),
            subscriptions: Mutex::default(),
            subscriptions_changed: Notify::new(),
            inbox: Inbox::default(),
            catch_ups: CatchUps::new(),
            blank_positions: blank_positions::kept_for(blank_lease).into(),
            doubts: Mutex::default(),
            first_sightings: Mutex::default(),
            roster: Arc::default(),
            roster_changes: watch::Sender::new(()),
            out_of_step: Arc::default(),
            beat_wanted: Notify::new(),
            last_outage: AtomicCell::new(Instant::now()),
            features: Mutex::default(),
            has_denials: None.into(),
            holds: Mutex::default(),
            holds_out_of_step: Notify::new(),
            tick_wanted: Notify::new(),
            log_reader: Mutex::default(),
            report_ready: Notify::new(),
            dead_nodes: settings.dead_nodes,
            peers: Peers::new(),
            commands: Commands::new(),
            phase: watch::Sender::new(Phase::Standby),
            hand_over: HandOver::default(),
            is_successor: initial_state.is_some(),
            initial_state: initial_state.into(),
        })
    }

    fn topology(&self) -> Arc<Topology> {
        Arc::clone(&self.topology.borrow())
    }

    /// Waits until the process is in `phase`, or past it.
    async fn reached(&self, phase: Phase) {
        drop(self.phase.subscribe().wait_for(|&current| current >= phase).await);
    }

    /// The engine that this store is behind. Make only one.
    pub fn engine(self: &Arc<Self>) -> Engine {
        Engine::new(Arc::clone(self), Arc::clone(&self.fanout))
    }

    /// `None` unless the settings name one.
    pub fn event_stream(&self) -> Option<EventStream> {
        Some(EventStream { client: self.client.clone(), key: self.events_stream.clone()? })
    }
}

/// A time to live that Redis accepts.
fn millis(duration: Duration) -> u64 {
    duration.clamp(Duration::from_millis(1), Duration::from_hours(100 * 365 * 24)).as_millis()
        as u64
}
