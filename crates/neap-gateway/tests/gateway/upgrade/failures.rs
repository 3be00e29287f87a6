//! A successor that fails changes nothing.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::{env, thread};

use neap::{Codec, Context, Estate, HandOver, Handler, Input, Parcel, Predecessor, Result, Wire};
use rustix::process::{Signal, getpid, kill_process};

use super::{Site, assert_served};
use crate::harness::{Client, Gateway, Process};

/// Takes any state, and fails in the way and at the step that its environment names.
#[derive(Clone, Copy)]
struct Pretender;

fn reach(step: &str) {
    if env::var("STEP").unwrap() == step {
        let signal =
            if env::var("FAILURE").unwrap() == "killed" { Signal::KILL } else { Signal::STOP };
        eprintln!("reached");
        kill_process(getpid(), signal).unwrap();
        // The signal may take a moment to reach this thread.
        loop {
            thread::park();
        }
    }
}

impl Codec for Pretender {
    type In<'a> = ();
    type Out<'a> = ();

    fn decode(&mut self, _: &mut Input<'_>) -> Result<Option<()>> {
        Ok(None)
    }

    fn encode(&mut self, (): (), _: &mut Wire) -> Result {
        Ok(())
    }

    fn import(&mut self, _: &[u8]) -> Result {
        reach("connections");
        Ok(())
    }
}

impl Handler for Pretender {
    type Stage = Self;
    type Event = ();

    fn read(&mut self, _: &mut Context<Self>, (): ()) -> Result {
        Ok(())
    }
}

impl Estate for Pretender {
    fn inherit(&mut self, _: Parcel) -> Result {
        reach("end");
        Ok(())
    }
}

#[test]
#[ignore = "the tests below run it, as a process of its own"]
fn pretend() {
    let Ok(socket) = env::var("SOCKET") else { return };
    let predecessor = Predecessor::find(&socket, 1..=1).unwrap();
    reach("offer");
    let hand_over = HandOver::new(socket, |_| Ok((Pretender, Pretender))).estate(Pretender);
    let server = neap::Server::builder().listen("127.0.0.1:0", || (Pretender, Pretender));
    drop(server.hand_over(hand_over.predecessor(predecessor)).start());
}

/// Returns once it has come to `step`.
fn pretender(site: &Site, step: &str, failure: &str) -> Process {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "upgrade::failures::pretend", "--ignored", "--nocapture"]);
    command.env("SOCKET", site.path("upgrade.sock")).env("STEP", step).env("FAILURE", failure);
    let mut process =
        Process(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut word = [0; 7];
    std::io::Read::read_exact(process.0.stderr.as_mut().unwrap(), &mut word).unwrap();
    assert_eq!(&word, b"reached");
    process
}

fn assert_killed(mut process: Process) {
    assert_eq!(process.exit_code(), None);
    assert_eq!(process.0.wait().unwrap().signal(), Some(Signal::KILL.as_raw()));
}

fn assert_serves_on(old: &mut Gateway, client: &mut Client, cause: &str) {
    let line = old.logged("the hand-over did not happen");
    assert!(line.contains(cause), "{line}");
    assert_served(old, client, "a");
    assert_served(old, &mut Client::open(old).join("b"), "b");
}

#[test]
fn a_successor_that_is_killed_or_frozen_is_noticed_by_no_client() {
    let site = Site::new();
    let mut old = site.serve("");
    let mut client = Client::open(&old).join("a");
    for step in ["offer", "connections", "end"] {
        assert_killed(pretender(&site, step, "killed"));
        assert_serves_on(&mut old, &mut client, "has gone");
    }
    for step in ["connections", "end"] {
        assert_killed(pretender(&site, step, "frozen"));
        assert_serves_on(&mut old, &mut client, "no answer within");
    }
    let new = site.serve("");
    old.report();
    assert_served(&new, &mut client, "a");
}

#[test]
fn a_second_takeover_is_refused_and_sigterm_ends_the_first() {
    for step in ["offer", "end"] {
        let site = Site::new();
        let mut old = site.serve("");
        let mut client = Client::open(&old).join("a");
        let frozen = pretender(&site, step, "frozen");
        if step == "offer" {
            assert_served(&old, &mut client, "a");
            assert!(site.refusal("", 1).contains("another takeover is under way"));
        }
        old.signal(Signal::TERM);
        assert_eq!(client.rest().1.0, 3001);
        drop(client);
        assert!(old.report().starts_with("drain finished"));
        assert_killed(frozen);
        assert!(site.path("snapshot").exists());
    }
}

#[test]
fn of_several_at_once_each_wins_in_turn_or_is_refused() {
    let site = Site::new();
    let mut old = site.serve("");
    let mut client = Client::open(&old).join("a");
    let start = || {
        let (mut command, file) = crate::harness::command("");
        command.env("NEAP_DATA_DIR", site.0.path()).args(["serve", "--takeover"]);
        (Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()), file)
    };
    let mut rivals = [(); 3].map(|()| start());
    old.report();
    while rivals.iter_mut().filter_map(|(it, _)| it.0.try_wait().unwrap()).count() < 2 {
        thread::yield_now();
    }
    old.forget_connections();
    assert_served(&old, &mut client, "a");
}

#[test]
fn a_takeover_during_a_drain_is_refused() {
    let site = Site::new();
    let mut old = site.serve("drain = { announce = '1m', deadline = '10m' }");
    old.signal(Signal::TERM);
    old.logged("draining");
    assert!(site.refusal("", 1).contains("cannot take over: the running server is draining"));
}

#[test]
fn bad_settings_and_a_port_in_use_are_named() {
    let site = Site::new();
    let mut old = site.serve("");
    let mut client = Client::open(&old).join("a");
    assert!(site.refusal("clients.max_chanels = 1", 2).contains("max_chanels"));
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let cause = format!("cannot listen on {address}");
    assert!(
        site.refusal(&format!("listeners = [{{}}, {{ address = '{address}' }}]"), 1)
            .contains(&cause)
    );
    assert_serves_on(&mut old, &mut client, &cause);
}
