//! A gateway that comes back with the same addresses and data directory.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::gateway::{self, Api, Binary, Client};
use crate::peers::centrifugo;
use crate::port::Port;
use crate::process::{Process, WAIT_LIMIT};
use crate::redis_server::RedisServer;

pub(super) const API_KEY: &str = "the-key-of-the-restart-drill's-API";
const SECRET: &str = "the secret that signs the restart drill's tokens";

pub(super) fn token(user: &str) -> Result<String> {
    gateway::token(SECRET, user)
}

pub(super) fn token_with(claims: &Value) -> Result<String> {
    gateway::sign(SECRET, claims)
}

pub(super) struct Node {
    name: String,
    process: Option<Process>,
    /// What its former processes printed.
    log: String,
    listener: Port,
    /// Centrifugo has none, since its listener serves the API too.
    api: Option<Port>,
    /// The working directory, and so the parent of the default `data_dir`.
    home: TempDir,
}

impl Node {
    /// `settings` is TOML, without `node`, `listeners`, `api` and `auth`.
    pub(super) fn new(name: String, settings: &str) -> Result<Self> {
        Self::with_listener(name, settings, "")
    }

    /// The same, with further keys for its listener.
    pub(super) fn with_listener(name: String, settings: &str, listener_keys: &str) -> Result<Self> {
        let (listener, api, home) = (Port::reserve()?, Port::reserve()?, TempDir::new()?);
        let file = format!(
            "node = {name:?}\n{settings}\n\
             [[listeners]]\naddress = '{}'\n{listener_keys}\n\
             [api]\naddress = '{}'\nkey = {API_KEY:?}\n\
             [auth]\nhmac_secret = {SECRET:?}\n",
            listener.address, api.address
        );
        std::fs::write(home.path().join("neap.toml"), file)?;
        Ok(Self { name, process: None, log: String::new(), listener, api: Some(api), home })
    }

    /// Centrifugo in place of the gateway, with presence and `history` publications for each channel.
    pub(super) fn centrifugo(
        name: String,
        history: u64,
        redis: Option<&RedisServer>,
    ) -> Result<Self> {
        let (listener, home) = (Port::reserve()?, TempDir::new()?);
        let mut config = centrifugo::config(listener.address, API_KEY, SECRET, redis);
        config["client"]["recovery_max_publication_limit"] = history.into();
        let channels = &mut config["channel"]["without_namespace"];
        channels["history_size"] = history.into();
        channels["presence"] = true.into();
        channels["join_leave"] = true.into();
        std::fs::write(home.path().join("config.json"), config.to_string())?;
        Ok(Self { name, process: None, log: String::new(), listener, api: None, home })
    }

    fn is_centrifugo(&self) -> bool {
        self.api.is_none()
    }

    pub(super) fn readiness_path(&self) -> &'static str {
        if self.is_centrifugo() { centrifugo::HEALTH } else { "/readyz" }
    }

    pub(super) fn listener(&self) -> SocketAddr {
        self.listener.address
    }

    pub(super) fn api(&self) -> SocketAddr {
        self.api.as_ref().unwrap_or(&self.listener).address
    }

    pub(super) fn home(&self) -> &Path {
        self.home.path()
    }

    pub(super) fn log_in(&self, user: &str) -> Result<Client> {
        let stream = TcpStream::connect(self.listener())?;
        stream.set_read_timeout(Some(WAIT_LIMIT))?;
        Client::open_as(self.listener(), stream, 4096, json!({ "token": token(user)? }))
    }

    /// The API's whole answer, which may be an error.
    pub(super) fn answer(&self, method: &str, request: &Value) -> Result<Value> {
        Ok(Api::new(self.api(), API_KEY)?.call(method, request)?.json()?)
    }

    /// The API's result.
    pub(super) fn call(&self, method: &str, request: Value) -> Result<Value> {
        let mut answer = self.answer(method, &request)?;
        ensure!(answer["result"].is_object(), "{method} was answered with {answer}");
        Ok(answer["result"].take())
    }

    pub(super) fn start(&mut self, binary: &Binary) -> Result<()> {
        if self.is_centrifugo() {
            self.process = Some(centrifugo::start(self.home.path(), self.listener())?);
            return Ok(());
        }
        let mut process = Process::spawn(binary.serve(self.home.path())?)?;
        process.logged_address(&["listening", "websocket"])?;
        self.process = Some(process);
        Ok(())
    }

    /// Returns when the old process has exited.
    pub(super) fn upgrade(&mut self, binary: &Binary) -> Result<()> {
        let mut command = binary.serve(self.home.path())?;
        command.arg("--takeover");
        let mut successor = Process::spawn(command)?;
        successor.logged_address(&["listening", "websocket"])?;
        let exit = self.process()?.wait_until(Instant::now() + WAIT_LIMIT)?;
        self.kill();
        self.process = Some(successor);
        ensure!(exit.is_some_and(|status| status.success()), "the old process ended with {exit:?}");
        Ok(())
    }

    pub(super) fn process(&mut self) -> Result<&mut Process> {
        self.process.as_mut().with_context(|| format!("{} is not running", self.name))
    }

    /// Sends SIGKILL, unless the process has exited.
    pub(super) fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            self.log += &format!("{}\n", process.into_log());
        }
    }

    pub(super) fn into_log(mut self) -> String {
        self.kill();
        format!("--- {}\n{}", self.name, self.log)
    }
}
