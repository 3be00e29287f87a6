//! Keeps one user's blank positions from pushing out everybody else's.

use std::sync::Arc;

use super::MemoryStore;
use super::streams::BLANK_POSITION_TTL;
use crate::Retention;
use crate::blank_positions::BlankPositions;

/// The limits for a store with `max_history` bytes. Blank positions may take a quarter of those, at
/// over 256 bytes each, so the budget limits the node. One user gets about a tenth of the node's
/// positions.
pub(super) fn within(max_history: usize) -> BlankPositions {
    let max_unused = max_history / 4 / 256;
    BlankPositions::new(max_unused, max_unused / 16, BLANK_POSITION_TTL)
}

impl MemoryStore {
    /// Notes that `user`, or else the API, has been given the channel's blank position.
    pub(super) fn charge_blank(
        &self,
        channel: &Arc<str>,
        retention: Retention,
        user: Option<&str>,
    ) {
        let evicted = {
            let mut positions = self.blank_positions.lock();
            positions.extend_ttl(retention.ttl);
            positions.add(channel, user, |it| self.fanout.wants(it))
        };
        self.forget_blank(evicted);
    }

    /// Notes that the channel has lost its last subscriber.
    pub(super) fn release_blank(&self, channel: &Arc<str>, is_blank: bool) {
        if !is_blank {
            self.blank_positions.lock().remove(channel);
            return;
        }
        let evicted = self.blank_positions.lock().unsubscribe(channel, |it| self.fanout.wants(it));
        self.forget_blank(evicted);
    }

    fn forget_blank(&self, channels: Vec<Arc<str>>) {
        for channel in channels {
            self.with_shard(&channel, |shard| {
                let is_blank = shard.streams.get(&channel).is_some_and(|it| it.top.offset == 0);
                if is_blank && !self.fanout.wants(&channel) {
                    shard.streams.remove(&channel);
                }
            });
        }
    }
}
