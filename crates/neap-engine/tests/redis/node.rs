//! One process of a node: an engine on a runtime of its own, and one loop that records its feed.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::executor::block_on;
use neap_engine::redis::{Predecessor, RedisSettings, RedisStore, Server, ServerSettings};
use neap_engine::{
    Action, Engine, Feed, HistoryQuery, Item, LeaveReason, Login, LoginResult, Member,
    MemberChange, NodeId, Position, Publish, Recovery, Retention, Target, Visibility,
};
use neap_protocol::{ClientInfo, Error, Publication};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use uuid::Uuid;

use crate::{TIMEOUT, eventually};

const RETENTION: Retention = Retention { size: 100_000, ttl: Duration::from_secs(3600) };

/// What a loop was given. Each has the channel first, or the user for a command.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Event {
    Publication(String, u64),
    Top(String, Position),
    Join(String, String),
    Leave(String, String),
    Command(String, Target),
}

/// Dropping it is a crash.
pub(crate) struct Node {
    pub(crate) engine: Engine,
    pub(crate) feed: Feed,
    pub(crate) id: NodeId,
    pub(crate) events: mpsc::Receiver<Event>,
    pub(crate) dead_nodes: UnboundedReceiver<NodeId>,
    pub(crate) runtime: Runtime,
}

impl Node {
    pub(crate) fn start(address: SocketAddr) -> Self {
        let node = Self::connect(address, NodeId { uid: Uuid::new_v4(), name: "n".into() }, None);
        node.runtime.block_on(node.engine.start(None)).unwrap();
        node
    }

    /// A successor gets its predecessor's `initial_state`.
    pub(crate) fn connect(address: SocketAddr, id: NodeId, initial_state: Option<Bytes>) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (urls, sentinels) = (vec![format!("redis://{address}").parse().unwrap()], Vec::new());
        let server = ServerSettings {
            urls,
            sentinels,
            master: String::new(),
            ca: None,
            cert: None,
            key: None,
        };
        let (report_dead, dead_nodes) = unbounded_channel();
        let settings = RedisSettings {
            server: Server::new(&server).unwrap(),
            prefix: "neap".into(),
            node: id.clone(),
            max_history_ttl: RETENTION.ttl,
            max_fill: 16 << 20,
            events_stream: None,
            dead_nodes: report_dead,
            predecessor: initial_state.map(|state| Predecessor { name: None, state }),
        };
        let engine = RedisStore::new(settings, runtime.handle().clone()).engine();
        runtime.block_on(engine.connect()).unwrap();
        let ((feed, mut queue), (record, events)) = (engine.add_feed(), mpsc::channel());
        let running = engine.clone();
        runtime.spawn(async move { running.run().await });
        runtime.spawn(async move {
            loop {
                event_of(queue.next().await).into_iter().for_each(|event| _ = record.send(event));
            }
        });
        Self { engine, feed, id, events, dead_nodes, runtime }
    }

    #[track_caller]
    pub(crate) fn next(&self) -> Event {
        self.events.recv_timeout(TIMEOUT).expect("nothing was delivered")
    }

    /// Subscribes at the top, and returns that. The channel gets its first epoch beforehand.
    pub(crate) fn subscribe(&self, channel: &str) -> Position {
        self.history(channel).unwrap();
        block_on(subscribe(&self.engine, &self.feed, channel))
    }

    /// Subscribes without a position.
    pub(crate) fn listen(&self, channel: &str) {
        block_on(self.engine.subscribe(&channel.into(), &self.feed, None)).unwrap();
    }

    pub(crate) fn publish(&self, channel: &str, number: u64) -> Result<Position, Error> {
        block_on(publish(&self.engine, channel, number, true)).map(Option::unwrap)
    }

    /// Returns the numbers in the channel's history, and its top.
    pub(crate) fn history(&self, channel: &str) -> Result<(Vec<u64>, Position), Error> {
        let (limit, max_bytes) = (usize::MAX, 64 << 20);
        let query = HistoryQuery { since: None, limit, reverse: false, max_bytes, user: None };
        let read = self.engine.call(|it| it.channels.history(channel.into(), RETENTION, query));
        block_on(read).map(|(found, top)| (found.iter().map(number_of).collect(), top))
    }

    pub(crate) fn login(&self, user: &str, client: Uuid) -> Result<LoginResult, Error> {
        let (user, device) = (user.into(), "phone".into());
        let login = Login { user, device, own_device: None, client, accepted: SystemTime::now() };
        block_on(self.engine.call(|it| it.users.login(login)))
    }

    /// Returns the new client's id.
    pub(crate) fn join(&self, channel: &str, user: &str) -> Uuid {
        block_on(join(&self.engine, channel, user))
    }

    pub(crate) fn leave(&self, channel: &str, client: Uuid, reason: LeaveReason) {
        let channel: Arc<str> = channel.into();
        self.engine.notify(move |it| it.channels.leave(&channel, client, reason));
    }

    /// Waits until exactly `users` are present.
    #[track_caller]
    pub(crate) fn expect_presence(&self, channel: &str, users: &[&str]) {
        eventually(|| {
            let members = block_on(self.engine.call(|it| it.channels.presence(channel, 1 << 20)));
            let mut found: Vec<_> = members.ok()?.into_iter().map(|it| it.user).collect();
            found.sort();
            (found == users).then_some(())
        });
    }
}

pub(crate) async fn subscribe(engine: &Engine, feed: &Feed, channel: &str) -> Position {
    let (retention, user) = (RETENTION, String::new());
    let recovery = Recovery { retention, since: None, max_bytes: 0, user, is_personal: true };
    engine.subscribe(&channel.into(), feed, Some(recovery)).await.unwrap().top.unwrap()
}

pub(crate) fn publication(number: u64, has_history: bool) -> Publish {
    let publication = Publication::default().data(Bytes::from(number.to_string()));
    Publish { publication, history: has_history.then_some(RETENTION), ..Publish::default() }
}

pub(crate) async fn publish(
    engine: &Engine,
    channel: &str,
    number: u64,
    has_history: bool,
) -> Result<Option<Position>, Error> {
    engine.publish(channel.into(), publication(number, has_history)).await
}

pub(crate) async fn join(engine: &Engine, channel: &str, user: &str) -> Uuid {
    let client = Uuid::new_v4();
    let info = ClientInfo::default().user(user).client(client.to_string());
    let visibility = Visibility { presence: true, announce: true, by_user: false };
    let member = Member::new(channel.into(), info, visibility);
    engine.call(|it| it.channels.join(member)).await.unwrap();
    client
}

pub(crate) async fn command(engine: &Engine, user: &str) -> Result<(), Error> {
    let target = Target { user: user.into(), ..Target::default() };
    engine.call(|it| it.cluster.command(target, Action::Unsubscribe { channel: "c".into() })).await
}

fn number_of(publication: &Publication) -> u64 {
    str::from_utf8(&publication.data).unwrap().trim().parse().unwrap()
}

fn event_of(item: Item) -> Option<Event> {
    Some(match item {
        Item::Publication(channel, _, it, _) => {
            Event::Publication(channel.to_string(), number_of(&it))
        }
        Item::Top(channel, top) => Event::Top(channel.to_string(), top),
        Item::Member(channel, MemberChange::Join, it) => {
            Event::Join(channel.to_string(), it.user.clone())
        }
        Item::Member(channel, MemberChange::Leave, it) => {
            Event::Leave(channel.to_string(), it.user.clone())
        }
        Item::UserCommand(it) => Event::Command(it.target.user.clone(), it.target.clone()),
        _ => return None,
    })
}
