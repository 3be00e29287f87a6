//! A `redis-server` of the test's own.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use redis::{FromRedisValue, RedisResult};
use rustix::process::Signal;
use serde_json::Value;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::harness::{Gateway, Process, eventually};

/// A free port. It is bound without listening, so that no other test gets it while Redis is down.
pub(super) struct Port {
    pub(super) address: SocketAddr,
    _held: Socket,
}

impl Port {
    pub(super) fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), _held: socket }
    }
}

pub(super) struct Redis {
    process: Option<Process>,
    home: TempDir,
    port: Port,
    is_sentinel: bool,
}

impl Redis {
    pub(super) fn start(settings: &str) -> Self {
        Self::launch(&format!("save ''\nrepl-diskless-sync-delay 0\n{settings}"), false)
    }

    /// It knows `master` as `main`, and decides alone.
    pub(super) fn sentinel(master: &Self) -> Self {
        Self::launch(
            &format!("sentinel monitor main 127.0.0.1 {} 1", master.address().port()),
            true,
        )
    }

    fn launch(settings: &str, is_sentinel: bool) -> Self {
        let (home, port) = (TempDir::new().unwrap(), Port::reserve());
        let place = format!("bind 127.0.0.1\nport {}\ndir {:?}", port.address.port(), home.path());
        fs::write(home.path().join("redis.conf"), format!("{place}\n{settings}\n")).unwrap();
        let mut redis = Self { process: None, home, port, is_sentinel };
        redis.revive();
        redis
    }

    pub(super) fn kill(&mut self) {
        self.process = None;
    }

    /// Starts it on the same port, with what is in its [`dump`](Self::dump).
    pub(super) fn revive(&mut self) {
        let mut command = Command::new("redis-server");
        command.arg(self.home.path().join("redis.conf")).stdout(Stdio::null());
        command.args(self.is_sentinel.then_some("--sentinel"));
        let mut process = Process(command.spawn().expect("redis-server is on PATH"));
        eventually(|| {
            assert_eq!(process.0.try_wait().unwrap(), None, "redis-server has exited");
            TcpStream::connect(self.address()).is_ok() && self.attempt::<()>("PING").is_ok()
        });
        self.process = Some(process);
    }

    pub(super) fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    pub(super) fn dump(&self) -> PathBuf {
        self.home.path().join("dump.rdb")
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Runs a command whose words have one space between them.
    pub(super) fn attempt<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        let client = redis::Client::open(format!("redis://{}", self.address()))?;
        let mut command = redis::Cmd::new();
        command.arg(line.split(' ').collect::<Vec<_>>()).query(&mut client.get_connection()?)
    }

    #[track_caller]
    pub(super) fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        self.attempt(line).unwrap()
    }

    #[track_caller]
    pub(super) fn run(&self, line: &str) {
        self.ask(line)
    }

    /// One field of `INFO`.
    pub(super) fn info(&self, name: &str) -> String {
        self.ask::<redis::InfoDict>("INFO").get(name).unwrap_or_default()
    }

    /// What `backend.events_stream = 'events'` has received.
    pub(super) fn events(&self) -> Vec<Value> {
        let entries: Vec<redis::Value> = self.ask("XRANGE events - +");
        let event = |entry| {
            let (_id, (field, event)): (String, (String, String)) =
                redis::from_redis_value(entry).unwrap();
            assert_eq!(field, "event");
            serde_json::from_str(&event).unwrap()
        };
        entries.into_iter().map(event).collect()
    }

    pub(super) fn node(&self, settings: &str) -> Gateway {
        Gateway::start(&(engine_at(self.address()) + settings))
    }
}

/// The settings for the server at `address`, which may begin with credentials.
pub(super) fn engine_at(address: impl std::fmt::Display) -> String {
    format!("engine.kind = 'redis'\nengine.url = 'redis://{address}'\n")
}
