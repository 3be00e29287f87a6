use std::iter::{self, Peekable};
use std::sync::Arc;
use std::task::Waker;
use std::{fmt, mem};

use super::group::Member;
use super::{Content, Handle, Letter, Mail, Mailbox, Shard};

/// Where the events for the channels of one [`Host`](crate::driver::Host) arrive.
pub struct Inbox<E> {
    mailbox: Arc<Mailbox<E>>,
    // These are empty between batches, and kept so that a batch allocates nothing.
    letters: Vec<Letter<E>>,
    broadcasts: Vec<(u64, E)>,
    members: Vec<Member<E>>,
}

impl<E> Inbox<E> {
    pub(crate) fn new(mailbox: Arc<Mailbox<E>>) -> Self {
        Self { mailbox, letters: Vec::new(), broadcasts: Vec::new(), members: Vec::new() }
    }

    /// Has `waker` woken once when there is mail, which may be at once.
    pub fn wake_on_mail(&self, waker: &Waker) {
        let mut queue = self.mailbox.queue.lock();
        if queue.letters.is_empty() {
            queue.waker = Some(waker.clone());
        } else {
            drop(queue);
            waker.wake_by_ref();
        }
    }

    /// Takes what has arrived, and calls `deliver` with the key of an open channel and as much of its
    /// mail as can share a round. Says whether there was anything.
    pub fn deliver(
        &mut self,
        mut deliver: impl FnMut(u32, &mut dyn Iterator<Item = Mail<E>>),
    ) -> bool {
        let mut batch = mem::take(&mut self.letters);
        mem::swap(&mut batch, &mut self.mailbox.queue.lock().letters);
        let any = !batch.is_empty();

        // Nothing is moved across a broadcast, so each connection's order is kept.
        for run in batch.split_mut(|letter| matches!(letter, Letter::Broadcast { .. })) {
            run.sort_unstable_by_key(|letter| match letter {
                Letter::Direct { to, order, .. } => (to.key(), *order),
                Letter::Broadcast { .. } => (0, 0),
            });
        }
        let mut letters = batch.drain(..).peekable();
        while let Some(letter) = letters.next() {
            match letter {
                Letter::Direct { to, content, .. } => {
                    deliver_direct(&to, content, &mut letters, &mut deliver);
                }
                Letter::Broadcast { to, serial, event } => {
                    self.broadcasts.push((serial, event));
                    self.deliver_broadcasts(&to, &mut letters, &mut deliver);
                }
            }
        }
        drop(letters);
        self.letters = batch;
        any
    }

    fn deliver_broadcasts(
        &mut self,
        shard: &Arc<Shard<E>>,
        letters: &mut Peekable<impl Iterator<Item = Letter<E>>>,
        deliver: &mut impl FnMut(u32, &mut dyn Iterator<Item = Mail<E>>),
    ) {
        self.broadcasts.extend(iter::from_fn(|| {
            letters.next_if_map(|letter| match letter {
                Letter::Broadcast { to, serial, event } if Arc::ptr_eq(&to, shard) => {
                    Ok((serial, event))
                }
                other => Err(other),
            })
        }));
        shard.call_roll(self.broadcasts.len(), &mut self.members);
        for Member { handle, since } in self.members.drain(..) {
            let due = self.broadcasts.iter().filter(|(serial, _)| *serial >= since);
            let mut mail = due.map(|(_, event)| Mail(Content::Event((shard.clone_event)(event))));
            if !handle.is_closed() {
                deliver(handle.key(), &mut mail);
            }
        }
        self.broadcasts.clear();
    }
}

fn deliver_direct<E>(
    handle: &Handle<E>,
    first: Content<E>,
    letters: &mut Peekable<impl Iterator<Item = Letter<E>>>,
    deliver: &mut impl FnMut(u32, &mut dyn Iterator<Item = Mail<E>>),
) {
    let rest = iter::from_fn(|| {
        letters.next_if_map(|letter| match letter {
            Letter::Direct { to, content, .. } if to == *handle => Ok(content),
            other => Err(other),
        })
    });
    let mut mail = iter::once(first).chain(rest).map(|content| {
        if matches!(content, Content::Event(_)) {
            handle.event_arrived();
        }
        Mail(content)
    });
    // The key of a closed channel may be another's by now.
    if !handle.is_closed() {
        deliver(handle.key(), &mut mail);
    }
    mail.for_each(drop);
}

impl<E> Drop for Inbox<E> {
    fn drop(&mut self) {
        let mut queue = self.mailbox.queue.lock();
        queue.abandoned = true;
        let leftovers = (mem::take(&mut queue.letters), queue.waker.take());
        // Dropping an event runs its owner's code, which may want this lock.
        drop(queue);
        drop(leftovers);
    }
}

impl<E> fmt::Debug for Inbox<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}
