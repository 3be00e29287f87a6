//! Keeps the blank positions that this node hands out from filling Redis.

use std::sync::Arc;
use std::time::Duration;

use super::RedisStore;
use super::client::op;
use super::names::tag;
use crate::blank_positions::BlankPositions;
use crate::{Position, default_deadline};

/// How many blank positions without subscribers one node keeps. Each takes about 250 bytes in Redis.
const MAX_UNUSED: usize = 250_000;

/// The share of one user. All anonymous clients count as one.
const MAX_UNUSED_PER_USER: usize = 1000;

pub(super) fn kept_for(lease: Duration) -> BlankPositions {
    BlankPositions::new(MAX_UNUSED, MAX_UNUSED_PER_USER, lease)
}

/// Counts the position that a read may make, when it is dropped.
///
/// Redis runs the read even if its caller goes away, so only a known offset prevents the charge.
pub(super) struct BlankCharge<'a> {
    store: &'a RedisStore,
    channel: &'a Arc<str>,
    /// It is `None` for the API.
    user: Option<&'a str>,
    may_be_blank: bool,
}

impl BlankCharge<'_> {
    pub(super) fn settle(mut self, top: Position) {
        self.may_be_blank = top.offset == 0;
    }
}

impl Drop for BlankCharge<'_> {
    fn drop(&mut self) {
        let Self { store, channel, user, may_be_blank } = *self;
        let mut positions = store.blank_positions.lock();
        if may_be_blank {
            store.forget_blank(positions.add(channel, user, |it| store.fanout.wants(it)));
        } else {
            positions.remove(channel);
        }
    }
}

impl RedisStore {
    pub(super) fn charge_blank<'a>(
        &'a self,
        channel: &'a Arc<str>,
        user: Option<&'a str>,
    ) -> BlankCharge<'a> {
        BlankCharge { store: self, channel, user, may_be_blank: true }
    }

    /// Notes that the channel has lost its last subscriber on this node.
    pub(super) fn release_blank(&self, channel: &Arc<str>) {
        let evicted = self.blank_positions.lock().unsubscribe(channel, |it| self.fanout.wants(it));
        self.forget_blank(evicted);
    }

    fn forget_blank(&self, channels: Vec<Arc<str>>) {
        for channel in channels {
            // If it fails, the position expires with its lease.
            let sent =
                self.client.run::<()>(op!("forget_blank", tag(&channel)), default_deadline());
            self.fanout.timer().0.spawn(sent);
        }
    }
}
