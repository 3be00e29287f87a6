//! The engine of a node that stands alone.

mod changes;
mod expiring;
mod heap;
mod presence;
mod restart;
mod snapshot;
mod stream;
mod streams;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use neap_protocol::{ClientInfo, Disconnect, Error, Publication};
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::{
    Action, Admission, Bequest, Change, Control, Engine, Fanout, Item, Likeness, Login, NodeInfo,
    Parting, Position, PresenceStats, Publish, Query, Recovery, Result, Retention, Subscribed,
    Target, Visibility,
};
use crate::refusal::Refusal;
pub(crate) use changes::Changes;
use changes::Journal;
use expiring::{Digest, Expiring};
use presence::{Member, Rooms};
pub(crate) use restart::{Loaded, ReadyEngine, Saver, set_aside_stale_snapshot};
use stream::{Stream, Version};
use streams::Streams;

/// How long an idempotency key counts.
const KEY_TTL: Duration = Duration::from_secs(300);

/// Keys may take as much memory again as history, at this much each,
const KEY_BYTES: usize = heap::tree_entry::<(Digest, Instant, Option<Position>)>()
    + heap::tree_entry::<(Instant, Digest)>();

/// and there is always room for this many.
const MIN_KEYS: usize = 100_000;

const MAX_BLOCKS: usize = 1_000_000;

/// What has expired is ignored at once, but freed this much later, so that one wake-up frees a lot.
const SWEEP_DELAY: Duration = Duration::from_secs(1);

/// How many things are freed before requests get a turn.
const SWEEP_SLICE: usize = 256;

/// Like `time + duration`, which could overflow.
fn after(time: Instant, duration: Duration) -> Instant {
    time + duration.min(Duration::from_hours(100 * 365 * 24))
}

fn max_keys(max_history: usize) -> usize {
    (max_history / KEY_BYTES).max(MIN_KEYS)
}

/// What outlives the process. Presence and devices end with their connections.
#[derive(Debug)]
pub(crate) struct Contents {
    streams: Streams,
    keys: Expiring<Option<Position>>,
    blocks: Expiring<()>,
}

impl Contents {
    fn new(max_history: usize) -> Self {
        Self {
            streams: Streams::new(max_history),
            keys: Expiring::new(max_keys(max_history)),
            blocks: Expiring::new(MAX_BLOCKS),
        }
    }
}

#[derive(Debug)]
pub(crate) struct MemoryEngine {
    fanout: Rc<Fanout>,
    streams: RefCell<Streams>,
    /// By channel and key.
    keys: RefCell<Expiring<Option<Position>>>,
    rooms: RefCell<Rooms>,
    /// The connection of each user and device, and when it was accepted.
    devices: RefCell<BTreeMap<Digest, (Uuid, SystemTime)>>,
    /// By user and device.
    blocks: RefCell<Expiring<()>>,
    /// Kept while a successor has a first copy.
    journal: RefCell<Option<Journal>>,
    /// The expiry that `maintain` waits for.
    alarm: Cell<Option<Instant>>,
    alarm_moved: Notify,
    uid: Uuid,
    name: String,
    started: Instant,
}

impl MemoryEngine {
    #[cfg(test)]
    pub(crate) fn new(fanout: Rc<Fanout>, name: &str, max_history: usize) -> Self {
        Self::with_contents(fanout, name, Contents::new(max_history))
    }

    fn with_contents(fanout: Rc<Fanout>, name: &str, contents: Contents) -> Self {
        Self {
            fanout,
            streams: RefCell::new(contents.streams),
            keys: RefCell::new(contents.keys),
            rooms: RefCell::default(),
            devices: RefCell::default(),
            blocks: RefCell::new(contents.blocks),
            journal: RefCell::default(),
            alarm: Cell::new(None),
            alarm_moved: Notify::new(),
            uid: Uuid::new_v4(),
            name: name.into(),
            started: Instant::now(),
        }
    }

    /// What is too much goes when a channel is next used.
    pub(crate) fn set_max_history(&self, max_history: usize) {
        self.streams.borrow_mut().max_bytes = max_history;
        self.keys.borrow_mut().capacity = max_keys(max_history);
    }

    fn into_contents(self) -> Contents {
        Contents {
            streams: self.streams.into_inner(),
            keys: self.keys.into_inner(),
            blocks: self.blocks.into_inner(),
        }
    }

    /// Uses the channel's stream, which is made if need be.
    fn open<T>(
        &self,
        channel: &Arc<str>,
        retention: Retention,
        work: impl FnOnce(&mut Stream) -> T,
    ) -> T {
        self.streams.borrow_mut().allow_for(retention);
        let mut work = Some(work);
        let mut visit = || self.visit(channel, |stream| work.take().map(|work| work(stream)));
        let output = visit().or_else(|| {
            self.streams.borrow_mut().begin(channel);
            visit()
        });
        output.flatten().expect("the stream was there, or has just begun")
    }

    /// Uses the channel's stream if it has one, and notes whether it has subscribers.
    fn visit<T>(&self, channel: &str, work: impl FnOnce(&mut Stream) -> T) -> Option<T> {
        self.note(|journal| {
            let top = || self.streams.borrow().get(channel).map(|stream| stream.top);
            journal.streams.entry(channel.into()).or_insert_with(top);
        });
        let subscribed = self.fanout.wants(channel);
        let output = self.streams.borrow_mut().visit(channel, subscribed, Instant::now(), work);
        self.advance_alarm();
        output
    }

    fn note(&self, entry: impl FnOnce(&mut Journal)) {
        self.journal.borrow_mut().as_mut().map(entry);
    }

    /// Stores and delivers a publication, unless its version is old. There must be room.
    fn commit(&self, channel: &Arc<str>, publish: Publish, now: Instant) -> Option<Position> {
        let publication = heap::own_publication(publish.publication);
        let deliver = |epoch, publication| {
            self.fanout.push(channel, &Item::Publication(Arc::clone(channel), epoch, publication));
        };
        let Some(retention) = publish.history else {
            deliver(None, Arc::new(publication));
            return None;
        };
        let epoch =
            (!publish.version_epoch.is_empty()).then(|| Digest::of(&publish.version_epoch, ""));
        let version = (publish.version > 0).then_some(Version(publish.version, epoch));
        self.open(channel, retention, |stream| {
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
    fn remove_member(&self, channel: &Arc<str>, client: &str) {
        let member = self.rooms.borrow_mut().remove(channel, client);
        if let Some(Member { info, announced: true, .. }) = member {
            self.fanout.push(channel, &Item::Member(Arc::clone(channel), Change::Leave, info));
        }
    }

    fn is_blocked(&self, user: &str, device: &str) -> bool {
        let blocks = self.blocks.borrow();
        let holds = |device| blocks.get(Digest::of(user, device), Instant::now()).is_some();
        !blocks.is_empty() && (holds("") || holds(device))
    }

    fn next_expiry(&self) -> Option<Instant> {
        let (keys, blocks) = (self.keys.borrow().next_expiry(), self.blocks.borrow().next_expiry());
        [self.streams.borrow().next_expiry(), keys, blocks].into_iter().flatten().min()
    }

    /// To be called after storing something that expires.
    fn advance_alarm(&self) {
        let next = self.next_expiry();
        if next.is_some_and(|next| self.alarm.get().is_none_or(|alarm| next < alarm)) {
            self.alarm.set(next);
            self.alarm_moved.notify_one();
        }
    }

    fn expire_one(&self, now: Instant) -> bool {
        self.streams.borrow_mut().expire_one(now)
            || self.keys.borrow_mut().expire_one(now)
            || self.blocks.borrow_mut().expire_one(now)
    }
}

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
        query: Query,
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
                self.fanout.push(&channel, &Item::Member(Arc::clone(&channel), Change::Join, info));
            }
            Some(_) => _ = rooms.remove(&channel, &info.client),
            None => {}
        }
        room
    }

    async fn leave(&self, channel: Arc<str>, client: Uuid, _: Parting) {
        self.remove_member(&channel, &client.to_string());
    }

    async fn login(&self, Login { user, device, client, accepted }: Login) -> Result<Admission> {
        if self.is_blocked(&user, &device) {
            return Ok(Admission::Blocked);
        }
        if user.is_empty() || device.is_empty() {
            return Ok(Admission::Admitted);
        }
        let mut devices = self.devices.borrow_mut();
        let holder = devices.entry(Digest::of(&user, &device)).or_insert((client, accepted));
        if holder.1 > accepted {
            return Ok(Admission::Superseded);
        }
        let (earlier, _) = std::mem::replace(holder, (client, accepted));
        if earlier != client {
            let target = Target { user, client: earlier.to_string(), ..Target::default() };
            let (control, _) =
                Control::new(target, Action::Disconnect(Disconnect::connection_limit()));
            self.fanout.push_to_all(Item::Control(Arc::new(control)));
        }
        Ok(Admission::Admitted)
    }

    async fn logout(&self, user: &str, device: &str, client: Uuid) {
        if let Entry::Occupied(holder) = self.devices.borrow_mut().entry(Digest::of(user, device))
            && holder.get().0 == client
        {
            holder.remove();
        }
    }

    async fn control(&self, target: Target, action: Action, deadline: Instant) -> Result<()> {
        let (control, carried_out) = Control::new(target, action);
        self.fanout.offer_to_all(Item::Control(Arc::new(control)))?;
        // Being late is no failure: the order is on its way.
        let _ = timeout_at(deadline, carried_out).await;
        Ok(())
    }

    async fn block(&self, user: &str, device: &str, duration: Duration) -> Result<()> {
        let (key, now) = (Digest::of(user, device), Instant::now());
        if !self.blocks.borrow_mut().make_room(key, now) {
            let message = format!("{MAX_BLOCKS} blocks are in force already");
            return Err(Error { message, ..Error::limit_exceeded() });
        }
        self.blocks.borrow_mut().insert(key, (), after(now, duration));
        self.note(|journal| journal.blocks.push(key));
        self.advance_alarm();
        Ok(())
    }

    async fn channels(&self, pattern: &str, deadline: Instant) -> Result<Vec<(Arc<str>, usize)>> {
        Ok(self.fanout.census(Some(pattern), deadline).await?.channels)
    }

    async fn nodes(&self, deadline: Instant) -> Result<Vec<NodeInfo>> {
        let census = self.fanout.census(None, deadline).await?;
        Ok(vec![NodeInfo {
            uid: self.uid,
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime: self.started.elapsed(),
            clients: census.clients,
            users: census.users.len(),
            channels: self.fanout.channels(),
            subscriptions: census.subscriptions,
        }])
    }

    fn copy(&self) -> Likeness {
        Likeness { contents: Some(self.first_copy()), uid: None }
    }

    fn forget_copy(&self) {
        self.journal.take();
    }

    fn bequest(&self) -> Bequest {
        self.second_copy()
    }

    /// Subscribers stand at the top, unless the predecessor had another engine or more room.
    fn resume_channel(&self, channel: Arc<str>, position: Option<Position>) {
        let top = self.visit(&channel, |stream| stream.top);
        if position.is_some() && position != top {
            let top = self.open(&channel, Retention { size: 0, ttl: Duration::ZERO }, |it| it.top);
            self.fanout.push(&channel, &Item::Top(Arc::clone(&channel), top));
        }
    }

    fn resume_login(&self, Login { user, device, client, accepted }: Login) {
        self.devices.borrow_mut().insert(Digest::of(&user, &device), (client, accepted));
    }

    fn resume_member(&self, super::Member { channel, info, visibility }: super::Member) {
        let (info, Visibility { presence, announce }) =
            (Arc::new(heap::own_info(info)), visibility);
        self.rooms
            .borrow_mut()
            .add(&channel, Member { info, listed: presence, announced: announce });
    }

    /// Sleeps until something expires, which on an idle node is for ever.
    async fn maintain(&self) {
        loop {
            self.alarm.set(self.next_expiry());
            let moved = self.alarm_moved.notified();
            let Some(alarm) = self.alarm.get() else {
                moved.await;
                continue;
            };
            if timeout_at(alarm + SWEEP_DELAY, moved).await.is_err() {
                let now = Instant::now();
                while (0..SWEEP_SLICE).all(|_| self.expire_one(now)) {
                    yield_now().await;
                }
            }
        }
    }
}
