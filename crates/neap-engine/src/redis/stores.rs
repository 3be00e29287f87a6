//! The Redis engine's answer to each call.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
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
use super::wire::Subject;
use super::{RedisStore, millis, roster};
use super::{names, wire};
use crate::{
    Action, BlockedUser, Busiest, ChannelStore, ClusterBus, ConnectionInfo, Consumed, Denial,
    Feature, Gathered, HistoryQuery, LeaveReason, Login, LoginResult, Member, MemberUpdate, NodeId,
    NodeInfo, Page, PageQuery, Position, PostedCommands, PresenceStats, Profile, Publish, Recovery,
    Result, Retention, Standing, Subscribed, Target, TokenFacts, TraceLines, TraceQuery, UserStore,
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
        self.all_members(channel, max_bytes).await
    }

    async fn members(&self, channel: &str, query: PageQuery) -> Result<Page<ClientInfo>> {
        self.page_of_members(channel, query).await
    }

    async fn users(&self, channel: &str, query: PageQuery) -> Result<Page<(ClientInfo, usize)>> {
        self.page_of_users(channel, query).await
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
        self.release_claim(roster::member_field(&client.to_string(), channel), reason);
    }
}

#[async_trait]
impl UserStore for RedisStore {
    async fn login(&self, login: Login) -> Result<LoginResult> {
        self.log_in(login).await
    }

    fn logout(&self, _user: &str, _device: &str, client: Uuid) {
        self.release_claim(client.to_string(), LeaveReason::ForGood);
    }

    async fn block(&self, user: &str, device: &str, duration: Duration) -> Result<()> {
        self.client.run(op!("block", tag(user), device, millis(duration)), default_deadline()).await
    }

    async fn deny(&self, denial: Denial, expire_at: Option<u64>) -> Result<()> {
        self.store_denial(denial, expire_at).await
    }

    async fn unblock(&self, user: &str) -> Result<()> {
        self.remove_block(user).await
    }

    async fn blocked_users(&self, query: PageQuery) -> Result<Page<BlockedUser>> {
        self.page_of_blocked_users(query).await
    }

    fn may_have_denials(&self) -> bool {
        self.has_denials.load() != Some(false)
    }

    async fn standing(&self, user: &str, token: Option<TokenFacts>) -> Result<Standing> {
        self.read_standing(user, token).await
    }

    async fn take_rate(&self, whose: &str, namespace: &str, per_second: u32) -> Result<bool> {
        let take = op!("take_rate", tag(whose), namespace, 1_000_000 / per_second);
        self.client.run(take, default_deadline()).await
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

    async fn trace(&self, query: TraceQuery) -> Result<Gathered<TraceLines>> {
        self.gather(Subject::Trace(query), |answer| answer.trace).await
    }

    async fn busiest(&self) -> Result<Gathered<Busiest>> {
        self.gather(Subject::Busiest(()), |answer| answer.busiest).await
    }

    async fn forward(&self, node: Uuid, posted: PostedCommands) -> Result<bool> {
        if node == self.names.uid {
            return self.fanout.streams.deliver(posted).map(|()| true);
        }
        let send = op!("notify", names::node(node), wire::posted_to_bytes(&posted));
        Ok(self.client.run::<u64>(send, default_deadline()).await? > 0)
    }

    async fn take_notice_permits(
        &self,
        rate: NonZeroU32,
        wanted: RangeInclusive<usize>,
    ) -> Result<Option<usize>> {
        let take =
            op!("take_notice_permits", u64::from(rate.get()), *wanted.start(), *wanted.end());
        self.client.run(take, default_deadline()).await.map(Some)
    }

    fn set_profile(&self, profile: Profile) {
        self.features.lock().profile = profile;
    }

    fn node_lacking(&self, feature: Feature) -> Option<NodeId> {
        self.features.lock().lacking.get(&feature)?.first().cloned()
    }

    fn is_reachable(&self) -> bool {
        self.topology().is_reachable()
    }
}
