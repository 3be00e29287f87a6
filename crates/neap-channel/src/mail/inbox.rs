use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::{fmt, iter, mem};

use super::group::Member;
use super::{Content, Envelope, Handle, Mail, Mailbox, Shard};

/// Rounds in one call of [`Inbox::deliver`]. Each is a system call, so this is about a millisecond.
const ROUNDS_PER_CALL: usize = 256;

/// How many recipients are prefetched together. Their memory must stay in the cache during as many
/// system calls.
const PREFETCHED: usize = 16;

/// Where the events for the channels of one [`Host`](crate::driver::Host) arrive.
pub struct Inbox<E> {
    mailbox: Arc<Mailbox<E>>,
    /// The rest of the batch. Like the queues below, it is reused, so that a batch allocates
    /// nothing.
    envelopes: VecDeque<Envelope<E>>,
    /// The broadcasts that are being delivered, and the members who are still to get them.
    broadcasts: Vec<(u64, E)>,
    members: VecDeque<Member<E>>,
    shard: Option<Arc<Shard<E>>>,
}

/// Takes the key of an open channel, and as much of its mail as can share a round.
type Recipient<'a, E> = dyn FnMut(u32, &mut dyn Iterator<Item = Mail<E>>) + 'a;

impl<E> Inbox<E> {
    pub(crate) fn new(mailbox: Arc<Mailbox<E>>) -> Self {
        let (envelopes, broadcasts, members) = Default::default();
        Self { mailbox, envelopes, broadcasts, members, shard: None }
    }

    /// Has `waker` woken once when there is mail, which may be at once.
    pub fn wake_on_mail(&self, waker: &Waker) {
        let mut queue = self.mailbox.queue.lock();
        if queue.envelopes.is_empty() && self.is_between_batches() {
            queue.waker = Some(waker.clone());
        } else {
            drop(queue);
            waker.wake_by_ref();
        }
    }

    /// Calls `deliver` with the key of an open channel and as much of its mail as can share a round,
    /// and so on, 256 times at most, so that a large broadcast leaves the loop time for its sockets.
    /// Says whether there was anything.
    pub fn deliver(&mut self, deliver: impl FnMut(u32, &mut dyn Iterator<Item = Mail<E>>)) -> bool {
        self.deliver_with_prefetch(|_| (), deliver)
    }

    /// The same, and calls `prefetch` with the keys of several channels that are soon to be served.
    pub fn deliver_with_prefetch(
        &mut self,
        mut prefetch: impl FnMut(u32),
        mut deliver: impl FnMut(u32, &mut dyn Iterator<Item = Mail<E>>),
    ) -> bool {
        if self.is_between_batches() {
            self.take_batch();
        }
        let serve = |round: &usize| {
            if round % PREFETCHED == 1 {
                self.upcoming().take(PREFETCHED).for_each(&mut prefetch);
            }
            self.deliver_next(&mut deliver)
        };
        let rounds = (0..ROUNDS_PER_CALL).take_while(serve).count();
        self.mailbox.room.notify(usize::MAX);
        rounds > 0
    }

    /// Like [`deliver`](Self::deliver), for all the mail that has arrived so far.
    pub fn deliver_all(
        &mut self,
        mut deliver: impl FnMut(u32, &mut dyn Iterator<Item = Mail<E>>),
    ) -> bool {
        let had_rest = !self.is_between_batches();
        while self.deliver_next(&mut deliver) {}
        self.take_batch();
        let had_more = !self.is_between_batches();
        while self.deliver_next(&mut deliver) {}
        self.mailbox.room.notify(usize::MAX);
        had_rest || had_more
    }

    /// The keys of the next recipients, as far as the next broadcast.
    fn upcoming(&self) -> impl Iterator<Item = u32> {
        let direct = self.envelopes.iter().map_while(|envelope| match envelope {
            Envelope::Direct { to, .. } => Some(to),
            Envelope::Broadcast { .. } => None,
        });
        self.members.iter().map(|member| &member.handle).chain(direct).map(Handle::key)
    }

    fn is_between_batches(&self) -> bool {
        self.envelopes.is_empty() && self.members.is_empty()
    }

    fn take_batch(&mut self) {
        let spare = mem::take(&mut self.envelopes).into();
        let mut batch = mem::replace(&mut self.mailbox.queue.lock().envelopes, spare);
        // Nothing is moved across a broadcast, so each connection's order is kept.
        for run in batch.split_mut(|envelope| matches!(envelope, Envelope::Broadcast { .. })) {
            run.sort_unstable_by_key(|envelope| match envelope {
                Envelope::Direct { to, order, .. } => (to.key(), *order),
                Envelope::Broadcast { .. } => (0, 0),
            });
        }
        self.envelopes = batch.into();
    }

    /// False at the end of the batch.
    fn deliver_next(&mut self, deliver: &mut Recipient<'_, E>) -> bool {
        if let Some(member) = self.members.pop_front() {
            self.deliver_broadcasts(member, deliver);
        } else {
            match self.envelopes.pop_front() {
                Some(Envelope::Direct { to, content, .. }) => {
                    self.deliver_direct(to, content, deliver)
                }
                Some(Envelope::Broadcast { to, serial, event }) => {
                    self.list_recipients(to, serial, event)
                }
                None => return false,
            }
        }
        if self.members.is_empty() {
            self.shard = None;
            self.broadcasts.clear();
        }
        true
    }

    /// Gathers a group's consecutive broadcasts, and lists who gets them.
    fn list_recipients(&mut self, shard: Arc<Shard<E>>, serial: u64, event: E) {
        self.broadcasts.push((serial, event));
        let follows = |envelope: &mut Envelope<E>| matches!(envelope, Envelope::Broadcast { to, .. } if Arc::ptr_eq(to, &shard));
        while let Some(Envelope::Broadcast { serial, event, .. }) =
            self.envelopes.pop_front_if(follows)
        {
            self.broadcasts.push((serial, event));
        }
        shard.list_recipients(self.broadcasts.len(), &mut self.members);
        self.shard = Some(shard);
    }

    fn deliver_broadcasts(&self, member: Member<E>, deliver: &mut Recipient<'_, E>) {
        let Some(shard) = self.shard.as_ref().filter(|_| !member.handle.is_closed()) else {
            return;
        };
        let due = self.broadcasts.iter().filter(|(serial, _)| *serial >= member.since);
        let mut mail = due.map(|(_, event)| Mail(Content::Event((shard.clone_event)(event))));
        deliver(member.handle.key(), &mut mail);
    }

    fn deliver_direct(
        &mut self,
        handle: Handle<E>,
        first: Content<E>,
        deliver: &mut Recipient<'_, E>,
    ) {
        let follows =
            |envelope: &mut _| matches!(envelope, Envelope::Direct { to, .. } if *to == handle);
        let rest = iter::from_fn(|| match self.envelopes.pop_front_if(follows)? {
            Envelope::Direct { content, .. } => Some(content),
            Envelope::Broadcast { .. } => None,
        });
        let mut mail = iter::once(first).chain(rest).map(|content| {
            if matches!(content, Content::Event(_)) {
                handle.event_arrived();
            }
            Mail(content)
        });
        // A closed channel's key may have been reused by now.
        if !handle.is_closed() {
            deliver(handle.key(), &mut mail);
        }
        mail.for_each(drop);
    }
}

impl<E> Drop for Inbox<E> {
    fn drop(&mut self) {
        let mut queue = self.mailbox.queue.lock();
        queue.abandoned = true;
        let leftovers = (mem::take(&mut queue.envelopes), queue.waker.take());
        // Dropping an event runs its owner's code, which may want this lock.
        drop(queue);
        drop(leftovers);
        self.mailbox.room.notify(usize::MAX);
    }
}

impl<E> fmt::Debug for Inbox<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}
