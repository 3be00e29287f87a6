//! From an address to a connected socket, without blocking the loop.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use neap_executor::{sleep, timeout};
use neap_reactor::{Registered, Watcher};
use socket2::{SockAddr, Socket, Type};

use crate::{Address, SocketOptions, unblock};

const QUEUE_PAUSE: Duration = Duration::from_millis(5);

/// Tries each of the addresses in turn. If all fail, the error is that of the last.
pub(super) async fn dial(
    address: &Address,
    options: &SocketOptions,
    limit: Duration,
) -> io::Result<(Socket, Option<SocketAddr>)> {
    let began = Instant::now();
    let candidates = if address.needs_lookup() {
        let address = address.clone();
        unblock(move || address.resolve()).await?
    } else {
        address.resolve()?
    };
    let mut failure = io::Error::new(ErrorKind::NotFound, "it has no address");
    for (left, candidate) in (1..=candidates.len()).rev().zip(&candidates) {
        // An address that drops packets must leave time for the others.
        let share = limit.saturating_sub(began.elapsed()) / left as u32;
        match timeout(share, attempt(candidate, options)).await {
            Ok(Ok(socket)) => return Ok((socket, candidate.as_socket())),
            Ok(Err(error)) => failure = error,
            Err(_) => failure = ErrorKind::TimedOut.into(),
        }
    }
    Err(failure)
}

async fn attempt(address: &SockAddr, options: &SocketOptions) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    options.apply(&socket, address.domain())?;
    while let Err(error) = socket.connect(address) {
        match error.raw_os_error() {
            Some(libc::EINPROGRESS) => break,
            // A Unix listener's queue is full, and no event will tell of room.
            Some(libc::EAGAIN) if address.is_unix() => sleep(QUEUE_PAUSE).await,
            _ => return Err(error),
        }
    }
    let (sender, ended) = oneshot::channel();
    let socket = Registered::new(socket, Rc::new(Attempt(Cell::new(Some(sender)))), 0)?;
    ended.await.map_err(|_| io::Error::other("the loop is stopping"))?;
    let socket = socket.into_inner();
    socket.take_error()?.map_or(Ok(socket), Err)
}

/// A connecting socket's first event is the end of the attempt.
struct Attempt(Cell<Option<oneshot::Sender<()>>>);

impl Watcher for Attempt {
    fn ready(self: Rc<Self>, _: u32) {
        if let Some(sender) = self.0.take() {
            _ = sender.send(());
        }
    }

    fn close(self: Rc<Self>, _: u32) {
        self.0.take();
    }
}
