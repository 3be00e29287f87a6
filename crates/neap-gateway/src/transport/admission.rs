//! The limits that all of a node's clients share: how many, how fast, and how much queued output.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use neap::{Handle, Limiter, Rate};
use neap_engine::Refusal;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::hub::Event;
use crate::settings::Settings;

/// Descriptors that are kept from clients, besides one for each backend call: for the loops, the
/// API, health checks, and the handshakes that are to be refused.
const RESERVED_DESCRIPTORS: usize = 256;

/// The part of the reserve that sockets on the client ports may use. Half of it is for handshakes,
/// so that a full node can still answer. The other half is for sockets that are on their way to a
/// loop, or have been told to close: when that is used up, accepting waits.
const HANDSHAKE_DESCRIPTORS: usize = 64;

/// Queues are counted in whole steps, so that few writes have to take the lock of `OutputQueues`.
const QUEUE_STEP: usize = 4096;

const FULL: Refusal = Refusal::new("the node is full", "clients.max_connections");
const TOO_FAST: Refusal = Refusal::new("clients connect too fast", "clients.max_connect_rate");
const NO_DESCRIPTORS: Refusal = Refusal::new(
    "descriptors are short, so the oldest unfinished handshake is closed",
    "ulimit -n",
);
const NO_LOGIN: Refusal = Refusal::new(
    "the node is full, so the oldest unfinished handshake gives its place to a newer one",
    "clients.max_connections",
);

#[derive(Debug)]
pub(crate) struct Admission {
    /// The process's limit on file descriptors.
    descriptors: usize,
    max_connections: usize,
    /// With more sockets than this on the loops, the oldest that has not logged in is closed.
    evict_above: usize,
    max_sockets: usize,
    next_serial: AtomicU64,
    connect_rate: Option<Rate>,
    max_total_queue: usize,
    sockets: Mutex<Sockets>,
    output: Mutex<OutputQueues>,
    /// The time between two paced closes, and the latest that has been given out.
    close_spacing: Duration,
    last_close: Mutex<Option<Instant>>,
}

/// Counts each client socket once. One that is told to close leaves the count at once.
#[derive(Debug, Default)]
struct Sockets {
    /// Those that have not been admitted, by the order of their accepts.
    handshaking: BTreeMap<u64, Handle<Event>>,
    /// Those that have been admitted and have not logged in, by the same order.
    logging_in: BTreeMap<u64, Handle<Event>>,
    logged_in: usize,
    /// Those that have shown the API key. They are no clients, and are never closed to make room.
    api_callers: usize,
    limiter: Limiter,
}

/// A socket's place in the count from its accept until it is admitted, or this is dropped.
#[derive(Debug)]
pub(super) struct HandshakeGuard {
    admission: Arc<Admission>,
    serial: u64,
    /// Whether it is counted in [`Sockets::api_callers`].
    has_shown_key: bool,
}

/// The connections that have output queued. One that keeps up never appears here.
#[derive(Debug, Default)]
struct OutputQueues {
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
pub(super) struct AdmissionGuard {
    admission: Arc<Admission>,
    /// Absent for a client that has logged in and keeps up, so that an idle one costs one word.
    details: Option<Box<Details>>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
struct Details {
    /// Its key in [`Sockets::logging_in`], until it has logged in.
    serial: Option<u64>,
    /// Its key in `OutputQueues`, while it has output queued.
    entry: Option<Entry>,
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
        let spare = HANDSHAKE_DESCRIPTORS.min((descriptors - room) / 4);
        Arc::new(Self {
            descriptors,
            evict_above: room + spare / 2,
            max_sockets: room + spare,
            next_serial: AtomicU64::new(0),
            max_connections: match clients.max_connections {
                0 => room,
                wanted => wanted.min(room),
            },
            connect_rate: (clients.max_connect_rate > 0)
                .then(|| Rate::per_second(clients.max_connect_rate)),
            max_total_queue: clients.max_total_queue.0,
            sockets: Mutex::default(),
            output: Mutex::default(),
            close_spacing: Duration::from_secs(1)
                .checked_div(settings.drain.rate)
                .unwrap_or_default(),
            last_close: Mutex::default(),
        })
    }

    pub(crate) fn descriptors(&self) -> usize {
        self.descriptors
    }

    pub(crate) fn max_connections(&self) -> usize {
        self.max_connections
    }

    /// The most sockets that the client ports may hold, whatever their state.
    pub(crate) fn max_sockets(&self) -> usize {
        self.max_sockets
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.output.lock().total
    }

    /// Spaces closes as a drain does, so that the clients do not all come back at once.
    pub(super) fn next_close_time(&self, now: Instant) -> Instant {
        let mut last = self.last_close.lock();
        let turn = last.map_or(now, |last| now.max(last + self.close_spacing));
        *last.insert(turn)
    }

    pub(super) fn pending(self: &Arc<Self>) -> HandshakeGuard {
        HandshakeGuard { admission: Arc::clone(self), serial: self.serial(), has_shown_key: false }
    }

    /// For a predecessor's client, which stays whatever the limits are now.
    pub(super) fn inherit(self: &Arc<Self>) -> AdmissionGuard {
        self.sockets.lock().logged_in += 1;
        AdmissionGuard { admission: Arc::clone(self), details: None }
    }

    fn serial(&self) -> u64 {
        self.next_serial.fetch_add(1, Ordering::Relaxed)
    }
}

impl Sockets {
    fn admitted(&self) -> usize {
        self.logged_in + self.logging_in.len()
    }

    fn remove_oldest_unfinished(&mut self) -> Option<Handle<Event>> {
        let firsts = [&mut self.handshaking, &mut self.logging_in].map(BTreeMap::first_entry);
        Some(firsts.into_iter().flatten().min_by_key(|first| *first.key())?.remove())
    }
}

impl HandshakeGuard {
    /// A function that counts the socket, given its handle, and closes older ones to make room.
    /// It must be called while this is alive.
    pub(super) fn tracker(&self) -> impl FnOnce(Handle<Event>) + use<> {
        let (admission, serial) = (Arc::clone(&self.admission), self.serial);
        move |connection| {
            let mut sockets = admission.sockets.lock();
            sockets.handshaking.insert(serial, connection);
            while sockets.admitted() + sockets.handshaking.len() + sockets.api_callers
                > admission.evict_above
                && let Some(oldest) = sockets.remove_oldest_unfinished()
            {
                // A graceful close would let the peer keep the descriptor for the linger time.
                oldest.abort();
                NO_DESCRIPTORS.log(Instant::now());
            }
        }
    }

    pub(super) fn has_shown_key(&self) -> bool {
        self.has_shown_key
    }

    /// From now on the socket is never closed to make room for another.
    pub(super) fn note_key(&mut self) {
        if !std::mem::replace(&mut self.has_shown_key, true) {
            let mut sockets = self.admission.sockets.lock();
            sockets.handshaking.remove(&self.serial);
            sockets.api_callers += 1;
        }
    }

    /// On a full node it takes the place of the oldest client that has not logged in. A client
    /// that is refused uses up nothing.
    pub(super) fn admit(
        &self,
        connection: Handle<Event>,
        now: Instant,
    ) -> Result<AdmissionGuard, Refusal> {
        let Self { admission, serial, .. } = self;
        let mut sockets = admission.sockets.lock();
        if sockets.logged_in >= admission.max_connections {
            return Err(FULL);
        }
        if let Some(rate) = admission.connect_rate {
            if sockets.limiter.available(rate, now) == 0 {
                return Err(TOO_FAST);
            }
            sockets.limiter.take(rate, 1, now);
        }
        while sockets.admitted() >= admission.max_connections
            && let Some((_, oldest)) = sockets.logging_in.pop_first()
        {
            oldest.abort();
            NO_LOGIN.log(now);
        }
        sockets.handshaking.remove(serial);
        sockets.logging_in.insert(*serial, connection);
        let details = Details { serial: Some(*serial), entry: None };
        Ok(AdmissionGuard { admission: Arc::clone(admission), details: Some(details.into()) })
    }
}

impl Drop for HandshakeGuard {
    fn drop(&mut self) {
        let mut sockets = self.admission.sockets.lock();
        sockets.handshaking.remove(&self.serial);
        sockets.api_callers -= usize::from(self.has_shown_key);
    }
}

impl OutputQueues {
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

impl AdmissionGuard {
    pub(super) fn awaits_login(&self) -> bool {
        self.details().serial.is_some()
    }

    /// From now on the connection is never closed to make room for another.
    pub(super) fn log_in(&mut self) {
        let Details { serial: Some(serial), entry } = self.details() else { return };
        self.set_details(Details { serial: None, entry });
        let mut sockets = self.admission.sockets.lock();
        sockets.logging_in.remove(&serial);
        sockets.logged_in += 1;
    }

    /// For an [inherited](Admission::inherit) guard whose client has not logged in yet.
    pub(super) fn await_login(&mut self, connection: Handle<Event>) {
        let serial = self.admission.serial();
        self.set_details(Details { serial: Some(serial), ..self.details() });
        let mut sockets = self.admission.sockets.lock();
        sockets.logged_in -= 1;
        sockets.logging_in.insert(serial, connection);
    }

    /// Whether `OutputQueues` already has the right figure for a queue of this length.
    pub(super) fn covers(&self, queued: usize) -> bool {
        self.details().entry.map_or(0, |entry| entry.bytes) == queued.next_multiple_of(QUEUE_STEP)
    }

    pub(super) fn report(&mut self, queued: usize, connection: Handle<Event>) {
        let Details { serial, entry } = self.details();
        let mut output = self.admission.output.lock();
        if entry.is_some_and(|entry| output.remove(entry).is_none()) {
            // Its abort is on the way. Counting it again would cost another client its connection.
            return;
        }
        let bytes = queued.next_multiple_of(QUEUE_STEP);
        let entry = (bytes > 0).then(|| output.insert(bytes, connection));
        while output.total > self.admission.max_total_queue
            && let Some(longest) = output.remove_longest()
        {
            // A close frame would wait behind the very bytes that have to be freed.
            longest.abort();
        }
        drop(output);
        self.set_details(Details { serial, entry });
    }

    fn details(&self) -> Details {
        self.details.as_deref().copied().unwrap_or_default()
    }

    fn set_details(&mut self, details: Details) {
        self.details = (details != Details::default()).then(|| details.into());
    }
}

impl Drop for AdmissionGuard {
    fn drop(&mut self) {
        let Details { serial, entry } = self.details();
        if let Some(entry) = entry {
            self.admission.output.lock().remove(entry);
        }
        let mut sockets = self.admission.sockets.lock();
        match serial {
            Some(serial) => _ = sockets.logging_in.remove(&serial),
            None => sockets.logged_in -= 1,
        }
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
