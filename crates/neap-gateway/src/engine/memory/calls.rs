//! The memory engine's answer to each call.

use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use neap_protocol::{ClientInfo, Disconnect, Error, Publication};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::contents::MAX_BLOCKS;
use super::expiring::Digest;
use super::presence::Member;
use super::{MemoryEngine, after, heap};
use crate::engine::{
    Action, ConnectionInfo, Engine, FinalState, HistoryQuery, InitialState, Item, LeaveReason,
    Login, LoginResult, MemberChange, MemberUpdate, NodeInfo, Position, PresenceStats, Publish,
    Recovery, Result, Retention, Subscribed, Target, UserCommand, Visibility,
};
use crate::refusal::Refusal;

/// How long an idempotency key counts.
pub(super) const KEY_TTL: Duration = Duration::from_secs(300);

impl Engine for MemoryEngine {
    async fn publish(
        &self,
        channel: Arc<str>,
        publish: Publish,
        deadline: Instant,
    ) -> Result<Option<Position>> {
        self.fanout.room(&channel, deadline).await?;
        let now = Instant::now();
        if publish.idempotency_key.is_empty() {
            return Ok(self.commit(&channel, publish, now));
        }
        let key = Digest::of(&channel, &publish.idempotency_key);
        if let Some(first) = self.keys.borrow().get(key, now) {
            return Ok(first);
        }
        if !self.keys.borrow_mut().make_room(key, now) {
            Refusal::new("too many idempotency keys", "engine.max_history").log(now.into_std());
            return Err(Error::too_many_requests());
        }
        let position = self.commit(&channel, publish, now);
        self.keys.borrow_mut().insert(key, position, now + KEY_TTL);
        self.note(|journal| journal.keys.push(key));
        self.advance_alarm();
        Ok(position)
    }

    async fn subscribe(&self, channel: Arc<str>, recovery: Option<Recovery>) -> Result<Subscribed> {
        let Some(Recovery { retention, since, max_bytes }) = recovery else {
            self.visit(&channel, |_| ());
            return Ok(Subscribed::default());
        };
        Ok(self.open(&channel, retention, |stream| Subscribed {
            top: Some(stream.top),
            recovered: since.and_then(|since| stream.recover(&since, max_bytes)),
        }))
    }

    async fn unsubscribe(&self, channel: &str) {
        self.visit(channel, |_| ());
    }

    async fn history(
        &self,
        channel: Arc<str>,
        retention: Retention,
        query: HistoryQuery,
    ) -> Result<(Vec<Publication>, Position)> {
        self.open(&channel, retention, |stream| Ok((stream.read(&query)?, stream.top)))
    }

    async fn history_remove(&self, channel: &str) -> Result<()> {
        self.visit(channel, |stream| while stream.drop_oldest() {});
        Ok(())
    }

    async fn presence(&self, channel: &str, max_bytes: usize) -> Result<Vec<ClientInfo>> {
        self.rooms.borrow().list(channel, max_bytes)
    }

    async fn presence_stats(&self, channel: &str) -> Result<PresenceStats> {
        Ok(self.rooms.borrow().stats(channel))
    }

    /// The member is added before the wait for room, so that a leave in the meantime finds it.
    async fn join(
        &self,
        channel: Arc<str>,
        info: ClientInfo,
        visibility: Visibility,
        deadline: Instant,
    ) -> Result<()> {
        let info = Arc::new(heap::own_info(info));
        self.remove_member(&channel, &info.client);
        let member =
            Member { info: Arc::clone(&info), listed: visibility.presence, announced: false };
        self.rooms.borrow_mut().add(&channel, member);
        if !visibility.announce {
            return Ok(());
        }
        let room = self.fanout.room(&channel, deadline).await;
        let mut rooms = self.rooms.borrow_mut();
        match rooms.find(&channel, &info) {
            Some(member) if room.is_ok() => {
                member.announced = true;
                self.fanout
                    .push(&channel, &Item::Member(Arc::clone(&channel), MemberChange::Join, info));
            }
            Some(_) => _ = rooms.remove(&channel, &info.client),
            None => {}
        }
        room
    }

    async fn update_member(&self, update: MemberUpdate) {
        let before = self.rooms.borrow_mut().remove(&update.channel, &update.info.client);
        let before = before.map(|it| Visibility { presence: it.listed, announce: it.announced });
        if let Some(member) = update.apply(before) {
            self.resume_member(member);
        }
    }

    async fn leave(&self, channel: Arc<str>, client: Uuid, _: LeaveReason) {
        self.remove_member(&channel, &client.to_string());
    }

    async fn login(&self, Login { user, device, client, accepted }: Login) -> Result<LoginResult> {
        if self.is_blocked(&user, &device) {
            return Ok(LoginResult::Blocked);
        }
        if user.is_empty() || device.is_empty() {
            return Ok(LoginResult::Admitted);
        }
        let mut devices = self.devices.borrow_mut();
        let holder = devices.entry(Digest::of(&user, &device)).or_insert((client, accepted));
        if holder.1 > accepted {
            return Ok(LoginResult::Superseded);
        }
        let (earlier, _) = std::mem::replace(holder, (client, accepted));
        if earlier != client {
            let target = Target { user, client: earlier.to_string(), ..Target::default() };
            let (control, _) =
                UserCommand::new(target, Action::Disconnect(Disconnect::connection_limit()));
            self.fanout.push_to_all(Item::UserCommand(Arc::new(control)));
        }
        Ok(LoginResult::Admitted)
    }

    async fn logout(&self, user: &str, device: &str, client: Uuid) {
        if let Entry::Occupied(holder) = self.devices.borrow_mut().entry(Digest::of(user, device))
            && holder.get().0 == client
        {
            holder.remove();
        }
    }

    async fn control(&self, target: Target, action: Action, deadline: Instant) -> Result<()> {
        let (control, carried_out) = UserCommand::new(target, action);
        self.fanout.offer_to_all(Item::UserCommand(Arc::new(control)))?;
        // Being late is no failure: the order is on its way.
        let _ = timeout_at(deadline, carried_out).await;
        Ok(())
    }

    async fn block(&self, user: &str, device: &str, duration: Duration) -> Result<()> {
        let (key, now) = (Digest::of(user, device), Instant::now());
        if !self.blocks.borrow_mut().make_room(key, now) {
            let message = format!("{MAX_BLOCKS} blocks are in force already");
            return Err(Error::limit_exceeded().message(message));
        }
        self.blocks.borrow_mut().insert(key, (), after(now, duration));
        self.note(|journal| journal.blocks.push(key));
        self.advance_alarm();
        Ok(())
    }

    async fn channels(&self, pattern: &str, deadline: Instant) -> Result<Vec<(Arc<str>, usize)>> {
        Ok(self.fanout.node_stats(Some(pattern), deadline).await?.channels)
    }

    async fn connections(&self, user: &str, deadline: Instant) -> Result<Vec<ConnectionInfo>> {
        self.fanout.connections(user, deadline).await
    }

    async fn nodes(&self, deadline: Instant) -> Result<Vec<NodeInfo>> {
        let stats = self.fanout.node_stats(None, deadline).await?;
        Ok(vec![NodeInfo {
            uid: self.id.uid,
            name: self.id.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime: self.started.elapsed(),
            clients: stats.clients,
            users: stats.users.len(),
            channels: self.fanout.channels(),
            subscriptions: stats.subscriptions,
        }])
    }

    fn copy(&self) -> InitialState {
        InitialState { contents: Some(self.first_copy()) }
    }

    fn forget_copy(&self) {
        self.journal.take();
    }

    fn bequest(&self) -> FinalState {
        self.second_copy()
    }

    /// Subscribers stand at the top, unless the predecessor had another engine or more room.
    fn resume_channel(&self, channel: &Arc<str>, position: Option<Position>) -> Option<Position> {
        let top = self.visit(channel, |stream| stream.top);
        (position.is_some() && position != top)
            .then(|| self.open(channel, Retention { size: 0, ttl: Duration::ZERO }, |it| it.top))
    }

    fn resume_login(&self, Login { user, device, client, accepted }: Login) {
        self.devices.borrow_mut().insert(Digest::of(&user, &device), (client, accepted));
    }

    fn resume_member(
        &self,
        crate::engine::Member { channel, info, visibility }: crate::engine::Member,
    ) {
        let (info, Visibility { presence, announce }) =
            (Arc::new(heap::own_info(info)), visibility);
        self.rooms
            .borrow_mut()
            .add(&channel, Member { info, listed: presence, announced: announce });
    }

    async fn maintain(&self) {
        self.sweep().await;
    }
}
