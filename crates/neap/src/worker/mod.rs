//! Connections on a loop: one [`Table`] for each type of pipeline, and one set of buffers.

mod deadlines;
mod socket;
mod table;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use neap_channel::driver::Batch;
use socket2::Socket;

pub(crate) use table::{Drainable, Table};

use crate::drain::{Status, Ticket};

/// Room for a 64 KiB message with its headers, so that it is not cut in two and copied.
const READ_BYTES: usize = 128 * 1024;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Worker>>> = const { RefCell::new(None) };
}

/// A connection on its way from the acceptor to a worker.
#[derive(Debug)]
pub(crate) struct Accepted {
    pub(crate) socket: Socket,
    pub(crate) peer: Option<std::net::SocketAddr>,
    pub(crate) ticket: Ticket,
}

/// The way into one listener's table.
pub(crate) struct Entrance {
    pub(crate) table: Rc<dyn Drainable>,
    pub(crate) admit: Box<dyn Fn(Accepted)>,
}

/// What the connections of one loop share.
pub(crate) struct Worker {
    status: Arc<Status>,
    buffers: Rc<RefCell<Buffers>>,
    /// In the order of the server's listeners.
    entrances: RefCell<Vec<Entrance>>,
}

struct Buffers {
    read: Box<[u8]>,
    batch: Batch,
}

impl Worker {
    /// Makes this loop a worker of the server that `status` belongs to.
    pub(crate) fn install(status: Arc<Status>) -> Rc<Self> {
        let buffers = Buffers { read: vec![0; READ_BYTES].into(), batch: Batch::default() };
        let buffers = Rc::new(RefCell::new(buffers));
        let worker = Rc::new(Self { status, buffers, entrances: RefCell::default() });
        CURRENT.set(Some(worker.clone()));
        // Factories hold the application's state, which must be let go before the stop hooks run.
        neap_executor::on_shutdown(|| drop(Self::current().entrances.take()));
        worker
    }

    pub(crate) fn current() -> Rc<Self> {
        CURRENT.with_borrow(Clone::clone).expect("this runs on a worker loop")
    }

    pub(crate) fn add(&self, entrance: Entrance) {
        self.entrances.borrow_mut().push(entrance);
    }

    pub(crate) fn admit(&self, listener: usize, accepted: Accepted) {
        if let Some(entrance) = self.entrances.borrow().get(listener) {
            (entrance.admit)(accepted);
        }
    }

    pub(crate) fn tables(&self) -> Vec<Rc<dyn Drainable>> {
        self.entrances.borrow().iter().map(|entrance| entrance.table.clone()).collect()
    }

    pub(crate) fn deliver_mail(&self) {
        self.tables().iter().for_each(|table| table.deliver_mail());
    }
}
