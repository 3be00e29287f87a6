//! All that connections share: the order of a channel's publications, history, presence and
//! devices. It runs on the side thread.
//!
//! ```text
//! session --Link--> serve --> Engine --> Fanout --Feed--> hub --> sessions
//!             API ----^
//! ```
//!
//! Tables that grow with the load are B-trees, which never stop a thread to rehash, and give their
//! memory back.

mod command;
mod connections_query;
mod fanout;
mod feed;
mod hand_over;
mod ids;
mod link;
mod memory;
mod node_stats;
pub(crate) mod redis;
mod request;
mod types;

use std::sync::Arc;
use std::time::Duration;

use neap_protocol::{ClientInfo, Error, Publication};
use tokio::time::Instant;
use uuid::Uuid;

pub(crate) use command::{Action, Target, UserCommand};
pub(crate) use connections_query::{ConnectionInfo, ConnectionsQuery};
pub(crate) use fanout::Fanout;
pub(crate) use feed::{Feed, Item, MemberChange, Queue};
pub(crate) use hand_over::{FinalState, Inheritance, InitialState, Member, ResumedClients};
pub(crate) use ids::IdsByChannel;
pub(crate) use link::{ENGINE_TIMEOUT, Link};
#[cfg(test)]
pub(crate) use memory::MemoryEngine;
#[cfg(feature = "__fuzz")]
pub(crate) use memory::fuzz;
pub(crate) use memory::{Changes, Loaded, ReadyEngine, Saver, set_aside_stale_snapshot};
pub(crate) use node_stats::{NodeStats, StatsQuery};
pub(crate) use request::Requests;
pub(crate) use types::*;

type Result<T, E = Error> = std::result::Result<T, E>;

/// What spans the nodes, and the source of all that this node's [`Fanout`] delivers. [`Link`]
/// describes the calls.
///
/// Calls overlap, and are first polled in the order in which they were made. Those about one
/// client, and a channel's `subscribe` and `unsubscribe`, take effect in that order. None may take
/// effect from its `deadline` on: the caller may have given up. Those that return nothing must not
/// be lost. A failure that may pass must be a temporary error, or SDKs give up.
pub(crate) trait Engine {
    async fn publish(
        &self,
        channel: Arc<str>,
        publish: Publish,
        deadline: Instant,
    ) -> Result<Option<Position>>;

    /// It is called for every new subscriber. The node gets every publication after the top.
    async fn subscribe(&self, channel: Arc<str>, recovery: Option<Recovery>) -> Result<Subscribed>;

    /// The channel's last subscriber on this node has gone.
    async fn unsubscribe(&self, channel: &str);

    async fn history(
        &self,
        channel: Arc<str>,
        retention: Retention,
        query: HistoryQuery,
    ) -> Result<(Vec<Publication>, Position)>;

    async fn history_remove(&self, channel: &str) -> Result<()>;

    async fn presence(&self, channel: &str, max_bytes: usize) -> Result<Vec<ClientInfo>>;

    async fn presence_stats(&self, channel: &str) -> Result<PresenceStats>;

    async fn join(
        &self,
        channel: Arc<str>,
        info: ClientInfo,
        visibility: Visibility,
        deadline: Instant,
    ) -> Result<()>;

    async fn update_member(&self, update: MemberUpdate);

    async fn leave(&self, channel: Arc<str>, client: Uuid, leave_reason: LeaveReason);

    async fn login(&self, login: Login) -> Result<LoginResult>;

    async fn logout(&self, user: &str, device: &str, client: Uuid);

    async fn control(&self, target: Target, action: Action, deadline: Instant) -> Result<()>;

    async fn block(&self, user: &str, device: &str, duration: Duration) -> Result<()>;

    async fn channels(&self, pattern: &str, deadline: Instant) -> Result<Vec<(Arc<str>, usize)>>;

    async fn connections(&self, user: &str, deadline: Instant) -> Result<Vec<ConnectionInfo>>;

    async fn nodes(&self, deadline: Instant) -> Result<Vec<NodeInfo>>;

    /// The work that nobody asks for, such as forgetting what has expired. It never ends.
    async fn maintain(&self);

    /// The node's last request. Everything before it has been passed on when it returns.
    async fn stop(&self) -> Result<()> {
        Ok(())
    }

    /// A successor has asked.
    fn copy(&self) -> InitialState;

    /// It has failed, before or after the [`bequest`](Self::bequest).
    fn forget_copy(&self) {}

    /// No call is under way, and none begins before the hand-over is decided.
    fn bequest(&self) -> FinalState;

    /// The successor is the node from now on. No call follows.
    fn step_down(&self) {}

    /// These three take up a predecessor's subscriptions, devices and members, and tell nobody.
    /// The first returns the channel's top, if the subscribers are known to stand elsewhere.
    fn resume_channel(&self, channel: &Arc<str>, position: Option<Position>) -> Option<Position>;

    fn resume_login(&self, login: Login);

    fn resume_member(&self, member: Member);
}

fn check_deadline(deadline: Instant) -> Result<()> {
    if Instant::now() < deadline { Ok(()) } else { Err(Error::too_many_requests()) }
}
