//! One loop's subscriptions, and the task that delivers the engine's items to its connections.

mod batcher;
mod event;
mod watchers;

use std::cell::{Cell, LazyCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use neap::executor::yield_now;
use neap::{Handle, SendError};
use neap_engine::{
    Change, Engine, Feed, IdsByChannel, Item, NodeStats, Queue, Recovery, StatsQuery, Subscribed,
    Target,
};
use neap_protocol::Error;
use prometheus::IntCounter;
use slab::Slab;

use batcher::Batcher;
pub(crate) use event::Event;
use watchers::Watchers;

use crate::model::{Batch, Contact, ContactKey, StatusPush};
use crate::settings::Settings;

/// A round takes no more items from the queue once it has about this many bytes to send.
const ROUND_BYTES: usize = 64 << 10;

/// How many connections are written to before the task yields to the loop's timers and sockets.
/// Otherwise a steady broadcast to a large channel would slow a drain's notices down.
const WRITES_PER_YIELD: usize = 256;

/// How many channels a stats query looks at before the task yields.
const CHANNELS_PER_YIELD: usize = 4096;

/// Identifies a connection within its hub. It is reused after the connection has closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConnectionKey(u32);

/// The hash of a user's id. A collision is harmless, since each session checks a command's target.
///
/// It is packed, so that a pair with a [`ConnectionKey`] takes 12 bytes and not 16.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
struct UserHash(NonZeroU64);

impl UserHash {
    /// Marks a connection that has not logged in. Real hashes are odd, and an `Option` would make
    /// each slab entry a word larger.
    const NOBODY: Self = Self(NonZeroU64::new(2).unwrap());

    fn of(user: &str) -> Self {
        /// All loops share the hasher, so that a user with connections on several loops counts
        /// once.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(NonZeroU64::MIN | HASHER.hash_one(user))
    }
}

#[derive(Debug)]
struct Registration {
    /// `None` for an imported connection until the hand-over is committed.
    handle: Option<Handle<Event>>,
    user: UserHash,
}

#[derive(Debug)]
pub(crate) struct Hub {
    engine: Engine,
    deliveries: IntCounter,
    feed: Feed,
    /// How many of the feed's items have reached the mailboxes of all their recipients.
    delivered: Cell<u64>,
    /// The value that `delivered` must reach before a connection gets the drain's notice. It is a
    /// separate map so that idle connections stay small.
    drain_targets: RefCell<HashMap<ConnectionKey, u64>>,
    connections: RefCell<Slab<Registration>>,
    users: RefCell<BTreeSet<(UserHash, ConnectionKey)>>,
    channels: RefCell<IdsByChannel>,
    contact_key: ContactKey,
    watchers: RefCell<Watchers>,
}

impl Hub {
    /// Returns the hub and its delivery task, which the caller must run.
    pub(crate) fn new(
        engine: &Engine,
        settings: &Settings,
        deliveries: &IntCounter,
        contact_key: ContactKey,
    ) -> (Rc<Self>, impl Future<Output = ()> + use<>) {
        let (feed, queue) = engine.add_feed();
        let hub = Rc::new(Self {
            engine: engine.clone(),
            deliveries: deliveries.clone(),
            feed,
            delivered: Cell::new(0),
            drain_targets: RefCell::default(),
            connections: RefCell::default(),
            users: RefCell::default(),
            channels: RefCell::default(),
            contact_key,
            watchers: RefCell::default(),
        });
        (Rc::clone(&hub), hub.run(queue, ROUND_BYTES.min(settings.clients.max_publication())))
    }

    pub(crate) fn feed(&self) -> &Feed {
        &self.feed
    }

    pub(crate) fn reserve(&self) -> ConnectionKey {
        ConnectionKey(
            self.connections
                .borrow_mut()
                .insert(Registration { handle: None, user: UserHash::NOBODY }) as u32,
        )
    }

    pub(crate) fn set_handle(&self, key: ConnectionKey, handle: Handle<Event>) {
        self.connections.borrow_mut()[key.0 as usize].handle = Some(handle);
    }

    /// Routes the user's commands to the connection. It is called at most once, before the login.
    pub(crate) fn identify(&self, key: ConnectionKey, user: &str) {
        let user = UserHash::of(user);
        self.connections.borrow_mut()[key.0 as usize].user = user;
        self.users.borrow_mut().insert((user, key));
    }

    /// Forgets a connection, which must have been detached from every channel.
    pub(crate) fn remove(&self, key: ConnectionKey) {
        let Registration { user, .. } = self.connections.borrow_mut().remove(key.0 as usize);
        self.users.borrow_mut().remove(&(user, key));
        self.drain_targets.borrow_mut().remove(&key);
    }

    /// Whether an item that was queued before the first call for `key` is still undelivered. Later
    /// items do not count, or a steady broadcast would put off the drain's notice for ever.
    pub(crate) fn has_undelivered(&self, key: ConnectionKey) -> bool {
        self.delivered.get()
            < *self.drain_targets.borrow_mut().entry(key).or_insert(self.feed.pushed())
    }

    /// Adds the connection to the channel's subscribers, and returns their shared copy of the name.
    pub(crate) fn attach(&self, key: ConnectionKey, channel: &str) -> Arc<str> {
        self.channels.borrow_mut().insert(channel.into(), key.0)
    }

    pub(crate) fn detach(&self, key: ConnectionKey, channel: &Arc<str>) {
        if self.channels.borrow_mut().remove(channel, key.0) {
            self.engine.unsubscribe(Arc::clone(channel), &self.feed);
        }
    }

    /// Routes the changes of these users' statuses to the connection.
    pub(crate) fn watch(&self, key: ConnectionKey, contacts: &[Contact]) {
        let mut watchers = self.watchers.borrow_mut();
        contacts.iter().for_each(|&contact| watchers.insert(contact, key.0));
    }

    /// Undoes a `watch` of the same contacts.
    pub(crate) fn unwatch(&self, key: ConnectionKey, contacts: &[Contact]) {
        let mut watchers = self.watchers.borrow_mut();
        contacts.iter().for_each(|&contact| watchers.remove(contact, key.0));
    }

    /// Subscribes this loop to a channel to which a connection has been attached.
    pub(crate) async fn subscribe(
        &self,
        channel: &Arc<str>,
        recovery: Option<Recovery>,
    ) -> Result<Subscribed, Error> {
        self.engine.subscribe(channel, &self.feed, recovery).await
    }

    /// Delivers in rounds. A round takes what has queued up and never waits for more, so batches
    /// grow with the load.
    async fn run(self: Rc<Self>, mut queue: Queue, budget: usize) {
        let mut batcher = Batcher::default();
        let mut deliveries = Vec::new();
        loop {
            let first = queue.next().await;
            // An item that belongs to no channel ends the round, so it stays in order with every
            // channel's items.
            let mut last = batcher.add(first);
            while last.is_none()
                && batcher.bytes() < budget
                && let Some(next) = queue.try_next()
            {
                last = batcher.add(next);
            }
            self.deliver(batcher.finish().map(Arc::new).collect(), &mut deliveries).await;
            if let Some(item) = last {
                self.handle(item).await;
            }
            self.delivered.set(queue.taken());
            yield_now().await;
        }
    }

    /// Handles an item that belongs to no channel.
    async fn handle(&self, item: Item) {
        match item {
            Item::UserCommand(command) => {
                self.send_to_target(&command.target, || Event::UserCommand(Arc::clone(&command)))
                    .await
            }
            Item::ConnectionsQuery(query) => {
                self.send_to_target(&query.target, || Event::ConnectionsQuery(Arc::clone(&query)))
                    .await
            }
            // It fails only if the engine has stopped waiting.
            Item::StatsQuery(query) => _ = query.answers.send(self.node_stats(&query).await),
            Item::StatusChange(change) => self.send_to_watchers(&change).await,
            Item::Notice(notice) => {
                let everyone = Target { is_everyone: true, ..Target::default() };
                self.send_to_target(&everyone, || Event::Notice(notice)).await;
            }
            Item::Publication(..) | Item::Top(..) | Item::Member(..) | Item::Barrier { .. } => {}
        }
    }

    /// Sends each connection's batches together, so that they share a write.
    async fn deliver(&self, batches: Vec<Arc<Batch>>, deliveries: &mut Vec<(ConnectionKey, u32)>) {
        deliveries.clear();
        for (batch, index) in batches.iter().zip(0..) {
            let (channels, before) = (self.channels.borrow(), deliveries.len());
            deliveries.extend(channels.get(&batch.channel).map(|key| (ConnectionKey(key), index)));
            let subscribers = (deliveries.len() - before) as u64;
            let count = subscribers * batch.publications().len() as u64;
            self.deliveries.inc_by(count);
            if count > 0 {
                let bytes = subscribers * batch.bytes() as u64;
                self.engine.traffic().add(&batch.channel, [0, count, bytes]);
            }
        }
        deliveries.sort_unstable();
        for (served, share) in deliveries.chunk_by(|a, b| a.0 == b.0).enumerate() {
            if served > 0 && served % WRITES_PER_YIELD == 0 {
                yield_now().await;
            }
            for &(key, index) in share {
                self.send(key, || Event::of(&batches[index as usize])).await;
            }
        }
    }

    async fn send_to_target(&self, target: &Target, event: impl Fn() -> Event) {
        let everyone = [NonZeroU64::MIN, NonZeroU64::MAX].map(UserHash);
        let [first, last] =
            if target.is_everyone { everyone } else { [UserHash::of(&target.user); 2] };
        let all = (first, ConnectionKey(0))..=(last, ConnectionKey(u32::MAX));
        let keys: Vec<_> = self.users.borrow().range(all).map(|&(_, key)| key).collect();
        self.send_to_each(keys, event).await;
    }

    async fn send_to_watchers(&self, change: &Change) {
        if self.watchers.borrow().is_empty() {
            return;
        }
        let contact = self.contact_key.contact(&change.name);
        let keys = self.watchers.borrow().of(contact).into_iter().map(ConnectionKey).collect();
        let push = LazyCell::new(|| Arc::new(StatusPush::new(contact, change)));
        self.send_to_each(keys, || Event::StatusChange(Arc::clone(&push))).await;
    }

    async fn send_to_each(&self, keys: Vec<ConnectionKey>, event: impl Fn() -> Event) {
        for (served, key) in keys.into_iter().enumerate() {
            if served > 0 && served % WRITES_PER_YIELD == 0 {
                yield_now().await;
            }
            self.send(key, &event).await;
        }
    }

    /// Sends an event to a connection. If `key` has been reused, the new session ignores what does
    /// not concern it.
    async fn send(&self, key: ConnectionKey, event: impl Fn() -> Event) {
        let send =
            || Some(self.connections.borrow().get(key.0 as usize)?.handle.as_ref()?.send(event()));
        // A full mailbox holds up the queue, and so in the end the publishers.
        while let Some(Err(SendError::Full(_))) = send() {
            yield_now().await;
        }
    }

    async fn node_stats(&self, query: &StatsQuery) -> NodeStats {
        let mut stats = NodeStats { clients: self.users.borrow().len(), ..NodeStats::default() };
        if query.pattern.is_none() {
            stats.users.extend(self.users.borrow().iter().map(|(user, _)| user.0.get()));
            stats.users.dedup();
        }
        let mut cursor = Some(Arc::<str>::from(""));
        while let Some(after) = cursor.take() {
            for (name, keys) in self.channels.borrow().after(&after).take(CHANNELS_PER_YIELD) {
                stats.subscriptions += keys;
                if query.pattern.as_ref().is_some_and(|pattern| pattern.matches(name)) {
                    stats.channels.push((Arc::clone(name), keys));
                }
                cursor = Some(Arc::clone(name));
            }
            yield_now().await;
        }
        stats
    }
}
