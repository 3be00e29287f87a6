//! A node's part in the steps of a hand-over.

use std::io::PipeReader;
use std::mem;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use neap::{Estate, HandOverError, Parcel};
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::{OwnedRwLockWriteGuard, oneshot};
use tokio::time::timeout;
use uuid::Uuid;

use super::parcels::{First, Last};
use crate::data_dir::DataDir;
use crate::engine::{Changes, ENGINE_TIMEOUT, FinalState, Inheritance};
use crate::events::Event;
use crate::node::Node;
use crate::systemd;

const LOCK: &str = "lock";
const API: &str = "api";
const SNAPSHOT: &str = "snapshot";

/// How long the backend gets to accept the last events, so that it is not sent a batch twice.
const LAST_EVENTS: Duration = Duration::from_millis(250);

/// What a successor is given before anything pauses.
pub(crate) struct Bulk {
    pub(crate) snapshot: Option<PipeReader>,
    /// The id and the name that the node has had so far.
    pub(crate) identity: Option<(Uuid, String)>,
    pub(crate) lock: OwnedFd,
    pub(crate) api: TcpListener,
}

impl Bulk {
    pub(crate) fn open(mut parcel: Parcel) -> anyhow::Result<Self> {
        let strange = "the running process is no gateway";
        let First { uid, name } = First::decode(parcel.bytes().clone()).context(strange)?;
        let (lock, api) = parcel.take(LOCK).zip(parcel.take(API)).context(strange)?;
        let snapshot = parcel.take(SNAPSHOT).map(PipeReader::from);
        Ok(Self { snapshot, identity: uid.parse().ok().zip(Some(name)), lock, api: api.into() })
    }
}

/// The side thread says when its engine has taken the inheritance up.
type Bequeath = oneshot::Sender<(Inheritance, oneshot::Sender<()>)>;

pub(crate) struct GatewayEstate {
    node: Arc<Node>,
    data_dir: Arc<DataDir>,
    api: TcpListener,
    side: Handle,
    /// In a successor, the way to the side thread.
    heir: Option<Bequeath>,
    pause: Pause,
}

/// What a pause holds. Dropping it ends the pause.
#[derive(Default)]
struct Pause {
    api: Option<OwnedRwLockWriteGuard<()>>,
    /// The engine stops for good if it is sent the word.
    engine: Option<oneshot::Sender<()>>,
    events: Vec<Event>,
}

impl GatewayEstate {
    pub(crate) fn new(
        node: Arc<Node>,
        data_dir: Arc<DataDir>,
        api: TcpListener,
        side: Handle,
        heir: Option<Bequeath>,
    ) -> Self {
        Self { node, data_dir, api, side, heir, pause: Pause::default() }
    }

    /// Whatever the engine or an API call has begun ends within its patience.
    fn wait<T>(&self, what: &str, future: impl Future<Output = T>) -> neap::Result<T> {
        let waited = self
            .side
            .block_on(async { timeout(ENGINE_TIMEOUT + ENGINE_TIMEOUT / 2, future).await });
        Ok(waited.map_err(|_| format!("{what} did not finish in time"))?)
    }
}

impl Estate for GatewayEstate {
    fn bulk(&mut self) -> neap::Result<Parcel> {
        systemd::check_successor_would_live()?;
        let copy = self.wait("the engine", self.node.engine.copy())?.map_err(|it| it.message)?;
        let first = First { uid: self.node.uid.to_string(), name: self.node.settings.node.clone() };
        let mut parcel = Parcel::new(first.encode_to_vec());
        if let Some(snapshot) = copy.snapshot()? {
            parcel = parcel.with(SNAPSHOT, snapshot);
        }
        Ok(parcel.with(LOCK, self.data_dir.share_lock()?).with(API, self.api.try_clone()?))
    }

    fn pause(&mut self) -> neap::Result<Parcel> {
        let Node { succession, engine, events, .. } = &*self.node;
        events.settle(LAST_EVENTS);
        self.pause.api =
            Some(self.wait("an API call", Arc::clone(&succession.api_gate).write_owned())?);
        let (verdict, awaited) = oneshot::channel();
        self.pause.engine = Some(verdict);
        let FinalState { changes, lengths, members } =
            self.wait("the engine", engine.pause(awaited))?.ok_or("the engine has stopped")?;
        self.pause.events = events.withdraw();
        let last = Last {
            changes: changes.into(),
            lengths,
            members: members.into_iter().map(Into::into).collect(),
            events: self.pause.events.iter().cloned().map(Into::into).collect(),
        };
        Ok(Parcel::new(last.encode_to_vec()))
    }

    fn commit(&mut self, successor: u32) {
        systemd::name_main_process(successor);
        self.data_dir.disown();
        self.node.succession.successor.send_replace(Some(successor));
        let Pause { api, engine, .. } = mem::take(&mut self.pause);
        drop((engine.map(|verdict| verdict.send(())), api));
        self.node.events.restore(Vec::new());
    }

    fn resume(&mut self, cause: &HandOverError) {
        self.node.engine.forget_copy();
        self.node.events.restore(mem::take(&mut self.pause).events);
        *self.node.succession.failure.lock() = Some(cause.to_string());
    }

    fn inherit(&mut self, rest: Parcel) -> neap::Result {
        let Last { changes, lengths, members, events } = Last::decode(rest.bytes().clone())?;
        let inheritance = Inheritance {
            changes: (!changes.is_empty()).then(|| Changes::read(&changes, lengths)).transpose()?,
            members: members.into_iter().map(Into::into).collect(),
            events: events.into_iter().map(Into::into).collect(),
            roll: mem::take(&mut self.node.succession.roll.lock()),
        };
        let heir = self.heir.take().expect("only a successor inherits, and only once");
        let (done, taken_up) = oneshot::channel();
        // If the side thread has gone, so has `done`.
        _ = heir.send((inheritance, done));
        Ok(taken_up.blocking_recv().map_err(|_| "the engine could not take up its inheritance")?)
    }
}
