//! Publishing, history and presence in memory.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use neap_protocol::{ClientInfo, Error, Publication};
use tokio::time::Instant;
use uuid::Uuid;

use super::expiring::Digest;
use super::presence::Entry;
use super::stream::{Stream, Version};
use super::{MemoryStore, Shard, heap};
use crate::{
    ChannelStore, Consumed, HistoryQuery, Item, LeaveReason, Member, MemberChange, MemberUpdate,
    Position, PresenceStats, Publish, Recovery, Refusal, Result, Retention, Subscribed, Visibility,
};

/// How long an idempotency key counts.
pub(super) const KEY_TTL: Duration = Duration::from_secs(300);

const TOO_MANY_KEYS: Refusal = Refusal::new("too many idempotency keys", "engine.max_history");

#[async_trait]
impl ChannelStore for MemoryStore {
    async fn publish(&self, channel: Arc<str>, mut publish: Publish) -> Result<Option<Position>> {
        self.fanout.room(&channel).await?;
        publish.publication = heap::own_publication(publish.publication);
        let key = &publish.idempotency_key;
        let key = (!key.is_empty()).then(|| Digest::of(&channel, key));
        self.once(&channel, publish.consumed.take(), |shard| match key {
            Some(key) => self.commit_once(shard, &channel, publish, key),
            None => Ok(self.commit(shard, &channel, publish)),
        })
    }

    async fn subscribe(&self, channel: Arc<str>, recovery: Option<Recovery>) -> Result<Subscribed> {
        let Some(Recovery { retention, since, max_bytes, user, is_personal }) = recovery else {
            self.visit(&channel, |_| ());
            return Ok(Subscribed::default());
        };
        let (top, recovered) = self.open(&channel, retention, |stream| {
            (stream.top, since.and_then(|since| stream.recover(&since, max_bytes)))
        });
        if top.offset == 0 && !is_personal {
            self.charge_blank(&channel, retention, Some(&user));
        }
        Ok(Subscribed { top: Some(top), recovered })
    }

    fn unsubscribe(&self, channel: &Arc<str>) {
        let offset = self.visit(channel, |stream| stream.top.offset);
        self.release_blank(channel, offset == Some(0));
    }

    async fn history(
        &self,
        channel: Arc<str>,
        retention: Retention,
        query: HistoryQuery,
    ) -> Result<(Vec<Publication>, Position)> {
        let (found, top) =
            self.open(&channel, retention, |stream| (stream.read(&query), stream.top));
        if top.offset == 0 {
            self.charge_blank(&channel, retention, query.user.as_deref());
        }
        Ok((found?, top))
    }

    async fn history_remove(&self, channel: &str, consumed: Option<Consumed>) -> Result<()> {
        self.once(channel, consumed, |shard| {
            let clear = |stream: &mut Stream| while stream.drop_oldest() {};
            shard.streams.visit(channel, self.fanout.wants(channel), Instant::now(), clear);
            Ok(())
        })
    }

    async fn presence(&self, channel: &str, max_bytes: usize) -> Result<Vec<ClientInfo>> {
        // The members are copied after the lock is released, so publishers wait for less.
        let members = self.with_shard(channel, |shard| shard.presence.list(channel, max_bytes))?;
        Ok(members.iter().map(|info| ClientInfo::clone(info)).collect())
    }

    async fn presence_stats(&self, channel: &str) -> Result<PresenceStats> {
        Ok(self.with_shard(channel, |shard| shard.presence.stats(channel)))
    }

    /// The member is added before the wait for room, so that a leave in the meantime finds it.
    async fn join(&self, Member { channel, info, visibility }: Member) -> Result<()> {
        let info = Arc::new(heap::own_info(info));
        self.with_shard(&channel, |shard| {
            self.remove_member(shard, &channel, &info.client);
            let entry =
                Entry { info: Arc::clone(&info), listed: visibility.presence, announced: false };
            shard.presence.add(&channel, entry);
        });
        if !visibility.announce {
            return Ok(());
        }
        let room = self.fanout.room(&channel).await;
        self.with_shard(&channel, |shard| match shard.presence.find(&channel, &info) {
            Some(entry) if room.is_ok() => {
                entry.announced = true;
                let join = Item::Member(Arc::clone(&channel), MemberChange::Join, info);
                self.fanout.push(&channel, &join);
            }
            Some(_) => _ = shard.presence.remove(&channel, &info.client),
            None => {}
        });
        room
    }

    fn update_member(&self, update: MemberUpdate) {
        self.with_shard(&Arc::clone(&update.channel), |shard| {
            let before = shard.presence.remove(&update.channel, &update.info.client);
            let before =
                before.map(|it| Visibility { presence: it.listed, announce: it.announced });
            update.apply(before).into_iter().for_each(|member| shard.presence.add_silently(member));
        });
    }

    fn leave(&self, channel: &Arc<str>, client: Uuid, _: LeaveReason) {
        self.with_shard(channel, |shard| self.remove_member(shard, channel, &client.to_string()));
    }
}

impl MemoryStore {
    /// Uses the channel's stream, which is made if need be.
    pub(super) fn open<T>(
        &self,
        channel: &Arc<str>,
        retention: Retention,
        work: impl FnOnce(&mut Stream) -> T,
    ) -> T {
        self.with_shard(channel, |shard| {
            shard.streams.open(channel, retention, self.fanout.wants(channel), Instant::now(), work)
        })
    }

    /// Uses the channel's stream if it has one, and notes whether it has subscribers.
    pub(super) fn visit<T>(&self, channel: &str, work: impl FnOnce(&mut Stream) -> T) -> Option<T> {
        self.with_shard(channel, |shard| {
            shard.streams.visit(channel, self.fanout.wants(channel), Instant::now(), work)
        })
    }

    /// Changes a channel, unless that has been done from the same place in a queue before. A repeat
    /// is for the same channel, so the shard's lock keeps it from running meanwhile.
    fn once<T>(
        &self,
        channel: &str,
        consumed: Option<Consumed>,
        change: impl FnOnce(&mut Shard) -> Result<T>,
    ) -> Result<T> {
        self.with_shard(channel, |shard| {
            let Some(consumed) = consumed else { return change(shard) };
            if self.consumed.lock().contains(&consumed) {
                return Err(Consumed::repeat());
            }
            change(shard).inspect(|_| self.consumed.lock().insert(&consumed))
        })
    }

    /// Commits a publication unless its idempotency key is known, and gives the first position.
    fn commit_once(
        &self,
        shard: &mut Shard,
        channel: &Arc<str>,
        publish: Publish,
        key: Digest,
    ) -> Result<Option<Position>> {
        let (mut keys, now) = (self.keys.lock(key.shard()), Instant::now());
        if let Some(first) = keys.get(key, now) {
            return Ok(first);
        }
        if !keys.make_room(key, now) {
            TOO_MANY_KEYS.log(now.into_std());
            return Err(Error::too_many_requests());
        }
        let position = self.commit(shard, channel, publish);
        keys.insert(key, position, now + KEY_TTL);
        self.alarm.advance(keys.next_expiry());
        Ok(position)
    }

    /// Stores and delivers a publication, unless its version is old. There must be room.
    ///
    /// It is delivered under the shard's lock, so that every loop gets the offsets in order.
    fn commit(&self, shard: &mut Shard, channel: &Arc<str>, publish: Publish) -> Option<Position> {
        let Publish { publication, history, version, version_epoch, .. } = publish;
        let deliver = |epoch, publication| {
            self.fanout.push(channel, &Item::Publication(Arc::clone(channel), epoch, publication));
        };
        let Some(retention) = history else {
            deliver(None, Arc::new(publication));
            return None;
        };
        let epoch = (!version_epoch.is_empty()).then(|| Digest::of(&version_epoch, ""));
        let version = (version > 0).then_some(Version(version, epoch));
        let now = Instant::now();
        shard.streams.open(channel, retention, self.fanout.wants(channel), now, |stream| {
            if !version.is_some_and(|version| stream.has_seen(version)) {
                deliver(
                    Some(stream.top.epoch),
                    stream.append(publication, version, retention, now),
                );
            }
            Some(stream.top)
        })
    }

    /// A leave needs no room: there is one for each join, which did.
    fn remove_member(&self, shard: &mut Shard, channel: &Arc<str>, client: &str) {
        if let Some(Entry { info, announced: true, .. }) = shard.presence.remove(channel, client) {
            self.fanout
                .push(channel, &Item::Member(Arc::clone(channel), MemberChange::Leave, info));
        }
    }
}
