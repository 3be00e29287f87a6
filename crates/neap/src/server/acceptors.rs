//! The accepting loop, which hands each new connection to the next worker.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use neap_executor::{ExecutorGroup, Rejected};
use neap_reactor::{Acceptor, Admission};
use socket2::{SockAddr, Socket};

use crate::drain::{CountGuard, Status};
use crate::hand_over::Exporter;
use crate::worker::{Accepted, Worker};

thread_local! {
    /// The socket that successors connect to, if there is one, and then the listeners.
    static SOCKETS: RefCell<Vec<ListeningSocket>> = const { RefCell::new(Vec::new()) };
}

struct ListeningSocket {
    listener: Socket,
    admit: Rc<dyn Fn(Socket, SockAddr) -> Admission>,
    /// Holds a copy of the listener. It is `None` during a hand-over's pause.
    acceptor: Option<Acceptor>,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Successors,
    Clients,
    Admin,
}

impl ListeningSocket {
    fn open(&mut self) -> io::Result<()> {
        if self.acceptor.is_none() {
            let (listener, admit) = (self.listener.try_clone()?, self.admit.clone());
            self.acceptor =
                Some(Acceptor::start(listener, move |socket, peer| admit(socket, peer))?);
        }
        Ok(())
    }
}

/// An admin listener comes with its limit on connections.
pub(super) fn start(
    listeners: Vec<(Socket, Option<usize>)>,
    max_connections: usize,
    exporter: Option<(Socket, Arc<Exporter>)>,
    workers: &ExecutorGroup,
    status: &Arc<Status>,
) -> io::Result<()> {
    let for_successors = exporter.map(|(listener, exporter)| {
        let admit = move |socket, _| {
            exporter.spawn_attempt(socket);
            Admission::Taken
        };
        ListeningSocket {
            listener,
            admit: Rc::new(admit),
            acceptor: None,
            purpose: Purpose::Successors,
        }
    });
    let for_clients = listeners.into_iter().enumerate().map(|(index, (listener, max_admin))| {
        let (workers, status) = (workers.clone(), status.clone());
        let admit = move |socket, peer: SockAddr| {
            let guard = match max_admin {
                Some(max) if status.admin.load(Ordering::SeqCst) < max => {
                    CountGuard::admin(&status)
                }
                None if status.open() < max_connections => CountGuard::connection(&status),
                _ => return Admission::Later(socket),
            };
            assign(Accepted { socket, peer: peer.as_socket(), guard }, index, &workers)
        };
        let purpose = if max_admin.is_some() { Purpose::Admin } else { Purpose::Clients };
        ListeningSocket { listener, admit: Rc::new(admit), acceptor: None, purpose }
    });
    let mut sockets: Vec<_> = for_successors.into_iter().chain(for_clients).collect();
    sockets.iter_mut().try_for_each(ListeningSocket::open)?;
    SOCKETS.set(sockets);
    Ok(())
}

/// Accepts what the kernel has queued, and closes the listeners. Admin listeners stay open.
pub(crate) fn finish() {
    resume();
    let (admin, others): (_, Vec<_>) =
        SOCKETS.take().into_iter().partition(|socket| socket.purpose == Purpose::Admin);
    SOCKETS.set(admin);
    others.into_iter().filter_map(|socket| socket.acceptor).for_each(|it| drop(it.finish()));
}

/// Closes this process's copies of the listeners, and leaves their queues to a successor.
pub(crate) fn abandon() {
    SOCKETS.take();
}

/// Leaves new connections in the kernel's queues, for either the admin listeners or the clients'.
/// A second successor is still heard, and refused.
pub(crate) fn pause(is_admin: bool) {
    let purpose = if is_admin { Purpose::Admin } else { Purpose::Clients };
    SOCKETS.with_borrow_mut(|sockets| {
        sockets
            .iter_mut()
            .filter(|socket| socket.purpose == purpose)
            .for_each(|socket| socket.acceptor = None)
    });
}

pub(crate) fn resume() {
    SOCKETS.with_borrow_mut(|sockets| {
        for error in sockets.iter_mut().filter_map(|socket| socket.open().err()) {
            tracing::error!(%error, "cannot accept connections again");
        }
    });
}

pub(crate) fn duplicate() -> io::Result<Vec<Socket>> {
    SOCKETS
        .with_borrow(|sockets| sockets.iter().map(|socket| socket.listener.try_clone()).collect())
}

fn assign(accepted: Accepted, listener: usize, workers: &ExecutorGroup) -> Admission {
    let admit = move |accepted| Worker::current().admit(listener, accepted);
    match workers.next().execute_with(accepted, admit) {
        Err((Rejected::Full, accepted)) => Admission::Later(accepted.socket),
        // If the worker has stopped, dropping the socket closes it.
        Ok(()) | Err(_) => Admission::Taken,
    }
}
