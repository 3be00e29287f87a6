//! The chat features. Each scenario runs on one node with the memory engine, and on two with Redis.

mod confirmation;
mod limits;
mod moderation;
mod permissions;
#[cfg(feature = "redis-tests")]
mod redis;
mod reload;
mod rooms;
mod status;

use std::cell::RefCell;
use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::harness::{Client, Gateway};
use crate::mock::EventSink;
use crate::signing::{attempt, call};
use crate::upgrade::Site;

/// Makes a test of each scenario for each engine.
macro_rules! on_both_engines {
    ($($scenario:ident),+ $(,)?) => {
        mod in_memory {
            $(#[test] fn $scenario() { super::$scenario(super::Engine::memory()); })+
        }

        #[cfg(feature = "redis-tests")]
        mod with_redis {
            $(#[test] fn $scenario() { super::$scenario(super::Engine::redis()); })+
        }
    };
}
use on_both_engines;

struct Engine {
    settings: String,
    #[cfg(feature = "redis-tests")]
    server: Option<neap_engine::testing::Redis>,
}

impl Engine {
    fn memory() -> Self {
        Self {
            settings: String::new(),
            #[cfg(feature = "redis-tests")]
            server: None,
        }
    }

    #[cfg(feature = "redis-tests")]
    fn redis() -> Self {
        let server = neap_engine::testing::Redis::start("");
        let settings =
            format!("engine.kind = 'redis'\nengine.url = 'redis://{}'\n", server.address());
        Self { settings, server: Some(server) }
    }

    fn start(self, settings: &str) -> Nodes {
        let backend = EventSink::start();
        let settings =
            format!("{}{}clients.ping_interval = '1h'\n{settings}", self.settings, backend.setting);
        let site = Site::new();
        let second = (!self.settings.is_empty()).then(|| Gateway::start(&settings));
        Nodes {
            first: Some(site.serve(&settings)),
            second,
            site,
            settings,
            backend,
            unread: RefCell::default(),
            _engine: self,
        }
    }
}

struct Nodes {
    first: Option<Gateway>,
    second: Option<Gateway>,
    site: Site,
    settings: String,
    backend: EventSink,
    unread: RefCell<VecDeque<Value>>,
    _engine: Engine,
}

impl Nodes {
    fn a(&self) -> &Gateway {
        self.first.as_ref().unwrap()
    }

    /// Another node if there is one.
    fn b(&self) -> &Gateway {
        self.second.as_ref().unwrap_or(self.a())
    }

    /// Upgrades the first node in place.
    fn upgrade(&mut self, connections: usize) {
        self.first =
            Some(self.site.replace(self.first.take().unwrap(), &self.settings, connections));
    }

    /// Drains the first node, and starts it again.
    fn restart(&mut self) {
        let mut old = self.first.take().unwrap();
        old.signal(rustix::process::Signal::TERM);
        old.report();
        self.first = Some(self.site.serve(&self.settings));
    }

    /// The next event that is no `connect` or `disconnect`.
    fn event(&self) -> Value {
        loop {
            let mut unread = self.unread.borrow_mut();
            match unread.pop_front() {
                Some(event) if event["type"] == "connect" || event["type"] == "disconnect" => {}
                Some(event) => return event,
                None => unread.extend(self.backend.events()),
            }
        }
    }

    /// The next event's type, and its channel or else its user.
    fn next(&self) -> String {
        let event = self.event();
        let about = event.get("channel").unwrap_or(&event["user"]);
        format!("{} {}", event["type"].as_str().unwrap(), about.as_str().unwrap())
    }
}

pub(crate) fn token(claims: &Value) -> String {
    let key = jsonwebtoken::EncodingKey::from_secret(b"neap-dev").unwrap();
    jsonwebtoken::encode(&jsonwebtoken::Header::default(), claims, &key).unwrap()
}

/// Gives the reply's result, or the code of the error or the close.
fn ask(client: &mut Client, command: &str, request: Value) -> Result<Value, u64> {
    client.send(json!({"id": 1, command: request}));
    let mut reply = client.next().map_err(|(code, _)| code)?;
    assert_eq!(reply["id"], 1, "{reply}");
    reply["error"]["code"].as_u64().map_or_else(|| Ok(reply[command].take()), Err)
}

fn try_connect(node: &Gateway, claims: Value) -> Result<Client, u64> {
    let mut client = Client::open(node);
    ask(&mut client, "connect", json!({"token": token(&claims)})).map(|_| client)
}

#[track_caller]
fn connect(node: &Gateway, claims: Value) -> Client {
    try_connect(node, claims).unwrap()
}

fn subscribe(client: &mut Client, channel: &str) -> Result<(), u64> {
    ask(client, "subscribe", json!({"channel": channel})).map(drop)
}

fn publish(client: &mut Client, channel: &str, data: Value) -> Result<(), u64> {
    ask(client, "publish", json!({"channel": channel, "data": data})).map(drop)
}

fn push(client: &mut Client) -> Value {
    client.next().unwrap()["push"].take()
}

fn error_code(node: &Gateway, method: &str, request: Value) -> Value {
    attempt(node, method, request)["error"]["code"].take()
}
