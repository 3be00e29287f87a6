use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;

use super::{Content, Envelope, Mailbox, SendError, Shard};

/// Reaches one connection from any thread. Only a connection's handler writes to it; everybody else
/// sends it events.
///
/// Handles to the same connection are equal. Keeping one does not keep the connection open.
pub struct Handle<E>(Arc<Link<E>>);

struct Link<E> {
    mailbox: Arc<Mailbox<E>>,
    key: u32,
    in_transit: AtomicU32,
    close_posted: AtomicBool,
    abort_posted: AtomicBool,
    /// Set while `watchers` is locked, so that none is added too late.
    closed: AtomicBool,
    #[expect(clippy::box_collection, reason = "most handles have none, and stay smaller")]
    watchers: Mutex<Option<Box<Vec<Watcher<E>>>>>,
}

enum Watcher<E> {
    /// Woken by being dropped.
    Future(oneshot::Sender<()>),
    Group(Weak<Shard<E>>),
}

impl<E> Handle<E> {
    /// Queues `event` for the connection's [`Handler::event`](crate::Handler::event). Events from
    /// one thread arrive in order, unless the connection starts to close first.
    pub fn send(&self, event: E) -> Result<(), SendError<E>> {
        if self.is_closed() {
            return Err(SendError::Closed(event));
        }
        let max = self.0.mailbox.max_events;
        let reserve = |count| (count < max).then(|| count + 1);
        if self.0.in_transit.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_err() {
            return Err(SendError::Full(event));
        }
        self.post(Content::Event(event));
        Ok(())
    }

    /// Like [`send`](Self::send), but waits for room, on any executor. It fails only if the
    /// connection has ended. Dropping the future drops the event.
    pub async fn send_async(&self, mut event: E) -> Result<(), SendError<E>> {
        let mut room = None;
        loop {
            match self.send(event) {
                Err(SendError::Full(refused)) => event = refused,
                outcome => return outcome,
            }
            // One more attempt follows `listen`, since room may have come just before it.
            match room.take() {
                Some(room) => room.await,
                None => room = Some(self.0.mailbox.room.listen()),
            }
        }
    }

    /// Closes the connection gracefully, after the events sent before. It is never refused.
    pub fn close(&self) {
        if !self.0.close_posted.swap(true, Ordering::Relaxed) {
            self.post(Content::Close);
        }
    }

    /// Aborts the connection, after the events sent before. It is never refused.
    pub fn abort(&self) {
        if !self.0.abort_posted.swap(true, Ordering::Relaxed) {
            self.post(Content::Abort);
        }
    }

    /// Whether the connection has ended.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.0.closed.load(Ordering::Acquire)
    }

    /// Resolves once the connection has ended, on any executor.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + Unpin + use<E> {
        let (sender, receiver) = oneshot::channel();
        self.watch(Watcher::Future(sender));
        receiver.map(drop)
    }

    pub(crate) fn new(mailbox: Arc<Mailbox<E>>, key: u32) -> Self {
        Self(Arc::new(Link {
            mailbox,
            key,
            in_transit: AtomicU32::new(0),
            close_posted: AtomicBool::new(false),
            abort_posted: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            watchers: Mutex::default(),
        }))
    }

    /// Queues `content` whatever the bound, so the caller must have a bound of its own.
    pub(crate) fn post(&self, content: Content<E>) {
        self.0.mailbox.post(|order| Envelope::Direct { to: self.clone(), order, content });
    }

    pub(crate) fn mark_closed(&self) {
        let watchers = {
            let mut watchers = self.0.watchers.lock();
            self.0.closed.store(true, Ordering::Release);
            watchers.take()
        };
        // Groups first, so that whoever awaits the close finds them updated.
        for watcher in watchers.iter().flat_map(|all| all.iter()) {
            if let Watcher::Group(shard) = watcher
                && let Some(shard) = shard.upgrade()
            {
                shard.remove(self);
            }
        }
    }

    pub(super) fn key(&self) -> u32 {
        self.0.key
    }

    pub(super) fn mailbox(&self) -> &Arc<Mailbox<E>> {
        &self.0.mailbox
    }

    pub(super) fn event_arrived(&self) {
        self.0.in_transit.fetch_sub(1, Ordering::Relaxed);
    }

    /// Has the connection leave `shard` when it ends. False if it has ended already.
    pub(super) fn add_shard(&self, shard: &Arc<Shard<E>>) -> bool {
        self.watch(Watcher::Group(Arc::downgrade(shard)))
    }

    pub(super) fn withdraw(&self, shard: &Arc<Shard<E>>) {
        let Some(watchers) = &mut *self.0.watchers.lock() else { return };
        watchers.retain(|watcher| match watcher {
            Watcher::Group(other) => other.as_ptr() != Arc::as_ptr(shard),
            Watcher::Future(_) => true,
        });
    }

    fn watch(&self, watcher: Watcher<E>) -> bool {
        let mut watchers = self.0.watchers.lock();
        if self.is_closed() {
            return false;
        }
        let watchers = watchers.get_or_insert_default();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| match watcher {
                Watcher::Future(sender) => !sender.is_canceled(),
                Watcher::Group(shard) => shard.strong_count() > 0,
            });
            // Doubling from one keeps the usual single watcher small, and the sweeps rare.
            let room = watchers.len().max(1);
            watchers.reserve_exact(room);
        }
        watchers.push(watcher);
        true
    }
}

impl<E> Clone for Handle<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> PartialEq for Handle<E> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<E> Eq for Handle<E> {}

impl<E> Hash for Handle<E> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<E> fmt::Debug for Handle<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("closed", &self.is_closed()).finish_non_exhaustive()
    }
}
