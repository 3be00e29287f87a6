//! All that connections share: the order of a channel's publications, history, presence, devices
//! and the other nodes.
//!
//! ```text
//! session or API --> Engine --> a store --> Fanout --Feed--> each loop's hub --> sessions
//! ```
//!
//! Callers use the [`Engine`] from any thread. Behind it are four stores, each with a memory and a
//! Redis implementation: a [`ChannelStore`], a [`UserStore`], a [`StatusStore`] and a [`ClusterBus`].
//!
//! Tables that grow with the load are B-trees, which never stop a thread to rehash, and give their
//! memory back.

#![allow(
    missing_docs,
    clippy::exhaustive_enums,
    clippy::exhaustive_structs,
    reason = "only the gateway uses this crate, and asks for its exact version"
)]

mod blank_positions;
mod busiest;
mod call_stats;
mod change;
mod command;
mod connections_query;
mod denial;
mod digest;
mod fanout;
mod features;
mod feed;
mod gate;
mod hand_over;
mod handle;
mod holds;
mod http_streams;
mod ids;
pub mod memory;
mod node_stats;
mod page;
pub mod redis;
mod refusal;
mod shards;
mod stores;
#[cfg(feature = "redis-tests")]
pub mod testing;
mod timer;
pub mod tls_error;
mod trace;
mod types;

use std::time::{Duration, UNIX_EPOCH};

use neap_protocol::Error;
use tokio::time::Instant;

pub use busiest::{Busiest, ByMeasure, ChannelRate, MAX_BUSIEST, Traffic};
pub use call_stats::{CallStats, DURATION_BUCKETS};
pub use change::{Change, ChangeKind, Report, Statuses, UserStatus};
pub use command::{Action, SubscriptionTerms, Target, UserCommand, is_unconfirmed};
pub use connections_query::{ConnectionInfo, ConnectionsQuery, SubscriptionPosition};
pub use denial::{BlockedUser, Denial, Standing, TokenFacts, TokenId};
use fanout::Fanout;
pub use features::{Feature, Profile};
pub use feed::{Feed, Item, MemberChange, Notice, Queue, with_batched_wakes};
pub use hand_over::{FinalState, InitialState, ResumedClients, Resuming};
pub use handle::Engine;
pub use holds::{Held, Hold, MAX_CONNECTION_LIMIT};
pub use http_streams::PostedCommands;
pub use ids::IdsByChannel;
pub use node_stats::{NodeStats, StatsQuery};
pub use page::{Page, PageQuery};
pub use refusal::{Example, Refusal};
pub use stores::{ChannelStore, ClusterBus, StatusStore, Stores, UserStore};
pub use trace::{About, TraceKind, TraceLine, TraceLines, TraceQuery, Tracer};
pub use types::*;

type Result<T, E = Error> = std::result::Result<T, E>;

/// A call that has not taken effect after this long is refused. SDKs wait 5 s for a reply.
pub const ENGINE_TIMEOUT: Duration = Duration::from_secs(3);

fn default_deadline() -> Instant {
    Instant::now() + ENGINE_TIMEOUT
}

fn check_deadline(deadline: Instant) -> Result<()> {
    if Instant::now() < deadline { Ok(()) } else { Err(Error::too_many_requests()) }
}

/// Milliseconds since 1970.
fn unix_millis() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// The time that is left until `expire_at`, which is in seconds since 1970.
fn time_until(expire_at: Option<u64>) -> Duration {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    expire_at.map_or(Duration::MAX, |end| Duration::from_secs(end).saturating_sub(now))
}
