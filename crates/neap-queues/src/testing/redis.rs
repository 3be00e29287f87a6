//! A `redis-server` that writes every change to disk before it answers.

use std::collections::HashMap;
use std::process::{self, Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{Client, Connection, RedisResult};
use tempfile::TempDir;

use super::{Port, Server};
use crate::{Command, Kind, MAX_BATCH, Record, Settings};

const START_TIMEOUT: Duration = Duration::from_secs(60);

type Entries = Vec<(String, HashMap<String, Vec<u8>>)>;

#[derive(Debug)]
struct Redis {
    port: Port,
    home: TempDir,
    process: Mutex<Option<Child>>,
}

pub(super) fn start() -> Box<dyn Server> {
    let (port, home) = (Port::reserve(), TempDir::new().unwrap());
    let server = Redis { port, home, process: Mutex::default() };
    server.revive();
    Box::new(server)
}

impl Redis {
    /// Waits until the server has loaded its data.
    fn connect(&self) -> Connection {
        let (client, start) = (Client::open(self.settings().url).unwrap(), Instant::now());
        let attempt = || -> RedisResult<_> {
            let mut connection = client.get_connection()?;
            redis::cmd("DBSIZE").exec(&mut connection).map(|()| connection)
        };
        loop {
            match attempt() {
                Ok(connection) => return connection,
                Err(error) if start.elapsed() > START_TIMEOUT => {
                    let log = std::fs::read_to_string(self.home.path().join("log"));
                    panic!("Redis does not serve: {error}\n{}", log.unwrap_or_default());
                }
                Err(_) => sleep(Duration::from_millis(10)),
            }
        }
    }

    fn entries(&self, stream: &str) -> Entries {
        redis::cmd("XRANGE").arg(stream).arg("-").arg("+").query(&mut self.connect()).unwrap()
    }
}

impl Server for Redis {
    fn settings(&self) -> Settings {
        Settings::new(Kind::Redis, format!("redis://{}", self.port.address))
    }

    /// A source makes its stream and its group.
    fn create_commands(&self, _: &str, _: &str) {}

    /// The first record makes the stream.
    fn create_records(&self, _: &str) {}

    fn send(&self, topic: &str, commands: &[(String, Command)]) {
        let mut connection = self.connect();
        for chunk in commands.chunks(MAX_BATCH) {
            let mut pipeline = redis::pipe();
            for (_, Command { method, payload }) in chunk {
                pipeline.cmd("XADD").arg(topic).arg("*");
                pipeline.arg("method").arg(method).arg("payload").arg(&payload[..]);
            }
            pipeline.exec(&mut connection).unwrap();
        }
    }

    fn send_malformed(&self, topic: &str, _: &str) {
        let entry = [topic, "*", "payload", "{}"];
        redis::cmd("XADD").arg(&entry).exec(&mut self.connect()).unwrap();
    }

    fn records(&self, topic: &str) -> Vec<Record> {
        let record = |(_, mut fields): (_, HashMap<String, Vec<u8>>)| Record {
            key: String::from_utf8(fields.remove("key").unwrap()).unwrap(),
            payload: fields.remove("payload").unwrap().into(),
        };
        self.entries(topic).into_iter().map(record).collect()
    }

    fn count_set_aside(&self, topic: &str, group: &str) -> usize {
        let entries = self.entries(&format!("{topic}:set-aside"));
        entries.iter().filter(|(_, fields)| fields["group"] == group.as_bytes()).count()
    }

    fn kill(&self) {
        if let Some(mut process) = self.process.lock().take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    fn revive(&self) {
        let mut command = process::Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &self.port.address.port().to_string()]);
        command.args(["--appendonly", "yes", "--appendfsync", "always", "--logfile", "log"]);
        // With neither snapshots nor rewrites, it has no child that could outlive it.
        command.args(["--save", "", "--auto-aof-rewrite-percentage", "0"]);
        command.current_dir(&self.home).stdin(Stdio::null());
        self.process.lock().get_or_insert_with(|| command.spawn().expect("redis-server"));
        self.connect();
    }

    fn time_reading(&self, topic: &str, group: &str, count: usize) -> Duration {
        let mut connection = self.connect();
        let created =
            redis::cmd("XGROUP").arg(&["CREATE", topic, group, "0"]).exec(&mut connection);
        assert!(
            created.as_ref().err().is_none_or(|it| it.code() == Some("BUSYGROUP")),
            "{created:?}"
        );
        let (start, mut left) = (Instant::now(), count);
        while left > 0 {
            let mut read = redis::cmd("XREADGROUP");
            read.arg(&["GROUP", group, "bare", "BLOCK", "60000", "COUNT"]).arg(left.min(MAX_BATCH));
            type Streams = Vec<(String, Vec<(String, redis::Value)>)>;
            let streams: Streams =
                read.arg(&["STREAMS", topic, ">"]).query(&mut connection).unwrap();
            let (_, entries) = streams.first().expect("too few commands came");
            let ids = Vec::from_iter(entries.iter().map(|(id, _)| id));
            redis::cmd("XACK").arg(topic).arg(group).arg(&ids).exec(&mut connection).unwrap();
            left -= ids.len();
        }
        start.elapsed()
    }

    fn time_writing(&self, topic: &str, records: &[Record], in_flight: usize) -> Duration {
        let (mut connection, start) = (self.connect(), Instant::now());
        for chunk in records.chunks(in_flight) {
            let mut pipeline = redis::Pipeline::with_capacity(chunk.len());
            for Record { key, payload } in chunk {
                pipeline.cmd("XADD").arg(topic).arg("*");
                pipeline.arg("key").arg(key).arg("payload").arg(&payload[..]);
            }
            pipeline.exec(&mut connection).unwrap();
        }
        start.elapsed()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
