//! Admin listeners.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::sync::mpsc;

use futures::executor::block_on;
use neap::{Context, Drain, Handler, Listener, Phase, Raw, Result};

use crate::support::*;

/// Echoes. It answers a drain as it was told to, and never closes.
struct Stays(Drain);

impl Handler for Stays {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        if self.0 == Drain::Notified {
            cx.write("bye\n")?;
        }
        Ok(self.0)
    }
}

fn admin(max_connections: usize) -> Listener {
    Listener::from(ANY_PORT).admin(max_connections)
}

#[test]
fn it_serves_until_the_last_client_has_gone_and_is_not_counted() {
    let server = builder(|| Stays(Drain::Notified)).max_connections(1).listen(admin(9), echo().0);
    let server = server.start().unwrap();
    let (address, handle) = (server.local_addrs()[1], server.handle());
    let mut client = Client::served_by(&server);
    let mut early = Client::connect(address);
    assert_eq!(early.ask("early"), "early");
    assert_eq!(handle.progress().open, 1);
    assert_eq!(handle.stats().iter().map(|it| it.opened).sum::<u64>(), 1);

    handle.drain();
    assert_eq!(client.line(), "bye");
    block_on(handle.reached(Phase::Force));
    assert_eq!(Client::connect(address).ask("late"), "late");
    assert_eq!(early.ask("still"), "still");

    drop(client);
    let totals = server.wait().totals;
    assert_eq!((totals.connections, totals.notified, totals.left, totals.forced), (1, 1, 1, 0));
    assert_eq!(early.rest(), b"bye\n");
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn a_busy_connection_does_not_hold_up_the_stop() {
    let server = builder(echo().0).listen(admin(9), || Stays(Drain::Busy)).start().unwrap();
    let mut busy = Client::connect(server.local_addrs()[1]);
    assert_eq!(busy.ask("hello"), "hello");
    let report = server.drain();
    assert!(report.is_clean() && report.totals.elapsed < TEST_TIMEOUT / 4, "{report}");
    assert_eq!(busy.rest(), b"");
}

#[test]
fn a_connection_that_is_left_open_ends_after_the_stop_hooks() {
    let ((started, has_started), (release, released)) = (log(), mpsc::channel());
    let server = builder(echo().0).listen(admin(9), || Stays(Drain::Notified));
    let server = server.on_stop("slow", move || {
        started.send(())?;
        Ok(released.recv()?)
    });
    let server = server.start().unwrap();
    let mut watcher = Client::connect(server.local_addrs()[1]);
    assert_eq!(watcher.ask("hello"), "hello");
    server.handle().drain();
    assert_eq!(watcher.line(), "bye");
    has_started.next();
    watcher.stream().set_nonblocking(true).unwrap();
    assert_eq!(watcher.stream().read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    watcher.stream().set_nonblocking(false).unwrap();
    release.send(()).unwrap();
    assert_eq!(watcher.rest(), b"");
}

#[test]
fn at_its_limit_it_stops_accepting_and_clients_are_still_served() {
    let server = builder(echo().0).listen(admin(1), echo().0).start().unwrap();
    let mut first = Client::connect(server.local_addrs()[1]);
    assert_eq!(first.ask("first"), "first");
    let mut second = Client::connect(server.local_addrs()[1]);
    second.send("second");
    // These pass through the same accepting loop and both workers.
    drop([(); 4].map(|()| Client::served_by(&server)));
    second.stream().set_nonblocking(true).unwrap();
    assert_eq!(second.stream().read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    second.stream().set_nonblocking(false).unwrap();
    drop(first);
    assert_eq!(second.line(), "second");
}
