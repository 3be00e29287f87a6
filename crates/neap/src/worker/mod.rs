//! Connections on a loop: one [`Table`] for each listener and outgoing connection, and one set of
//! buffers.

mod deadlines;
mod floods;
mod log;
mod socket;
mod table;

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use neap_channel::driver::Batch;
use neap_executor::{Executor, sleep, spawn_local};
use neap_reactor::Reactor;
use socket2::Socket;

use log::CloseLog;
pub(crate) use table::{Causes, Drainable, Table};

use crate::Drain;
use crate::drain::{CountGuard, Status};
use crate::hand_over::Imports;
use crate::stats::Counters;

/// Room for a 64 KiB message with its headers, so that it is not cut in two and copied.
const READ_BYTES: usize = 128 * 1024;

/// How long an outgoing connection that answered a drain with "busy" is left alone.
const BUSY_PAUSE: Duration = Duration::from_millis(10);

thread_local! {
    static CURRENT: RefCell<Option<Rc<Worker>>> = const { RefCell::new(None) };
}

/// A connection on its way from the acceptor to a worker.
#[derive(Debug)]
pub(crate) struct Accepted {
    pub(crate) socket: Socket,
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) guard: CountGuard,
}

/// One listener's table, and the function that adds an accepted connection to it.
pub(crate) struct ListenerTable {
    pub(crate) table: Rc<dyn Drainable>,
    pub(crate) admit: Box<dyn Fn(Accepted)>,
}

/// What the connections of one loop share.
pub(crate) struct Worker {
    pub(crate) status: Arc<Status>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) log: CloseLog,
    buffers: RefCell<Buffers>,
    /// In the order of the server's listeners.
    listener_tables: RefCell<Vec<ListenerTable>>,
    /// The connections that a predecessor has handed over: clients, and then admin connections.
    imports: RefCell<Option<[Rc<dyn Imports>; 2]>>,
    /// The reactor keeps each of these alive for as long as its connection is open.
    outgoing: RefCell<Vec<Weak<dyn Drainable>>>,
    stopping: Cell<bool>,
}

struct Buffers {
    read: Box<[u8]>,
    batch: Batch,
}

impl Worker {
    /// Makes this loop a worker of the server that `status` belongs to.
    pub(crate) fn install(status: Arc<Status>) -> Rc<Self> {
        let buffers = Buffers { read: vec![0; READ_BYTES].into(), batch: Batch::default() };
        let worker = Rc::new(Self {
            status,
            counters: Arc::default(),
            log: CloseLog::default(),
            buffers: RefCell::new(buffers),
            listener_tables: RefCell::default(),
            imports: RefCell::default(),
            outgoing: RefCell::default(),
            stopping: Cell::new(false),
        });
        CURRENT.set(Some(worker.clone()));
        // Factories hold the application's state, which must be let go before the stop hooks run.
        neap_executor::on_shutdown(|| {
            let worker = Self::current();
            drop((worker.listener_tables.take(), worker.imports.take()));
        });
        worker
    }

    pub(crate) fn current() -> Rc<Self> {
        Self::try_current().expect("this runs on a reactor's loop")
    }

    /// This loop's worker. On a reactor that is no server's, it is made on first use.
    pub(crate) fn try_current() -> Option<Rc<Self>> {
        CURRENT.with_borrow(Clone::clone).or_else(|| {
            Reactor::of(&Executor::current()?)?;
            Some(Self::install(Arc::default()))
        })
    }

    pub(crate) fn add(&self, table: ListenerTable) {
        self.listener_tables.borrow_mut().push(table);
    }

    pub(crate) fn admit(&self, listener: usize, accepted: Accepted) {
        if let Some(table) = self.listener_tables.borrow().get(listener) {
            (table.admit)(accepted);
        }
    }

    pub(crate) fn set_imports(&self, imports: [Rc<dyn Imports>; 2]) {
        self.imports.replace(Some(imports));
    }

    pub(crate) fn imports(&self) -> [Rc<dyn Imports>; 2] {
        self.imports.borrow().clone().expect("the server takes part in hand-overs")
    }

    /// The tables of all connections that were accepted, here or by a predecessor.
    pub(crate) fn tables(&self) -> Vec<Rc<dyn Drainable>> {
        let (imports, listener_tables) = (self.imports.borrow(), self.listener_tables.borrow());
        let inherited = imports.iter().flatten().map(|imports| imports.table());
        inherited.chain(listener_tables.iter().map(|it| it.table.clone())).collect()
    }

    /// The tables of either the admin connections or the clients.
    pub(crate) fn tables_of(&self, is_admin: bool) -> Vec<Rc<dyn Drainable>> {
        self.tables().into_iter().filter(|table| table.is_admin() == is_admin).collect()
    }

    pub(crate) fn freeze(&self, is_admin: bool) {
        self.tables_of(is_admin).iter().for_each(|table| table.set_frozen(true));
    }

    pub(crate) fn unfreeze(&self) {
        self.tables().iter().for_each(|table| table.set_frozen(false));
    }

    pub(crate) fn hold_awaiting(&self) {
        self.tables_of(false).iter().for_each(|table| table.hold_awaiting());
    }

    /// Says whether any connection is still held.
    pub(crate) fn release_finished(&self, thaw: bool) -> bool {
        self.tables_of(false)
            .iter()
            .fold(false, |is_any_held, table| table.release_finished(thaw) | is_any_held)
    }

    pub(crate) fn has_awaiting(&self, is_admin: bool) -> bool {
        self.tables_of(is_admin).iter().any(|table| table.has_awaiting())
    }

    /// Delivers the mail that has arrived, and says whether there was any.
    pub(crate) fn deliver_mail(&self) -> bool {
        self.tables().iter().fold(false, |had_mail, table| table.deliver_mail() | had_mail)
    }

    pub(crate) fn shared_output(&self) -> Vec<Bytes> {
        self.tables().iter().flat_map(|table| table.shared_output()).collect()
    }

    pub(crate) fn add_outgoing(&self, table: Weak<dyn Drainable>) {
        let mut outgoing = self.outgoing.borrow_mut();
        if outgoing.len() == outgoing.capacity() {
            outgoing.retain(|table| table.strong_count() > 0);
            // Leaving as much room as is in use keeps these sweeps rare.
            let room = outgoing.len();
            outgoing.reserve(room);
        }
        outgoing.push(table);
    }

    /// Whether it is too late to open a connection.
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.get()
    }

    /// Drains the outgoing connections, unpaced.
    pub(crate) fn close_outgoing(&self) {
        self.stopping.set(true);
        let mut tables = self.outgoing.take();
        let stays_busy = |table: Rc<dyn Drainable>| {
            table.deliver_mail();
            table
                .seal()
                .into_iter()
                .any(|key| table.request_notice(key).is_some_and(|it| it != Drain::Notified))
        };
        spawn_local(async move {
            loop {
                tables.retain(|table| table.upgrade().is_some_and(stays_busy));
                if tables.is_empty() {
                    return;
                }
                sleep(BUSY_PAUSE).await;
            }
        });
    }
}
