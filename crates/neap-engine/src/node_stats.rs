//! Counts clients and channels by asking the loops, which costs nothing between queries.

use std::sync::Arc;

use tokio::sync::mpsc;
use wildmatch::WildMatch;

/// A request to every loop for its [`NodeStats`].
#[derive(Debug)]
pub struct StatsQuery {
    /// Asks for the channels that match, in place of the users.
    pub pattern: Option<WildMatch>,
    pub answers: mpsc::UnboundedSender<NodeStats>,
}

#[derive(Debug, Default)]
pub struct NodeStats {
    /// Connections that have authenticated.
    pub clients: usize,
    pub subscriptions: usize,
    /// A hash of each user's id, sorted.
    pub users: Vec<u64>,
    /// The channels that match, sorted, each with its number of subscribers.
    pub channels: Vec<(Arc<str>, usize)>,
}

impl NodeStats {
    pub(crate) fn add(&mut self, other: Self) {
        self.clients += other.clients;
        self.subscriptions += other.subscriptions;
        // The stable sort merges two sorted runs in one pass.
        self.users.extend(other.users);
        self.users.sort();
        self.users.dedup();
        self.channels.extend(other.channels);
        self.channels.sort();
        self.channels.dedup_by(|(name, count), (kept, total)| {
            let same = name == kept;
            if same {
                *total += *count;
            }
            same
        });
    }
}
