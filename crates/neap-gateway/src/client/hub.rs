//! One loop's subscriptions, and the task that hands its connections their publications.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use neap::executor::{spawn_local, yield_now};
use neap::{Handle, SendError};
use neap_protocol::Error;
use slab::Slab;

use super::Event;
use super::batch::{Batch, Batcher};
use crate::engine::{Feed, Queue};
use crate::node::Node;
use crate::session::Call;

/// A round takes no further publication once it has encoded this much.
const ROUND_BYTES: usize = 64 << 10;

/// How many connections are written to before the loop's timers and sockets get a turn. Without
/// this, a steady broadcast to a large channel leaves a drain one batch of notices per broadcast.
const SLICE: usize = 256;

thread_local! {
    /// A loop serves one gateway. The hub's task keeps it alive.
    static HUB: RefCell<Weak<Hub>> = const { RefCell::new(Weak::new()) };
}

/// A connection's place in its hub.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Seat(u32);

#[derive(Debug)]
pub(super) struct Hub {
    pub(super) node: Arc<Node>,
    feed: Feed,
    /// How many of the feed's publications are in the mailboxes of all their subscribers.
    handed: Cell<u64>,
    /// In a drain, what `handed` must reach before a seat's notice. Idle connections pay nothing.
    marks: RefCell<HashMap<Seat, u64>>,
    connections: RefCell<Slab<Handle<Event>>>,
    /// No set is empty.
    channels: RefCell<HashMap<Arc<str>, BTreeSet<Seat>>>,
}

impl Hub {
    /// This loop's hub, which is made on first use.
    pub(super) fn local(node: &Arc<Node>) -> Rc<Self> {
        HUB.with_borrow(Weak::upgrade).unwrap_or_else(|| {
            let (feed, queue) = Feed::new();
            let hub = Rc::new(Self {
                node: Arc::clone(node),
                feed,
                handed: Cell::new(0),
                marks: RefCell::default(),
                connections: RefCell::default(),
                channels: RefCell::default(),
            });
            HUB.set(Rc::downgrade(&hub));
            spawn_local(Rc::clone(&hub).pump(queue));
            hub
        })
    }

    pub(super) fn enter(&self, connection: Handle<Event>) -> Seat {
        Seat(self.connections.borrow_mut().insert(connection) as u32)
    }

    /// The seat must have been detached from every channel.
    pub(super) fn leave(&self, seat: Seat) {
        self.connections.borrow_mut().remove(seat.0 as usize);
        self.marks.borrow_mut().remove(&seat);
    }

    /// Whether a publication that was queued before the first such call for `seat` is still on its
    /// way. Later ones do not count, or a steady broadcast would put off the notice for ever.
    pub(super) fn owes(&self, seat: Seat) -> bool {
        self.handed.get() < *self.marks.borrow_mut().entry(seat).or_insert(self.feed.pushed())
    }

    pub(super) fn attach(&self, seat: Seat, channel: &str) -> Arc<str> {
        let mut channels = self.channels.borrow_mut();
        let shared = channels.get_key_value(channel).map(|(name, _)| Arc::clone(name));
        let name = shared.unwrap_or_else(|| channel.into());
        channels.entry(Arc::clone(&name)).or_default().insert(seat);
        name
    }

    pub(super) fn detach(self: &Rc<Self>, seat: Seat, channel: &Arc<str>) {
        let mut channels = self.channels.borrow_mut();
        let Some(seats) = channels.get_mut(channel) else { return };
        seats.remove(&seat);
        if seats.is_empty() {
            channels.remove(channel);
            let (hub, channel) = (Rc::clone(self), Arc::clone(channel));
            spawn_local(async move {
                hub.node.engine.release(&channel, &hub.feed, || hub.wants(&channel)).await;
            });
        }
    }

    pub(super) async fn call(&self, call: Call) -> Result<(), Error> {
        let engine = &self.node.engine;
        match call {
            Call::Subscribe { channel } => {
                engine.subscribe(&channel, &self.feed, || self.wants(&channel)).await
            }
            Call::Publish { channel, publication } => engine.publish(channel, publication).await,
        }
    }

    fn wants(&self, channel: &str) -> bool {
        self.channels.borrow().contains_key(channel)
    }

    /// Takes whatever has queued up, and never waits for more: batches grow with the load.
    async fn pump(self: Rc<Self>, mut queue: Queue) {
        let budget = ROUND_BYTES.min(self.node.settings.clients.max_publication());
        let mut batcher = Batcher::default();
        let mut deliveries = Vec::new();
        while let Some(first) = queue.next().await {
            batcher.add(&first);
            drop(first);
            while batcher.bytes() < budget
                && let Some(next) = queue.try_next()
            {
                batcher.add(&next);
            }
            let batches: Vec<_> = batcher.finish().map(Arc::new).collect();
            self.address(&batches, &mut deliveries);
            self.deliver(&batches, &deliveries).await;
            self.handed.set(queue.taken());
            yield_now().await;
        }
    }

    /// Lists who gets which of `batches`, with each connection's together so that they share a write.
    fn address(&self, batches: &[Arc<Batch>], deliveries: &mut Vec<(Seat, u32)>) {
        let channels = self.channels.borrow();
        deliveries.clear();
        for (batch, index) in batches.iter().zip(0..) {
            let seats = channels.get(&batch.channel).into_iter().flatten();
            deliveries.extend(seats.map(|&seat| (seat, index)));
        }
        deliveries.sort_unstable();
    }

    async fn deliver(&self, batches: &[Arc<Batch>], deliveries: &[(Seat, u32)]) {
        for (served, share) in deliveries.chunk_by(|a, b| a.0 == b.0).enumerate() {
            if served > 0 && served % SLICE == 0 {
                yield_now().await;
            }
            for &(seat, index) in share {
                // A full mailbox holds up the queue, and so in the end the publishers.
                while let Err(SendError::Full(_)) = self.send(seat, &batches[index as usize]) {
                    yield_now().await;
                }
            }
        }
    }

    /// By now the seat may be empty, or another's, whose session ignores channels it is not in.
    fn send(&self, seat: Seat, batch: &Arc<Batch>) -> Result<(), SendError<Event>> {
        let connections = self.connections.borrow();
        let Some(connection) = connections.get(seat.0 as usize) else { return Ok(()) };
        connection.send(Event::Publications(Arc::clone(batch)))
    }
}
