use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures::future::{AbortHandle, abortable};
use neap_channel::driver::{Channel, Host, Inbox, Mail, Round};
use neap_executor::spawn_local;
use neap_reactor::{Registered, Watcher};
use slab::Slab;
use socket2::Socket;

use super::deadlines::Deadlines;
use super::socket::Stream;
use super::{Buffers, Worker};
use crate::drain::{Status, Ticket};
use crate::{CloseReason, Drain, Limits, Pipeline, sys};

/// After this many reads, a connection goes to the back of the reactor's ready list.
const READS_PER_ROUND: usize = 2;

/// Deadlines that are served before the loop looks at its sockets again.
const TIMEOUTS_PER_TURN: usize = 256;

/// One loop's connections of one pipeline type. A connection's key is its index here.
///
/// Callbacks run while `connections` is borrowed. They cannot reach it: whatever a handler asks of
/// another connection goes through the inbox.
pub(crate) struct Table<P: Pipeline> {
    host: Rc<Host<P::Event>>,
    inbox: RefCell<Inbox<P::Event>>,
    connections: RefCell<Slab<Connection<P>>>,
    deadlines: RefCell<Deadlines>,
    buffers: Rc<RefCell<Buffers>>,
    status: Arc<Status>,
    sealed: Cell<bool>,
    this: Weak<Self>,
    postman: AbortHandle,
}

struct Connection<P: Pipeline> {
    channel: Channel<P>,
    stream: Stream,
    /// Its entry in `deadlines`.
    armed: Option<Instant>,
    /// Dropped last, so that the drain does not go on before the handler is gone.
    _ticket: Ticket,
}

/// A table as the drain sees it. Keys that are no longer in use are ignored.
pub(crate) trait Drainable {
    /// Admits no more connections, and gives the keys of those that it has.
    fn seal(&self) -> Vec<u32>;

    fn deliver_mail(&self);

    /// Asks the handler to give notice, unless it has done so or is closing.
    fn ask(&self, key: u32) -> Option<Drain>;

    fn abort(&self, key: u32, reason: CloseReason);

    fn output(&self, key: u32) -> Output;
}

/// How far a peer has come with what was written to it.
#[derive(Debug, Default)]
pub(crate) struct Output {
    pub(crate) delivered: u64,
    pub(crate) undelivered: u64,
}

impl<P: Pipeline> Table<P> {
    pub(crate) fn new(worker: &Worker, limits: Limits) -> Rc<Self> {
        let status = worker.status.clone();
        let (host, inbox) = Host::new(limits, move |future| {
            let ticket = Ticket::work(&status);
            spawn_local(async move {
                future.await;
                drop(ticket);
            });
        });
        Rc::new_cyclic(|this| Self {
            host,
            inbox: RefCell::new(inbox),
            connections: RefCell::default(),
            deadlines: RefCell::default(),
            buffers: worker.buffers.clone(),
            status: worker.status.clone(),
            sealed: Cell::new(false),
            this: this.clone(),
            postman: Self::hire_postman(this.clone()),
        })
    }

    /// Starts the future that works through the inbox, a part in each turn.
    fn hire_postman(table: Weak<Self>) -> AbortHandle {
        let (rounds, postman) = abortable(poll_fn(move |cx| {
            let Some(table) = table.upgrade() else { return Poll::Ready(()) };
            let mut inbox = table.inbox.borrow_mut();
            inbox.deliver(|key, mail| table.hand_in(key, mail));
            inbox.wake_on_mail(cx.waker());
            Poll::Pending
        }));
        spawn_local(async { _ = rounds.await });
        postman
    }

    fn hand_in(&self, key: u32, mail: &mut dyn Iterator<Item = Mail<P::Event>>) {
        self.serve(key, |round, _| mail.for_each(|mail| round.mail(mail)));
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.sealed.get()
    }

    pub(crate) fn insert(
        self: &Rc<Self>,
        pipeline: P,
        socket: Socket,
        peer: Option<SocketAddr>,
        ticket: Ticket,
    ) -> io::Result<()> {
        let mut connections = self.connections.borrow_mut();
        let key = u32::try_from(connections.vacant_key()).map_err(io::Error::other)?;
        let stream = Stream(Registered::new(socket, self.clone(), key)?);
        let channel = Channel::new(pipeline, self.host.clone(), key, peer);
        connections.insert(Connection { channel, stream, armed: None, _ticket: ticket });
        drop(connections);
        self.serve(key, |round, _| round.start());
        Ok(())
    }

    /// Runs one round of a connection, and arranges for its next.
    #[inline]
    fn serve<T>(&self, key: u32, act: impl FnOnce(&mut Round<P>, &mut [u8]) -> T) -> Option<T> {
        let mut connections = self.connections.borrow_mut();
        let connection = connections.get_mut(key as usize)?;
        // The channel catches the panics of callbacks. This is for the rest, such as an event's `clone`.
        let served = catch_unwind(AssertUnwindSafe(|| {
            let Buffers { read, batch } = &mut *self.buffers.borrow_mut();
            let mut round = connection.channel.round(&mut connection.stream, batch, Instant::now());
            let outcome = act(&mut round, read);
            round.finish();
            self.follow_up(key, connection);
            outcome
        }));
        if served.is_err() || connection.channel.is_closed() {
            let connection = connections.remove(key as usize);
            drop(connections);
            self.bury(key, connection);
        }
        served.ok()
    }

    #[inline]
    fn follow_up(&self, key: u32, connection: &mut Connection<P>) {
        let Connection { channel, stream: Stream(socket), armed, .. } = connection;
        // The kernel reports readiness once, so whoever stops short has to come back unasked.
        if (channel.wants_input() && socket.is_readable())
            || (channel.has_output() && socket.is_writable())
        {
            socket.requeue();
        }
        // An entry that is too early stays, since most deadlines move on with every message.
        if let Some(wanted) = channel.deadline()
            && armed.is_none_or(|armed| wanted < armed)
        {
            self.deadlines.borrow_mut().arm(key, armed.replace(wanted), wanted);
            self.set_timer();
        }
    }

    #[cold]
    fn bury(&self, key: u32, mut connection: Connection<P>) {
        self.deadlines.borrow_mut().disarm(key, connection.armed);
        _ = catch_unwind(AssertUnwindSafe(move || {
            let Connection { channel, stream, .. } = &mut connection;
            if !channel.is_closed() {
                let batch = &mut self.buffers.borrow_mut().batch;
                let mut round = channel.round(stream, batch, Instant::now());
                round.abort(CloseReason::Panicked);
                round.finish();
            }
            if let Some(reason) = channel.close_reason() {
                tracing::trace!(peer = ?channel.peer_addr(), %reason, "a connection closed");
                self.status.count_close(reason, channel.unsent());
            }
            drop(connection);
        }));
    }

    fn set_timer(&self) {
        let this = self.this.clone();
        self.deadlines.borrow_mut().set_timer(move || _ = this.upgrade().map(|this| this.expire()));
    }

    fn expire(&self) {
        let due = self.deadlines.borrow_mut().take_due(Instant::now(), TIMEOUTS_PER_TURN);
        for key in due {
            self.connections.borrow_mut()[key as usize].armed = None;
            self.serve(key, |round, _| round.timeout());
        }
        self.set_timer();
    }
}

impl<P: Pipeline> Watcher for Table<P> {
    fn ready(self: Rc<Self>, key: u32) {
        self.serve(key, |round, buffer| {
            for _ in 0..READS_PER_ROUND {
                if round.read(buffer) < buffer.len() {
                    break;
                }
            }
        });
    }

    fn close(self: Rc<Self>, key: u32) {
        self.abort(key, CloseReason::Shutdown);
    }
}

impl<P: Pipeline> Drainable for Table<P> {
    fn seal(&self) -> Vec<u32> {
        self.sealed.set(true);
        self.connections.borrow().iter().map(|(key, _)| key as u32).collect()
    }

    fn deliver_mail(&self) {
        self.inbox.borrow_mut().deliver_all(|key, mail| self.hand_in(key, mail));
    }

    fn ask(&self, key: u32) -> Option<Drain> {
        if self.connections.borrow().get(key as usize)?.channel.is_notified() {
            return None;
        }
        self.serve(key, |round, _| round.drain())?
    }

    fn abort(&self, key: u32, reason: CloseReason) {
        self.serve(key, |round, _| round.abort(reason));
    }

    fn output(&self, key: u32) -> Output {
        let connections = self.connections.borrow();
        let Some(Connection { channel, stream, .. }) = connections.get(key as usize) else {
            return Output::default();
        };
        let in_kernel = sys::unacknowledged(stream.0.get_ref());
        Output {
            delivered: channel.sent().saturating_sub(in_kernel),
            undelivered: channel.unsent() as u64 + in_kernel,
        }
    }
}

impl<P: Pipeline> Drop for Table<P> {
    fn drop(&mut self) {
        self.postman.abort();
    }
}
