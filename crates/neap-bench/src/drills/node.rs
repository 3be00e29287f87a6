//! A gateway that comes back with the same addresses and data directory.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::gateway::{self, Api, Binary, Client};
use crate::port::Port;
use crate::process::{Process, WAIT_LIMIT};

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
    api: Port,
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
        Ok(Self { name, process: None, log: String::new(), listener, api, home })
    }

    pub(super) fn listener(&self) -> SocketAddr {
        self.listener.address
    }

    pub(super) fn api(&self) -> SocketAddr {
        self.api.address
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
