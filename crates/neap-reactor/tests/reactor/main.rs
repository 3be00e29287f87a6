//! The reactor on real sockets and a real selector.

#[path = "../support/mod.rs"]
mod support;

// The back-off takes minutes on a real clock, so its source is tested here on a fake one.
#[path = "../../src/health.rs"]
mod health;

mod accepting;
mod backoff;
mod example;
mod readiness;
mod rebuilding;

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::mpsc::Receiver;

use neap_reactor::{Registered, Watcher};
use socket2::Socket;

#[track_caller]
fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(support::TEST_TIMEOUT).unwrap()
}

/// A non-blocking socket for the loop, and its blocking peer.
fn pair() -> (Socket, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    theirs.set_read_timeout(Some(support::TEST_TIMEOUT)).unwrap();
    (ours.into(), theirs)
}

type OnReady = dyn Fn(&Rc<Table>, u32);

/// A connection table whose `ready` is a closure.
struct Table {
    sockets: RefCell<HashMap<u32, Rc<Registered<Socket>>>>,
    on_ready: Box<OnReady>,
}

impl Table {
    fn new(on_ready: impl Fn(&Rc<Self>, u32) + 'static) -> Rc<Self> {
        Rc::new(Self { sockets: RefCell::default(), on_ready: Box::new(on_ready) })
    }

    fn add(self: &Rc<Self>, key: u32, socket: Socket) {
        let socket = Registered::new(socket, self.clone(), key).unwrap();
        self.sockets.borrow_mut().insert(key, Rc::new(socket));
    }

    fn get(&self, key: u32) -> Rc<Registered<Socket>> {
        self.sockets.borrow()[&key].clone()
    }

    fn remove(&self, key: u32) -> Option<Registered<Socket>> {
        self.sockets.borrow_mut().remove(&key).and_then(Rc::into_inner)
    }
}

impl Watcher for Table {
    fn ready(self: Rc<Self>, key: u32) {
        (self.on_ready)(&self, key);
    }

    fn close(self: Rc<Self>, key: u32) {
        self.remove(key);
    }
}
