//! Limits the sockets on the API's address that have not shown the key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use neap::{Handle, ServerHandle};
use neap_engine::Refusal;
use parking_lot::Mutex;

use crate::hub::Event;

/// This many fit in the descriptors that are reserved from clients.
const RESERVED: usize = 64;

const MAX: usize = 1024;

const TOO_MANY: Refusal =
    Refusal::new("too many API sockets have shown no key, so the oldest is closed", "api.address");

/// A new socket takes the place of the oldest, so silent ones cannot lock a real caller out.
#[derive(Debug)]
pub(crate) struct KeylessSockets {
    /// The handle of each, in the order of their accepts.
    sockets: Mutex<BTreeMap<u64, Handle<Event>>>,
    next_serial: AtomicU64,
    /// The limit on all sockets on the API's address, with or without the key.
    pub(super) max_api_sockets: usize,
    max_client_sockets: usize,
    server: ServerHandle,
}

/// One socket's entry in [`KeylessSockets`]. Dropping it removes the entry.
#[derive(Debug)]
pub(super) struct KeylessEntry {
    all: Arc<KeylessSockets>,
    serial: u64,
}

impl KeylessSockets {
    /// `descriptors` is the process's limit on them.
    pub(crate) fn new(
        descriptors: usize,
        max_client_sockets: usize,
        server: ServerHandle,
    ) -> Arc<Self> {
        let (sockets, next_serial) = Default::default();
        let max_api_sockets = descriptors / 4;
        Arc::new(Self { sockets, next_serial, max_api_sockets, max_client_sockets, server })
    }

    /// Returns an entry, and the function that fills it once the socket's handle is known. That
    /// function closes older sockets to make room.
    pub(super) fn entry(self: &Arc<Self>) -> (KeylessEntry, impl FnOnce(Handle<Event>) + use<>) {
        let (all, serial) = (Arc::clone(self), self.next_serial.fetch_add(1, Ordering::Relaxed));
        (KeylessEntry { all: Arc::clone(self), serial }, move |socket| all.insert(serial, socket))
    }

    fn insert(&self, serial: u64, socket: Handle<Event>) {
        // Beyond the reserve they borrow a small part of what clients do not use at the moment.
        let unused = self.max_client_sockets.saturating_sub(self.server.progress().open);
        let limit = (RESERVED + unused / 8).min(MAX).min(self.max_api_sockets / 2);
        let mut sockets = self.sockets.lock();
        sockets.insert(serial, socket);
        while sockets.len() > limit
            && let Some((_, oldest)) = sockets.pop_first()
        {
            // A graceful close would let the peer keep the descriptor for the linger time.
            oldest.abort();
            TOO_MANY.log(Instant::now());
        }
    }
}

impl Drop for KeylessEntry {
    fn drop(&mut self) {
        self.all.sockets.lock().remove(&self.serial);
    }
}
