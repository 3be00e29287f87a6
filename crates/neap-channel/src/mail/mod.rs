//! How events reach connections from other threads: one locked queue per loop, emptied in batches.

mod group;
mod handle;
mod import_scope;
mod inbox;

use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use event_listener::Event;
use parking_lot::Mutex;

pub use group::Group;
use group::Shard;
pub use handle::Handle;
pub use import_scope::ImportScope;
pub use inbox::Inbox;

/// An event that was not accepted, given back.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError<E> {
    /// [Too many events](crate::Limits::max_events) are on their way already.
    #[error("the mailbox is full")]
    Full(E),
    /// The connection has ended.
    #[error("the connection has ended")]
    Closed(E),
}

impl<E> SendError<E> {
    /// The event that was not sent.
    pub fn into_event(self) -> E {
        match self {
            Self::Full(event) | Self::Closed(event) => event,
        }
    }
}

impl<E> fmt::Debug for SendError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Full(_)) { "Full(..)" } else { "Closed(..)" })
    }
}

/// Something for one channel, on its way from the [`Inbox`] to [`Round::mail`](crate::driver::Round::mail).
#[derive(Debug)]
pub struct Mail<E>(pub(crate) Content<E>);

#[derive(Debug)]
pub(crate) enum Content<E> {
    Event(E),
    Finished {
        event: E,
        waited: bool,
    },
    /// The end of a cancellable future, with no event if it was dropped.
    Cancellable {
        event: Option<E>,
        id: u32,
    },
    Panicked,
    Close,
    Abort,
}

enum Envelope<E> {
    /// `order` keeps a connection's mail in sequence when a batch is sorted by connection.
    Direct {
        to: Handle<E>,
        order: usize,
        content: Content<E>,
    },
    Broadcast {
        to: Arc<Shard<E>>,
        serial: u64,
        event: E,
    },
}

pub(crate) struct Mailbox<E> {
    max_events: u32,
    queue: Mutex<Queue<E>>,
    /// Notified when mail has been taken out, for the senders that wait for room.
    room: Event,
}

struct Queue<E> {
    envelopes: Vec<Envelope<E>>,
    waker: Option<Waker>,
    /// Set when the inbox is dropped. No envelope may be queued after that, since it would keep the
    /// mailbox alive.
    abandoned: bool,
}

impl<E> Mailbox<E> {
    pub(crate) fn new(max_events: u32) -> Self {
        let queue = Mutex::new(Queue { envelopes: Vec::new(), waker: None, abandoned: false });
        Self { max_events, queue, room: Event::new() }
    }

    /// Queues the envelope that `write` makes from its index in the batch.
    fn post(&self, write: impl FnOnce(usize) -> Envelope<E>) {
        let mut queue = self.queue.lock();
        if queue.abandoned {
            return;
        }
        let envelope = write(queue.envelopes.len());
        queue.envelopes.push(envelope);
        let waker = queue.waker.take();
        drop(queue);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
