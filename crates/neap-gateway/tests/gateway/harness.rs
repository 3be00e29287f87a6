use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use reqwest::blocking::RequestBuilder;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::{Value, json};
use tempfile::TempDir;
use tungstenite::{Message, WebSocket};

/// Reached only by a test that fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// A settings file, in a temporary directory that also holds a `data_dir`.
pub(crate) struct SettingsFile {
    path: PathBuf,
    home: TempDir,
}

impl SettingsFile {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl AsRef<Path> for SettingsFile {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// The binary with `--dev` and these settings, on free ports.
pub(crate) fn command(settings: &str) -> (Command, SettingsFile) {
    let home = TempDir::new().unwrap();
    let file = SettingsFile { path: home.path().join("neap.toml"), home };
    std::fs::write(&file, settings).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_neap-gateway"));
    command.env_clear().arg("--dev").arg("--config").arg(file.path());
    if !settings.contains("threads") {
        command.env("NEAP_THREADS", "2");
    }
    command.env("NEAP_LISTENERS__0__ADDRESS", "127.0.0.1:0");
    command.env("NEAP_API__ADDRESS", "127.0.0.1:0");
    command.env("NEAP_DATA_DIR", file.home.path().join("data"));
    (command, file)
}

pub(crate) fn http() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap()
}

pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) struct Gateway {
    process: Process,
    log: Lines<BufReader<ChildStderr>>,
    http: reqwest::blocking::Client,
    pub(crate) address: SocketAddr,
    pub(crate) api: SocketAddr,
    /// Holds the `data_dir`, unless the test does.
    _home: Option<TempDir>,
}

impl Gateway {
    pub(crate) fn start(settings: &str) -> Self {
        let (mut command, file) = command(settings);
        // On a busy machine a test may run into its first ping, which it does not expect.
        if !settings.contains("ping_interval") {
            command.env("NEAP_CLIENTS__PING_INTERVAL", "1h");
        }
        command.arg("serve").stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
        let [address, api] = ["websocket listening on", "api listening on"]
            .map(|text| find(&mut log, text).rsplit(' ').next().unwrap().parse().unwrap());
        Self { process: Process(process), log, http: http(), address, api, _home: Some(file.home) }
    }

    /// Runs a [`command`] that the test has adjusted. Also returns every listener's address.
    pub(crate) fn launch<const N: usize>(command: Command) -> (Self, [SocketAddr; N]) {
        let home = TempDir::new().unwrap();
        let (gateway, listeners) = Self::launch_in(home.path(), command);
        (Self { _home: Some(home), ..gateway }, listeners)
    }

    /// The same, with a `data_dir` that outlives it.
    pub(crate) fn launch_in<const N: usize>(
        data_dir: &Path,
        mut command: Command,
    ) -> (Self, [SocketAddr; N]) {
        command.arg("serve");
        Self::run_in(data_dir, command)
    }

    /// The same for a command that is whole.
    pub(crate) fn run_in<const N: usize>(
        data_dir: &Path,
        mut command: Command,
    ) -> (Self, [SocketAddr; N]) {
        command.env("NEAP_DATA_DIR", data_dir).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());
        let mut log = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let mut next =
            || find(&mut log, "listening on").rsplit(' ').next().unwrap().parse().unwrap();
        let listeners = [(); N].map(|()| next());
        let (address, api) = (listeners[0], next());
        (Self { process, address, api, log, http: http(), _home: None }, listeners)
    }

    /// Sends SIGHUP, and returns the line of the log that tells the outcome.
    pub(crate) fn reload(&mut self) -> String {
        self.signal(Signal::HUP);
        self.logged(" reload")
    }

    /// One whose standard output and error are both full, and are never read again.
    pub(crate) fn clogged(settings: &str) -> (Process, (UnixStream, SettingsFile)) {
        let (mut command, file) = command(settings);
        let (reader, mut writer) = UnixStream::pair().unwrap();
        let output = || OwnedFd::from(writer.try_clone().unwrap());
        let process = command.arg("serve").stdout(output()).stderr(output()).spawn().unwrap();
        let process = Process(process);
        reader.set_read_timeout(Some(PATIENCE)).unwrap();
        find(&mut BufReader::new(&reader).lines(), "Ctrl-C drains");
        writer.set_nonblocking(true).unwrap();
        while writer.write(b"x").is_ok() {}
        writer.set_nonblocking(false).unwrap();
        (process, (reader, file))
    }

    /// Waits for the next line of the log that holds `text`.
    pub(crate) fn logged(&mut self, text: &str) -> String {
        find(&mut self.log, text)
    }

    /// Waits for the exit, and returns the lines of the log that have not been read.
    pub(crate) fn rest_of_log(&mut self) -> String {
        self.log.by_ref().map(|line| line.unwrap() + "\n").collect()
    }

    pub(crate) fn get(&self, address: SocketAddr, path: &str) -> u16 {
        self.http.get(format!("http://{address}{path}")).send().unwrap().status().as_u16()
    }

    pub(crate) fn post(&self, path: &str, body: impl Into<String>) -> RequestBuilder {
        self.http.post(format!("http://{}{path}", self.api)).body(body.into())
    }

    pub(crate) fn call(&self, method: &str, body: impl Into<String>) -> RequestBuilder {
        self.post(&format!("/api/{method}"), body).header("X-API-Key", "neap-dev")
    }

    pub(crate) fn publish(&self, channel: &str, data: Value) {
        let request = json!({"channel": channel, "data": data}).to_string();
        let answer: Value = self.call("publish", request).send().unwrap().json().unwrap();
        assert!(answer["result"].is_object(), "{answer}");
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Makes the next API call on a new connection.
    pub(crate) fn forget_connections(&mut self) {
        self.http = http();
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        self.process.exit_code()
    }

    /// Waits for a successful exit, and returns the drain's report.
    pub(crate) fn report(&mut self) -> String {
        self.exit_with(0)
    }

    /// Waits for an exit with this code, and returns the drain's report.
    pub(crate) fn exit_with(&mut self, expected: i32) -> String {
        let code = self.process.exit_code();
        let mut report = String::new();
        self.process.0.stdout.take().unwrap().read_to_string(&mut report).unwrap();
        assert_eq!(code, Some(expected), "{report}");
        report
    }
}

/// Killed when it is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    /// After a SIGSTOP some threads run on for a moment, so it waits until all have stopped.
    pub(crate) fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
        }
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        eventually(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn find(log: &mut Lines<impl BufRead>, text: &str) -> String {
    let mut lines = log.map(Result::unwrap).inspect(|line| println!("{line}"));
    lines.find(|line| line.contains(text)).expect("the log ended")
}

pub(crate) struct Client {
    pub(crate) socket: WebSocket<TcpStream>,
    unread: std::vec::IntoIter<String>,
}

impl Client {
    pub(crate) fn open(gateway: &Gateway) -> Self {
        Self::over(TcpStream::connect(gateway.address).unwrap())
    }

    pub(crate) fn over(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        let url = format!("ws://{}/connection/websocket", stream.peer_addr().unwrap());
        Self::upgraded(tungstenite::client(url, stream).unwrap().0)
    }

    pub(crate) fn upgraded(socket: WebSocket<TcpStream>) -> Self {
        Self { socket, unread: Vec::new().into_iter() }
    }

    /// One for which the kernel holds little: small segments also keep the sender's buffer small.
    pub(crate) fn narrow(gateway: &Gateway) -> Self {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
        let socket = socket.unwrap();
        socket.set_recv_buffer_size(8192).unwrap();
        socket.set_tcp_mss(1000).unwrap();
        socket.connect(&gateway.address.into()).unwrap();
        Self::over(socket.into())
    }

    /// Logs in and subscribes in one message, as the SDKs do.
    pub(crate) fn join(mut self, channel: &str) -> Self {
        let subscribe = json!({"id": 2, "subscribe": {"channel": channel}});
        self.send(format!("{}\n{subscribe}", json!({"id": 1, "connect": {}})));
        assert_eq!(self.next().unwrap()["connect"]["pong"], true);
        assert!(self.next().unwrap()["subscribe"].is_object());
        self
    }

    pub(crate) fn send(&mut self, message: impl ToString) {
        self.socket.send(Message::text(message.to_string())).unwrap();
    }

    /// The next reply as it was written, or else the close code and reason.
    pub(crate) fn line(&mut self) -> Result<String, (u16, String)> {
        if let Some(line) = self.unread.next() {
            return Ok(line);
        }
        match self.socket.read().unwrap() {
            Message::Text(text) => {
                self.unread = text.split('\n').map(String::from).collect::<Vec<_>>().into_iter();
                self.line()
            }
            Message::Close(Some(frame)) => Err((frame.code.into(), frame.reason.to_string())),
            other => panic!("unexpected {other:?}"),
        }
    }

    pub(crate) fn next(&mut self) -> Result<Value, (u16, String)> {
        self.line().map(|line| serde_json::from_str(&line).unwrap())
    }

    /// Everything up to the close frame, and that frame's code and reason.
    pub(crate) fn rest(&mut self) -> (Vec<Value>, (u16, String)) {
        let mut replies = Vec::new();
        loop {
            match self.next() {
                Ok(reply) => replies.push(reply),
                Err(close) => return (replies, close),
            }
        }
    }
}

pub(crate) fn publish(id: usize, channel: &str, data: Value) -> Value {
    json!({"id": id, "publish": {"channel": channel, "data": data}})
}

/// The payload of a pushed publication.
pub(crate) fn data(reply: &Value) -> Option<&Value> {
    reply.pointer("/push/pub/data")
}
