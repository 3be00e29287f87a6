//! What an engine is made of. Each trait has a memory and a Redis implementation.
//!
//! All methods are called from any thread, and their futures run on any executor. A failure that
//! may pass must be a temporary error, or SDKs give up. A call takes no effect once
//! [`ENGINE_TIMEOUT`](crate::ENGINE_TIMEOUT) has passed, since its caller may have given up.
//!
//! # Order
//!
//! A call is ordered by when its future is first polled, or by when it is made if it returns no
//! future. Nothing is promised between two channels. These orders hold:
//!
//! - One thread's calls about one channel take effect in that order. So a client's `join` comes
//!   before its `leave`, and the publications of a batch keep their order.
//! - One thread's calls about one user do too. So a `login` comes before its `logout`.
//!   On a Redis Cluster, a `join` or `login` takes a second step, which other calls may overtake.
//!   Its `leave` or `logout` never does.
//! - All subscribers see a channel's publications, joins and leaves in the same order.
//! - A command reaches a connection after every publication that was acknowledged before it. With
//!   Redis, it waits at most half a second for a channel that is catching up.

use std::fmt::Debug;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use neap_protocol::{ClientInfo, Publication};
use uuid::Uuid;

use crate::{
    Action, BlockedUser, Busiest, ConnectionInfo, Consumed, Denial, Feature, Gathered, Held,
    HistoryQuery, Hold, LeaveReason, Login, LoginResult, Member, MemberUpdate, NodeId, NodeInfo,
    Page, PageQuery, Position, PostedCommands, PresenceStats, Profile, Publish, Recovery, Report,
    Result, Retention, Standing, Statuses, Subscribed, Target, TokenFacts, TraceLines, TraceQuery,
};

#[derive(Debug)]
pub struct Stores {
    pub channels: Arc<dyn ChannelStore>,
    pub users: Arc<dyn UserStore>,
    pub status: Arc<dyn StatusStore>,
    pub cluster: Arc<dyn ClusterBus>,
}

/// Each channel's order of publications, its history and its presence.
#[async_trait]
pub trait ChannelStore: Debug + Send + Sync {
    /// Gives the publication its place in the channel, and delivers it to all loops or none. A
    /// repeated key returns the first position, and an old version the top; neither is delivered.
    async fn publish(&self, channel: Arc<str>, publish: Publish) -> Result<Option<Position>>;

    /// Called for every new subscriber, once the channel is routed to its loop. The node then gets
    /// every publication after the top.
    async fn subscribe(&self, channel: Arc<str>, recovery: Option<Recovery>) -> Result<Subscribed>;

    /// The channel's last route on this node has gone. Another loop may have added one since, so
    /// the store has to ask the fan-out again while it holds its own lock.
    fn unsubscribe(&self, channel: &Arc<str>);

    /// Returns what was asked for, and the top.
    async fn history(
        &self,
        channel: Arc<str>,
        retention: Retention,
        query: HistoryQuery,
    ) -> Result<(Vec<Publication>, Position)>;

    /// Removes the channel's publications, and keeps its position. `consumed` is as in a [`Publish`].
    async fn history_remove(&self, channel: &str, consumed: Option<Consumed>) -> Result<()>;

    /// Lists the channel's members. A list of more than about `max_bytes` is error 106.
    async fn presence(&self, channel: &str, max_bytes: usize) -> Result<Vec<ClientInfo>>;

    /// Lists some of the channel's members.
    async fn members(&self, channel: &str, query: PageQuery) -> Result<Page<ClientInfo>>;

    /// Lists some of the users who are members. Each comes as one of their members, with the number
    /// of their members.
    async fn users(&self, channel: &str, query: PageQuery) -> Result<Page<(ClientInfo, usize)>>;

    async fn presence_stats(&self, channel: &str) -> Result<PresenceStats>;

    /// Adds a member. A `leave` must follow, also if this fails, and the future must not be polled
    /// after the `leave`.
    async fn join(&self, member: Member) -> Result<()>;

    /// Changes a member whose `join` has been answered.
    fn update_member(&self, update: MemberUpdate);

    /// Undoes a `join`, however far that got. It is never lost.
    fn leave(&self, channel: &Arc<str>, client: Uuid, reason: LeaveReason);
}

/// Each user's devices, blocks, tokens and rates.
#[async_trait]
pub trait UserStore: Debug + Send + Sync {
    /// Registers a connection. A `logout` must follow, also if this fails, and the future must not
    /// be polled after the `logout`.
    async fn login(&self, login: Login) -> Result<LoginResult>;

    /// Undoes a `login`, however far that got. It is never lost.
    fn logout(&self, user: &str, device: &str, client: Uuid);

    /// Refuses the logins of one device, or of all if `device` is empty. It closes no connection.
    /// It replaces an earlier block of the same user and device.
    async fn block(&self, user: &str, device: &str, duration: Duration) -> Result<()>;

    /// Keeps a user or tokens out until `expire_at`, in seconds since 1970, or else for good. It
    /// closes no connection. An [`Action::Deny`] must follow, or other nodes may take a second to
    /// notice.
    ///
    /// A user's block replaces an earlier one. Denials of tokens never get narrower or shorter.
    async fn deny(&self, denial: Denial, expire_at: Option<u64>) -> Result<()>;

    /// Undoes a [`Denial::User`].
    async fn unblock(&self, user: &str) -> Result<()>;

    /// Lists some of the users who have a [`Denial::User`].
    async fn blocked_users(&self, query: PageQuery) -> Result<Page<BlockedUser>>;

    /// While it is false, every user and token is in good standing.
    fn may_have_denials(&self) -> bool;

    async fn standing(&self, user: &str, token: Option<TokenFacts>) -> Result<Standing>;

    /// Counts one use by `whose` in `namespace`, unless that would exceed `per_second`. As many uses
    /// may come at once. Returns whether it was counted.
    async fn take_rate(&self, whose: &str, namespace: &str, per_second: u32) -> Result<bool>;
}

/// Who is online, which channels are occupied, and which publications await confirmation. Each
/// change goes into one log for the cluster, from which one node at a time reports to the backend.
#[async_trait]
pub trait StatusStore: Debug + Send + Sync {
    /// Adds or replaces a connection's hold. It is never lost.
    fn hold(&self, hold: Hold);

    /// Adds a hold of [`Held::Connections`], and returns whether it is within `limit`. A `release`
    /// must follow, whatever the result.
    async fn admit(&self, hold: Hold, limit: usize) -> Result<bool>;

    /// Ends a connection's hold, if it has one. It is never lost.
    fn release(&self, held: &Held, client: Uuid);

    /// The loops get every later change of any user as an [`Item::StatusChange`](crate::Item).
    async fn statuses(&self, users: &[String]) -> Result<Statuses>;

    /// Logs the publication as undelivered, unless it is confirmed `within` this time. A repeat
    /// changes nothing.
    async fn expect(&self, channel: Arc<str>, position: Position, within: Duration) -> Result<()>;

    /// The publications that await confirmation, among the `count` that end at `top`.
    async fn unconfirmed(
        &self,
        channel: Arc<str>,
        top: Position,
        count: u64,
    ) -> Result<Vec<Position>>;

    /// Logs each publication as delivered, unless it has been logged. It may come before `expect`.
    async fn confirm(&self, channel: Arc<str>, positions: Vec<Position>) -> Result<()>;

    /// Waits until [`take_report`](Self::take_report) may have something. It is no call: it takes any
    /// time, and only one task may wait in it.
    async fn report_ready(&self);

    /// Gives the same changes again and again, to this node or another, until one of them calls
    /// `finish_report`. It gives nothing while another node is reporting.
    async fn take_report(&self) -> Result<Option<Report>>;

    async fn finish_report(&self, end: Position) -> Result<()>;

    /// Lets another node take the report that this one has taken.
    async fn give_up_report(&self) -> Result<()> {
        Ok(())
    }
}

/// Commands to the connections of all nodes, and questions to all nodes.
#[async_trait]
pub trait ClusterBus: Debug + Send + Sync {
    /// Returns when the target's connections have carried the action out, or have had time to.
    /// If a node has not confirmed it, the error is temporary, and the command may still take effect.
    async fn command(&self, target: Target, action: Action) -> Result<()>;

    /// The channels that have subscribers, sorted, each with their number. In `pattern`, `*` is any
    /// text and `?` any character.
    async fn channels(&self, pattern: &str) -> Result<Gathered<(Arc<str>, usize)>>;

    /// The connections of `user`. Each node reports a limited number.
    async fn connections(&self, user: &str) -> Result<Gathered<ConnectionInfo>>;

    async fn nodes(&self) -> Result<Gathered<NodeInfo>>;

    /// Starts or continues a trace on every node, and takes the lines that each has.
    async fn trace(&self, query: TraceQuery) -> Result<Gathered<TraceLines>>;

    /// The lists of each node.
    async fn busiest(&self) -> Result<Gathered<Busiest>>;

    /// Passes a client's commands on to the node that has its stream. Returns false if no such
    /// node is running. Nothing tells whether the node has that stream.
    async fn forward(&self, node: Uuid, posted: PostedCommands) -> Result<bool>;

    /// Takes permits for a drain's notices from a bucket that all nodes share, which gains `rate`
    /// a second. The least of `wanted` is given even if the bucket is empty. Returns `None` if
    /// there are no other nodes to share with.
    async fn take_notice_permits(
        &self,
        _rate: NonZeroU32,
        _wanted: RangeInclusive<usize>,
    ) -> Result<Option<usize>> {
        Ok(None)
    }

    fn set_profile(&self, profile: Profile);

    /// A live node that lacked `feature` a moment ago.
    fn node_lacking(&self, _feature: Feature) -> Option<NodeId> {
        None
    }

    /// False while the server that the nodes share is out of reach.
    fn is_reachable(&self) -> bool {
        true
    }
}
