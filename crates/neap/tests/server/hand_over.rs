//! One server takes over from another.

use std::io::{BufRead, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use futures::channel::oneshot;
use neap::codec::framing::Lines;
use neap::{
    Context, Estate, HandOver, HandOverError, Handler, Parcel, Predecessor, Result, Server,
};
use tempfile::TempDir;

use crate::support::*;

/// Ends the future of the line `block`, which only one test sends.
static BLOCKED: Mutex<Option<oneshot::Sender<()>>> = Mutex::new(None);

/// Answers each line with its server's name, and with how many lines it has had.
struct Counter {
    server: &'static str,
    lines: u8,
    can_move: bool,
}

impl Handler for Counter {
    type Stage = Lines;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, line: &str) -> Result {
        self.lines = self.lines.wrapping_add(1);
        self.can_move &= line != "stay";
        match line {
            "work" => cx.spawn(neap::executor::sleep(millis(1500))),
            "slow" => cx.wait(neap::executor::sleep(millis(1500))),
            "hang" => cx.spawn(std::future::pending()),
            "block" => {
                let (release, released) = oneshot::channel();
                *BLOCKED.lock().unwrap() = Some(release);
                cx.spawn(async { _ = released.await });
            }
            _ => {}
        }
        cx.write(format!("{} {} {line}", self.server, self.lines))
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        self.can_move.then(|| vec![self.lines])
    }
}

fn counter(server: &'static str, lines: u8) -> (Lines, Counter) {
    (Lines::new(100), Counter { server, lines, can_move: true })
}

struct SocketDir(TempDir);

impl SocketDir {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn socket(&self) -> PathBuf {
        self.0.path().join("socket")
    }

    fn hand_over(&self, name: &'static str) -> HandOver {
        HandOver::new(self.socket(), move |state| Ok(counter(name, state[0])))
    }

    fn start(&self, name: &'static str) -> Server {
        start(name, self.hand_over(name)).unwrap()
    }
}

fn start(name: &'static str, hand_over: HandOver) -> Result<Server, neap::StartError> {
    builder(move || counter(name, 0)).hand_over(hand_over).start()
}

fn client(server: &Server, line: &str) -> Client {
    let mut client = Client::connect(server.local_addr());
    assert!(client.ask(line).ends_with(&format!(" 1 {line}")));
    client
}

#[test]
fn connections_move_with_their_state_and_those_that_cannot_are_drained() {
    let dir = SocketDir::new();
    let old = dir.start("old");
    assert_eq!(dir.socket().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut movers: Vec<_> = (0..300).map(|_| client(&old, "a")).collect();
    movers[0].stream().write_all(b"half a").unwrap();
    let stayer = client(&old, "stay");

    let new = dir.start("new");
    assert_eq!(new.local_addr(), old.local_addr());
    assert_eq!(stayer.rest(), b"");
    let report = old.wait();
    assert_eq!((report.totals.handed_over, report.totals.notified), (Some(300), 1), "{report}");
    let cause = "1 stayed: `export` of the handler `server::hand_over::Counter` returned `None`";
    assert!(report.to_string().contains(cause), "{report}");
    assert_eq!(movers[0].ask(" line"), "new 2 half a line");
    assert_eq!(Client::connect(new.local_addr()).ask("b"), "new 1 b");

    let _third = dir.start("third");
    assert!(new.wait().is_clean());
    movers[1..].iter_mut().for_each(|mover| assert_eq!(mover.ask("c"), "third 2 c"));
}

#[test]
fn a_future_is_waited_for_within_the_patience() {
    for (patience, line, moved) in [(TEST_TIMEOUT, "work", 1), (millis(1), "hang", 0)] {
        let dir = SocketDir::new();
        let old = start("old", dir.hand_over("old").patience(patience)).unwrap();
        let predecessor = Predecessor::find(dir.socket(), 1..=1).unwrap();
        let mut busy = client(&old, line);
        let _new = start("new", dir.hand_over("new").predecessor(predecessor)).unwrap();
        assert_eq!(wait_for_commit(&old), moved);
        drop(old);
        match moved {
            0 => assert_eq!(busy.rest(), b""),
            _ => assert_eq!(busy.ask("next"), "new 2 next"),
        }
    }
}

#[test]
fn a_connection_with_one_slow_command_after_another_moves_between_two() {
    let dir = SocketDir::new();
    let old = start("old", dir.hand_over("old").patience(TEST_TIMEOUT)).unwrap();
    let predecessor = Predecessor::find(dir.socket(), 1..=1).unwrap();
    let mut busy = client(&old, "slow");
    (0..3).for_each(|_| busy.send("slow"));
    let _new = start("new", dir.hand_over("new").predecessor(predecessor)).unwrap();
    assert_eq!(wait_for_commit(&old), 1);
}

#[test]
fn a_slow_future_holds_up_only_its_own_connection() {
    let dir = SocketDir::new();
    let old = start("old", dir.hand_over("old").patience(2 * TEST_TIMEOUT)).unwrap();
    let (mut busy, mut other) = (client(&old, "block"), client(&old, "a"));
    let _new = thread::scope(|scope| {
        let new = scope.spawn(|| dir.start("new"));
        // A line that gets no answer shows that the hand-over is waiting for this connection.
        busy.stream().set_read_timeout(Some(millis(200))).unwrap();
        while busy.stream().write_all(b"ping\n").and_then(|()| busy.0.skip_until(b'\n')).is_ok() {
            thread::sleep(millis(20));
        }
        assert_eq!(other.ask("b"), "old 2 b");
        assert_eq!(Client::connect(old.local_addr()).ask("c"), "old 1 c");
        BLOCKED.lock().unwrap().take();
        new.join().unwrap()
    });
    assert_eq!(old.wait().unmoved.iter().find(|it| it.cause.contains("future")), None);
    assert_eq!(other.ask("d"), "new 3 d");
    busy.stream().set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    while !busy.ask("e").starts_with("new") {}
}

fn wait_for_commit(server: &Server) -> usize {
    futures::executor::block_on(server.handle().reached(neap::Phase::Announce));
    server.handle().progress().handed_over.unwrap()
}

#[test]
fn without_a_common_version_the_listeners_move_and_the_connections_drain() {
    let dir = SocketDir::new();
    let old = dir.start("old");
    let drained = client(&old, "a");
    let new = start("new", dir.hand_over("new").versions(2..=3)).unwrap();
    assert_eq!(drained.rest(), b"");
    assert_eq!(Client::connect(old.local_addr()).ask("b"), "new 1 b");
    let report = old.wait();
    assert_eq!(report.totals.handed_over, Some(0));
    assert_eq!(report.unmoved[0].cause, "the successor cannot read this version of the state");
    drop(new);
}

#[test]
fn a_listener_that_the_successor_does_not_name_closes_and_its_connections_stay() {
    let dir = SocketDir::new();
    let old = builder(|| counter("old", 0)).listen(ANY_PORT, || counter("old", 0));
    let old = old.hand_over(dir.hand_over("old")).start().unwrap();
    let second = old.local_addrs()[1];
    let mut client = Client::connect(second);
    client.ask("a");
    let _new = dir.start("new");
    old.wait();
    assert_eq!(client.ask("b"), "new 2 b");
    TcpStream::connect(second).unwrap_err();
}

/// Reports each step to the test.
struct RecordingEstate(mpsc::Sender<String>);

impl Estate for RecordingEstate {
    fn bulk(&mut self) -> Result<Parcel> {
        Ok(Parcel::new(pattern(3 << 20)))
    }

    fn pause(&mut self) -> Result<Parcel> {
        Ok(Parcel::new("the rest"))
    }

    fn commit(&mut self, successor: u32) {
        self.0.send(format!("commit to {successor}")).unwrap();
    }

    fn resume(&mut self, cause: &HandOverError) {
        self.0.send(format!("resume: {cause}")).unwrap();
    }

    fn inherit(&mut self, rest: Parcel) -> Result {
        Ok(self.0.send(format!("inherit {:?}", rest.bytes()))?)
    }
}

#[test]
fn failures_leave_the_old_server_serving_until_a_successor_succeeds() {
    let (dir, (sender, steps)) = (SocketDir::new(), log());
    let old = start("old", dir.hand_over("old").estate(RecordingEstate(sender.clone()))).unwrap();
    let mut client = client(&old, "a");
    // The estate is told of a failure a moment before the next successor may ask.
    let ask = || loop {
        match Predecessor::find(dir.socket(), 1..=1) {
            Err(HandOverError::Refused(_)) => thread::yield_now(),
            found => break found.unwrap(),
        }
    };

    let mut first = ask().unwrap();
    assert_eq!(first.parcel().bytes(), &pattern(3 << 20));
    let second = Predecessor::find(dir.socket(), 1..=1).unwrap_err();
    assert_eq!(second.to_string(), "another takeover is under way");
    assert_eq!(client.ask("b"), "old 2 b");
    first.give_up("no thanks");
    assert_eq!(steps.next(), "resume: no thanks");

    let failing = HandOver::new(dir.socket(), |_| Err::<(Lines, Counter), _>("too old".into()));
    let error = start("new", failing.predecessor(ask())).unwrap_err();
    assert_eq!(error.to_string(), "cannot take over: cannot import a connection: too old");
    assert_eq!(steps.next(), format!("resume: {error}"));
    assert_eq!(client.ask("c"), "old 3 c");
    assert_eq!(Client::connect(old.local_addr()).ask("d"), "old 1 d");

    let _new =
        start("new", dir.hand_over("new").estate(RecordingEstate(sender)).predecessor(ask()))
            .unwrap();
    assert_eq!(steps.next(), r#"inherit b"the rest""#);
    assert_eq!(steps.next(), format!("commit to {}", std::process::id()));
    assert_eq!(client.ask("e"), "new 4 e");
}

#[test]
fn a_server_that_drains_refuses() {
    let dir = SocketDir::new();
    let old = builder(|| counter("old", 0)).drain(patient().announce(TEST_TIMEOUT));
    let old = old.hand_over(dir.hand_over("old")).start().unwrap();
    old.handle().drain();
    let error = start("new", dir.hand_over("new")).unwrap_err();
    assert_eq!(error.to_string(), "cannot take over: the running server is draining");
}

#[test]
fn the_example_is_short_and_upgrades_a_chat() {
    assert!(include_str!("../../examples/upgrade.rs").lines().count() < 80);
    let dir = SocketDir::new();
    let start = || Example::spawn(Example::command("upgrade").arg(ANY_PORT).arg(dir.socket()));
    let old = start();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| {
        let mut member = Client::connect(old.address);
        assert_eq!([member.line(), member.ask(name)], ["* what is your name?", "* welcome"]);
        member
    });
    let new = start();
    assert!(old.finish().starts_with("handed over 2 connections"));
    let line = format!("ann via {}: still here", new.pid().as_raw_pid());
    assert_eq!([ann.ask("still here"), bob.line()], [line.as_str(); 2]);
}

/// Exports as much state as 1,200 connections of 50 kB would.
struct LargeState;

impl Handler for LargeState {
    type Stage = Lines;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, line: &str) -> Result {
        cx.write(line)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(vec![0; 60_000_000])
    }
}

#[test]
fn large_state_may_take_longer_to_import_than_the_usual_timeout() {
    let dir = SocketDir::new();
    let old = builder(|| (Lines::new(100), LargeState)).hand_over(dir.hand_over("old"));
    let old = old.start().unwrap();
    let mut client = Client::connect(old.local_addr());
    assert_eq!(client.ask("a"), "a");
    let slow_import = HandOver::new(dir.socket(), |_| {
        thread::sleep(millis(2300));
        Ok(counter("new", 1))
    });
    let _new = start("new", slow_import).unwrap();
    assert_eq!(client.ask("b"), "new 2 b");
}
