//! Either process is killed or frozen at each step of a hand-over, while both want to write to one
//! TLS connection. A second record with a used sequence number would fail to decrypt in the client.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Instant;
use std::{env, fs, io, thread};

use neap::codec::framing::Lines;
use neap::codec::tls::rustls::crypto::aws_lc_rs;
use neap::codec::tls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use neap::codec::tls::{Pem, Tls, TlsAcceptor};
use neap::{Context, Drain, Estate, Group, HandOver, Handler, Parcel, Predecessor, Result};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// The test runs itself as each server, with the variables `SERVER_HOME`, `SERVER_NAME` and `HOLD_AT`.
const THIS_TEST: &str = "tls_hand_over::no_sequence_number_is_used_twice_whatever_fails";

const OLD: usize = 0;
const NEW: usize = 1;

/// The steps before the commit and after it, each with the process that takes it.
const BEFORE: [(usize, &str); 6] = [
    (OLD, "bulk"),
    (NEW, "offered"),
    (OLD, "pause"),
    (OLD, "export"),
    (NEW, "import"),
    (NEW, "inherit"),
];
const AFTER: [(usize, &str); 2] = [(OLD, "commit"), (NEW, "imported")];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Kill(usize),
    /// For longer than the old process waits for the new one.
    Freeze(usize),
    Panic,
}

#[test]
fn no_sequence_number_is_used_twice_whatever_fails() {
    if let Some(home) = env::var_os("SERVER_HOME") {
        return serve(home.into()).unwrap();
    }
    let faults = [OLD, NEW].into_iter().flat_map(|it| [Fault::Kill(it), Fault::Freeze(it)]);
    let cases =
        faults.flat_map(|fault| BEFORE.into_iter().chain(AFTER).map(move |step| (step, fault)));
    thread::scope(|scope| {
        for (step, fault) in cases.chain([(AFTER[0], Fault::Panic)]) {
            let thread = thread::Builder::new().name(format!("{fault:?} at {step:?}"));
            thread.spawn_scoped(scope, move || run(step, fault)).unwrap();
        }
    });
}

fn run(step @ (holder, step_name): (usize, &str), fault: Fault) {
    let home = tempfile::tempdir().unwrap();
    let roots = certify(home.path());
    let (sender, lines) = log();
    let start = |index| {
        Process::start(home.path(), index, if index == holder { step_name } else { "" }, &sender)
    };
    let old = start(OLD);
    let mut client = TlsClient::connect(&lines.next(), roots);
    assert!(client.is_answered());
    let mut processes = [old, start(NEW)];
    while lines.next() != "held" {}

    match fault {
        Fault::Kill(victim) => processes[victim].kill(),
        Fault::Freeze(victim) => processes[victim].signal(Signal::STOP),
        Fault::Panic => {}
    }
    processes[holder].tell(if fault == Fault::Panic { "panic" } else { "go on" });
    if let Fault::Freeze(victim) = fault {
        thread::sleep(millis(2_500));
        processes[victim].signal(Signal::CONT);
    }

    while lines.next() != "exited" {}

    let owner = if AFTER.contains(&step) { NEW } else { OLD };
    if fault == Fault::Kill(owner) {
        // The other process must give up, and not take the connection.
        while lines.next() != "exited" {}
    } else {
        assert!(client.is_answered(), "the connection was lost");
    }
    drop(processes);
    while let Some(text) = client.next_line() {
        assert_ne!(text, "drained", "the old process took the connection back");
    }
    let is_uncommitted = owner == OLD && matches!(fault, Fault::Kill(_));
    assert!(!is_uncommitted || client.server == OLD, "the new process wrote without a commit");
}

fn certify(home: &Path) -> RootCertStore {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(home.join("pem"), made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.into()).unwrap();
    roots
}

struct Process(Child);

impl Process {
    /// Sends each line that the process says to `lines`, and then `exited`.
    fn start(home: &Path, index: usize, hold_at: &str, lines: &mpsc::Sender<String>) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([THIS_TEST, "--exact", "--nocapture"]).env("SERVER_HOME", home);
        command.env("SERVER_NAME", index.to_string()).env("HOLD_AT", hold_at);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let (mut child, lines) = (command.spawn().unwrap(), lines.clone());
        let said = BufReader::new(child.stderr.take().unwrap()).lines().map_while(io::Result::ok);
        thread::spawn(move || said.chain(["exited".into()]).try_for_each(|line| lines.send(line)));
        Self(child)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn tell(&mut self, order: &str) {
        // It may have been killed.
        _ = self.0.stdin.as_ref().map(|mut input| writeln!(input, "{order}"));
    }

    fn kill(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

struct TlsClient {
    stream: BufReader<StreamOwned<ClientConnection, TcpStream>>,
    lines: u64,
    server: usize,
}

impl TlsClient {
    fn connect(address: &str, roots: RootCertStore) -> Self {
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
        let tls = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        let socket = Client::connect(address.parse().unwrap()).0.into_inner();
        Self { stream: BufReader::new(StreamOwned::new(tls, socket)), lines: 0, server: OLD }
    }

    fn is_answered(&mut self) -> bool {
        self.stream.get_mut().write_all(b"ping\n").unwrap();
        std::iter::from_fn(|| self.next_line()).any(|text| text == "ping")
    }

    /// Checks that no line is lost or repeated, and that the old process never follows the new one.
    fn next_line(&mut self) -> Option<String> {
        let mut line = String::new();
        match self.stream.read_line(&mut line).map_err(|error| (error.kind(), error)) {
            Ok(0) | Err((ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset, _)) => return None,
            outcome => outcome.unwrap(),
        };
        let [server, number, text] =
            line.split_whitespace().collect::<Vec<_>>().try_into().unwrap();
        assert!(
            server.parse::<usize>().unwrap() >= self.server && number.parse() == Ok(self.lines),
            "{line}"
        );
        (self.server, self.lines) = (server.parse().unwrap(), self.lines + 1);
        Some(text.into())
    }
}

/// Waits for the test's order, if this is the step at which the process is to be held.
fn step(name: &str) {
    if env::var("HOLD_AT").unwrap() == name {
        eprintln!("held");
        assert_ne!(io::stdin().lines().next().unwrap().unwrap(), "panic", "as the test asked");
    }
}

fn serve(home: PathBuf) -> Result {
    let (pem, socket) = (Pem::file(home.join("pem")), home.join("socket"));
    let acceptor = TlsAcceptor::builder(pem.clone(), pem).build()?.movable();
    let (ticks, predecessor) = (Group::new(), Predecessor::find(&socket, 1..=1)?);
    step("offered");
    let group = ticks.clone();
    let pipeline = move |tls, lines| (tls, Lines::new(100), Writer { ticks: group.clone(), lines });
    let import = pipeline.clone();
    let hand_over = HandOver::new(socket, move |state| {
        step("import");
        Ok(import(Tls::moved(), u64::from_be_bytes(state.try_into()?)))
    });
    let hand_over = hand_over.estate(Steps).predecessor(predecessor);
    let server = builder(move || pipeline(acceptor.accept(), 0)).hand_over(hand_over).start()?;
    eprintln!("{}", server.local_addr());
    thread::spawn(move || {
        loop {
            _ = ticks.broadcast(());
            thread::sleep(millis(20));
        }
    });
    server.wait();
    Ok(())
}

struct Steps;

impl Estate for Steps {
    fn bulk(&mut self) -> Result<Parcel> {
        step("bulk");
        Ok(Parcel::default())
    }

    fn pause(&mut self) -> Result<Parcel> {
        step("pause");
        Ok(Parcel::default())
    }

    fn commit(&mut self, _: u32) {
        step("commit");
    }

    fn inherit(&mut self, _: Parcel) -> Result {
        step("inherit");
        Ok(())
    }
}

/// Writes a numbered line whenever it can: for each line, for each tick, and when it has moved.
struct Writer {
    ticks: Group<()>,
    lines: u64,
}

impl Writer {
    fn say(&mut self, cx: &mut Context<Self>, text: &str) -> Result {
        self.lines += 1;
        cx.write(format!("{} {} {text}", env::var("SERVER_NAME")?, self.lines - 1))
    }
}

impl Handler for Writer {
    type Stage = Lines;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        self.ticks.join(cx.handle());
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<Self>, line: &str) -> Result {
        self.say(cx, line)
    }

    fn event(&mut self, cx: &mut Context<Self>, (): ()) -> Result {
        self.say(cx, "tick")
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        self.say(cx, "drained")?;
        cx.close();
        Ok(Drain::Notified)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        step("export");
        Some(self.lines.to_be_bytes().into())
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        step("imported");
        self.active(cx)?;
        self.say(cx, "imported")
    }
}
