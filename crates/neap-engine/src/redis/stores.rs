//! The Redis engine's answer to each call.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use neap_protocol::{ClientInfo, Publication};
use uuid::Uuid;

use super::client::op;
use super::names::tag;
use super::{RedisStore, millis, roster};
use crate::{
    Action, ChannelStore, ClusterBus, ConnectionInfo, Gathered, HistoryQuery, LeaveReason, Login,
    LoginResult, Member, MemberUpdate, NodeInfo, Position, PresenceStats, Publish, Recovery,
    Result, Retention, Subscribed, Target, UserStore, default_deadline,
};

#[async_trait]
impl ChannelStore for RedisStore {
    async fn publish(&self, channel: Arc<str>, publish: Publish) -> Result<Option<Position>> {
        self.append(channel, publish, default_deadline()).await
    }

    async fn subscribe(&self, channel: Arc<str>, recovery: Option<Recovery>) -> Result<Subscribed> {
        {
            // Under the lock, or another loop's read could overtake the subscription.
            let mut followed = self.followed.lock();
            if followed.add(&channel) {
                self.client.review_subscription(Arc::clone(&channel));
            }
        }
        let Some(Recovery { since, max_bytes, user, .. }) = recovery else {
            self.client.run::<()>(op!("nothing"), default_deadline()).await?;
            return Ok(Subscribed::default());
        };
        let catch_ups = self.catch_ups.load();
        let charge = self.charge_blank(&channel, Some(&user));
        let (top, recovered) = self.recover(&channel, since, max_bytes).await?;
        charge.settle(top);
        // One that has begun meanwhile may have passed the channel over, as it had no position.
        if self.followed.lock().begin_at(&channel, top) && self.catch_ups.load() != catch_ups {
            self.inbox.ask_to_catch_up();
        }
        Ok(Subscribed { top: Some(top), recovered })
    }

    fn unsubscribe(&self, channel: &Arc<str>) {
        let mut followed = self.followed.lock();
        if !self.fanout.wants(channel) {
            followed.remove(channel);
            self.client.review_subscription(Arc::clone(channel));
            self.release_blank(channel);
        }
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

    async fn join(&self, member: Member) -> Result<()> {
        self.add_member(member).await
    }

    fn update_member(&self, update: MemberUpdate) {
        self.change_member(update);
    }

    fn leave(&self, channel: &Arc<str>, client: Uuid, reason: LeaveReason) {
        self.release(roster::member_field(&client.to_string(), channel), reason);
    }
}

#[async_trait]
impl UserStore for RedisStore {
    async fn login(&self, login: Login) -> Result<LoginResult> {
        self.admit(login).await
    }

    fn logout(&self, _user: &str, _device: &str, client: Uuid) {
        self.release(client.to_string(), LeaveReason::ForGood);
    }

    async fn block(&self, user: &str, device: &str, duration: Duration) -> Result<()> {
        self.client.run(op!("block", tag(user), device, millis(duration)), default_deadline()).await
    }
}

#[async_trait]
impl ClusterBus for RedisStore {
    async fn command(&self, target: Target, action: Action) -> Result<()> {
        self.command_all(target, action).await
    }

    async fn channels(&self, pattern: &str) -> Result<Gathered<(Arc<str>, usize)>> {
        self.channels_of_all(pattern).await
    }

    async fn connections(&self, user: &str) -> Result<Gathered<ConnectionInfo>> {
        self.connections_on_all(user).await
    }

    async fn nodes(&self) -> Result<Gathered<NodeInfo>> {
        self.describe_all().await
    }

    fn is_reachable(&self) -> bool {
        self.client.is_connected()
    }
}
