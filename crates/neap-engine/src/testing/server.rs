//! One server: a lone Redis, a sentinel, or a node of a Cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use redis::{Cmd, FromRedisValue, RedisResult};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::wait_until;

/// A free port. It is bound without listening, so that no other test gets it while Redis is down.
#[derive(Debug)]
pub struct Port {
    pub address: SocketAddr,
    _held: Socket,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), _held: socket }
    }
}

#[derive(Debug)]
pub struct Redis {
    process: Option<Child>,
    home: TempDir,
    port: Port,
    /// The port on which the nodes of a Cluster talk to each other.
    pub(super) bus: Option<Port>,
    is_sentinel: bool,
}

impl Redis {
    /// `settings` are lines of `redis.conf`.
    pub fn start(settings: &str) -> Self {
        Self::launch(&format!("save ''\nrepl-diskless-sync-delay 0\n{settings}"), false)
    }

    /// It knows `master` as `main`, and decides alone.
    pub fn sentinel(master: &Self) -> Self {
        let port = master.address().port();
        Self::launch(&format!("sentinel monitor main 127.0.0.1 {port} 1"), true)
    }

    fn launch(settings: &str, is_sentinel: bool) -> Self {
        let (home, port) = (TempDir::new().unwrap(), Port::reserve());
        let place = format!("bind 127.0.0.1\nport {}\ndir {:?}", port.address.port(), home.path());
        fs::write(home.path().join("redis.conf"), format!("{place}\n{settings}\n")).unwrap();
        let mut redis = Self { process: None, home, port, bus: None, is_sentinel };
        redis.revive();
        redis
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    /// Starts it on the same port, with what is in its [`dump`](Self::dump).
    pub fn revive(&mut self) {
        self.kill();
        let program = env::var_os("NEAP_TEST_REDIS").unwrap_or("redis-server".into());
        let mut command = Command::new(program);
        command.arg(self.home.path().join("redis.conf")).stdout(Stdio::null());
        command.args(self.is_sentinel.then_some("--sentinel"));
        self.process = Some(command.spawn().expect("redis-server is on PATH"));
        wait_until("Redis answers", || {
            let exit = self.process.as_mut().unwrap().try_wait().unwrap();
            assert_eq!(exit, None, "redis-server has exited");
            self.attempt::<()>("PING").is_ok()
        });
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("it is running").id()
    }

    /// After a SIGSTOP some threads run on for a moment, so it waits until all have stopped.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(self.process.as_ref().unwrap());
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
        }
    }

    pub fn dump(&self) -> PathBuf {
        self.home.path().join("dump.rdb")
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let client = redis::Client::open(format!("redis://{}", self.address()))?;
        command.query(&mut client.get_connection()?)
    }

    /// Runs a command whose words have one space between them.
    pub fn attempt<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        self.query(Cmd::new().arg(line.split(' ').collect::<Vec<_>>()))
    }

    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        self.attempt(line).unwrap()
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.ask(line)
    }

    /// One field of `INFO`.
    pub fn info(&self, name: &str) -> String {
        self.ask::<redis::InfoDict>("INFO ALL").get(name).unwrap_or_default()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
