//! What puts a channel's publications in order. All of it runs on the side thread.
//!
//! ```text
//! session --Link--> serve --> Engine --> Fanout --Feed--> hub --> sessions
//!             API ----^
//! ```

mod fanout;
mod link;
mod memory;

use std::sync::Arc;

use neap_protocol::{Error, Publication};

pub(crate) use fanout::{Fanout, Feed, Published};
pub(crate) use link::{Link, Requests};
pub(crate) use memory::MemoryEngine;

/// The source of publications for this node's [`Fanout`].
///
/// Calls overlap, and are first polled in the order in which they were made. A failure that may
/// pass must be a temporary error, or SDKs give up.
pub(crate) trait Engine {
    /// Gives the publication its place in the channel, and has every subscribed node deliver it.
    async fn publish(&self, channel: Arc<str>, publication: Publication) -> Result<(), Error>;

    /// From when this returns, the node gets the channel's publications. It is called for every
    /// new subscriber.
    async fn subscribe(&self, channel: &str) -> Result<(), Error>;

    /// The channel's last subscriber on this node has gone.
    async fn unsubscribe(&self, channel: &str);
}
