//! Takes connections off a listening socket.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use neap_executor::Timer;
use socket2::{SockAddr, Socket};

use crate::selector::Selector;
use crate::stats::count;
use crate::{Registered, Watcher, sys};

/// Connections accepted in one turn.
const BUDGET: usize = 16;
/// Connections accepted by `finish`: four times Linux's default limit on a backlog.
const LAST_BUDGET: usize = 16_384;
const PAUSE_WHEN_REFUSED: Duration = Duration::from_millis(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// What an [`Acceptor`]'s callback did with a connection.
#[derive(Debug)]
#[non_exhaustive]
pub enum Admission {
    /// It kept the socket, or closed it.
    Taken,
    /// It has no room. The acceptor pauses, leaving new clients in the kernel's queue, and offers
    /// this socket again in 10 ms.
    Later(Socket),
}

/// Accepts connections on this thread's reactor, 16 in a turn at most.
///
/// When accepting fails, as it does once the process is out of descriptors, the acceptor keeps its
/// listener, tries again every 100 ms, and logs a warning every 10 s at most. Dropping it closes the
/// listener, and so does the executor's shutdown.
#[must_use = "dropping an acceptor closes its listener"]
pub struct Acceptor(Rc<Inner>);

struct Inner {
    listener: RefCell<Option<Registered<Socket>>>,
    admit: RefCell<Box<dyn FnMut(Socket, SockAddr) -> Admission>>,
    refused: Cell<Option<(Socket, SockAddr)>>,
    /// Set while the acceptor is paused.
    retry: RefCell<Option<Timer>>,
    warned: Cell<Option<Instant>>,
}

impl Acceptor {
    /// Gives `admit` each connection that `listener` accepts, as a non-blocking, close-on-exec
    /// socket with its peer's address. A panic in `admit` loses that connection alone.
    ///
    /// Fails if the listener cannot be registered, or this thread has no reactor.
    pub fn start(
        listener: Socket,
        admit: impl FnMut(Socket, SockAddr) -> Admission + 'static,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let inner = Rc::new(Inner {
            listener: RefCell::default(),
            admit: RefCell::new(Box::new(admit)),
            refused: Cell::default(),
            retry: RefCell::default(),
            warned: Cell::default(),
        });
        inner.listener.replace(Some(Registered::new(listener, inner.clone(), 0)?));
        Ok(Self(inner))
    }

    /// Accepts what the kernel has queued, up to 16,384 connections, and returns the listener, or
    /// `None` if the executor has closed it already.
    ///
    /// There is no later retry, so a connection that is answered with [`Admission::Later`] is
    /// closed. Called from inside the callback, this accepts nothing.
    pub fn finish(self) -> Option<Socket> {
        let refused = self.0.refused.take();
        let listener = self.0.stop()?;
        if self.0.admit.try_borrow_mut().is_err() {
            return Some(listener);
        }
        let queued = (0..LAST_BUDGET)
            .map(|_| sys::accept(&listener))
            .filter(|result| !result.as_ref().is_err_and(concerns_one_connection))
            .map_while(|result| result.inspect_err(|error| self.0.note(error)).ok());
        let closed =
            refused.into_iter().chain(queued).filter_map(|next| self.0.offer(next)).count();
        if closed > 0 {
            tracing::warn!(closed, "no room for a closing listener's last connections");
        }
        Some(listener)
    }

    /// Stops accepting and returns the listener with its queue untouched, to be handed to another
    /// loop or process. It is `None` if the executor has closed it already.
    pub fn into_listener(self) -> Option<Socket> {
        self.0.stop()
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").field("listener", &self.0.listener).finish_non_exhaustive()
    }
}

impl Watcher for Inner {
    fn ready(self: Rc<Self>, _key: u32) {
        if self.retry.borrow().is_some() {
            return;
        }
        for _ in 0..BUDGET {
            let connection = match self.next() {
                Ok(connection) => connection,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if concerns_one_connection(&error) => continue,
                Err(error) => {
                    self.note(&error);
                    return self.pause(PAUSE_AFTER_ERROR);
                }
            };
            if let Some(refused) = self.offer(connection) {
                self.refused.set(Some(refused));
                return self.pause(PAUSE_WHEN_REFUSED);
            }
        }
        self.requeue();
    }

    fn close(self: Rc<Self>, _key: u32) {
        self.stop();
    }
}

impl Inner {
    fn next(&self) -> io::Result<(Socket, SockAddr)> {
        match (self.refused.take(), &*self.listener.borrow()) {
            (Some(refused), _) => Ok(refused),
            (None, Some(listener)) => listener.read_with(sys::accept),
            (None, None) => Err(ErrorKind::WouldBlock.into()),
        }
    }

    /// Returns the connection if the callback has no room for it.
    fn offer(&self, (socket, peer): (Socket, SockAddr)) -> Option<(Socket, SockAddr)> {
        match catch_unwind(AssertUnwindSafe(|| self.admit.borrow_mut()(socket, peer.clone()))) {
            Ok(Admission::Later(socket)) => Some((socket, peer)),
            Ok(Admission::Taken) | Err(_) => None,
        }
    }

    /// The kernel will not report the queued connections again, so only a timer can end a pause.
    fn pause(self: Rc<Self>, pause: Duration) {
        let this = self.clone();
        self.retry.replace(Some(Timer::at(Instant::now() + pause, move || {
            this.retry.take();
            this.requeue();
        })));
    }

    fn requeue(&self) {
        if let Some(listener) = &*self.listener.borrow() {
            listener.requeue();
        }
    }

    fn note(&self, error: &io::Error) {
        if error.kind() == ErrorKind::WouldBlock {
            return;
        }
        Selector::with(|selector| count(&selector.shared.counters.accept_errors, 1));
        if self.warned.get().is_none_or(|time| time.elapsed() >= LOG_INTERVAL) {
            self.warned.set(Some(Instant::now()));
            tracing::warn!(%error, "cannot accept connections for now");
        }
    }

    fn stop(&self) -> Option<Socket> {
        self.retry.take().map(Timer::cancel);
        self.refused.take();
        self.listener.take().map(Registered::into_inner)
    }
}

/// Whether the error is that of a connection that failed in the queue, so that the next can be
/// accepted at once. accept(2) lists these, and a few that can also be the listener's own fault.
fn concerns_one_connection(error: &io::Error) -> bool {
    use libc::{ECONNABORTED, EHOSTDOWN, EHOSTUNREACH, EINTR, ENETDOWN, ENETUNREACH, EPROTO};
    matches!(
        error.raw_os_error(),
        Some(ECONNABORTED | EHOSTDOWN | EHOSTUNREACH | EINTR | ENETDOWN | ENETUNREACH | EPROTO)
    )
}
