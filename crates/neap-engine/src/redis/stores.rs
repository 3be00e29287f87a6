//! The Redis engine's answer to each call.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use neap_protocol::{ClientInfo, Publication};
use uuid::Uuid;

use super::client::op;
use super::inbox::Inbound;
use super::names::tag;
use super::progress::Progress;
use super::subscriptions::Topic;
use super::{RedisStore, millis, roster};
use super::{names, wire};
use crate::{
    Action, ChannelStore, ClusterBus, ConnectionInfo, Consumed, Gathered, HistoryQuery,
    LeaveReason, Login, LoginResult, Member, MemberUpdate, NodeInfo, Position, PostedCommands,
    PresenceStats, Publish, Recovery, Result, Retention, Subscribed, Target, UserStore,
    default_deadline,
};

#[async_trait]
impl ChannelStore for RedisStore {
    async fn publish(&self, channel: Arc<str>, publish: Publish) -> Result<Option<Position>> {
        self.append(channel, publish, default_deadline()).await
    }

    async fn subscribe(&self, channel: Arc<str>, recovery: Option<Recovery>) -> Result<Subscribed> {
        let last_gap = {
            // Under the lock, or another loop's read could overtake the subscription.
            let mut subscriptions = self.subscriptions.lock();
            self.client.review(Topic::Channel(Arc::clone(&channel)), None);
            subscriptions.add(&channel, self.slot_of_channel(&channel)).last_gap
        };
        let Some(Recovery { since, max_bytes, user, is_personal, .. }) = recovery else {
            self.client.run::<()>(op!("nothing", tag(&channel)), default_deadline()).await?;
            return Ok(Subscribed::default());
        };
        let charge = (!is_personal).then(|| self.charge_blank(&channel, Some(&user)));
        let (top, recovered) = self.recover(&channel, since, max_bytes).await?;
        charge.into_iter().for_each(|charge| charge.settle(top));
        // A catch-up that has begun meanwhile has passed the channel over, as it had no position.
        let was_passed_over = |it: &mut Progress| it.begin_at(top) && it.last_gap != last_gap;
        if self.subscriptions.lock().progress(&channel).is_some_and(was_passed_over) {
            self.inbox.push(Inbound::Gaps(vec![channel]));
        }
        Ok(Subscribed { top: Some(top), recovered })
    }

    fn unsubscribe(&self, channel: &Arc<str>) {
        let mut subscriptions = self.subscriptions.lock();
        if !self.fanout.wants(channel) {
            subscriptions.remove(channel);
            self.client.review(Topic::Channel(Arc::clone(channel)), None);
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

    async fn history_remove(&self, channel: &str, consumed: Option<Consumed>) -> Result<()> {
        self.run_once(op!("forget", tag(channel)), consumed, default_deadline()).await.map(drop)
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

    async fn forward(&self, node: Uuid, posted: PostedCommands) -> Result<bool> {
        if node == self.names.uid {
            return self.fanout.streams.deliver(posted).map(|()| true);
        }
        let send = op!("notify", names::node(node), wire::posted_to_bytes(&posted));
        Ok(self.client.run::<u64>(send, default_deadline()).await? > 0)
    }

    fn can_all_forward(&self) -> bool {
        self.can_all_forward.load()
    }

    fn is_reachable(&self) -> bool {
        self.topology().is_reachable()
    }
}
