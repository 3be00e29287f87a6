//! The ways in which the soak reaches its gateway.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

use crate::drills::node::{API_KEY, Node, token};
use crate::gateway::{Api, Client};
use crate::process::WAIT_LIMIT;
use crate::sys;

/// The gateway under test. Connections to its API stay open until this is dropped.
pub(super) struct Target {
    pub(super) listener: SocketAddr,
    pub(super) api: Api,
}

impl Target {
    pub(super) fn of(node: &Node) -> Result<Self> {
        Ok(Self { listener: node.listener(), api: Api::new(node.api(), API_KEY)? })
    }

    /// Signs in as a user whom the gateway has never seen.
    pub(super) fn sign_in(&self) -> Result<Client> {
        self.sign_in_over(dial(self.listener)?)
    }

    pub(super) fn sign_in_over(&self, stream: TcpStream) -> Result<Client> {
        let login = json!({ "token": token(&fresh_name("guest-"))? });
        Client::open_as(self.listener, stream, 4096, login)
    }

    /// Returns the status and the body.
    pub(super) fn post(&self, path: &str, body: &str) -> Result<(u16, String)> {
        with_retry(|| {
            let response = self.api.post(path).body(body.to_owned()).send()?;
            Ok((response.status().as_u16(), response.text()?))
        })
    }

    /// Returns the result of a method of the API.
    pub(super) fn call(&self, method: &str, request: &Value) -> Result<Value> {
        let (_, body) = self.post(&format!("/api/{method}"), &request.to_string())?;
        let result = serde_json::from_str(&body).map(|mut reply: Value| reply["result"].take());
        result.ok().filter(Value::is_object).with_context(|| format!("{method} got {body}"))
    }

    /// Returns whether the metrics show a rebuild on every loop.
    pub(super) fn rebuild_selectors(&self) -> Result<bool> {
        let before = self.rebuilds_by_loop()?;
        let (status, body) = self.post("/admin/rebuild-selectors", "")?;
        ensure!(status == 200, "a rebuild of the selectors got {status} {body}");
        let after = self.rebuilds_by_loop()?;
        let has_risen = |(name, count)| count > before.get(name).unwrap_or(&0);
        Ok(!after.is_empty() && after.iter().all(has_risen))
    }

    fn rebuilds_by_loop(&self) -> Result<BTreeMap<String, u64>> {
        let metrics = with_retry(|| self.api.metrics())?;
        let series = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("neap_selector_rebuilds_total")?.rsplit_once(' '));
        series.map(|(labels, count)| Ok((labels.into(), count.parse()?))).collect()
    }
}

/// A replaced process closes its connections to the API, maybe just as a call is sent.
fn with_retry<T>(call: impl Fn() -> Result<T>) -> Result<T> {
    call().or_else(|_| call())
}

/// Dropping the connection resets it.
pub(super) fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    sys::connect(address, 0, WAIT_LIMIT)
}

pub(super) fn fresh_name(prefix: &str) -> String {
    format!("{prefix}{:016x}", fastrand::u64(..))
}

/// Reads up to the close frame, and returns its code.
pub(super) fn close_code(socket: &mut WebSocket<TcpStream>) -> Result<u16> {
    loop {
        match socket.read().context("no close frame came")? {
            Message::Close(Some(frame)) => return Ok(frame.code.into()),
            Message::Text(_) => {}
            other => bail!("unexpected {other:?}"),
        }
    }
}

/// Reads until the gateway has closed or reset the connection.
pub(super) fn await_end(mut stream: &TcpStream) -> io::Result<()> {
    match io::copy(&mut stream, &mut io::sink()) {
        Err(error) if error.kind() != ErrorKind::ConnectionReset => Err(error),
        _ => Ok(()),
    }
}
