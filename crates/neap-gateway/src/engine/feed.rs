//! The queue from the engine to one loop.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use neap_protocol::Publication;
use tokio::sync::{Notify, mpsc};

use crate::channel;

/// A feed is full at this many publications,
pub(super) const CAPACITY: usize = 1024;

/// or at this many bytes. It is passed by at most one publication, so that any size fits.
pub(super) const MAX_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(crate) struct Published {
    pub(crate) channel: Arc<str>,
    pub(crate) publication: Publication,
}

impl Published {
    /// The least cost makes one sum enforce both limits.
    fn cost(&self) -> usize {
        channel::weight(&self.publication).max(MAX_BYTES / CAPACITY)
    }
}

#[derive(Debug, Default)]
struct Gauge {
    pushed: AtomicU64,
    /// The cost of what is waiting.
    load: AtomicUsize,
    relieved: Notify,
}

/// The sending end.
#[derive(Debug, Clone)]
pub(crate) struct Feed {
    sender: mpsc::UnboundedSender<Arc<Published>>,
    gauge: Arc<Gauge>,
}

impl Feed {
    pub(crate) fn new() -> (Self, Queue) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let gauge = Arc::<Gauge>::default();
        (Self { sender, gauge: Arc::clone(&gauge) }, Queue { receiver, gauge, taken: 0 })
    }

    /// How many publications it has ever been given. Each counts before it is acknowledged.
    pub(crate) fn pushed(&self) -> u64 {
        self.gauge.pushed.load(SeqCst)
    }

    /// A loop that has stopped needs no room.
    pub(super) fn is_full(&self) -> bool {
        self.gauge.load.load(SeqCst) >= MAX_BYTES && !self.sender.is_closed()
    }

    /// Waits until it may no longer be full. That reserves nothing.
    pub(super) async fn relieved(&self) {
        let relieved = self.gauge.relieved.notified();
        if self.is_full() {
            tokio::select! {
                () = relieved => {}
                () = self.sender.closed() => {}
            }
        }
    }

    /// The caller has seen that it is not full.
    pub(super) fn push(&self, published: Arc<Published>) {
        self.gauge.pushed.fetch_add(1, SeqCst);
        self.gauge.load.fetch_add(published.cost(), SeqCst);
        // It fails only if the loop has stopped.
        let _ = self.sender.send(published);
    }
}

impl PartialEq for Feed {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.gauge, &other.gauge)
    }
}

/// The loop's end.
#[derive(Debug)]
pub(crate) struct Queue {
    receiver: mpsc::UnboundedReceiver<Arc<Published>>,
    gauge: Arc<Gauge>,
    taken: u64,
}

impl Queue {
    pub(crate) async fn next(&mut self) -> Option<Arc<Published>> {
        self.receiver.recv().await.inspect(|published| self.count(published))
    }

    pub(crate) fn try_next(&mut self) -> Option<Arc<Published>> {
        self.receiver.try_recv().ok().inspect(|published| self.count(published))
    }

    /// How many of [`Feed::pushed`] have come out.
    pub(crate) fn taken(&self) -> u64 {
        self.taken
    }

    fn count(&mut self, published: &Published) {
        self.taken += 1;
        if self.gauge.load.fetch_sub(published.cost(), SeqCst) >= MAX_BYTES {
            self.gauge.relieved.notify_waiters();
        }
    }
}
