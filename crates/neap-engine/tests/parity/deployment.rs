//! Two loops and their engines: one memory engine for both, or one Redis node for each.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use neap_engine::memory::{Contents, MemoryStore};
use neap_engine::redis::{RedisSettings, RedisStore, Server, ServerSettings};
use neap_engine::{
    Action, Engine, Epoch, Feed, HistoryQuery, Item, LeaveReason, Login, LoginResult, Marks,
    Member, MemberChange, NodeId, NodeStats, Page, PageQuery, Position, PresenceStats, Queue,
    Recovery, Target, Visibility,
};
use neap_protocol::{ClientInfo, Disconnect, Error, Publication, StreamPosition};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::operations::{HOUR, LOOPS, MOMENT, Operation, Read, Since, WhichEpoch, loop_of};

/// Only a test that fails waits this long for a delivery.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A call's result. A position is reduced to its offset, once [`Epochs`] has checked its epoch.
#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    Done,
    Published(Option<u64>),
    Subscribed(Option<u64>, Option<Vec<Publication>>),
    History(u64, Vec<Publication>),
    Presence(Vec<ClientInfo>),
    PresenceStats(PresenceStats),
    /// Sorted, each with the number of members that it stands for.
    Pages(Vec<(ClientInfo, usize)>),
    Login(LoginResult),
    Channels(Vec<(Arc<str>, usize)>, Vec<NodeId>),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Delivery {
    /// With whether it has an epoch.
    Publication(Arc<str>, bool, Arc<Publication>, Marks),
    Member(Arc<str>, MemberChange, Arc<ClientInfo>),
    Command(Target, Action),
    /// A later connection of its device has replaced one of this loop's.
    Replaced(Target),
}

/// The epoch of each channel. Nothing that the test does may change one.
#[derive(Default)]
struct Epochs(Mutex<HashMap<Arc<str>, Epoch>>);

impl Epochs {
    fn check(&self, channel: &Arc<str>, epoch: Epoch) {
        let first = *self.0.lock().entry(Arc::clone(channel)).or_insert(epoch);
        assert_eq!(first, epoch, "the epoch of {channel:?} has changed");
    }

    fn offset(&self, channel: &Arc<str>, position: Position) -> u64 {
        self.check(channel, position.epoch);
        position.offset
    }

    fn position(&self, channel: &str, Since(which, offset): Since) -> StreamPosition {
        let epoch = match (which, self.0.lock().get(channel)) {
            (WhichEpoch::Current, Some(epoch)) => epoch.to_string(),
            (WhichEpoch::Other, _) => "other".into(),
            _ => String::new(),
        };
        StreamPosition::default().epoch(epoch).offset(offset)
    }
}

pub(crate) struct Deployment {
    pub(crate) engines: [Engine; LOOPS],
    feeds: Vec<Feed>,
    queues: Vec<Queue>,
    /// What each loop is subscribed to.
    pub(crate) channels: [BTreeSet<Arc<str>>; LOOPS],
    epochs: Epochs,
}

impl Deployment {
    pub(crate) async fn in_memory() -> Self {
        let store =
            MemoryStore::new(NodeId::default(), 1 << 30, Contents::default(), Handle::current());
        let engine = start(store.engine()).await;
        Self::new([engine.clone(), engine])
    }

    pub(crate) async fn on_redis(address: SocketAddr, prefix: &str) -> Self {
        let node = |name| start(redis_engine(address, prefix, name));
        Self::new([node("a").await, node("b").await])
    }

    fn new(engines: [Engine; LOOPS]) -> Self {
        let (feeds, queues) = engines.iter().map(Engine::add_feed).unzip();
        Self { engines, feeds, queues, channels: Default::default(), epochs: Epochs::default() }
    }

    /// Has the loop `caller` make one call, and waits for at least `expected` deliveries.
    ///
    /// Returns the result or the error's code, and the deliveries by loop.
    pub(crate) async fn step(
        &mut self,
        caller: usize,
        operation: &Operation,
        expected: usize,
    ) -> (Result<Outcome, u32>, Vec<(usize, Delivery)>) {
        let Self { engines, feeds, queues, channels, epochs } = self;
        match operation {
            Operation::Subscribe(channel, _) => _ = channels[caller].insert(Arc::clone(channel)),
            Operation::Unsubscribe(channel) if !channels[caller].remove(channel) => {
                return (Ok(Outcome::Done), Vec::new());
            }
            _ => {}
        }
        let receive = |index, item| Some((index, receive(index, item, &channels[index], epochs)?));
        let mut call = pin!(perform(&engines[caller], &feeds[caller], epochs, operation.clone()));
        let mut deliveries = Vec::new();
        let outcome = loop {
            tokio::select! {
                outcome = &mut call => break outcome,
                (index, item) = next_item(queues) => deliveries.extend(receive(index, item)),
            }
        };
        while deliveries.len() < expected
            && let Ok((index, item)) = timeout(TIMEOUT, next_item(queues)).await
        {
            deliveries.extend(receive(index, item));
        }
        for (index, queue) in queues.iter_mut().enumerate() {
            deliveries.extend(
                std::iter::from_fn(|| queue.try_next()).filter_map(|item| receive(index, item)),
            );
        }
        deliveries.sort_by_key(|&(index, _)| index);
        (outcome.map_err(|error| error.code), deliveries)
    }
}

fn redis_engine(address: SocketAddr, prefix: &str, name: &str) -> Engine {
    let server = ServerSettings {
        urls: vec![format!("redis://{address}").parse().unwrap()],
        sentinels: Vec::new(),
        master: String::new(),
        ca: None,
        cert: None,
        key: None,
    };
    let settings = RedisSettings {
        server: Server::new(&server).unwrap(),
        prefix: prefix.into(),
        node: NodeId { uid: Uuid::new_v4(), name: name.into() },
        max_history_ttl: HOUR,
        max_fill: 1 << 20,
        events_stream: None,
        dead_nodes: mpsc::unbounded_channel().0,
        predecessor: None,
    };
    RedisStore::new(settings, Handle::current()).engine()
}

async fn start(engine: Engine) -> Engine {
    engine.connect().await.unwrap();
    let running = engine.clone();
    tokio::spawn(async move { running.run().await });
    engine.start(None).await.unwrap();
    engine
}

async fn next_item(queues: &mut [Queue]) -> (usize, Item) {
    let (item, index, _) = select_all(queues.iter_mut().map(|queue| Box::pin(queue.next()))).await;
    (index, item)
}

/// Handles an item as the loop `index` would. Returns what its connections would notice.
fn receive(
    index: usize,
    item: Item,
    channels: &BTreeSet<Arc<str>>,
    epochs: &Epochs,
) -> Option<Delivery> {
    match item {
        Item::Publication(channel, epoch, publication, marks) => {
            epoch.inspect(|&epoch| epochs.check(&channel, epoch));
            Some(Delivery::Publication(channel, epoch.is_some(), publication, marks))
        }
        Item::Member(channel, change, info) => Some(Delivery::Member(channel, change, info)),
        // Only Redis announces a channel's first epoch.
        Item::Top(channel, top) => {
            epochs.check(&channel, top.epoch);
            None
        }
        // The memory engine tells every loop of a replacement, and Redis only the connection's node.
        Item::UserCommand(command)
            if command.action == Action::Disconnect(Disconnect::connection_limit()) =>
        {
            let is_here = loop_of(command.target.client.parse().unwrap()) == index;
            is_here.then(|| Delivery::Replaced(command.target.clone()))
        }
        Item::UserCommand(command) => {
            Some(Delivery::Command(command.target.clone(), command.action.clone()))
        }
        Item::StatsQuery(query) => {
            let matching =
                channels.iter().filter(|name| query.pattern.iter().any(|it| it.matches(name)));
            let channels = matching.map(|name| (Arc::clone(name), 1)).collect();
            query.answers.send(NodeStats { channels, ..NodeStats::default() }).unwrap();
            None
        }
        other => panic!("nothing has asked for {other:?}"),
    }
}

/// Returns once the operation has taken effect, and whatever it gave a moment to live has expired.
async fn perform(
    engine: &Engine,
    feed: &Feed,
    epochs: &Epochs,
    operation: Operation,
) -> Result<Outcome, Error> {
    let wait_out = async |ttl| {
        if ttl == MOMENT {
            sleep(3 * MOMENT).await;
        }
    };
    // A call without a result has taken effect when the next one about its channel has.
    let after = async |channel: &str| {
        engine.call(|it| it.channels.presence_stats(channel)).await.map(Outcome::PresenceStats)
    };
    Ok(match operation {
        Operation::Publish(channel, publish) => {
            let ttl = publish.history.map_or(HOUR, |retention| retention.ttl);
            let position = engine.publish(Arc::clone(&channel), publish).await?;
            wait_out(ttl).await;
            Outcome::Published(position.map(|it| epochs.offset(&channel, it)))
        }
        Operation::Subscribe(channel, read) => {
            let recovery = read.map(|Read { retention, since, max_bytes }| {
                let since = since.map(|since| epochs.position(&channel, since));
                Recovery { retention, since, max_bytes, user: "ann".into(), is_personal: false }
            });
            let subscribed = engine.subscribe(&channel, feed, recovery).await?;
            Outcome::Subscribed(
                subscribed.top.map(|it| epochs.offset(&channel, it)),
                subscribed.recovered,
            )
        }
        Operation::Unsubscribe(channel) => {
            engine.unsubscribe(Arc::clone(&channel), feed);
            after(&channel).await?
        }
        Operation::History {
            channel,
            read: Read { retention, since, max_bytes },
            limit,
            reverse,
        } => {
            let since = since.map(|since| epochs.position(&channel, since));
            let query = HistoryQuery { since, limit, reverse, max_bytes, user: None };
            let (found, top) = engine
                .call(|it| it.channels.history(Arc::clone(&channel), retention, query))
                .await?;
            Outcome::History(epochs.offset(&channel, top), found)
        }
        Operation::RemoveHistory(channel) => {
            engine.call(|it| it.channels.history_remove(&channel, None)).await?;
            Outcome::Done
        }
        Operation::Presence { channel, max_bytes } => {
            Outcome::Presence(engine.call(|it| it.channels.presence(&channel, max_bytes)).await?)
        }
        Operation::PresenceStats(channel) => after(&channel).await?,
        Operation::Pages { channel, limit, by_user } => {
            let read = async |query| match by_user {
                true => engine.call(|it| it.channels.users(&channel, query)).await,
                false => {
                    let Page { items, cursor } =
                        engine.call(|it| it.channels.members(&channel, query)).await?;
                    Ok(Page { items: items.into_iter().map(|it| (it, 1)).collect(), cursor })
                }
            };
            let mut found = all_pages(limit, read).await?;
            found.sort_by(|a, b| a.0.client.cmp(&b.0.client));
            Outcome::Pages(found)
        }
        Operation::Join(member) => {
            engine.call(|it| it.channels.join(member)).await?;
            Outcome::Done
        }
        Operation::UpdateMember(update) => {
            let channel = Arc::clone(&update.channel);
            engine.notify(|it| it.channels.update_member(update));
            // On a Cluster it may wait for the node's roster. A join waits for that and then longer.
            let (other, client) = (Arc::<str>::from("unwatched"), Uuid::max());
            let info = ClientInfo::default().client(client.to_string());
            let visibility = Visibility::default();
            let probe = Member::new(Arc::clone(&other), info, visibility);
            engine.call(|it| it.channels.join(probe)).await?;
            engine.notify(move |it| it.channels.leave(&other, client, LeaveReason::ForGood));
            after(&channel).await?
        }
        Operation::Leave(channel, client) => {
            let left = Arc::clone(&channel);
            engine.notify(move |it| it.channels.leave(&left, client, LeaveReason::ForGood));
            after(&channel).await?
        }
        Operation::Login(login) => Outcome::Login(engine.call(|it| it.users.login(login)).await?),
        Operation::Logout(login) => {
            // A login without a device changes nothing, and follows the user's logout.
            let probe = Login { device: String::new(), client: Uuid::max(), ..login.clone() };
            engine.notify(move |it| it.users.logout(&login.user, &login.device, login.client));
            Outcome::Login(engine.call(|it| it.users.login(probe)).await?)
        }
        Operation::Block { user, device, duration } => {
            engine.call(|it| it.users.block(user, device, duration)).await?;
            wait_out(duration).await;
            Outcome::Done
        }
        Operation::Command(target, action) => {
            engine.call(|it| it.cluster.command(target, action)).await?;
            Outcome::Done
        }
        Operation::Channels(pattern) => {
            let gathered = engine.call(|it| it.cluster.channels(pattern)).await?;
            Outcome::Channels(gathered.found, gathered.missing)
        }
    })
}

/// Each engine has an order and cursors of its own, so only all pages together can be compared.
pub(crate) async fn all_pages<T>(
    limit: usize,
    read: impl AsyncFn(PageQuery) -> Result<Page<T>, Error>,
) -> Result<Vec<T>, Error> {
    let (mut found, mut cursor) = (Vec::new(), None);
    loop {
        let page = read(PageQuery { limit, cursor }).await?;
        assert!(page.items.len() <= limit);
        found.extend(page.items);
        cursor = page.cursor;
        if cursor.is_none() {
            return Ok(found);
        }
    }
}
