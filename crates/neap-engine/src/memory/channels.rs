//! Publishing, history and presence in memory.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use neap_protocol::{ClientInfo, Error, Publication};
use tokio::time::Instant;
use uuid::Uuid;

use super::presence::Entry;
use super::stream::{Stream, Version};
use super::{MemoryStore, Shard, heap};
use crate::digest::Digest;
use crate::{
    ChannelStore, Consumed, HistoryQuery, Item, LeaveReason, Member, MemberChange, MemberUpdate,
    Page, PageQuery, Position, PresenceStats, Publish, Recovery, Refusal, Result, Retention,
    Subscribed, Visibility,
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

    async fn members(&self, channel: &str, query: PageQuery) -> Result<Page<ClientInfo>> {
        let page = self.with_shard(channel, |shard| shard.presence.page(channel, &query))?;
        Ok(page.map(Arc::unwrap_or_clone))
    }

    async fn users(&self, channel: &str, query: PageQuery) -> Result<Page<(ClientInfo, usize)>> {
        let page =
            self.with_shard(channel, |shard| shard.presence.page_of_users(channel, &query))?;
        Ok(page.map(|(info, count)| (Arc::unwrap_or_clone(info), count)))
    }

    async fn presence_stats(&self, channel: &str) -> Result<PresenceStats> {
        Ok(self.with_shard(channel, |shard| shard.presence.stats(channel)))
    }

    /// The member is added before the wait for room, so that a leave in the meantime finds it.
    async fn join(&self, Member { channel, info, visibility, state }: Member) -> Result<()> {
        let entry = Entry::new(info, Visibility { announce: false, ..visibility }, &state);
        let info = Arc::clone(&entry.info);
        self.with_shard(&channel, |shard| {
            self.remove_member(shard, &channel, &info.client);
            shard.presence.add(&channel, entry);
        });
        if !visibility.announce {
            return Ok(());
        }
        let room = self.fanout.room(&channel).await;
        self.with_shard(&channel, |Shard { presence, .. }| {
            if presence.get(&channel, &info.client).is_some_and(|it| Arc::ptr_eq(&it.info, &info))
                && let Some((entry, _)) = presence.remove(&channel, &info.client)
                && room.is_ok()
                && presence.add(&channel, Entry { visibility, ..entry })
            {
                self.announce(&channel, MemberChange::Join, info);
            }
        });
        room
    }

    fn update_member(&self, update: MemberUpdate) {
        let (channel, is_news) = (Arc::clone(&update.channel), !update.state.is_empty());
        self.with_shard(&channel, |Shard { presence, .. }| {
            let before = presence.remove(&channel, &update.info.client);
            let before = before.map(|(it, _)| (it.visibility, it.state));
            let Some(Member { info, visibility, state, .. }) = update.apply(before) else { return };
            let entry = Entry::new(info, visibility, &state);
            if is_news && visibility.announce {
                self.announce(&channel, MemberChange::Join, Arc::clone(&entry.info));
            }
            presence.add(&channel, entry);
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
        if let Some(first) = keys.get(&key, now) {
            return Ok(first);
        }
        if !keys.make_room(&key, now) {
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
        let Publish { publication, history, version, version_epoch, marks, .. } = publish;
        let deliver = |epoch, publication| {
            self.fanout
                .push(channel, &Item::Publication(Arc::clone(channel), epoch, publication, marks));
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
        if let Some((Entry { info, .. }, true)) = shard.presence.remove(channel, client) {
            self.announce(channel, MemberChange::Leave, info);
        }
    }

    fn announce(&self, channel: &Arc<str>, change: MemberChange, info: Arc<ClientInfo>) {
        self.fanout.push(channel, &Item::Member(Arc::clone(channel), change, info));
    }
}
