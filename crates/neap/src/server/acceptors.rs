//! The accepting loop, which hands each new connection to the next worker.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use neap_executor::{ExecutorGroup, Rejected};
use neap_reactor::{Acceptor, Admission};
use socket2::{SockAddr, Socket};

use crate::drain::{Status, Ticket};
use crate::hand_over::Giver;
use crate::worker::{Accepted, Worker};

thread_local! {
    /// The one at which successors ask, if there is one, and then the listeners'.
    static DOORS: RefCell<Vec<Door>> = const { RefCell::new(Vec::new()) };
}

struct Door {
    listener: Socket,
    admit: Rc<dyn Fn(Socket, SockAddr) -> Admission>,
    /// It has a copy of the listener. There is none during a hand-over's pause.
    acceptor: Option<Acceptor>,
    is_for_clients: bool,
}

impl Door {
    fn open(&mut self) -> io::Result<()> {
        if self.acceptor.is_none() {
            let (listener, admit) = (self.listener.try_clone()?, self.admit.clone());
            self.acceptor =
                Some(Acceptor::start(listener, move |socket, peer| admit(socket, peer))?);
        }
        Ok(())
    }
}

pub(super) fn start(
    listeners: Vec<Socket>,
    max_connections: usize,
    giver: Option<(Socket, Arc<Giver>)>,
    workers: &ExecutorGroup,
    status: &Arc<Status>,
) -> io::Result<()> {
    let for_successors = giver.map(|(listener, giver)| {
        let admit = move |socket, _| {
            giver.welcome(socket);
            Admission::Taken
        };
        Door { listener, admit: Rc::new(admit), acceptor: None, is_for_clients: false }
    });
    let for_clients = listeners.into_iter().enumerate().map(|(index, listener)| {
        let (workers, status) = (workers.clone(), status.clone());
        let admit = move |socket, peer: SockAddr| {
            if status.open.load(Ordering::SeqCst) >= max_connections {
                return Admission::Later(socket);
            }
            let ticket = Ticket::connection(&status);
            assign(Accepted { socket, peer: peer.as_socket(), ticket }, index, &workers)
        };
        Door { listener, admit: Rc::new(admit), acceptor: None, is_for_clients: true }
    });
    let mut doors: Vec<_> = for_successors.into_iter().chain(for_clients).collect();
    doors.iter_mut().try_for_each(Door::open)?;
    DOORS.set(doors);
    Ok(())
}

/// Accepts what the kernel has queued, and closes the listeners.
pub(crate) fn finish() {
    resume();
    DOORS.take().into_iter().filter_map(|door| door.acceptor).for_each(|it| drop(it.finish()));
}

/// Closes this process's copies of the listeners, and leaves their queues to a successor.
pub(crate) fn abandon() {
    DOORS.take();
}

/// Leaves new clients in the kernel's queues. A second successor is still heard, and refused.
pub(crate) fn pause() {
    DOORS.with_borrow_mut(|doors| {
        doors.iter_mut().filter(|door| door.is_for_clients).for_each(|door| door.acceptor = None)
    });
}

pub(crate) fn resume() {
    DOORS.with_borrow_mut(|doors| {
        for error in doors.iter_mut().filter_map(|door| door.open().err()) {
            tracing::error!(%error, "cannot accept connections again");
        }
    });
}

pub(crate) fn duplicate() -> io::Result<Vec<Socket>> {
    DOORS.with_borrow(|doors| doors.iter().map(|door| door.listener.try_clone()).collect())
}

fn assign(accepted: Accepted, listener: usize, workers: &ExecutorGroup) -> Admission {
    let admit = move |accepted| Worker::current().admit(listener, accepted);
    match workers.next().execute_with(accepted, admit) {
        Err((Rejected::Full, accepted)) => Admission::Later(accepted.socket),
        // If the worker has stopped, dropping the socket closes it.
        Ok(()) | Err(_) => Admission::Taken,
    }
}
