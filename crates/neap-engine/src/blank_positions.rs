//! Limits the positions of channels that have neither publications nor subscribers.
//!
//! Reading or subscribing to any name gives it a position, which is called blank until something is
//! published. Without a limit, one client could fill the store with them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// The hash of the user whose share a position counts against. It is `None` for a position that the
/// API or several users have asked for.
type Owner = Option<NonZeroU64>;

/// The blank positions that this node has handed out. Its methods return the channels whose
/// positions the store must forget.
#[derive(Debug)]
pub(super) struct BlankPositions {
    max_unused: usize,
    max_unused_per_user: usize,
    /// After this long without use, the store forgets a position by itself.
    ttl: Duration,
    /// Each channel's owner and its key in `unused`. A channel with subscribers has no key.
    channels: BTreeMap<Arc<str>, (Owner, Option<NonZeroU64>)>,
    /// The channels without subscribers, in the order of their last use, each with the time of that
    /// use.
    unused: BTreeMap<NonZeroU64, (Arc<str>, Instant)>,
    /// Each user's keys in `unused`.
    shares: BTreeMap<NonZeroU64, BTreeSet<NonZeroU64>>,
    next_key: NonZeroU64,
    hasher: RandomState,
}

impl BlankPositions {
    pub(super) fn new(max_unused: usize, max_unused_per_user: usize, ttl: Duration) -> Self {
        let (channels, unused, shares, hasher) = Default::default();
        Self {
            max_unused,
            max_unused_per_user,
            ttl,
            channels,
            unused,
            shares,
            next_key: NonZeroU64::MIN,
            hasher,
        }
    }

    /// Raises the time for which the store keeps blank positions to `ttl`.
    pub(super) fn extend_ttl(&mut self, ttl: Duration) {
        self.ttl = self.ttl.max(ttl);
    }

    /// Notes that `user`, or else the API, has asked for the channel's position.
    #[must_use]
    pub(super) fn add(
        &mut self,
        channel: &Arc<str>,
        user: Option<&str>,
        is_subscribed: impl Fn(&str) -> bool,
    ) -> Vec<Arc<str>> {
        let asker = user.map(|user| NonZeroU64::MIN | self.hasher.hash_one(user));
        let is_shared = self.remove(channel).is_some_and(|owner| owner != asker);
        self.insert(channel, asker.filter(|_| !is_shared), is_subscribed)
    }

    /// Notes that the channel has lost its last subscriber on this node.
    #[must_use]
    pub(super) fn unsubscribe(
        &mut self,
        channel: &Arc<str>,
        is_subscribed: impl Fn(&str) -> bool,
    ) -> Vec<Arc<str>> {
        self.remove(channel)
            .map(|owner| self.insert(channel, owner, is_subscribed))
            .unwrap_or_default()
    }

    /// Stops counting a position that is no longer blank. Returns its owner, if it was counted.
    pub(super) fn remove(&mut self, channel: &str) -> Option<Owner> {
        let (owner, key) = self.channels.remove(channel)?;
        if let Some(key) = key {
            self.unused.remove(&key);
            if let Some(owner) = owner
                && let Some(share) = self.shares.get_mut(&owner)
                && share.remove(&key)
                && share.is_empty()
            {
                self.shares.remove(&owner);
            }
        }
        Some(owner)
    }

    fn insert(
        &mut self,
        channel: &Arc<str>,
        owner: Owner,
        is_subscribed: impl Fn(&str) -> bool,
    ) -> Vec<Arc<str>> {
        let key = (!is_subscribed(channel)).then_some(self.next_key);
        self.channels.insert(Arc::clone(channel), (owner, key));
        let Some(key) = key else { return Vec::new() };
        let now = Instant::now();
        self.next_key = key.saturating_add(1);
        self.unused.insert(key, (Arc::clone(channel), now));
        if let Some(owner) = owner {
            self.shares.entry(owner).or_default().insert(key);
        }

        let mut evicted = Vec::new();
        while let Some((oldest, is_expired)) = self.next_to_go(owner, now) {
            let its_owner = self.remove(&oldest).flatten();
            // A subscriber who asked for no position has not been noted.
            if is_subscribed(&oldest) {
                self.channels.insert(oldest, (its_owner, None));
            } else if !is_expired {
                evicted.push(oldest);
            }
        }
        evicted
    }

    /// The next position to remove, and whether it has expired. That is the node's oldest if it has
    /// expired or the node is over its limit, or else the oldest of an owner who is over theirs.
    fn next_to_go(&self, owner: Owner, now: Instant) -> Option<(Arc<str>, bool)> {
        let (oldest, used) = self.unused.values().next()?;
        let is_expired = now.saturating_duration_since(*used) >= self.ttl;
        if is_expired || self.unused.len() > self.max_unused {
            return Some((Arc::clone(oldest), is_expired));
        }
        let share =
            self.shares.get(&owner?).filter(|share| share.len() > self.max_unused_per_user)?;
        Some((Arc::clone(&self.unused[share.first()?].0), false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    fn add(positions: &mut BlankPositions, channel: &str, user: Option<&str>) -> String {
        positions.add(&channel.into(), user, |_| false).join(" ")
    }

    #[test]
    fn the_oldest_goes_from_a_full_share_or_a_full_node() {
        let positions = &mut BlankPositions::new(4, 2, HOUR);
        let steps = [
            ("api", None, ""),
            ("a1", Some("ann"), ""),
            ("a2", Some("ann"), ""),
            ("a1", Some("ann"), ""),
            ("a3", Some("ann"), "a2"),
            ("a1", Some("bob"), ""),
            ("a4", Some("ann"), ""),
            ("b1", Some("bob"), "api"),
        ];
        for (channel, user, evicted) in steps {
            assert_eq!(add(positions, channel, user), evicted, "{channel}");
        }
    }

    #[test]
    fn a_position_counts_only_once_its_subscribers_have_gone() {
        let positions = &mut BlankPositions::new(9, 1, HOUR);
        assert_eq!(add(positions, "late", Some("ann")), "");
        for channel in ["early", "unused"] {
            assert!(positions.add(&channel.into(), Some("ann"), |it| it != "unused").is_empty());
        }
        assert_eq!(positions.unsubscribe(&"early".into(), |_| false).join(" "), "unused");
        assert_eq!(positions.unsubscribe(&"late".into(), |_| false).join(" "), "early");
    }

    #[tokio::test(start_paused = true)]
    async fn what_has_expired_is_left_to_the_store_and_takes_no_memory() {
        let positions = &mut BlankPositions::new(1, 1, HOUR);
        add(positions, "old", Some("ann"));
        tokio::time::advance(HOUR).await;
        assert_eq!(add(positions, "new", None), "");
        assert_eq!(
            (positions.channels.len(), positions.unused.len(), positions.shares.len()),
            (1, 1, 0)
        );
    }
}
