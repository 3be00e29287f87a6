//! What both test programs use.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use neap_executor::{Executor, on_shutdown};
use neap_reactor::{Acceptor, Admission, Reactor, Registered, Stats, Watcher, bind};
use slab::Slab;
use socket2::Socket;

/// How long a test waits for something that must happen.
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[track_caller]
pub(crate) fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TEST_TIMEOUT, "it never happened");
        thread::sleep(ms(1));
    }
}

pub(crate) fn reactor() -> Executor {
    Reactor::builder().build().unwrap()
}

pub(crate) fn stats(executor: &Executor) -> Stats {
    Reactor::of(executor).unwrap().stats()
}

/// Runs `task` on the loop. A lost wake-up fails the test instead of hanging it.
#[track_caller]
pub(crate) fn on<T: Send + 'static>(
    executor: &Executor,
    task: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (sender, receiver) = std::sync::mpsc::channel();
    executor.execute(move || _ = sender.send(task())).unwrap();
    receiver.recv_timeout(TEST_TIMEOUT).unwrap()
}

pub(crate) fn listen() -> (Socket, SocketAddr) {
    let listener = bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = listener.local_addr().unwrap().as_socket().unwrap();
    (listener, address)
}

pub(crate) fn connect(address: SocketAddr) -> TcpStream {
    let client = TcpStream::connect(address).unwrap();
    client.set_nodelay(true).unwrap();
    client.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    client
}

#[track_caller]
pub(crate) fn expect_echo(mut client: &TcpStream) {
    let mut reply = [0; 4];
    client.write_all(b"ping").unwrap();
    client.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"ping");
}

/// Starts an echo server that lives as long as the loop.
pub(crate) fn serve_echo(executor: &Executor) -> SocketAddr {
    let (listener, address) = listen();
    on(executor, || {
        let echo = Rc::new(Echo::default());
        let acceptor = Acceptor::start(listener, move |socket, _| {
            socket.set_tcp_nodelay(true).unwrap();
            let key = echo.0.borrow().vacant_key() as u32;
            echo.0.borrow_mut().insert(Registered::new(socket, echo.clone(), key).unwrap());
            Admission::Taken
        });
        on_shutdown(|| drop(acceptor.unwrap()));
    });
    address
}

/// Reads little in each turn, so that a rebuild finds sources waiting in the ready list. Clients
/// keep less in flight than a socket's buffer holds.
#[derive(Default)]
struct Echo(RefCell<Slab<Registered<Socket>>>);

impl Watcher for Echo {
    fn ready(self: Rc<Self>, key: u32) {
        let mut buffer = [0; 256];
        let mut sockets = self.0.borrow_mut();
        let socket = &sockets[key as usize];
        match socket.read_stream(buffer.len(), |mut socket| socket.read(&mut buffer)) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => drop(sockets.remove(key as usize)),
            Ok(count) => {
                _ = socket.get_ref().write_all(&buffer[..count]);
                if socket.is_readable() {
                    socket.requeue();
                }
            }
        }
    }

    fn close(self: Rc<Self>, key: u32) {
        self.0.borrow_mut().remove(key as usize);
    }
}
