use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Handle, Letter, Mailbox, SendError};

/// A set of connections, on any loops, that can be sent one event together. Members leave when
/// they end. Clones are the same group.
///
/// A broadcast crosses to each loop once and is cloned there for each member, so make the event
/// cheap to clone: a message that is already encoded, in `Bytes` or an `Arc`. Broadcasts that reach
/// a loop together, with no other mail between them, cost each member one write.
pub struct Group<E>(Arc<Mutex<Vec<Arc<Shard<E>>>>>);

/// The members of a group that share a mailbox.
pub(super) struct Shard<E> {
    mailbox: Arc<Mailbox<E>>,
    pub(super) clone_event: fn(&E) -> E,
    roll: Mutex<Roll<E>>,
}

struct Roll<E> {
    /// In the order of their keys, which is that of their memory.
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
        Self(Arc::default())
    }

    /// Adds a connection, which gets every broadcast from now on. False if it is a member already,
    /// or has ended.
    pub fn join(&self, handle: Handle<E>) -> bool {
        let mut shards = self.0.lock();
        let shard = match shards.iter().find(|shard| shard.serves(&handle)) {
            Some(shard) => shard,
            None => {
                shards.retain(|shard| !shard.roll.lock().members.is_empty());
                shards.push_mut(Arc::new(Shard::new(&handle)))
            }
        };
        let mut roll = shard.roll.lock();
        let joins = !roll.has(&handle) && handle.enrol(shard);
        if joins {
            let since = roll.posted;
            roll.members.insert(handle.key(), Member { handle, since });
        }
        joins
    }

    /// Removes a connection, which may still get broadcasts that are on their way. False if it was
    /// no member.
    pub fn leave(&self, handle: &Handle<E>) -> bool {
        let shards = self.0.lock();
        let Some(shard) = shards.iter().find(|shard| shard.serves(handle)) else { return false };
        handle.withdraw(shard);
        shard.remove(handle)
    }

    /// Sends `event` to every member or, if a loop is [too far behind](crate::Limits::max_events),
    /// to none. All members see a group's broadcasts in the same order.
    pub fn broadcast(&self, event: E) -> Result<(), SendError<E>> {
        let shards = self.0.lock();
        if shards.iter().any(|shard| shard.is_full()) {
            return Err(SendError::Full(event));
        }
        for shard in shards.iter() {
            if let Some(serial) = shard.next_serial() {
                let event = event.clone();
                shard.mailbox.post(|_| Letter::Broadcast { to: shard.clone(), serial, event });
            }
        }
        Ok(())
    }

    /// The members at this moment.
    pub fn members(&self) -> Vec<Handle<E>> {
        let mut members = Vec::new();
        for shard in self.0.lock().iter() {
            members.extend(shard.roll.lock().members.values().map(|member| member.handle.clone()));
        }
        members
    }

    /// How many members it has.
    pub fn len(&self) -> usize {
        self.0.lock().iter().map(|shard| shard.roll.lock().members.len()).sum()
    }

    /// Whether it has no members.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<E> Shard<E> {
    fn new(first: &Handle<E>) -> Self
    where
        E: Clone,
    {
        let roll = Mutex::new(Roll { members: BTreeMap::new(), posted: 0, delivered: 0 });
        Self { mailbox: first.mailbox().clone(), clone_event: E::clone, roll }
    }

    fn serves(&self, handle: &Handle<E>) -> bool {
        Arc::ptr_eq(&self.mailbox, handle.mailbox())
    }

    fn is_full(&self) -> bool {
        let roll = self.roll.lock();
        !roll.members.is_empty() && roll.posted - roll.delivered >= self.mailbox.max_events.into()
    }

    fn next_serial(&self) -> Option<u64> {
        let mut roll = self.roll.lock();
        if roll.members.is_empty() {
            return None;
        }
        roll.posted += 1;
        Some(roll.posted - 1)
    }

    pub(super) fn remove(&self, handle: &Handle<E>) -> bool {
        let mut roll = self.roll.lock();
        roll.has(handle) && roll.members.remove(&handle.key()).is_some()
    }

    /// Lists who gets the next `count` broadcasts. It is a copy, since their handlers may join and
    /// leave.
    pub(super) fn call_roll(&self, count: usize, members: &mut VecDeque<Member<E>>) {
        let mut roll = self.roll.lock();
        roll.delivered += count as u64;
        let copy = |member: &Member<E>| Member { handle: member.handle.clone(), ..*member };
        members.extend(roll.members.values().map(copy));
    }
}

impl<E> Roll<E> {
    fn has(&self, handle: &Handle<E>) -> bool {
        self.members.get(&handle.key()).is_some_and(|member| member.handle == *handle)
    }
}

impl<E: Clone> Default for Group<E> {
    fn default() -> Self {
        Self::new()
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
