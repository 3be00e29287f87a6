//! No broadcast is lost in a hand-over, whichever loops the sender and the receivers are on.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use neap::codec::framing::Lines;
use neap::executor::{Executor, sleep};
use neap::{Context, Estate, Group, HandOver, Handle, Handler, Parcel, Result, Server};
use tempfile::TempDir;

use crate::support::*;

/// How long one loop is held up, to give another the chance to run too early.
const CHANCE: Duration = Duration::from_millis(150);

/// What one server's connections share.
#[derive(Default)]
struct Room {
    group: Group<&'static str>,
    relay: Mutex<Option<Handle<&'static str>>>,
    steps: Mutex<Vec<&'static str>>,
    changed: Condvar,
}

impl Room {
    fn note(&self, step: &'static str) {
        self.steps.lock().unwrap().push(step);
        self.changed.notify_all();
    }

    fn wait_for(&self, step: &'static str, patience: Duration) {
        let steps = self.steps.lock().unwrap();
        drop(self.changed.wait_timeout_while(steps, patience, |steps| !steps.contains(&step)));
    }

    fn talk(&self) -> Result {
        self.group.broadcast("hello")?;
        self.note("talked");
        Ok(())
    }
}

/// Its first line is its role, which says what it does in a hand-over.
struct Member {
    room: Arc<Room>,
    role: String,
}

impl Handler for Member {
    type Stage = Lines;
    type Event = &'static str;

    fn read(&mut self, cx: &mut Context<Self>, line: &str) -> Result {
        if line == "talk" {
            return self.room.talk();
        }
        self.role = line.into();
        self.room.group.join(cx.handle());
        match line {
            "buffered input" => cx.pause(),
            "relay" => *self.room.relay.lock().unwrap() = Some(cx.handle()),
            _ => {}
        }
        cx.write("joined")
    }

    fn event(&mut self, cx: &mut Context<Self>, event: &'static str) -> Result {
        match event {
            "talk" => self.room.talk(),
            "relay" => {
                self.room.wait_for("exported", CHANCE);
                Ok(cx.handle().send("talk")?)
            }
            _ => cx.write(event),
        }
    }

    fn timeout(&mut self, _: &mut Context<Self>) -> Result {
        self.room.talk()
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        self.room.note("exported");
        Some(self.role.clone().into())
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        let room = self.room.clone();
        match &*self.role {
            "slow" => room.wait_for("talked", CHANCE),
            "deadline" => cx.set_deadline(cx.now()),
            "event" => cx.handle().send("talk")?,
            "timer" => cx.detach(async move {
                sleep(millis(1)).await;
                room.talk().unwrap();
            }),
            "imported" => room.talk()?,
            "panic" => panic!("as the test asked"),
            _ => {}
        }
        self.room.group.join(cx.handle());
        self.room.note("imported");
        Ok(())
    }
}

/// Runs once the old server has stopped reading.
struct InPause<F>(F);

impl<F: FnMut() + Send + 'static> Estate for InPause<F> {
    fn pause(&mut self) -> Result<Parcel> {
        (self.0)();
        Ok(Parcel::default())
    }
}

fn start(home: &Path, room: &Arc<Room>, in_pause: impl FnMut() + Send + 'static) -> Server {
    let room = room.clone();
    let member = move |role| (Lines::new(100), Member { room: room.clone(), role });
    let fresh = member.clone();
    let hand_over = HandOver::new(home.join("socket"), move |role| {
        if role == b"stop the loop" {
            drop(Executor::current().unwrap().shutdown_gracefully(Duration::ZERO, TEST_TIMEOUT));
        }
        Ok(member(str::from_utf8(role)?.into()))
    });
    let builder = builder(move || fresh(String::new()));
    builder.hand_over(hand_over.estate(InPause(in_pause))).start().unwrap()
}

/// Clients go to the two loops in turn, and those of one loop stay together in the successor.
fn join<const N: usize>(server: &Server, roles: [&str; N]) -> [Client; N] {
    roles.map(|role| {
        let mut client = Client::connect(server.local_addr());
        assert_eq!(client.ask(role), "joined");
        client
    })
}

/// The talker is imported first on its loop. One listener follows it there, and a slow one is on
/// the other loop. Returns the successor's steps.
fn listeners_hear(role: &str) -> Vec<&'static str> {
    let (home, room, (to_pause, talkers)) = (TempDir::new().unwrap(), Arc::default(), log());
    let old = start(home.path(), &Arc::default(), move || {
        talkers.so_far().iter_mut().for_each(|talker| Client::send(talker, "talk"));
    });
    let [talker, slow, neighbour] = join(&old, [role, "slow", "listen"]);
    let copy = Client(std::io::BufReader::new(talker.stream().try_clone().unwrap()));
    if role == "input" {
        to_pause.send(copy).unwrap();
    }
    let _new = start(home.path(), &room, || ());
    old.wait();

    room.wait_for("talked", TEST_TIMEOUT);
    room.group.broadcast("end").unwrap();
    for mut client in [slow, neighbour, talker] {
        assert_eq!(client.line(), "hello");
        assert_eq!(client.line(), "end");
    }
    room.steps.lock().unwrap().clone()
}

const IN_ORDER: [&str; 4] = ["imported", "imported", "imported", "talked"];

#[test]
fn no_socket_is_read_until_all_loops_have_imported() {
    assert_eq!(listeners_hear("input"), IN_ORDER);
}

#[test]
fn no_buffered_input_is_decoded_until_all_loops_have_imported() {
    assert_eq!(listeners_hear("buffered input\ntalk"), IN_ORDER);
}

#[test]
fn no_deadline_passes_until_all_loops_have_imported() {
    assert_eq!(listeners_hear("deadline"), IN_ORDER);
}

#[test]
fn no_timer_runs_until_all_loops_have_imported() {
    assert_eq!(listeners_hear("timer"), IN_ORDER);
}

#[test]
fn no_event_is_delivered_until_all_loops_have_imported() {
    assert_eq!(listeners_hear("event"), IN_ORDER);
}

#[test]
fn a_broadcast_in_imported_reaches_those_that_are_imported_later() {
    assert_eq!(listeners_hear("imported")[0], "talked");
}

#[test]
fn no_client_is_accepted_until_all_loops_have_imported() {
    let (home, room, (connected, newcomer)) = (TempDir::new().unwrap(), Arc::default(), log());
    let (to_pause, address) = log();
    let old = start(home.path(), &Arc::default(), move || {
        let mut client = Client::connect(address.next());
        client.send("talk");
        connected.send(client).unwrap();
    });
    to_pause.send(old.local_addr()).unwrap();
    let listeners = join(&old, ["listen", "slow"]);
    let _new = start(home.path(), &room, || ());
    assert_eq!(listeners.map(|mut client| client.line()), ["hello"; 2]);
    assert_eq!(room.steps.lock().unwrap()[..2], ["imported"; 2]);
    drop(newcomer);
}

#[test]
fn a_panic_in_imported_or_a_loop_that_has_stopped_does_not_hold_up_the_other_loop() {
    for fault in ["panic", "stop the loop"] {
        let home = TempDir::new().unwrap();
        let old = start(home.path(), &Arc::default(), || ());
        let [lost, mut served] = join(&old, [fault, "listen"]);
        let _new = start(home.path(), &Arc::default(), || ());
        old.wait();
        assert_eq!(served.ask("talk"), "hello");
        assert_eq!(lost.rest(), b"");
    }
}

#[test]
fn the_old_server_delivers_what_its_last_events_broadcast() {
    let (home, old_room, room) = (TempDir::new().unwrap(), Arc::<Room>::default(), Arc::default());
    let old = start(home.path(), &old_room.clone(), move || {
        old_room.relay.lock().unwrap().take().unwrap().send("relay").unwrap();
    });
    let clients = join(&old, ["relay", "listen"]);
    let _new = start(home.path(), &room, || ());
    room.group.broadcast("end").unwrap();
    for mut client in clients.into_iter().rev() {
        assert_eq!(client.line(), "hello");
        assert_eq!(client.line(), "end");
    }
}

#[test]
fn the_example_loses_no_line_in_ten_upgrades() {
    let home = TempDir::new().unwrap();
    let socket = home.path().join("socket");
    let start = || Example::spawn(Example::command("upgrade").arg(ANY_PORT).arg(&socket));
    let mut server = start();
    let [mut talker, listeners @ ..] = ["talker", "a", "b", "c", "d"].map(|name| {
        let mut member = Client::connect(server.address);
        assert_eq!([member.line(), member.ask(name)], ["* what is your name?", "* welcome"]);
        member
    });
    let is_over = Arc::new(AtomicBool::new(false));
    let talking = thread::spawn({
        let is_over = is_over.clone();
        move || {
            let numbers = (0..).take_while(|_| !is_over.load(SeqCst));
            let count = numbers.map(|number: u32| talker.ask(&number.to_string())).count();
            talker.ask("end");
            count
        }
    });
    let listening = listeners.map(|mut listener| {
        thread::spawn(move || {
            let next = || listener.line().rsplit(' ').next().unwrap().parse::<usize>().ok();
            std::iter::from_fn(next).collect::<Vec<_>>()
        })
    });
    for _ in 0..10 {
        let old = std::mem::replace(&mut server, start());
        assert!(old.finish().starts_with("handed over 5 connections"));
    }
    is_over.store(true, SeqCst);
    let (said, heard) = (talking.join().unwrap(), listening.map(|it| it.join().unwrap()));
    assert_eq!(heard.each_ref().map(|lines| said - lines.len()), [0; 4], "lines were missed");
    assert!(heard.iter().all(|lines| lines.iter().copied().eq(0..said)));
}
