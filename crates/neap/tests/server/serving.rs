use std::collections::HashSet;
use std::io::Write;
use std::net::{Shutdown, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::executor::block_on;
use neap::{
    Context, Group, Handle, Handler, Limits, Listener, Phase, Raw, Result, SendError, Server,
    StartError,
};

use crate::support::*;

/// Echoes no faster than the peer reads.
struct Throttled;

impl Handler for Throttled {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }

    fn writability(&mut self, cx: &mut Context<Self>) -> Result {
        if cx.is_writable() {
            cx.resume()
        } else {
            cx.pause()
        }
        Ok(())
    }
}

#[test]
fn more_than_the_cap_is_echoed_intact_under_back_pressure() {
    let listener = Listener::from(ANY_PORT).limits(Limits::default().max_queued(512 * 1024));
    let server = Server::builder().listen(listener, || Throttled).start().unwrap();
    let (client, data) = (Client::connect(server.local_addr()), pattern(24 << 20));
    let mut stream = client.stream().try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            stream.write_all(&data).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
        });
        assert!(client.rest() == data);
    });
}

#[test]
fn data_that_arrives_with_the_peers_eof_is_answered() {
    let (echo, closes) = echo();
    let server = builder(echo).start().unwrap();
    for _ in 0..50 {
        let mut client = Client::connect(server.local_addr());
        client.send("last words");
        client.stream().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.rest(), b"last words\n");
        assert_eq!(closes.next(), "peer");
    }
}

#[test]
fn a_peer_that_never_reads_is_cut_off_at_the_cap() {
    let (echo, closes) = echo();
    let server = builder(echo).limits(Limits::default().max_queued(256 * 1024)).start().unwrap();
    let client = Client::connect(server.local_addr());
    socket2::SockRef::from(client.stream()).set_recv_buffer_size(65_536).unwrap();
    let cut_off = (0..1024).any(|_| client.stream().write_all(&[0; 65_536]).is_err());
    assert!(cut_off);
    assert_eq!(closes.next(), "overflow");
}

#[test]
fn a_panic_in_a_handler_closes_that_connection_alone() {
    let (echo, closes) = echo();
    let server = builder(echo).threads(1).start().unwrap();
    let (mut bystander, mut culprit) = (Client::served_by(&server), Client::served_by(&server));
    assert_eq!(culprit.ask("panic"), "");
    assert_eq!(closes.next(), "panicked");
    assert_eq!(bystander.ask("still there"), "still there");
    Client::served_by(&server);
}

#[test]
fn a_panic_in_the_factory_loses_that_connection_alone() {
    let ((echo, _), first) = (echo(), AtomicBool::new(true));
    let factory = move || {
        assert!(!first.swap(false, Ordering::Relaxed), "as the test asked");
        echo()
    };
    let server = builder(factory).threads(1).start().unwrap();
    assert_eq!(Client::connect(server.local_addr()).rest(), b"");
    drop(Client::served_by(&server));
    assert_eq!(server.drain().totals.forced, 0);
}

#[test]
fn a_port_in_use_is_one_line_that_names_it() {
    let taken = TcpListener::bind(ANY_PORT).unwrap();
    let address = taken.local_addr().unwrap();
    let error = Server::builder().listen(address, || Throttled).start().unwrap_err();
    assert!(matches!(error, StartError::Listen { .. }));
    let expected = format!("cannot listen on {address}: Address already in use (os error 98)");
    assert_eq!(error.to_string(), expected);
}

#[test]
fn bad_settings_are_named() {
    let start = |builder: neap::ServerBuilder| builder.start().unwrap_err().to_string();
    assert!(start(builder(|| Throttled).threads(0)).contains("threads must be at least 1"));
    assert!(start(Server::builder()).contains("at least one listener"));
    assert!(start(Server::builder().listen("8000", || Throttled)).contains("listen on 8000"));
}

type Joined = (Handle<Bytes>, thread::ThreadId);

/// Joins a room, tells the test where it lives, and writes the events that it gets.
struct Member {
    room: Group<Bytes>,
    joined: Sender<Joined>,
}

impl Handler for Member {
    type Stage = Raw;
    type Event = Bytes;

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        self.room.join(cx.handle());
        Ok(self.joined.send((cx.handle(), thread::current().id()))?)
    }

    fn read(&mut self, _: &mut Context<Self>, bytes: &[u8]) -> Result {
        Ok(self.room.broadcast(Bytes::copy_from_slice(bytes))?)
    }

    fn event(&mut self, cx: &mut Context<Self>, bytes: Bytes) -> Result {
        cx.write(&bytes)
    }
}

fn room() -> (Server, Group<Bytes>, Log<Joined>) {
    let (room, (joined, joins)) = (Group::new(), log());
    let shared = room.clone();
    let member = move || Member { room: shared.clone(), joined: joined.clone() };
    (builder(member).start().unwrap(), room, joins)
}

#[test]
fn broadcasts_reach_the_members_on_every_loop_in_order() {
    let (server, room, joins) = room();
    let mut clients: Vec<_> = (0..6).map(|_| Client::connect(server.local_addr())).collect();
    let loops: HashSet<_> = clients.iter().map(|_| joins.next().1).collect();
    assert_eq!(loops.len(), 2);

    (0..1000).for_each(|n| room.broadcast(format!("{n}\n").into()).unwrap());
    clients[0].send("from a member");
    for client in &mut clients {
        (0..1000).for_each(|n| assert_eq!(client.line(), n.to_string()));
        assert_eq!(client.line(), "from a member");
    }
}

#[test]
fn a_handle_reaches_its_connection_until_that_ends() {
    let (server, room, joins) = room();
    let client = Client::connect(server.local_addr());
    let (handle, _) = joins.next();
    handle.send("one ".into()).unwrap();
    handle.send("two".into()).unwrap();
    handle.close();
    assert_eq!(client.rest(), b"one two");

    block_on(handle.closed());
    assert_eq!(handle.send("late".into()), Err(SendError::Closed("late".into())));
    assert!(room.is_empty());
}

#[test]
fn broadcasts_sent_before_a_drain_arrive_before_its_close() {
    let (server, room, joins) = room();
    let clients: Vec<_> = (0..2).map(|_| Client::connect(server.local_addr())).collect();
    let members: Vec<_> = clients.iter().map(|_| joins.next().0).collect();

    // The loops are held until the drain reaches them, with many turns' worth of mail waiting.
    for worker in server.workers() {
        let notifying = server.handle().reached(Phase::Notify);
        worker.execute(|| block_on(notifying)).unwrap();
    }
    for _ in 0..4000 {
        room.broadcast("x".into()).unwrap();
        members.iter().for_each(|member| member.send("y".into()).unwrap());
    }
    server.handle().drain();
    clients.into_iter().for_each(|client| assert!(client.rest() == b"xy".repeat(4000)));
}

/// Has its deadline armed far off, then near, and then pushes it back from a future.
struct Alarm(Instant);

impl Alarm {
    fn set(&mut self, cx: &mut Context<Self>, delay: Duration) -> Result {
        self.0 = cx.now() + delay;
        cx.set_deadline(self.0);
        Ok(())
    }
}

impl Handler for Alarm {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        self.set(cx, 10 * TEST_TIMEOUT)
    }

    fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
        cx.spawn(async {});
        self.set(cx, millis(20))
    }

    fn event(&mut self, cx: &mut Context<Self>, (): ()) -> Result {
        self.set(cx, millis(60))
    }

    fn timeout(&mut self, cx: &mut Context<Self>) -> Result {
        cx.write(if Instant::now() >= self.0 { "ring\n" } else { "early\n" })
    }
}

#[test]
fn a_deadline_can_move_both_ways_and_is_never_early() {
    let server = builder(|| Alarm(Instant::now())).threads(1).start().unwrap();
    let mut clients: Vec<_> = (0..300).map(|_| Client::connect(server.local_addr())).collect();
    clients.iter_mut().for_each(|client| client.send("set"));
    clients.iter_mut().for_each(|client| assert_eq!(client.line(), "ring"));
}

#[test]
fn at_max_connections_a_client_waits_until_another_is_closed_by_its_handle() {
    let (opened, handles) = std::sync::mpsc::channel();
    let pipeline = move || {
        let opened = opened.clone();
        (Throttled, move |handle| opened.send(handle).unwrap())
    };
    let builder = Server::builder().threads(1).max_connections(1);
    let server = builder.listen_with_handle(ANY_PORT, pipeline).start().unwrap();
    let [mut first, _second] =
        [(); 2].map(|()| std::net::TcpStream::connect(server.local_addr()).unwrap());
    let handle: Handle<()> = handles.recv().unwrap();
    for _ in 0..100 {
        first.write_all(b"x").unwrap();
        std::io::Read::read_exact(&mut first, &mut [0]).unwrap();
    }
    assert!(handles.try_recv().is_err(), "the second was served beside the first");
    handle.abort();
    assert!(handles.recv().unwrap() != handle);
}

#[test]
fn a_panic_in_prefetch_costs_nobody_their_events() {
    struct Member(Group<()>, Sender<()>);

    impl Handler for Member {
        type Stage = Raw;
        type Event = ();

        fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
            self.0.join(cx.handle());
            cx.write(bytes)
        }

        fn event(&mut self, cx: &mut Context<Self>, (): ()) -> Result {
            cx.write("event\n")
        }

        fn prefetch(&self) {
            self.1.send(()).unwrap();
            panic!("a fault in the handler");
        }
    }

    let (group, (sender, prefetches)) = (Group::new(), log());
    let members = group.clone();
    let member = move || Member(members.clone(), sender.clone());
    let server = builder(member).threads(1).start().unwrap();
    let mut clients = [(); 3].map(|()| Client::served_by(&server));
    for _ in 0..2 {
        group.broadcast(()).unwrap();
        clients.iter_mut().for_each(|client| assert_eq!(client.line(), "event"));
    }
    prefetches.next();
}
