//! The limits that all of a node's clients share: how many, how fast, and how much queued output.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use neap::{Handle, Limiter, Rate};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Event;
use crate::refusal::Refusal;
use crate::settings::Settings;

/// Descriptors that are kept from clients, besides one for each backend call: for the loops, the
/// API, health checks, and the handshakes that are to be refused.
const RESERVED_DESCRIPTORS: usize = 256;

/// Queues are counted in whole steps, so that few writes have to take the ledger's lock.
const QUEUE_STEP: usize = 4096;

const FULL: Refusal = Refusal::new("the node is full", "clients.max_connections");
const TOO_FAST: Refusal = Refusal::new("clients connect too fast", "clients.max_connect_rate");
const BACKLOG: Refusal =
    Refusal::new("the queues are full, so the longest is dropped", "clients.max_total_queue");

#[derive(Debug)]
pub(crate) struct Admission {
    max_connections: usize,
    connect_rate: Option<Rate>,
    max_total_queue: usize,
    gate: Mutex<Gate>,
    ledger: Mutex<Ledger>,
    /// The time between two paced closes, and the latest that has been given out.
    close_spacing: Duration,
    last_close: Mutex<Option<Instant>>,
}

#[derive(Debug, Default)]
struct Gate {
    admitted: usize,
    limiter: Limiter,
}

/// The connections that have output queued. One that keeps up never appears here.
#[derive(Debug, Default)]
struct Ledger {
    queues: BTreeMap<Entry, Handle<Event>>,
    total: usize,
    serial: u64,
}

/// Sorts by length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    bytes: usize,
    serial: u64,
}

/// One connection's share of the node, which it gives back by being dropped.
#[derive(Debug)]
pub(super) struct Ticket {
    admission: Arc<Admission>,
    entry: Option<Box<Entry>>,
}

impl Admission {
    /// This also raises the process's soft limit on descriptors to the hard one.
    pub(crate) fn new(settings: &Settings) -> Arc<Self> {
        let clients = &settings.clients;
        let descriptors = raise_descriptor_limit();
        let reserve = RESERVED_DESCRIPTORS.saturating_add(settings.backend.max_in_flight);
        let room = descriptors - reserve.min(descriptors / 2);
        if clients.max_connections > room {
            tracing::warn!(
                "clients.max_connections: the limit of {descriptors} descriptors leaves room for \
                 only {room}; raise it with `ulimit -n` or LimitNOFILE"
            );
        }
        Arc::new(Self {
            max_connections: match clients.max_connections {
                0 => room,
                wanted => wanted.min(room),
            },
            connect_rate: (clients.max_connect_rate > 0)
                .then(|| Rate::per_second(clients.max_connect_rate)),
            max_total_queue: clients.max_total_queue.0,
            gate: Mutex::default(),
            ledger: Mutex::default(),
            close_spacing: Duration::from_secs(1)
                .checked_div(settings.drain.rate)
                .unwrap_or_default(),
            last_close: Mutex::default(),
        })
    }

    pub(crate) fn max_connections(&self) -> usize {
        self.max_connections
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.ledger.lock().total
    }

    /// Spaces closes as a drain does, so that the clients do not all come back at once.
    pub(super) fn turn_to_close(&self, now: Instant) -> Instant {
        let mut last = self.last_close.lock();
        let turn = last.map_or(now, |last| now.max(last + self.close_spacing));
        *last.insert(turn)
    }

    /// A client that is refused uses up nothing.
    pub(super) fn admit(self: &Arc<Self>, now: Instant) -> Result<Ticket, Refusal> {
        let mut gate = self.gate.lock();
        if gate.admitted >= self.max_connections {
            return Err(FULL);
        }
        if let Some(rate) = self.connect_rate {
            if gate.limiter.available(rate, now) == 0 {
                return Err(TOO_FAST);
            }
            gate.limiter.take(rate, 1, now);
        }
        gate.admitted += 1;
        Ok(Ticket { admission: Arc::clone(self), entry: None })
    }

    /// For a predecessor's client, which stays whatever the limits are now.
    pub(super) fn inherit(self: &Arc<Self>) -> Ticket {
        self.gate.lock().admitted += 1;
        Ticket { admission: Arc::clone(self), entry: None }
    }
}

impl Ledger {
    fn insert(&mut self, bytes: usize, connection: Handle<Event>) -> Entry {
        self.serial += 1;
        self.total += bytes;
        let entry = Entry { bytes, serial: self.serial };
        self.queues.insert(entry, connection);
        entry
    }

    fn remove(&mut self, entry: Entry) -> Option<Handle<Event>> {
        self.queues.remove(&entry).inspect(|_| self.total -= entry.bytes)
    }

    fn remove_longest(&mut self) -> Option<Handle<Event>> {
        self.remove(*self.queues.last_key_value()?.0)
    }
}

impl Ticket {
    /// Whether the ledger already has the right figure for a queue of this length.
    pub(super) fn covers(&self, queued: usize) -> bool {
        self.entry.as_ref().map_or(0, |entry| entry.bytes) == queued.next_multiple_of(QUEUE_STEP)
    }

    pub(super) fn report(&mut self, queued: usize, connection: Handle<Event>, now: Instant) {
        let mut ledger = self.admission.ledger.lock();
        if self.entry.as_deref().is_some_and(|&entry| ledger.remove(entry).is_none()) {
            // Its abort is on the way. Counting it again would cost another client its connection.
            return;
        }
        let bytes = queued.next_multiple_of(QUEUE_STEP);
        self.entry = (bytes > 0).then(|| Box::new(ledger.insert(bytes, connection)));
        while ledger.total > self.admission.max_total_queue
            && let Some(longest) = ledger.remove_longest()
        {
            // A close frame would wait behind the very bytes that have to be freed.
            longest.abort();
            BACKLOG.log(now);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(entry) = self.entry.take() {
            self.admission.ledger.lock().remove(*entry);
        }
        self.admission.gate.lock().admitted -= 1;
    }
}

/// Returns the limit that is in force afterwards.
fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on descriptors: {error}");
    }
    let limit = getrlimit(Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
