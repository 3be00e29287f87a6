//! What it takes to run pipelines on a transport. `neap` does so with sockets and
//! [`MemoryChannel`](crate::MemoryChannel) without; handlers and stages need none of it.
//!
//! It is public only for `neap`, which asks for this exact version. Any release may change it.
//!
//! A driver keeps one [`Host`] and [`Inbox`] for the [`Channel`]s of one type on one thread.
//! Whenever something happens to a channel, it opens a [`Round`], reports what happened, and
//! finishes the round.

mod channel;
mod exported;
mod round;
mod sender;

use std::fmt;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::LocalBoxFuture;

pub use channel::Channel;
pub use exported::{Exported, Imported, Unmovable};
pub use round::Round;

use crate::Limits;
pub use crate::batch::Batch;
use crate::mail::Mailbox;
pub use crate::mail::{ImportScope, Inbox, Mail};

/// A non-blocking byte stream. `WouldBlock` means that the driver will open a round when that
/// changes.
pub trait Transport {
    /// Reads into `buffer`. Zero is the peer's EOF.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Writes some of `slices`, in order.
    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize>;

    /// Sends EOF to the peer.
    fn shutdown(&mut self) -> io::Result<()>;

    /// This side's address, if it has one.
    fn local_addr(&self) -> Option<SocketAddr> {
        None
    }

    /// Whether the peer has ended its output, even if some of that is still unread.
    fn is_read_closed(&self) -> bool {
        false
    }
}

/// What the channels of one type on one thread share.
pub struct Host<E> {
    pub(crate) limits: Limits,
    pub(crate) mailbox: Arc<Mailbox<E>>,
    spawner: Box<dyn Fn(LocalBoxFuture<'static, ()>)>,
}

impl<E> Host<E> {
    /// A host, and the inbox where its channels' events arrive. `spawn` must run each future that
    /// it is given to its end, on this thread, and not before it returns.
    pub fn new(
        limits: Limits,
        spawn: impl Fn(LocalBoxFuture<'static, ()>) + 'static,
    ) -> (Rc<Self>, Inbox<E>) {
        let mailbox = Arc::new(Mailbox::new(limits.max_events));
        let inbox = Inbox::new(mailbox.clone());
        (Rc::new(Self { limits, mailbox, spawner: Box::new(spawn) }), inbox)
    }

    pub(crate) fn spawn(&self, future: LocalBoxFuture<'static, ()>) {
        (self.spawner)(future);
    }
}

impl<E> fmt::Debug for Host<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("limits", &self.limits).finish_non_exhaustive()
    }
}
