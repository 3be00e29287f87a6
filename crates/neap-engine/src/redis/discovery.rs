//! Finds out whether Redis is a Cluster, and then keeps the topology current.
//!
//! A survey asks every master for its view of the Cluster. One runs whenever a command is
//! redirected, a connection is made or lost, or the view of one master, polled each second, differs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::{join_all, try_join_all};
use redis::{FromRedisValue, InfoDict};
use tokio::time::{Instant, sleep, timeout};

use super::RedisStore;
use super::cluster_nodes::{self, ClusterNode};
use super::connection::Connection;
use super::server::Address;
use super::shard::Shard;
use super::topology::{SETTLING_TIME, Topology};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The same while some slot is out of reach, so that a failover is noticed soon.
const OUTAGE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The least time between two surveys.
const SURVEY_PAUSE: Duration = Duration::from_millis(5);

/// How many characters of a replication id the script compares with those of the live masters.
const SHORT_REPLID: usize = 12;

/// What one node says of the Cluster.
struct View {
    replid: String,
    /// In milliseconds of its clock.
    now: u64,
    nodes: Vec<ClusterNode>,
}

impl RedisStore {
    /// Connects to every master, or says why it cannot.
    pub(super) async fn discover(&self) -> Result<()> {
        let topology = match self.ask_seeds().await? {
            None => Topology::lone(Shard::new(String::new(), None)),
            Some(View { nodes, .. }) => {
                self.names.use_cluster();
                let masters = cluster_nodes::masters(nodes.iter());
                let shards = masters.iter().map(|master| self.new_shard(master)).collect();
                self.topology().next(&masters, shards, String::new(), Instant::now())
            }
        };
        let dialled = try_join_all(topology.shards.iter().map(|shard| self.dial(shard))).await?;
        for (shard, first) in topology.shards.iter().zip(dialled) {
            self.keep_connected(shard, Some(first));
        }
        self.topology.send_replace(topology.into());
        Ok(())
    }

    /// Returns the view of the first of the configured servers that answers, if that is a Cluster.
    async fn ask_seeds(&self) -> Result<Option<View>> {
        let mut failures = Vec::new();
        for seed in self.server.seeds() {
            match self.ask_seed(seed).await {
                Ok(view) => return Ok(view),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        // With sentinels there are no seeds.
        ensure!(failures.is_empty(), failures.join("; "));
        Ok(None)
    }

    async fn ask_seed(&self, seed: &Address) -> Result<Option<View>> {
        let (connection, _failure) = Connection::open(&self.server, seed, |_, _| ()).await?;
        let info: InfoDict = connection.query(redis::cmd("INFO").arg("cluster")).await?;
        if info.get("cluster_enabled") != Some(1) {
            ensure!(self.server.seeds().len() == 1, "{seed} is no Cluster, so it needs one URL");
            return Ok(None);
        }
        view(&connection).await.map(Some)
    }

    fn new_shard(&self, master: &ClusterNode) -> Arc<Shard> {
        Shard::new(master.id.clone(), Some(self.server.address_of(&master.host, master.port)))
    }

    pub(super) async fn watch_topology(&self) {
        loop {
            self.survey().await;
            sleep(SURVEY_PAUSE).await;
            tokio::select! {
                () = self.survey_wanted.notified() => {}
                () = self.poll_until_changed() => {}
            }
        }
    }

    async fn poll_until_changed(&self) {
        let topology = self.topology();
        if !topology.has_settled() {
            return sleep(SETTLING_TIME).await;
        }
        if !topology.is_reachable() {
            return sleep(OUTAGE_POLL_INTERVAL).await;
        }
        loop {
            sleep(POLL_INTERVAL).await;
            // Not always the same one, since any master may be cut off from the others.
            let shard = fastrand::choice(&topology.shards);
            let Some(connection) = shard.and_then(|shard| shard.connection()) else { return };
            let Ok(View { replid, nodes, .. }) = view(&connection).await else { return };
            let is_live = topology.live_replids.contains(shorten(&replid));
            if !is_live || !topology.matches(&cluster_nodes::masters(nodes.iter())) {
                return;
            }
            topology.shards.iter().for_each(|shard| shard.master.lock().confirm());
        }
    }

    /// Returns after a survey that may have begun earlier, or after `limit`.
    pub(super) async fn await_survey(&self, limit: Duration) {
        let mut topology = self.topology.subscribe();
        self.survey_wanted.notify_one();
        _ = timeout(limit, topology.changed()).await;
    }

    async fn survey(&self) {
        let (before, began) = (self.topology(), Instant::now());
        let ask = |shard: &Arc<Shard>| {
            let connection = shard.connection();
            async move { view(&connection?).await.ok() }
        };
        let views = join_all(before.shards.iter().map(ask)).await;
        let seed = match views.iter().any(Option::is_some) {
            true => None,
            false => self.ask_seeds().await.ok().flatten(),
        };
        let lines = views.iter().chain([&seed]).flatten().flat_map(|view| &view.nodes);
        let masters = cluster_nodes::masters(lines);
        if masters.is_empty() {
            return;
        }

        let has_majority = views.iter().flatten().count() > views.len() / 2;
        let mut live_replids = String::new();
        for (shard, view) in before.shards.iter().zip(&views) {
            let Some(master) = masters.iter().find(|master| master.id == shard.id) else {
                self.remove_shard(shard);
                continue;
            };
            if let Some(View { replid, now, .. }) = view.as_ref().filter(|_| master.is_myself) {
                self.note_replid(shard, replid, *now);
                shard.master.lock().note_slots(master.slots.iter().cloned().flatten().collect());
                live_replids.extend([shorten(replid), " "]);
                if has_majority {
                    shard.master.lock().confirm();
                }
            }
        }
        let shard_of = |master: &ClusterNode| {
            let Some(known) = before.shards.iter().find(|shard| shard.id == master.id) else {
                let shard = self.new_shard(master);
                self.keep_connected(&shard, None);
                return shard;
            };
            known.set_address(self.server.address_of(&master.host, master.port));
            Arc::clone(known)
        };
        let shards = masters.iter().map(shard_of).collect();
        let (next, has_changed) =
            (before.next(&masters, shards, live_replids, began), !before.matches(&masters));
        self.note_first_sightings(&next, has_changed || next.live_replids != before.live_replids);
        self.topology.send_replace(next.into());
        if has_changed {
            self.subscriptions_changed.notify_one();
        }
    }
}

pub(super) fn shorten(replid: &str) -> &str {
    replid.get(..SHORT_REPLID).unwrap_or(replid)
}

async fn view(connection: &Connection) -> Result<View> {
    let mut pipeline = redis::pipe();
    pipeline.cmd("INFO").arg("replication").cmd("CLUSTER").arg("NODES").cmd("TIME");
    let replies = redis::Value::Array(connection.send(&pipeline, 3).await?).extract_error();
    let (info, nodes, (seconds, micros)): (InfoDict, String, (u64, u64)) =
        FromRedisValue::from_redis_value(replies.map_err(super::server::explain)?)
            .map_err(|_| anyhow!("the reply to CLUSTER NODES is malformed"))?;
    let replid = info.get("master_replid").context("INFO replication names no master_replid")?;
    Ok(View { replid, now: seconds * 1000 + micros / 1000, nodes: cluster_nodes::parse(&nodes)? })
}
