//! A cluster of one node, whose commands and questions go to its own loops.

use std::sync::Arc;

use async_trait::async_trait;
use uuid::Uuid;

use super::MemoryStore;
use crate::{
    Action, Busiest, ClusterBus, ConnectionInfo, Gathered, Item, MAX_BUSIEST, NodeInfo,
    PostedCommands, Profile, Result, Target, TraceLines, TraceQuery, UserCommand, default_deadline,
};

#[async_trait]
impl ClusterBus for MemoryStore {
    async fn command(&self, target: Target, action: Action) -> Result<()> {
        let (command, carried_out) = UserCommand::new(target, action);
        self.fanout.offer_to_all(Item::UserCommand(Arc::new(command)))?;
        // Being late is no failure: the command is on its way.
        _ = self.fanout.timer().timeout_at(default_deadline(), carried_out).await;
        Ok(())
    }

    async fn forward(&self, node: Uuid, posted: PostedCommands) -> Result<bool> {
        if node != self.id.uid {
            return Ok(false);
        }
        self.fanout.streams.deliver(posted).map(|()| true)
    }

    async fn channels(&self, pattern: &str) -> Result<Gathered<(Arc<str>, usize)>> {
        Ok(complete(self.fanout.node_stats(Some(pattern)).await?.channels))
    }

    async fn connections(&self, user: &str) -> Result<Gathered<ConnectionInfo>> {
        self.fanout.connections(user).await.map(complete)
    }

    async fn nodes(&self) -> Result<Gathered<NodeInfo>> {
        let stats = self.fanout.node_stats(None).await?;
        Ok(complete(vec![NodeInfo {
            uid: self.id.uid,
            name: self.id.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime: self.started.elapsed(),
            clients: stats.clients,
            users: stats.users.len(),
            channels: self.fanout.channels(),
            subscriptions: stats.subscriptions,
            settings_digest: self.profile.lock().settings_digest.clone(),
        }]))
    }

    async fn trace(&self, query: TraceQuery) -> Result<Gathered<TraceLines>> {
        Ok(complete(vec![self.fanout.tracer.fetch(query, &self.id.name)?]))
    }

    async fn busiest(&self) -> Result<Gathered<Busiest>> {
        Ok(complete(vec![self.fanout.traffic.busiest(MAX_BUSIEST)]))
    }

    fn set_profile(&self, profile: Profile) {
        *self.profile.lock() = profile;
    }
}

fn complete<T>(found: Vec<T>) -> Gathered<T> {
    Gathered { found, missing: Vec::new() }
}
