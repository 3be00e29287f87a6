use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::import_scope::{EarlyBroadcasts, ImportScope};
use super::{Envelope, Handle, Mailbox, SendError};

/// A set of connections, on any loops, that can be sent one event together. Members leave when
/// they end. Clones are the same group.
///
/// A broadcast crosses to each loop once and is cloned there for each member, so make the event
/// cheap to clone: a message that is already encoded, in `Bytes` or an `Arc`. Broadcasts that reach
/// a loop together, with no other mail between them, cost each member one write.
pub struct Group<E>(Arc<Mutex<Inner<E>>>);

struct Inner<E> {
    shards: Vec<Arc<Shard<E>>>,
    early: Option<EarlyBroadcasts<E>>,
}

/// The members of a group that share a mailbox.
pub(super) struct Shard<E> {
    mailbox: Arc<Mailbox<E>>,
    pub(super) clone_event: fn(&E) -> E,
    membership: Mutex<Membership<E>>,
}

struct Membership<E> {
    /// Sorted by key, which is also the order of the connections in memory.
    members: BTreeMap<u32, Member<E>>,
    posted: u64,
    delivered: u64,
}

pub(super) struct Member<E> {
    pub(super) handle: Handle<E>,
    /// The serial number of the first broadcast that is meant for it.
    pub(super) since: u64,
}

impl<E: Clone> Group<E> {
    /// An empty group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a connection, which gets every broadcast from now on. False if it is a member already,
    /// or has ended.
    ///
    /// In [`Handler::imported`](crate::Handler::imported), it also gets what other connections have
    /// broadcast in theirs.
    pub fn join(&self, handle: Handle<E>) -> bool {
        let scope = ImportScope::current();
        let mut inner = self.lock_for_scope(scope.as_ref());
        let Inner { shards, early } = &mut *inner;
        // A shard has missed the broadcasts that were made while it was empty.
        let is_usable = |shard: &Shard<E>| scope.is_none() || !shard.is_empty();
        let known = shards.iter().position(|shard| shard.serves(&handle) && is_usable(shard));
        let shard = match known {
            Some(index) => &shards[index],
            None => {
                shards.retain(|shard| !shard.is_empty());
                shards.push_mut(Arc::new(Shard::new(&handle)))
            }
        };
        let mut membership = shard.membership.lock();
        let joins = !membership.has(&handle) && handle.add_shard(shard);
        if joins {
            let since = if scope.is_some() { membership.delivered } else { membership.posted };
            membership.members.insert(handle.key(), Member { handle, since });
        }
        drop(membership);
        if scope.is_some() && known.is_none() {
            early.iter().flat_map(|early| &early.events).for_each(|event| shard.post(event));
        }
        joins
    }

    /// Removes a connection, which may still get broadcasts that are on their way. False if it was
    /// no member.
    pub fn leave(&self, handle: &Handle<E>) -> bool {
        let shards = &self.0.lock().shards;
        let Some(shard) = shards.iter().find(|shard| shard.serves(handle)) else { return false };
        handle.withdraw(shard);
        shard.remove(handle)
    }

    /// Sends `event` to every member or, if a loop is [too far behind](crate::Limits::max_events),
    /// to none. All members see a group's broadcasts in the same order.
    pub fn broadcast(&self, event: E) -> Result<(), SendError<E>> {
        let mut inner = self.lock_for_scope(ImportScope::current().as_ref());
        if inner.shards.iter().any(|shard| shard.is_full()) {
            return Err(SendError::Full(event));
        }
        inner.shards.iter().for_each(|shard| shard.post(&event));
        if let Some(early) = &mut inner.early {
            early.events.push(event);
        }
        Ok(())
    }

    /// Like [`broadcast`](Self::broadcast), but waits until every loop has room, on any executor.
    /// Dropping the future drops the event.
    ///
    /// It waits for the loops, and not for the peers: a member that reads slowly still queues output.
    pub async fn broadcast_async(&self, mut event: E) {
        while let Err(refused) = self.broadcast(event) {
            event = refused.into_event();
            let full = self.0.lock().shards.iter().find(|shard| shard.is_full()).cloned();
            let Some(shard) = full else { continue };
            let room = shard.mailbox.room.listen();
            // Room may have come just before `listen`.
            if shard.is_full() {
                room.await;
            }
        }
    }

    /// The members at this moment.
    pub fn members(&self) -> Vec<Handle<E>> {
        let mut members = Vec::new();
        for shard in &self.0.lock().shards {
            members.extend(
                shard.membership.lock().members.values().map(|member| member.handle.clone()),
            );
        }
        members
    }

    /// How many members it has.
    pub fn len(&self) -> usize {
        self.0.lock().shards.iter().map(|shard| shard.membership.lock().members.len()).sum()
    }

    /// Whether it has no members.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<E> Group<E> {
    /// Keeps broadcasts from the group's first use in an import scope, and drops them after its end.
    fn lock_for_scope(&self, scope: Option<&ImportScope>) -> MutexGuard<'_, Inner<E>> {
        let mut inner = self.0.lock();
        if let Some(outdated) = inner.early.take_if(|early| early.is_over()) {
            // Dropping an event runs its owner's code, which may want this lock.
            MutexGuard::unlocked(&mut inner, || drop(outdated));
        }
        if inner.early.is_none() {
            inner.early = scope.map(EarlyBroadcasts::new);
        }
        inner
    }
}

impl<E> Shard<E> {
    fn new(first: &Handle<E>) -> Self
    where
        E: Clone,
    {
        let membership =
            Mutex::new(Membership { members: BTreeMap::new(), posted: 0, delivered: 0 });
        Self { mailbox: first.mailbox().clone(), clone_event: E::clone, membership }
    }

    fn serves(&self, handle: &Handle<E>) -> bool {
        Arc::ptr_eq(&self.mailbox, handle.mailbox())
    }

    fn is_empty(&self) -> bool {
        self.membership.lock().members.is_empty()
    }

    fn post(self: &Arc<Self>, event: &E) {
        if let Some(serial) = self.next_serial() {
            let event = (self.clone_event)(event);
            self.mailbox.post(|_| Envelope::Broadcast { to: self.clone(), serial, event });
        }
    }

    fn is_full(&self) -> bool {
        let membership = self.membership.lock();
        !membership.members.is_empty()
            && membership.posted - membership.delivered >= self.mailbox.max_events.into()
    }

    fn next_serial(&self) -> Option<u64> {
        let mut membership = self.membership.lock();
        if membership.members.is_empty() {
            return None;
        }
        membership.posted += 1;
        Some(membership.posted - 1)
    }

    pub(super) fn remove(&self, handle: &Handle<E>) -> bool {
        let mut membership = self.membership.lock();
        membership.has(handle) && membership.members.remove(&handle.key()).is_some()
    }

    /// Lists who gets the next `count` broadcasts. It is a copy, since their handlers may join and
    /// leave.
    pub(super) fn list_recipients(&self, count: usize, members: &mut VecDeque<Member<E>>) {
        let mut membership = self.membership.lock();
        membership.delivered += count as u64;
        let copy = |member: &Member<E>| Member { handle: member.handle.clone(), ..*member };
        members.extend(membership.members.values().map(copy));
    }
}

impl<E> Membership<E> {
    fn has(&self, handle: &Handle<E>) -> bool {
        self.members.get(&handle.key()).is_some_and(|member| member.handle == *handle)
    }
}

impl<E: Clone> Default for Group<E> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Inner { shards: Vec::new(), early: None })))
    }
}

impl<E> Clone for Group<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> fmt::Debug for Group<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").finish_non_exhaustive()
    }
}
