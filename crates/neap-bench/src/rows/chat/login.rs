//! Clients that log in with claims of their own, and may watch contacts.

use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::gateway::{Client, DEV_SECRET, sign};
use crate::generators::{Receiver, Subscriber, websocket};
use crate::process::WAIT_LIMIT;
use crate::sys;

/// How many contacts a watcher has.
pub(super) const CONTACTS: usize = 200;

/// It is as long as a UUID.
pub(super) fn user_id(number: usize) -> String {
    format!("user-{number:031}")
}

pub(super) fn log_in(listener: SocketAddr, index: usize, claims: &Value) -> Result<Client> {
    let login = json!({ "token": sign(DEV_SECRET, claims)? });
    Client::open_as(listener, sys::connect(listener, index, WAIT_LIMIT)?, 1024, login)
}

/// A client that gets the statuses of its contacts.
pub(super) struct Watcher(Subscriber<TcpStream>);

#[derive(Deserialize)]
struct Reply {
    push: Option<Push>,
}

#[derive(Deserialize)]
struct Push {
    message: Message,
}

#[derive(Deserialize)]
struct Message {
    data: Statuses,
}

#[derive(Deserialize)]
struct Statuses {
    full: bool,
    statuses: Vec<Status>,
}

#[derive(Deserialize)]
struct Status {
    user: String,
    online: bool,
}

impl Watcher {
    /// Returns when the client has got the status of each of its `contacts`, which are sorted.
    pub(super) fn log_in(
        listener: SocketAddr,
        index: usize,
        user: &str,
        contacts: &[String],
    ) -> Result<Self> {
        let stream = sys::connect(listener, index, WAIT_LIMIT)?;
        let mut watcher = Self(Subscriber(websocket(listener, "/connection/websocket", stream)?));
        let token = sign(DEV_SECRET, &json!({ "sub": user, "watch": contacts }))?;
        watcher.0.send(json!({ "id": 1, "connect": { "token": token } }).to_string())?;

        let Statuses { full, mut statuses } = watcher.next_push()?;
        statuses.sort_unstable_by(|a, b| a.user.cmp(&b.user));
        let has_all = full && statuses.iter().map(|it| &it.user).eq(contacts);
        ensure!(has_all, "the first push to {user} does not have all their contacts");
        Ok(watcher)
    }

    /// The next push must be this change.
    pub(super) fn expect_change(&mut self, user: &str, online: bool) -> Result<()> {
        let Statuses { full, statuses } = self.next_push()?;
        let is_right = matches!(&statuses[..], [it] if it.user == user && it.online == online);
        ensure!(is_right && !full, "another push came in place of the change of {user}");
        Ok(())
    }

    fn next_push(&mut self) -> Result<Statuses> {
        loop {
            for line in self.0.read().context("no status came")?.lines() {
                ensure!(!line.contains("\"error\""), "the gateway answered {line}");
                if let Some(push) = serde_json::from_str::<Reply>(line)?.push {
                    return Ok(push.message.data);
                }
            }
        }
    }
}
