//! The engine of nodes that share a Redis or Valkey server.
//!
//! One connection carries a node's operations and its subscriptions, so all of them have one order.
//! Whatever is waiting goes to Redis as a batch, which one script runs atomically.

mod blank_positions;
mod client;
mod commands;
mod connection;
mod delivery;
mod events;
mod heartbeat;
mod inbox;
mod lifecycle;
mod names;
mod peers;
mod roster;
mod server;
mod stores;
mod streams;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;

use crate::blank_positions::BlankPositions;
pub use ::redis::parse_redis_url as parse_url;
use client::{Client, Jobs};
use commands::Commands;
use connection::Connection;
use delivery::Followed;
pub use events::EventStream;
use inbox::Inbox;
use names::Names;
use peers::Peers;
use roster::Roster;
pub use server::{Server, ServerSettings};
use streams::Acknowledged;

use crate::timer::Timer;
use crate::{Engine, Fanout, NodeId};

#[derive(Debug)]
pub struct RedisSettings {
    pub server: Server,
    /// The beginning of every key and topic.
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
    pub state: bytes::Bytes,
}

#[derive(Debug)]
pub struct RedisStore {
    fanout: Arc<Fanout>,
    dead_nodes: mpsc::UnboundedSender<NodeId>,
    client: Client,
    server: Server,
    names: Names,
    inbox: Inbox,
    followed: Mutex<Followed>,
    /// How many slices of channels have been caught up.
    catch_ups: AtomicCell<u64>,
    acknowledged: Mutex<Acknowledged>,
    roster: Arc<Mutex<Roster>>,
    peers: Peers,
    commands: Commands,
    blank_positions: Mutex<BlankPositions>,
    /// Has the heartbeat bring Redis in line with this node again.
    out_of_step: Arc<Notify>,
    connected: AtomicCell<Instant>,
    /// For `run` to take.
    first_connection: Mutex<Option<Connection>>,
    jobs: Mutex<Option<Jobs>>,
    is_successor: bool,
    has_started: Notify,
    /// A successor is the node now, and this process only delivers its last events.
    is_superseded: watch::Sender<bool>,
    /// The name under which a predecessor entered the node, until it has been replaced.
    former_name: Mutex<Option<String>>,
    /// How long the position of a channel outlives its last use if nothing was published to it.
    blank_lease: Duration,
    max_fill: usize,
    events_stream: Option<String>,
    name: String,
    started: Instant,
}

impl RedisStore {
    /// It connects to nothing yet.
    pub fn new(settings: RedisSettings, runtime: Handle) -> Arc<Self> {
        let RedisSettings { server, node: NodeId { uid, name }, predecessor, .. } = settings;
        let (client, jobs) = Client::new(Timer(runtime.clone()));
        let blank_lease = settings.max_history_ttl.max(Duration::from_hours(1));
        Arc::new(Self {
            fanout: Fanout::new(Timer(runtime)),
            dead_nodes: settings.dead_nodes,
            client,
            names: Names::new(&settings.prefix, server.database(), uid),
            server,
            inbox: Inbox::new(),
            followed: Mutex::default(),
            catch_ups: AtomicCell::new(0),
            acknowledged: Mutex::default(),
            roster: Arc::default(),
            peers: Peers::new(),
            commands: Commands::new(),
            blank_positions: blank_positions::kept_for(blank_lease).into(),
            out_of_step: Arc::default(),
            connected: AtomicCell::new(Instant::now()),
            first_connection: Mutex::default(),
            jobs: Some(jobs).into(),
            is_successor: predecessor.is_some(),
            has_started: Notify::new(),
            is_superseded: watch::Sender::new(false),
            former_name: predecessor.and_then(|it| it.name).filter(|it| *it != name).into(),
            blank_lease,
            max_fill: settings.max_fill,
            events_stream: settings.events_stream,
            name,
            started: Instant::now(),
        })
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
