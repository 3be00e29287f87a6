//! One master, and the task that keeps a connection to it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use futures::{StreamExt, stream};
use neap::{Backoff, LogThrottle};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};

use super::connection::{Connection, ConnectionId, Failure};
use super::data_loss::MasterState;
use super::server::Address;
use super::subscriptions::Topic;
use super::{Phase, RedisStore};

const MIN_REDIAL_PAUSE: Duration = Duration::from_millis(25);
const MAX_REDIAL_PAUSE: Duration = Duration::from_secs(1);

/// Trouble that lasts is logged again this often.
pub(super) const LOG_PERIOD: Duration = Duration::from_secs(10);

/// How often a connection to a Cluster is tried. On a lone Redis the heartbeat does that.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Shard {
    /// The master's id in its Cluster. A lone Redis's is empty.
    pub(super) id: String,
    pub(super) master: Mutex<MasterState>,
    /// `None` for a lone Redis, which the settings or the sentinels name.
    address: Mutex<Option<Address>>,
    connection: Mutex<Option<Connection>>,
    removed: Notify,
}

/// A connection that is ready for use.
#[derive(Debug)]
pub(super) struct Dialled {
    connection: Connection,
    failure: Failure,
    address: Address,
}

/// A shard to keep connected, and its first connection if that has been made.
pub(super) type NewShard = (Arc<Shard>, Option<Dialled>);

impl Shard {
    pub(super) fn new(id: String, address: Option<Address>) -> Arc<Self> {
        let (master, connection, removed) = Default::default();
        Arc::new(Self { id, master, address: address.into(), connection, removed })
    }

    pub(super) fn connection(&self) -> Option<Connection> {
        self.connection.lock().clone()
    }

    pub(super) fn connection_id(&self) -> Option<ConnectionId> {
        self.connection.lock().as_ref().map(|connection| connection.id)
    }

    /// It applies to the next connection.
    pub(super) fn set_address(&self, address: Address) {
        *self.address.lock() = Some(address);
    }
}

impl RedisStore {
    pub(super) fn keep_connected(&self, shard: &Arc<Shard>, first: Option<Dialled>) {
        *shard.connection.lock() = first.as_ref().map(|it| it.connection.clone());
        _ = self.new_shards.send((Arc::clone(shard), first));
    }

    /// The shard has failed, has become a replica, or has left the Cluster.
    pub(super) fn remove_shard(&self, shard: &Shard) {
        *shard.connection.lock() = None;
        shard.removed.notify_one();
        self.doubt(shard);
    }

    pub(super) async fn keep_shards(&self, mut new_shards: mpsc::UnboundedReceiver<NewShard>) {
        let keep = |(shard, first): NewShard| async move {
            tokio::select! {
                biased;
                () = shard.removed.notified() => {}
                () = self.stay_connected(&shard, first) => {}
            }
        };
        stream::poll_fn(|cx| new_shards.poll_recv(cx)).for_each_concurrent(None, keep).await;
    }

    /// Returns when all that the reachable masters have sent so far is in the inbox.
    pub(super) async fn round_trip_to_all(&self) {
        let connections = self.connections();
        join_all(connections.iter().map(|(_, connection)| connection.round_trip())).await;
    }

    pub(super) fn connections(&self) -> Vec<(Arc<Shard>, Connection)> {
        let connected = |shard: &Arc<Shard>| Some((Arc::clone(shard), shard.connection()?));
        self.topology().shards.iter().filter_map(connected).collect()
    }

    async fn stay_connected(&self, shard: &Shard, mut first: Option<Dialled>) {
        loop {
            let Dialled { connection, mut failure, address } = match first.take() {
                Some(first) => first,
                None => self.redial(shard).await,
            };
            let cause = tokio::select! {
                Some(cause) = failure.recv() => cause,
                () = self.silence(&connection) => anyhow!("the subscription has gone silent"),
                () = self.server.deposed(&address) => anyhow!("Sentinel has named another master"),
            };
            *shard.connection.lock() = None;
            self.survey_wanted.notify_one();
            tracing::warn!("lost Redis at {address}: {cause}");
            drop((connection, failure));
            // All nodes lose a server at once, and should not all come back at once.
            sleep(Backoff::new(MIN_REDIAL_PAUSE, MAX_REDIAL_PAUSE).next_delay()).await;
        }
    }

    async fn silence(&self, connection: &Connection) {
        if self.names.is_cluster() {
            loop {
                sleep(PROBE_INTERVAL).await;
                // A timeout fails the connection.
                _ = connection.round_trip().await;
            }
        }
        // Only the process that is the node has a heartbeat.
        self.reached(Phase::Serving).await;
        tokio::select! {
            () = self.inbox.silence() => return,
            () = self.reached(Phase::Superseded) => {}
        }
        std::future::pending().await
    }

    async fn redial(&self, shard: &Shard) -> Dialled {
        let mut backoff = Backoff::new(MIN_REDIAL_PAUSE, MAX_REDIAL_PAUSE);
        let throttle = LogThrottle::new(1, LOG_PERIOD);
        let dialled = loop {
            match self.dial(shard).await {
                Ok(dialled) => break dialled,
                Err(error) if throttle.admit((), Instant::now().into_std()).is_some() => {
                    tracing::warn!("cannot use Redis: {error:#}");
                }
                Err(_) => {}
            }
            sleep(backoff.next_delay()).await;
        };
        *shard.connection.lock() = Some(dialled.connection.clone());
        self.last_outage.store(Instant::now());
        // Both come before any operation, so that a publisher's own node hears a busy channel.
        self.client.review(Topic::Node, None);
        self.resubscribe_most_active();
        self.subscriptions_changed.notify_one();
        self.survey_wanted.notify_one();
        self.beat_wanted.notify_one();
        self.out_of_step.notify_one();
        tracing::info!("connected to Redis at {}", dialled.address);
        dialled
    }

    pub(super) async fn dial(&self, shard: &Shard) -> Result<Dialled> {
        let known = shard.address.lock().clone();
        let address = match known {
            Some(address) => address,
            None => self.server.master().await?,
        };
        let store = self.this.clone();
        let on_push = move |id, push| _ = store.upgrade().map(|store| store.take_push(id, push));
        let (connection, failure) = Connection::open(&self.server, &address, on_push).await?;
        self.load_script(shard, &connection).await?;
        connection.subscribe(&[self.names.hand_over_topic(&shard.id)]).await?;
        Ok(Dialled { connection, failure, address })
    }
}
