//! The accepting loop, which hands each new connection to the next worker.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

use neap_executor::{ExecutorGroup, Rejected};
use neap_reactor::{Acceptor, Admission};
use socket2::Socket;

use crate::drain::{Status, Ticket};
use crate::worker::{Accepted, Worker};

thread_local! {
    static ACCEPTORS: RefCell<Vec<Acceptor>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn start(
    listeners: Vec<Socket>,
    workers: &ExecutorGroup,
    status: &Arc<Status>,
) -> io::Result<()> {
    let start = |(index, listener)| {
        let (workers, status) = (workers.clone(), status.clone());
        Acceptor::start(listener, move |socket, peer| {
            let ticket = Ticket::connection(&status);
            hand_over(Accepted { socket, peer: peer.as_socket(), ticket }, index, &workers)
        })
    };
    ACCEPTORS.set(listeners.into_iter().enumerate().map(start).collect::<io::Result<_>>()?);
    Ok(())
}

/// Accepts what the kernel has queued, and closes the listeners.
pub(crate) fn finish() {
    ACCEPTORS.take().into_iter().for_each(|acceptor| drop(acceptor.finish()));
}

fn hand_over(accepted: Accepted, listener: usize, workers: &ExecutorGroup) -> Admission {
    let admit = move |accepted| Worker::current().admit(listener, accepted);
    match workers.next().execute_with(accepted, admit) {
        Err((Rejected::Full, accepted)) => Admission::Later(accepted.socket),
        // If the worker has stopped, dropping the socket closes it.
        Ok(()) | Err(_) => Admission::Taken,
    }
}
