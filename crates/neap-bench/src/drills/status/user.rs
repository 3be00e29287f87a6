//! A user's client, which joins its room, follows its contacts and reconnects as the SDKs do.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;
use tungstenite::Message;

use super::population::{NODES, Population, first_node, room_name, user_name};
use crate::drills::node::token_with;
use crate::traffic::{backoff, dial};

pub(super) struct UserClient {
    user: usize,
    /// The commands with which it logs in and subscribes.
    login: String,
    listeners: [SocketAddr; NODES],
    population: Arc<Mutex<Population>>,
}

#[derive(Deserialize)]
struct StatusPush {
    full: bool,
    statuses: Vec<Status>,
}

#[derive(Deserialize)]
struct Status {
    user: String,
    online: bool,
}

impl UserClient {
    pub(super) fn new(
        user: usize,
        listeners: [SocketAddr; NODES],
        population: &Arc<Mutex<Population>>,
    ) -> Result<Self> {
        let (contacts, room): (Vec<_>, _) = {
            let population = population.lock();
            (population.contacts_of(user).map(user_name).collect(), population.room_of(user))
        };
        let mut claims = json!({ "sub": user_name(user) });
        if !contacts.is_empty() {
            claims["watch"] = contacts.into();
        }
        let connect = json!({ "id": 1, "connect": { "token": token_with(&claims)? } });
        let subscribe = json!({ "id": 2, "subscribe": { "channel": room_name(&room) } });
        let login = format!("{connect}\n{subscribe}");
        Ok(Self { user, login, listeners, population: Arc::clone(population) })
    }

    pub(super) async fn run_after(self, delay: Duration) {
        sleep(delay).await;
        let (mut wanted, mut failures) = (first_node(self.user), 0);
        loop {
            let is_up = self.population.lock().is_up;
            let node = if is_up[wanted] {
                wanted
            } else {
                fastrand::choice(Vec::from_iter((0..NODES).filter(|&it| is_up[it]))).unwrap_or(0)
            };
            let Err(cause) = self.connection(node, &mut failures).await;
            {
                let mut population = self.population.lock();
                population.note_close(self.user, cause.to_string());
                if population.users[self.user].stays_away {
                    return;
                }
            }
            sleep(backoff(failures, fastrand::f64())).await;
            (wanted, failures) = (fastrand::usize(..NODES), failures + 1);
        }
    }

    async fn connection(&self, node: usize, failures: &mut u32) -> Result<Infallible> {
        let mut socket =
            dial(self.listeners[node], self.user, None).await.context("no handshake")?;
        socket.send(Message::text(&self.login)).await?;
        loop {
            let text = match socket.next().await.and_then(Result::ok).context("cut off")? {
                Message::Text(text) => text,
                Message::Close(frame) => {
                    // This sends the answering close frame, if the server is still there.
                    _ = socket.flush().await;
                    bail!("close {}", frame.map_or(1005, |frame| u16::from(frame.code)));
                }
                other => bail!("unexpected {other:?}"),
            };
            for line in text.lines() {
                let reply: Value = serde_json::from_str(line)?;
                if line == "{}" {
                    socket.send(Message::text("{}")).await?;
                } else if let Some(data) = reply.pointer("/push/message/data") {
                    self.note_statuses(StatusPush::deserialize(data)?);
                } else if reply["subscribe"].is_object() {
                    self.population.lock().users[self.user].node = Some(node);
                } else {
                    ensure!(reply["connect"].is_object(), "unexpected {line}");
                    *failures = 0;
                }
            }
        }
    }

    fn note_statuses(&self, StatusPush { full, statuses }: StatusPush) {
        let population = &mut *self.population.lock();
        let view = &mut population.users[self.user].view;
        if full {
            view.clear();
        }
        for Status { user, online } in statuses {
            population.shown_offline.extend((!online).then(|| user.clone()));
            let before = view.insert(user, online);
            population.empty_changes += usize::from(!full && before != Some(!online));
        }
    }
}
