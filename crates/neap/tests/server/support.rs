use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use neap::{
    CloseReason, Context, Drain, DrainSettings, Handler, Pipeline, Raw, Result, Server,
    ServerBuilder,
};
use rustix::process::{Pid, Signal, kill_process};

/// Longer than anything should take, so that a hang fails a test and does not freeze it.
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) const ANY_PORT: &str = "127.0.0.1:0";

pub(crate) fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// No announcement, no pacing, and no time limit that a loaded machine could meet.
pub(crate) fn patient() -> DrainSettings {
    let settings = DrainSettings::default().announce(Duration::ZERO).rate(0).interval(millis(5));
    settings.grace(TEST_TIMEOUT).settle(TEST_TIMEOUT).deadline(10 * TEST_TIMEOUT)
}

pub(crate) fn builder<P: Pipeline>(
    pipeline: impl Fn() -> P + Send + Sync + 'static,
) -> ServerBuilder {
    Server::builder().threads(2).drain(patient()).listen(ANY_PORT, pipeline)
}

pub(crate) struct Client(pub(crate) BufReader<TcpStream>);

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Connects, and waits until an echoing server has served it.
    pub(crate) fn served_by(server: &Server) -> Self {
        let mut client = Self::connect(server.local_addr());
        assert_eq!(client.ask("hello"), "hello");
        client
    }

    pub(crate) fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub(crate) fn send(&mut self, line: &str) {
        self.stream().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// The next line, or an empty string at EOF.
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub(crate) fn ask(&mut self, line: &str) -> String {
        self.send(line);
        self.line()
    }

    pub(crate) fn rest(mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.0.read_to_end(&mut rest).unwrap();
        rest
    }
}

/// Echoes, says `bye` when drained, and reports why it closed.
#[derive(Clone)]
pub(crate) struct Echo(mpsc::Sender<&'static str>);

pub(crate) fn echo() -> (impl Fn() -> Echo + Send + Sync, Log<&'static str>) {
    let (sender, log) = log();
    (move || Echo(sender.clone()), log)
}

impl Handler for Echo {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        assert_ne!(bytes, b"panic\n", "as the test asked");
        cx.write(bytes)
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        cx.write("bye\n")?;
        cx.close();
        Ok(Drain::Notified)
    }

    fn closed(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        _ = self.0.send(reason.label());
    }
}

/// What the server's threads tell the test.
pub(crate) struct Log<T>(pub(crate) mpsc::Receiver<T>);

pub(crate) fn log<T>() -> (mpsc::Sender<T>, Log<T>) {
    let (sender, receiver) = mpsc::channel();
    (sender, Log(receiver))
}

impl<T> Log<T> {
    pub(crate) fn next(&self) -> T {
        self.0.recv_timeout(TEST_TIMEOUT).unwrap()
    }

    pub(crate) fn so_far(&self) -> Vec<T> {
        self.0.try_iter().collect()
    }
}

/// Bytes in which a lost, repeated or misplaced piece shows.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (0u32..).flat_map(u32::to_le_bytes).take(length).collect()
}

/// A running example.
pub(crate) struct Example {
    process: Child,
    output: BufReader<ChildStdout>,
    pub(crate) address: SocketAddr,
}

impl Example {
    /// Starts one that takes its address as the first argument, and prints it first.
    pub(crate) fn start(name: &str) -> Self {
        Self::spawn(Self::command(name).arg(ANY_PORT))
    }

    pub(crate) fn command(name: &str) -> Command {
        Command::new(std::env::current_exe().unwrap().with_file_name("../examples").join(name))
    }

    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut process = command
            .stdout(Stdio::piped())
            .spawn()
            .expect("`cargo test` without a target builds the examples");
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let line = output.by_ref().lines().next().unwrap().unwrap();
        Self { process, output, address: line.rsplit(' ').next().unwrap().parse().unwrap() }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Waits for a successful exit, and gives the rest of the output.
    pub(crate) fn finish(mut self) -> String {
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        assert!(self.process.wait().unwrap().success(), "{rest}");
        rest
    }

    pub(crate) fn descriptors(&self) -> u64 {
        std::fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count() as u64
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
