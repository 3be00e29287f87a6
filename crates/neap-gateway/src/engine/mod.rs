//! What puts a channel's publications in order. All of it runs on the side thread.
//!
//! ```text
//! session --Link--> serve --> Engine --> Fanout --Feed--> hub --> sessions
//!             API ----^
//! ```

mod fanout;
mod feed;
mod link;
mod memory;

use std::sync::Arc;

use neap_protocol::{Error, Publication};
use tokio::time::Instant;

pub(crate) use fanout::Fanout;
pub(crate) use feed::{Feed, Published, Queue};
pub(crate) use link::{Link, Requests};
pub(crate) use memory::MemoryEngine;

/// The source of publications for this node's [`Fanout`].
///
/// Calls overlap, and are first polled in the order in which they were made. A failure that may
/// pass must be a temporary error, or SDKs give up.
pub(crate) trait Engine {
    /// Gives the publication its place in the channel, and has every subscribed node deliver it.
    /// It must not take that place from `deadline` on: the publisher may have given up.
    async fn publish(
        &self,
        channel: Arc<str>,
        publication: Publication,
        deadline: Instant,
    ) -> Result<(), Error>;

    /// From when this returns, the node gets the channel's publications. It is called for every
    /// new subscriber.
    async fn subscribe(&self, channel: &str) -> Result<(), Error>;

    /// The channel's last subscriber on this node has gone.
    async fn unsubscribe(&self, channel: &str);
}

fn check_deadline(deadline: Instant) -> Result<(), Error> {
    if Instant::now() < deadline { Ok(()) } else { Err(Error::too_many_requests()) }
}
