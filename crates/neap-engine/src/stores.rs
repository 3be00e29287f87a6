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
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use neap_protocol::{ClientInfo, Publication};
use uuid::Uuid;

use crate::{
    Action, ConnectionInfo, Consumed, Gathered, HistoryQuery, LeaveReason, Login, LoginResult,
    Member, MemberUpdate, NodeInfo, Position, PostedCommands, PresenceStats, Publish, Recovery,
    Result, Retention, Subscribed, Target,
};

#[derive(Debug)]
pub struct Stores {
    pub channels: Arc<dyn ChannelStore>,
    pub users: Arc<dyn UserStore>,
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

    async fn presence_stats(&self, channel: &str) -> Result<PresenceStats>;

    /// Adds a member. A `leave` must follow, also if this fails, and the future must not be polled
    /// after the `leave`.
    async fn join(&self, member: Member) -> Result<()>;

    /// Changes a member whose `join` has been answered.
    fn update_member(&self, update: MemberUpdate);

    /// Undoes a `join`, however far that got. It is never lost.
    fn leave(&self, channel: &Arc<str>, client: Uuid, reason: LeaveReason);
}

/// Each user's devices and blocks.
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

    /// Passes a client's commands on to the node that has its stream. Returns false if no such
    /// node is running. Nothing tells whether the node has that stream.
    async fn forward(&self, node: Uuid, posted: PostedCommands) -> Result<bool>;

    /// False while a live node is too old to [`forward`](Self::forward).
    fn can_all_forward(&self) -> bool {
        true
    }

    /// False while the server that the nodes share is out of reach.
    fn is_reachable(&self) -> bool {
        true
    }
}
