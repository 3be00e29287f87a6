//! RocketMQ, as one JVM with a name server, a broker, a proxy and RocketMQ's own clients.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{self, Child, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{PARTITIONS, Port, Server};
use crate::{Command, Kind, Record, Settings};

/// Reached only by a test that fails.
const TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// About how many bytes of commands are sent at once.
const CHUNK_BYTES: usize = 256 << 10;

const JVM_FLAGS: [&str; 7] = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
];

pub(super) fn start() -> Box<dyn Server> {
    Box::new(Rocketmq::start(&Options::default()))
}

#[derive(Debug, Default, Serialize)]
pub struct Options {
    /// The proxy calls the broker directly. Otherwise it is in cluster mode, and uses the network.
    pub local_mode: bool,
    /// The proxy's `maxMessageGroupSize`.
    pub max_group_bytes: Option<usize>,
    /// The PEM files of the proxy's certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The name and the password that the proxy asks for.
    pub user: Option<(String, String)>,
}

#[derive(Debug)]
pub struct Rocketmq {
    process: Mutex<Option<Child>>,
    /// How many chunks were sent. It is locked until a chunk is stored.
    chunks: Mutex<u64>,
    proxy: Port,
    /// Here the JVM takes the requests of this module.
    control: Port,
    directory: TempDir,
}

impl Rocketmq {
    pub fn start(options: &Options) -> Self {
        let directory = TempDir::with_prefix("neap-rocketmq-").unwrap();
        let write = |name, text: &str| fs::write(directory.path().join(name), text).unwrap();
        write("Server.java", include_str!("Server.java"));
        write("broker.conf", include_str!("broker.conf"));
        write("rmq.logback.xml", include_str!("logback.xml"));
        write("options.json", &json!(options).to_string());
        let (process, chunks) = Default::default();
        let server =
            Self { process, chunks, proxy: Port::reserve(), control: Port::reserve(), directory };
        server.revive();
        server
    }

    /// Runs a command of `mqadmin`, whose words are separated by spaces.
    pub fn admin(&self, command: &str) {
        self.ask(&json!({"action": "admin", "command": command}))
    }

    fn ask<T: DeserializeOwned>(&self, request: &Value) -> T {
        self.try_ask(request).unwrap_or_else(|error| panic!("{error}\n{}", self.log()))
    }

    /// It fails when the server is away, and panics when the server cannot do it.
    fn try_ask<T: DeserializeOwned>(&self, request: &Value) -> io::Result<T> {
        let mut stream = TcpStream::connect(self.control.address)?;
        stream.write_all(format!("{request}\n").as_bytes())?;
        let mut answer: Value = serde_json::from_reader(BufReader::new(stream))?;
        assert!(answer["error"].is_null(), "{}\n{}", answer["error"], self.log());
        Ok(serde_json::from_value(answer["result"].take()).unwrap())
    }

    fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }

    /// Takes keys and bodies. The server is told of a second attempt, so it stores nothing twice.
    fn append(&self, topic: &str, messages: &[(&str, String)]) {
        let (mut chunks, start) = (self.chunks.lock(), Instant::now());
        *chunks += 1;
        let mut request =
            json!({"action": "send", "topic": topic, "messages": messages, "chunk": *chunks});
        while let Err(error) = self.try_ask::<()>(&request) {
            assert!(start.elapsed() < TIMEOUT, "{error}\n{}", self.log());
            request["again"] = true.into();
            std::thread::sleep(RETRY_INTERVAL);
        }
    }
}

impl Server for Rocketmq {
    fn settings(&self) -> Settings {
        // A JVM that has just started answers slowly on a busy machine.
        let timeout = Duration::from_secs(10);
        Settings { timeout, ..Settings::new(Kind::Rocketmq, self.proxy.address.to_string()) }
    }

    fn create_commands(&self, topic: &str, group: &str) {
        self.create_records(topic);
        self.admin(&format!("updateSubGroup -c DefaultCluster -g {group} -o true -r 1000000000"));
        self.admin(&format!("resetOffsetByTime -g {group} -t {topic} -s 0"));
    }

    fn create_records(&self, topic: &str) {
        let kind = format!("-r {PARTITIONS} -w {PARTITIONS} -o true -a +message.type=FIFO");
        self.admin(&format!("updateTopic -c DefaultCluster -t {topic} {kind}"));
    }

    fn send(&self, topic: &str, commands: &[(String, Command)]) {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        for (index, (key, Command { method, payload })) in commands.iter().enumerate() {
            let payload = str::from_utf8(payload).unwrap();
            let body = format!(r#"{{"method":{},"payload":{payload}}}"#, json!(method));
            bytes += body.len();
            chunk.push((key.as_str(), body));
            if bytes >= CHUNK_BYTES || index + 1 == commands.len() {
                self.append(topic, &std::mem::take(&mut chunk));
                bytes = 0;
            }
        }
    }

    fn send_malformed(&self, topic: &str, key: &str) {
        self.append(topic, &[(key, "no command".into())]);
    }

    fn records(&self, topic: &str) -> Vec<Record> {
        let all: Vec<(String, String)> = self.ask(&json!({"action": "read", "topic": topic}));
        all.into_iter().map(|(key, body)| Record { key, payload: body.into() }).collect()
    }

    fn count_set_aside(&self, _: &str, group: &str) -> usize {
        self.records(&format!("%DLQ%{group}")).len()
    }

    fn kill(&self) {
        if let Some(mut process) = self.process.lock().take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    fn revive(&self) {
        let class_path = std::env::var("NEAP_TEST_ROCKETMQ");
        let class_path = class_path.expect("NEAP_TEST_ROCKETMQ should hold RocketMQ's class path");
        let mut running = self.process.lock();
        assert!(running.is_none(), "the server is running");
        let directory = self.directory.path();
        let places = ["user.home", "java.io.tmpdir", "rocketmq.home.dir"];
        let mut java = process::Command::new("java");
        java.args(JVM_FLAGS).args(places.map(|name| format!("-D{name}={}", directory.display())));
        java.args(["-cp", &format!(".:{}", class_path.trim()), "Server.java"])
            .current_dir(directory);
        java.args([&self.proxy, &self.control].map(|port| port.address.port().to_string()));
        // The JVM ends with its input, so it does not outlive a test that is killed.
        java.stdin(Stdio::piped()).stdout(Stdio::piped());
        java.stderr(File::create(directory.join("log")).unwrap());
        let process = running.insert(java.spawn().expect("`java` should be installed"));
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        assert!(
            lines.any(|line| line.unwrap() == "ready"),
            "RocketMQ did not start\n{}",
            self.log()
        );
    }

    fn time_reading(&self, topic: &str, group: &str, count: usize) -> Duration {
        let request =
            json!({"action": "timeReading", "topic": topic, "group": group, "count": count});
        Duration::from_nanos(self.ask(&request))
    }

    fn time_writing(&self, topic: &str, records: &[Record], in_flight: usize) -> Duration {
        let messages = records.iter().map(|it| (&it.key, str::from_utf8(&it.payload).unwrap()));
        let messages = Vec::from_iter(messages);
        let request = json!({"action": "timeWriting", "topic": topic, "messages": messages, "inFlight": in_flight});
        Duration::from_nanos(self.ask(&request))
    }
}

impl Drop for Rocketmq {
    fn drop(&mut self) {
        self.kill();
    }
}
