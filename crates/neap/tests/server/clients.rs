//! Outgoing connections.

use std::cell::Cell;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::thread::{self, ThreadId};

use futures::FutureExt;
use futures::executor::block_on;
use neap::{
    Address, Backoff, CloseReason, ConnectError, Connector, Context, Handler, Input, Limits,
    Payload, Raw, Result, Stage, Wire, unblock,
};
use socket2::{Domain, Socket, Type};

use crate::support::*;

/// Says hello, and passes on the answer.
struct Greeter(Sender<String>);

impl Handler for Greeter {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        cx.write("hello")
    }

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.close();
        Ok(self.0.send(String::from_utf8(bytes.to_vec())?)?)
    }
}

pub(crate) fn greet(connector: Connector, address: impl Into<Address>) -> Result<String> {
    let ((sender, answers), address) = (log(), address.into());
    neap::run(async move || {
        connector.connect(address, Greeter(sender)).await?.closed().await;
        Ok(())
    })?;
    Ok(answers.next())
}

/// A port that refuses connections for as long as the socket lives.
fn refusing() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&ANY_PORT.parse::<SocketAddr>().unwrap().into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// A port that answers nothing, because its queue is full.
fn silent() -> (impl Sized, SocketAddr) {
    let (socket, address) = refusing();
    socket.listen(0).unwrap();
    ((socket, Client::connect(address)), address)
}

fn cause(error: neap::Error) -> ErrorKind {
    match *error.downcast().unwrap() {
        ConnectError::Unreachable { cause, .. } => cause.kind(),
        other => panic!("{other}"),
    }
}

#[test]
fn a_name_is_looked_up_and_connected_to() {
    let server = builder(echo().0).start().unwrap();
    let name = format!("localhost:{}", server.local_addr().port());
    assert_eq!(greet(Connector::new(), name).unwrap(), "hello");
}

#[test]
fn each_address_is_tried_in_turn_past_a_refusing_and_a_silent_one() {
    let server = builder(echo().0).start().unwrap();
    let ((_a, refusing), (_b, silent)) = (refusing(), silent());
    let mut addresses = vec![refusing, silent];
    // Spares make the silent one's share short, and the whole still patient.
    addresses.extend([server.local_addr(); 100]);
    assert_eq!(greet(Connector::new().timeout(TEST_TIMEOUT), addresses).unwrap(), "hello");
}

#[test]
fn a_unix_listener_with_a_full_queue_is_waited_for() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let listener = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
    listener.bind(&socket2::SockAddr::unix(&path).unwrap()).unwrap();
    listener.listen(0).unwrap();
    let _queued = std::os::unix::net::UnixStream::connect(&path).unwrap();
    let hasty = Connector::new().timeout(millis(30));
    assert_eq!(cause(greet(hasty, path).unwrap_err()), ErrorKind::TimedOut);
}

#[test]
fn a_failure_names_the_address_and_its_cause() {
    let ((_a, refusing), (_b, silent)) = (refusing(), silent());
    let refused = greet(Connector::new(), refusing).unwrap_err();
    assert!(refused.to_string().starts_with(&format!("cannot connect to {refusing}: ")));
    assert_eq!(cause(refused), ErrorKind::ConnectionRefused);
    let hasty = Connector::new().timeout(millis(30));
    assert_eq!(cause(greet(hasty, silent).unwrap_err()), ErrorKind::TimedOut);
    assert_eq!(cause(greet(Connector::new(), "no port").unwrap_err()), ErrorKind::InvalidInput);
}

#[test]
fn connecting_off_a_loop_is_an_error() {
    let (_socket, address) = refusing();
    let outcome = block_on(Connector::new().connect(address, Greeter(log().0)));
    assert!(matches!(outcome, Err(ConnectError::NoLoop)));
}

/// Ready once the peer has sent `y`.
struct Password(bool);

impl Stage for Password {
    type In<'a> = neap::Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn decode<'a>(&mut self, input: &mut Input<'a>, _: &mut Wire) -> Result<Option<Self::In<'a>>> {
        match input.take(1) {
            Some(byte) if self.0 => return Ok(Some(byte.into())),
            Some([b'y']) => self.0 = true,
            Some(_) => return Err("wrong password".into()),
            None => {}
        }
        Ok(None)
    }

    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        wire.write(bytes);
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.0
    }
}

/// Connects to a peer that sends `greeting`. Gives the outcome, and all that the peer got.
fn handshake(connector: Connector, greeting: &'static str) -> (Result, String) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    let peer = thread::spawn(move || {
        let (mut stream, mut received) = (listener.accept().unwrap().0, String::new());
        stream.write_all(greeting.as_bytes()).unwrap();
        stream.read_to_string(&mut received).unwrap();
        received
    });
    let pipeline = (Password(false), Raw, Greeter(log().0));
    let outcome =
        neap::run(async move || Ok(connector.connect(address, pipeline).await.map(drop)?));
    (outcome, peer.join().unwrap())
}

#[test]
fn connect_waits_for_the_handshake_and_run_for_the_last_words() {
    let (outcome, received) = handshake(Connector::new(), "y");
    assert!(outcome.is_ok());
    assert_eq!(received, "hello");
}

#[test]
fn a_failed_handshake_gives_its_reason() {
    // The peer stays open, and the linger time is beyond the timeout.
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    let peer = thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        stream.write_all(b"n").unwrap();
        stream
    });
    let connector = Connector::new().limits(Limits::default().linger(TEST_TIMEOUT));
    let pipeline = (Password(false), Raw, Greeter(log().0));
    let error =
        neap::run(async move || Ok(connector.connect(address, pipeline).await?)).unwrap_err();
    drop(peer.join());
    assert!(error.to_string().ends_with("failed: error: wrong password"), "{error}");
}

#[test]
fn the_timeout_covers_the_handshake_and_closes_the_connection() {
    let (outcome, received) = handshake(Connector::new().timeout(millis(300)), "");
    assert_eq!((cause(outcome.unwrap_err()), &*received), (ErrorKind::TimedOut, ""));
}

struct Flood;

impl Handler for Flood {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        cx.write(vec![0; 12 << 20])
    }

    fn read(&mut self, _: &mut Context<Self>, _: &[u8]) -> Result {
        Ok(())
    }
}

#[test]
fn run_fails_if_it_has_to_drop_output() {
    let deaf = TcpListener::bind(ANY_PORT).unwrap();
    let address = deaf.local_addr().unwrap();
    let outcome = neap::run(async move || Ok(Connector::new().connect(address, Flood).await?));
    assert!(outcome.unwrap_err().to_string().contains("bytes were still unsent"));
}

/// Keeps a link to an upstream for as long as the loop runs.
struct Subscriber(SocketAddr, Sender<(&'static str, &'static str, ThreadId)>);

impl Handler for Subscriber {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
        let sender = self.1.clone();
        let pipeline = move |_| Some(Witness("outgoing", sender.clone()));
        cx.detach(Connector::new().stay_connected(self.0, pipeline).map(drop));
        cx.close();
        Ok(())
    }
}

#[test]
fn outgoing_connections_are_drained_even_if_a_handlers_future_waits_for_them() {
    let upstream = TcpListener::bind(ANY_PORT).unwrap();
    let ((sender, closes), address) = (log(), upstream.local_addr().unwrap());
    let subscriber = move || Subscriber(address, sender.clone());
    let server = builder(subscriber).drain(patient().settle(millis(4_000))).start().unwrap();
    assert_eq!(Client::connect(server.local_addr()).ask("subscribe"), "");
    let mut stream = upstream.accept().unwrap().0;

    server.handle().drain();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    drop(stream);
    assert_eq!(closes.next().1, "drained");
    assert!(server.wait().is_clean());
}

#[test]
fn stay_connected_outlasts_refusals_and_closes() {
    let ((socket, address), (sender, answers)) = (refusing(), log());
    let attempts = neap::run(async move || {
        let (refusals, mut attempts) = (Rc::new(Cell::new(0)), 0);
        let (mut socket, mut _server) = (Some(socket), None);
        let connector = Connector::new().backoff(Backoff::new(millis(1), millis(4)));
        let pipeline = |failure: Option<ConnectError>| {
            refusals.update(|count| count + usize::from(failure.is_some()));
            if let Some(socket) = socket.take_if(|_| refusals.get() == 3) {
                socket.listen(8).unwrap();
                let builder = neap::Server::builder().listen(TcpListener::from(socket), echo().0);
                _server = Some(builder.start().unwrap());
            }
            attempts += 1;
            (attempts <= 5).then(|| Greeter(sender.clone()))
        };
        connector.stay_connected(address, pipeline).await?;
        Ok((refusals.get(), attempts))
    });
    assert_eq!(attempts.unwrap(), (3, 6));
    assert_eq!(answers.so_far(), ["hello", "hello"]);
}

/// Tells the test on which thread it closed, and why.
struct Witness(&'static str, Sender<(&'static str, &'static str, ThreadId)>);

impl Handler for Witness {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }

    fn closed(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        _ = self.1.send((self.0, reason.label(), thread::current().id()));
    }
}

#[test]
fn a_servers_outgoing_connections_share_its_loop_and_are_drained_last() {
    let upstream = TcpListener::bind(ANY_PORT).unwrap();
    let ((sender, closes), address) = (log(), upstream.local_addr().unwrap());
    let accepted = sender.clone();
    let server = builder(move || Witness("accepted", accepted.clone())).threads(1).start().unwrap();
    let client = Client::served_by(&server);
    let pipeline = move |_| Some(Witness("outgoing", sender.clone()));
    let link =
        server.workers().next().spawn(move || Connector::new().stay_connected(address, pipeline));
    let mut stream = upstream.accept().unwrap().0;
    let mut echoed = |byte| {
        let mut answer = [0];
        stream.write_all(&[byte]).unwrap();
        (stream.read(&mut answer).unwrap() == 1).then_some(answer[0])
    };

    server.handle().drain();
    assert_eq!(client.stream().read(&mut [0]).unwrap(), 0);
    assert_eq!(echoed(7), Some(7));
    drop(client);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    drop(stream);

    let report = server.wait();
    assert!(report.is_clean() && report.totals.connections == 1, "{report}");
    let (first, second) = (closes.next(), closes.next());
    assert_eq!((first.0, second.0, second.1), ("accepted", "outgoing", "drained"));
    assert_eq!(first.2, second.2);
    assert!(link.wait().unwrap().is_ok());
}

/// Answers a line from the blocking pool, which waits for the test's word if the line says so.
struct Blocker(std::sync::Arc<std::sync::Barrier>);

impl Handler for Blocker {
    type Stage = Raw;
    type Event = Vec<u8>;

    fn read(&mut self, cx: &mut Context<Self>, line: &[u8]) -> Result {
        let (barrier, line) = (self.0.clone(), line.to_vec());
        cx.wait(unblock(move || {
            if line == b"block\n" {
                barrier.wait();
                barrier.wait();
            }
            line
        }));
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, line: Vec<u8>) -> Result {
        cx.write(line)
    }
}

#[test]
fn a_blocking_call_holds_up_its_own_connection_alone_and_keeps_the_order() {
    let barrier = std::sync::Arc::new(std::sync::Barrier::new(2));
    let shared = barrier.clone();
    let server = builder(move || Blocker(shared.clone())).threads(1).start().unwrap();
    let mut blocked = Client::connect(server.local_addr());
    blocked.send("block");
    barrier.wait();
    blocked.send("next");
    Client::served_by(&server);
    barrier.wait();
    assert_eq!([blocked.line(), blocked.line()], ["block", "next"]);
}
