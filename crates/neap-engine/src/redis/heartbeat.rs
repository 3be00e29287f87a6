//! Shows that this node is alive, and repairs what Redis has lost.

use std::time::Duration;

use neap::Backoff;
use tokio::time::{Instant, sleep, timeout};
use uuid::fmt::Hyphenated;

use super::RedisStore;
use super::client::op;
use super::inbox::Inbound;
use super::slots::SlotSet;
use crate::{NodeId, Result, default_deadline};

pub(super) const INTERVAL: Duration = Duration::from_secs(1);

/// After an outage every node's lease has run out. They get as long again to come back.
const AMNESTY: Duration = Duration::from_secs(10);

/// How often the record of acknowledged publications is thinned.
const THINNING: Duration = Duration::from_secs(10);

const RETRY: Duration = Duration::from_millis(200);

impl RedisStore {
    /// Takes the node's first lease, under its present name.
    pub(super) async fn enter_node(&self) -> anyhow::Result<()> {
        let former_name = self.former_name.lock().clone();
        let renamed = former_name.map(|name| self.demand(op!("forget_name", name)));
        let advertised = self.advertise();
        let entered = self.demand(op!("beat", &self.name, false));
        if let Some(renamed) = renamed {
            renamed.await?;
            self.former_name.lock().take();
        }
        advertised.await;
        entered.await
    }

    pub(super) async fn beat(&self) {
        let mut thinned = Instant::now();
        while !self.roster.lock().is_retired {
            let pause = self.beat_once().await.unwrap_or_else(|_| {
                self.last_outage.store(Instant::now());
                RETRY
            });
            if thinned.elapsed() > THINNING {
                self.forget_safe_writes();
                thinned = Instant::now();
            }
            _ = timeout(pause, self.beat_wanted.notified()).await;
        }
    }

    /// Returns the pause before the next.
    async fn beat_once(&self) -> Result<Duration> {
        if self.former_name.lock().is_some() {
            _ = self.enter_node().await;
        }
        let beat = op!("beat", &self.name, self.may_bury());
        let ((), answer) =
            tokio::join!(self.advertise(), self.client.run(beat, default_deadline()));
        let (was_known, has_more, dead): (bool, bool, Option<String>) = answer?;
        if !was_known {
            tracing::warn!(
                "Redis no longer knew this node: it has lost data, or the node was away"
            );
            self.inbox.push(Inbound::GapEverywhere);
            self.roster.lock().doubt_logins();
            if self.names.is_cluster() {
                self.doubts.lock().slots = SlotSet::default().complement();
            }
            self.out_of_step.notify_one();
        }
        dead.inspect(|entry| self.report_dead_node(entry));
        Ok(if has_more { Duration::ZERO } else { INTERVAL })
    }

    /// Whether a node without a lease counts as dead.
    pub(super) fn may_bury(&self) -> bool {
        self.last_outage.load().elapsed() > AMNESTY
    }

    pub(super) fn report_dead_node(&self, entry: &str) {
        let Some(node) = parse_node(entry) else { return };
        let NodeId { uid, name } = &node;
        tracing::warn!(node = ?name, %uid, "a node has died, and its presence has been removed");
        // It fails only if nobody wants to know.
        _ = self.dead_nodes.send(node);
    }

    pub(super) async fn mend(&self) {
        loop {
            self.out_of_step.notified().await;
            let mut backoff = Backoff::new(RETRY, INTERVAL);
            // All are tried, since on a Cluster only one of them may need the master that is down.
            while (self.settle_doubts().await)
                .and(self.repeat_disconnects().await)
                .and(self.reconcile_roster().await)
                .is_err()
            {
                _ = timeout(backoff.next_delay(), self.out_of_step.notified()).await;
                sleep(RETRY / 10).await;
            }
        }
    }

    pub(super) async fn retire(&self) -> Result<()> {
        self.roster.lock().is_retired = true;
        if self.names.is_cluster() {
            return self.retire_from_cluster().await;
        }
        self.client.run(op!("retire", &self.name), default_deadline()).await
    }
}

/// Redis lists a node as its id followed by its name.
pub(super) fn parse_node(entry: &str) -> Option<NodeId> {
    let (uid, name) = entry.split_at_checked(Hyphenated::LENGTH)?;
    Some(NodeId { uid: uid.parse().ok()?, name: name.into() })
}
