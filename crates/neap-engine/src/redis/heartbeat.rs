//! Shows that this node is alive, clears up after those that are not, and repairs what Redis lost.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::fmt::Hyphenated;

use super::RedisStore;
use super::client::op;
use crate::NodeId;
use crate::default_deadline;

const INTERVAL: Duration = Duration::from_secs(1);

/// After an outage every node's lease has run out. They get as long again to come back.
const AMNESTY: Duration = Duration::from_secs(10);

/// How often the record of acknowledged publications is thinned.
const THINNING: Duration = Duration::from_secs(10);

const RETRY: Duration = Duration::from_millis(200);

impl RedisStore {
    pub(super) async fn beat(&self) {
        let (mut thinned, mut refused) = (Instant::now(), self.connected.load());
        while !self.roster.lock().is_retired {
            let op =
                op!("beat", &self.name, self.connected.load().max(refused).elapsed() > AMNESTY);
            let Ok((was_known, has_more, dead)) = self.client.run(op, default_deadline()).await
            else {
                refused = Instant::now();
                sleep(RETRY).await;
                continue;
            };
            let (was_known, has_more, dead): (bool, bool, Option<String>) =
                (was_known, has_more, dead);
            if !was_known {
                tracing::warn!(
                    "Redis no longer knew this node: it has lost data, or the node stalled"
                );
                self.inbox.ask_to_catch_up();
                self.out_of_step.notify_one();
            }
            if let Some(node) = dead.as_deref().and_then(parse_node) {
                let NodeId { uid, name } = &node;
                tracing::warn!(node = ?name, %uid, "a node has died, and its presence has been removed");
                // It fails only if nobody wants to know.
                _ = self.dead_nodes.send(node);
            }
            if thinned.elapsed() > THINNING {
                self.acknowledged.lock().confirm(self.server.confirmed());
                thinned = Instant::now();
            }
            if !has_more {
                sleep(INTERVAL).await;
            }
        }
    }

    pub(super) async fn mend(&self) {
        loop {
            self.out_of_step.notified().await;
            while self.settle_doubts().await.is_err() || self.reconcile_roster().await.is_err() {
                sleep(RETRY).await;
            }
        }
    }
}

/// Redis lists a node as its id followed by its name.
pub(super) fn parse_node(entry: &str) -> Option<NodeId> {
    let (uid, name) = entry.split_at_checked(Hyphenated::LENGTH)?;
    Some(NodeId { uid: uid.parse().ok()?, name: name.into() })
}
