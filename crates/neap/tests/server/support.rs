use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use neap::{
    CloseReason, Context, Drain, DrainSettings, Handler, Pipeline, Raw, Result, Server,
    ServerBuilder,
};

/// Longer than anything should take, so that a hang fails a test and does not freeze it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) const ANY_PORT: &str = "127.0.0.1:0";

pub(crate) fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// No announcement, no pacing, and no time limit that a loaded machine could meet.
pub(crate) fn patient() -> DrainSettings {
    let settings = DrainSettings::default().announce(Duration::ZERO).rate(0).interval(millis(5));
    settings.grace(PATIENCE).settle(PATIENCE).deadline(10 * PATIENCE)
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
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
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
        self.0.recv_timeout(PATIENCE).unwrap()
    }

    pub(crate) fn so_far(&self) -> Vec<T> {
        self.0.try_iter().collect()
    }
}

/// Bytes in which a lost, repeated or misplaced piece shows.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (0u32..).flat_map(u32::to_le_bytes).take(length).collect()
}
