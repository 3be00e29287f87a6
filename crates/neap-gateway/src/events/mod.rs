//! Tells the backend of connects, disconnects and messages: in order, and until it accepts them.

mod queue;
mod usage;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use neap::Backoff;
use neap_engine::{NodeId, Refusal};
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use queue::Queue;

use crate::model::{Event, EventKind, Subject};

/// The shortest pause before a retry. The first pause is at most twice as long.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(5);

const OVERFLOW: Refusal =
    Refusal::new("the queue of events overflowed, and lost some", "backend.events");

/// Records events, and delivers them to the backend. It does nothing if the backend wants no
/// events.
#[derive(Debug, Clone)]
pub(crate) struct Events(Option<Arc<Shared>>);

/// Delivers a batch, and says whether it was accepted.
struct Sink(Box<dyn Fn(Vec<Event>) -> BoxFuture<'static, bool> + Send + Sync>);

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct Shared {
    node: NodeId,
    /// Whoever sends a batch holds it until the backend has answered.
    sink: tokio::sync::Mutex<Sink>,
    queue: Mutex<Queue>,
    dropped: AtomicU64,
    recorded: Notify,
    accepted: Condvar,
    flushing: watch::Sender<bool>,
}

impl Events {
    /// Delivers to `sink` on `runtime`, for as long as that runs. Without a sink, none are recorded.
    pub(crate) fn start<F: Future<Output = bool> + Send + 'static>(
        node: NodeId,
        sink: Option<impl Fn(Vec<Event>) -> F + Send + Sync + 'static>,
        runtime: &Handle,
    ) -> Self {
        Self(sink.map(|sink| {
            let shared = Arc::new(Shared {
                node,
                sink: Sink(Box::new(move |events| sink(events).boxed())).into(),
                queue: Mutex::default(),
                dropped: AtomicU64::new(0),
                recorded: Notify::new(),
                accepted: Condvar::new(),
                flushing: watch::Sender::new(false),
            });
            runtime.spawn(Arc::clone(&shared).deliver());
            shared
        }))
    }

    pub(crate) fn are_wanted(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn queued(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| shared.queue.lock().len())
    }

    /// How many events the queue has dropped since the start.
    pub(crate) fn dropped(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.dropped.load(Relaxed))
    }

    /// Whether `sender` may add a message of this length without crowding out others' events.
    pub(crate) fn has_room_for_message(&self, sender: Subject<'_>, bytes: usize) -> bool {
        self.0.as_ref().is_some_and(|it| it.queue.lock().has_room_for_message(sender, bytes))
    }

    /// Queues an event, if events are wanted. It never waits for the backend.
    pub(crate) fn record(&self, subject: Subject<'_>, kind: EventKind) {
        if let Some(shared) = &self.0 {
            shared.push(Event::new(&shared.node, subject, kind));
        }
    }

    pub(crate) fn record_node_down(&self, node: &NodeId) {
        if let Some(shared) = &self.0 {
            shared.push(Event::new(node, Subject::default(), EventKind::NodeDown));
        }
    }

    /// Tries once to send a batch that is not in the queue. Returns false if the backend has not
    /// accepted it.
    pub(crate) async fn send(&self, batch: Vec<Event>) -> bool {
        match self.0.as_ref().filter(|_| !batch.is_empty()) {
            Some(shared) => shared.sink.lock().await.0(batch).await,
            None => true,
        }
    }

    /// Blocks until the queue is empty, for `timeout` at most.
    pub(crate) fn wait_until_empty(&self, timeout: Duration) {
        if let Some(Shared { queue, accepted, .. }) = self.0.as_deref() {
            accepted.wait_while_for(&mut queue.lock(), |queue| queue.undelivered() > 0, timeout);
        }
    }

    /// Takes the undelivered events, for a successor. Delivery stops until
    /// [`restore`](Self::restore), so that no later event overtakes them.
    pub(crate) fn withdraw(&self) -> Vec<Event> {
        self.0.as_ref().map(|shared| shared.queue.lock().withdraw(&shared.node)).unwrap_or_default()
    }

    /// Queues what was withdrawn, here or by a predecessor.
    pub(crate) fn restore(&self, mut events: Vec<Event>) {
        if let Some(shared) = &self.0 {
            // An older build left `node_uid` empty. This process has taken over its clients, so the
            // id is this node's.
            for event in &mut events {
                if event.node_uid.is_empty() && event.kind != EventKind::NodeDown {
                    event.node_uid = shared.node.uid.to_string();
                }
            }
            shared.queue.lock().restore(events);
            shared.recorded.notify_one();
        }
    }

    /// Blocks until the queue is empty. It fails at `end`, or if the backend accepts nothing for
    /// `timeout`.
    pub(crate) fn flush(&self, timeout: Duration, end: Instant) -> neap::Result {
        let Some(shared) = &self.0 else { return Ok(()) };
        shared.flushing.send_replace(true);
        let mut queue = shared.queue.lock();
        while queue.undelivered() > 0 {
            if shared.accepted.wait_until(&mut queue, end.min(Instant::now() + timeout)).timed_out()
            {
                let count = queue.undelivered();
                return Err(format!("the backend did not accept the last {count} events").into());
            }
        }
        Ok(())
    }
}

/// The pauses between attempts to send a batch.
pub(crate) fn retry_backoff() -> Backoff {
    Backoff::new(MIN_PAUSE, MAX_PAUSE)
}

impl Shared {
    fn push(&self, event: Event) {
        let dropped = self.queue.lock().push(event);
        self.recorded.notify_one();
        if dropped > 0 {
            self.dropped.fetch_add(dropped, Relaxed);
            OVERFLOW.log(Instant::now());
        }
    }

    /// Sends one batch at a time. That keeps the order, and makes the batches grow with the load.
    async fn deliver(self: Arc<Self>) {
        loop {
            let batch = self.queue.lock().next_batch(&self.node);
            self.accepted.notify_all();
            if batch.is_empty() {
                self.recorded.notified().await;
                continue;
            }
            self.send_until_accepted(batch).await;
            // A backend that never waits must not keep the thread from its other work.
            tokio::task::yield_now().await;
        }
    }

    /// It also stops if the batch is withdrawn.
    async fn send_until_accepted(&self, batch: Vec<Event>) {
        let (mut flushing, mut backoff) = (self.flushing.subscribe(), retry_backoff());
        loop {
            let sink = self.sink.lock().await;
            if !self.queue.lock().has_batch() || sink.0(batch.clone()).await {
                return;
            }
            drop(sink);
            let _ = tokio::time::timeout(backoff.next_delay(), flushing.changed()).await;
            // A flush has little time, so its pauses stay short.
            if *flushing.borrow() {
                backoff.reset();
            }
        }
    }
}
