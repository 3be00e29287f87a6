mod draining;
mod moving;
mod recycling;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::future::poll_fn;
use std::hint::black_box;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures::channel::oneshot;
use futures::future::{AbortHandle, abortable};
use neap_channel::driver::{Channel, Host, Inbox, Mail, Round};
use neap_executor::spawn_local;
use neap_reactor::{Registered, Watcher};
use slab::Slab;
use socket2::Socket;

pub(crate) use self::draining::Drainable;
pub(crate) use self::moving::Causes;
use self::recycling::Schedule;
use super::deadlines::{Deadlines, Tick};
use super::floods::Floods;
use super::socket::Stream;
use super::{Buffers, Worker};
use crate::drain::{CountGuard, Status};
use crate::stats::Counters;
use crate::{CloseReason, Limits, Pipeline};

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
    floods: RefCell<Floods>,
    recycling: RefCell<Schedule>,
    worker: Rc<Worker>,
    /// The worker's counters, or for admin connections a set that nobody reads.
    counters: Arc<Counters>,
    role: Role,
    sealed: Cell<bool>,
    frozen: Cell<bool>,
    /// The connections that a hand-over has frozen singly, until their futures finish.
    held: RefCell<HashSet<u32>>,
    this: Weak<Self>,
    mailbox_task: AbortHandle,
}

enum Role {
    Listener,
    Admin,
    /// The table of one outgoing connection. Its opener waits until the handler is active.
    Outgoing(Cell<Option<oneshot::Sender<Result<(), CloseReason>>>>),
}

struct Connection<P: Pipeline> {
    channel: Channel<P>,
    stream: Stream,
    /// Its entry in `deadlines`.
    armed: Option<Tick>,
}

impl<P: Pipeline> Table<P> {
    pub(crate) fn for_listener(worker: &Rc<Worker>, limits: Limits, is_admin: bool) -> Rc<Self> {
        if is_admin {
            Self::new(worker, limits, Role::Admin, CountGuard::admin_work)
        } else {
            Self::new(worker, limits, Role::Listener, CountGuard::work)
        }
    }

    /// A table for one connection, which reports to `opened` how its handshakes went.
    pub(crate) fn for_outgoing(
        worker: &Rc<Worker>,
        limits: Limits,
        opened: oneshot::Sender<Result<(), CloseReason>>,
    ) -> Rc<Self> {
        Self::new(worker, limits, Role::Outgoing(Cell::new(Some(opened))), CountGuard::outgoing)
    }

    fn new(
        worker: &Rc<Worker>,
        limits: Limits,
        role: Role,
        guard: fn(&Arc<Status>) -> CountGuard,
    ) -> Rc<Self> {
        let status = worker.status.clone();
        let (host, inbox) = Host::new(limits, move |future| {
            let guard = guard(&status);
            spawn_local(async move {
                future.await;
                drop(guard);
            });
        });
        Rc::new_cyclic(|this| Self {
            host,
            inbox: RefCell::new(inbox),
            connections: RefCell::default(),
            deadlines: RefCell::default(),
            floods: RefCell::default(),
            recycling: RefCell::default(),
            worker: worker.clone(),
            counters: match role {
                Role::Admin => Arc::default(),
                _ => worker.counters.clone(),
            },
            role,
            sealed: Cell::new(false),
            frozen: Cell::new(false),
            held: RefCell::default(),
            this: this.clone(),
            mailbox_task: Self::spawn_mailbox_task(this.clone()),
        })
    }

    /// Starts the future that works through the inbox, a part in each turn.
    fn spawn_mailbox_task(table: Weak<Self>) -> AbortHandle {
        let (rounds, mailbox_task) = abortable(poll_fn(move |cx| {
            let Some(table) = table.upgrade() else { return Poll::Ready(()) };
            let mut inbox = table.inbox.borrow_mut();
            inbox.deliver_with_prefetch(
                |key| table.prefetch(key),
                |key, mail| table.deliver_to(key, mail),
            );
            inbox.wake_on_mail(cx.waker());
            Poll::Pending
        }));
        spawn_local(async { _ = rounds.await });
        mailbox_task
    }

    /// In a large broadcast, each connection's memory has left the cache. Reading that of several in a
    /// row lets their waits overlap.
    #[inline]
    fn prefetch(&self, key: u32) {
        if let Some(Connection { channel, stream, .. }) =
            self.connections.borrow().get(key as usize)
        {
            // A handler's panic must not end the task that delivers everybody's mail.
            _ = catch_unwind(AssertUnwindSafe(|| channel.prefetch()));
            black_box(stream.0.is_writable());
        }
    }

    fn deliver_to(&self, key: u32, mail: &mut dyn Iterator<Item = Mail<P::Event>>) {
        self.serve(key, |round, _| mail.for_each(|mail| round.mail(mail)));
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.sealed.get()
    }

    /// Adds a connection and starts it, with the channel that `open` makes for its key. Returns
    /// that key.
    pub(crate) fn insert(
        self: &Rc<Self>,
        socket: Socket,
        guard: CountGuard,
        open: impl FnOnce(Rc<Host<P::Event>>, u32) -> Channel<P>,
    ) -> io::Result<u32> {
        let mut connections = self.connections.borrow_mut();
        let key = u32::try_from(connections.vacant_key()).map_err(io::Error::other)?;
        let stream = Stream(Registered::new(socket, self.clone(), key)?);
        let channel = open(self.host.clone(), key);
        connections.insert(Connection { channel, stream, armed: None });
        // Storing the guard would take 16 bytes in every connection, so `unregister` restores it
        // instead.
        guard.forget();
        drop(connections);
        self.counters.opened.add(1);
        self.start_aging(key);
        self.serve(key, |round, _| round.start());
        Ok(key)
    }

    /// Runs one round of a connection, and arranges for its next.
    #[inline]
    fn serve<T>(&self, key: u32, act: impl FnOnce(&mut Round<P>, &mut [u8]) -> T) -> Option<T> {
        let mut connections = self.connections.borrow_mut();
        let connection = connections.get_mut(key as usize)?;
        // The channel catches the panics of callbacks. This is for the rest, such as an event's `clone`.
        let served = catch_unwind(AssertUnwindSafe(|| {
            let Buffers { read, batch } = &mut *self.worker.buffers.borrow_mut();
            let sent = connection.channel.sent();
            let mut round = connection.channel.round(&mut connection.stream, batch, Instant::now());
            let outcome = act(&mut round, read);
            round.finish();
            self.counters.bytes_written.add(connection.channel.sent() - sent);
            self.follow_up(key, connection);
            outcome
        }));
        let channel = &connection.channel;
        // Lingering after a failed handshake would only keep its opener from hearing why.
        let failed_to_open =
            matches!(self.role, Role::Outgoing(_)) && channel.is_closing() && !channel.is_active();
        if served.is_err() || channel.is_closed() || failed_to_open {
            let connection = connections.remove(key as usize);
            drop(connections);
            let cause = if served.is_err() { CloseReason::Panicked } else { CloseReason::Aborted };
            self.tear_down(key, connection, cause);
        }
        served.ok()
    }

    #[inline]
    fn follow_up(&self, key: u32, connection: &mut Connection<P>) {
        let Connection { channel, stream: Stream(socket), armed, .. } = connection;
        if let Role::Outgoing(opened) = &self.role
            && channel.is_active()
            && let Some(opened) = opened.take()
        {
            _ = opened.send(Ok(()));
        }
        // The kernel reports readiness only once, so a connection with work left must be requeued.
        if (channel.wants_input() && socket.is_readable())
            || (channel.has_output() && socket.is_writable())
        {
            socket.requeue();
        }
        // An entry that is too early stays, since most deadlines move on with every message.
        if let Some(wanted) = channel.deadline().map(|at| self.deadlines.borrow().tick(at))
            && armed.is_none_or(|armed| wanted < armed)
        {
            self.deadlines.borrow_mut().arm(key, armed.replace(wanted), wanted);
            self.set_timer();
        }
    }

    /// Ends a connection, for `cause` unless it has a reason of its own.
    #[cold]
    fn tear_down(&self, key: u32, mut connection: Connection<P>, cause: CloseReason) {
        let _guard = self.unregister(key, &connection);
        _ = catch_unwind(AssertUnwindSafe(move || {
            let Connection { channel, stream, .. } = &mut connection;
            if !channel.is_closed() {
                let batch = &mut self.worker.buffers.borrow_mut().batch;
                let mut round = channel.round(stream, batch, Instant::now());
                round.abort(cause);
                round.finish();
            }
            if let Some(reason) = channel.take_close_reason() {
                self.report(channel, reason);
            }
            drop(connection);
        }));
    }

    /// Drop the returned guard after the connection, so that the drain waits until the handler is
    /// gone.
    fn unregister(&self, key: u32, connection: &Connection<P>) -> CountGuard {
        self.deadlines.borrow_mut().disarm(key, connection.armed);
        self.held.borrow_mut().remove(&key);
        self.stop_recycling(key);
        self.counters.closed.add(1);
        self.count_connection().restore()
    }

    /// Counts one more connection of this table's kind.
    pub(crate) fn count_connection(&self) -> CountGuard {
        match self.role {
            Role::Listener => CountGuard::connection(&self.worker.status),
            Role::Admin => CountGuard::admin(&self.worker.status),
            Role::Outgoing(_) => CountGuard::outgoing(&self.worker.status),
        }
    }

    fn report(&self, channel: &Channel<P>, reason: CloseReason) {
        self.counters.failed.add((!reason.is_orderly()).into());
        self.worker.log.closed(channel.peer_addr(), &reason);
        let forced = matches!(self.role, Role::Listener)
            && matches!(reason, CloseReason::Forced | CloseReason::Shutdown);
        if !self.is_admin() {
            self.worker.status.count_close(forced, channel.unsent());
        }
        if let Role::Outgoing(opened) = &self.role {
            _ = opened.take().map(|opened| opened.send(Err(reason)));
        }
    }

    /// The error of a socket that is not being read, and so would never show it.
    #[inline]
    fn unnoticed_error(&self, key: u32) -> Option<io::Error> {
        let connections = self.connections.borrow();
        let Connection { channel, stream: Stream(socket), .. } = connections.get(key as usize)?;
        if channel.wants_input() || !socket.has_error() {
            return None;
        }
        socket.get_ref().take_error().ok()?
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
        let error = self.unnoticed_error(key);
        self.serve(key, |round, buffer| {
            if let Some(error) = error {
                round.fail(error);
            }
            // One read a round. A connection with more goes to the back of the reactor's ready list.
            let allowance = self.floods.borrow().allowance(key, buffer.len());
            let count = round.read(&mut buffer[..allowance]);
            self.floods.borrow_mut().note(key, count, allowance);
            self.counters.bytes_read.add(count as u64);
        });
    }

    fn close(self: Rc<Self>, key: u32) {
        self.abort(key, CloseReason::Shutdown);
    }
}

impl<P: Pipeline> Drop for Table<P> {
    fn drop(&mut self) {
        self.mailbox_task.abort();
        for (key, connection) in self.connections.take() {
            drop((self.unregister(key as u32, &connection), connection));
        }
    }
}
