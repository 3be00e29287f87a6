//! A node's part in the steps of a hand-over.

use std::io::PipeReader;
use std::mem;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use neap::{Estate, HandOverError, Parcel};
use neap_engine::{ENGINE_TIMEOUT, FinalState, InitialState};
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::OwnedRwLockWriteGuard;
use tokio::time::timeout;
use uuid::Uuid;

use super::messages::{FirstMessage, LastMessage};
use crate::consumers::{Consumer, LEAVE_TIMEOUT};
use crate::model::{ContactKey, Event};
use crate::node::data_dir::DataDir;
use crate::node::{Node, systemd};
use crate::transport::Shared;

const LOCK: &str = "lock";
const API: &str = "api";
const SNAPSHOT: &str = "snapshot";

/// How long the backend gets to accept the last events, so that it is not sent a batch twice.
const EVENT_DELIVERY_WAIT: Duration = Duration::from_millis(250);

/// What a successor is given before anything pauses.
pub(crate) struct FirstParcel {
    pub(crate) engine: InitialState,
    /// The id and the name that the node has had so far.
    pub(crate) identity: Option<(Uuid, String)>,
    pub(crate) contact_key: Option<ContactKey>,
    pub(crate) lock: OwnedFd,
    pub(crate) api: TcpListener,
}

impl FirstParcel {
    pub(crate) fn open(mut parcel: Parcel) -> anyhow::Result<Self> {
        let not_a_gateway = "the running process is no gateway";
        let FirstMessage { uid, name, redis, contact_key } =
            FirstMessage::decode(parcel.bytes().clone()).context(not_a_gateway)?;
        let (lock, api) = parcel.take(LOCK).zip(parcel.take(API)).context(not_a_gateway)?;
        let snapshot = parcel.take(SNAPSHOT).map(PipeReader::from);
        Ok(Self {
            engine: InitialState { snapshot, redis },
            identity: uid.parse().ok().zip(Some(name)),
            contact_key: contact_key.try_into().ok().map(ContactKey),
            lock,
            api: api.into(),
        })
    }
}

pub(crate) struct HandOverSteps {
    node: Arc<Node>,
    data_dir: Arc<DataDir>,
    api: TcpListener,
    runtime: Handle,
    pause: Pause,
}

/// What a pause holds. Dropping it ends the pause.
#[derive(Default)]
struct Pause {
    api: Option<OwnedRwLockWriteGuard<()>>,
    events: Vec<Event>,
}

impl HandOverSteps {
    pub(crate) fn new(
        node: Arc<Node>,
        data_dir: Arc<DataDir>,
        api: TcpListener,
        runtime: Handle,
    ) -> Self {
        Self { node, data_dir, api, runtime, pause: Pause::default() }
    }

    /// Whatever the engine or an API call has begun ends within `ENGINE_TIMEOUT`, so this waits a
    /// little longer than that.
    fn wait<T>(&self, what: &str, future: impl Future<Output = T>) -> neap::Result<T> {
        let waited = self
            .runtime
            .block_on(async { timeout(ENGINE_TIMEOUT + ENGINE_TIMEOUT / 2, future).await });
        Ok(waited.map_err(|_| format!("{what} did not finish in time"))?)
    }
}

impl Estate for HandOverSteps {
    fn bulk(&mut self) -> neap::Result<Parcel> {
        systemd::check_successor_would_live()?;
        // All that has run is acknowledged before the successor joins, so that nothing runs twice.
        self.node.consumers.iter().for_each(Consumer::begin_stop);
        let end = Instant::now() + LEAVE_TIMEOUT;
        for consumer in &self.node.consumers {
            if let Err(error) = consumer.stop(end.saturating_duration_since(Instant::now())) {
                tracing::warn!(queue = %consumer.topic, cause = format!("{error:#}"), "a consumer did not stop cleanly");
            }
        }
        let InitialState { snapshot, redis } =
            self.wait("the engine", self.node.shared.engine.initial_state())??;
        let first = FirstMessage {
            uid: self.node.uid.to_string(),
            name: self.node.settings.node.clone(),
            redis,
            contact_key: self.node.shared.contact_key.0.into(),
        };
        let mut parcel = Parcel::new(first.encode_to_vec());
        if let Some(snapshot) = snapshot {
            parcel = parcel.with(SNAPSHOT, snapshot);
        }
        Ok(parcel.with(LOCK, self.data_dir.share_lock()?).with(API, self.api.try_clone()?))
    }

    fn pause(&mut self) -> neap::Result<Parcel> {
        let Shared { engine, events, .. } = &*self.node.shared;
        self.node.reporter.pause();
        events.wait_until_empty(EVENT_DELIVERY_WAIT);
        self.pause.api = Some(self.wait("an API call", self.node.api.gate.pause())?);
        let FinalState { changes, lengths, redis, members } =
            self.wait("the engine", engine.pause())??;
        self.pause.events = events.withdraw();
        let last = LastMessage {
            changes,
            lengths,
            members: members.into_iter().map(Into::into).collect(),
            events: self.pause.events.iter().cloned().map(Into::into).collect(),
            redis,
        };
        Ok(Parcel::new(last.encode_to_vec()))
    }

    fn commit(&mut self, successor: u32) {
        systemd::name_main_process(successor);
        self.data_dir.disown();
        self.node.api.gate.set_successor(successor);
        self.node.shared.engine.commit_hand_over();
        self.pause = Pause::default();
        self.node.shared.events.restore(Vec::new());
    }

    fn resume(&mut self, cause: &HandOverError) {
        self.node.shared.engine.cancel_hand_over();
        self.node.shared.events.restore(mem::take(&mut self.pause).events);
        self.node.reporter.resume();
        self.node.consumers.iter().for_each(Consumer::start);
        *self.node.upgrades.failure.lock() = Some(cause.to_string());
    }

    fn inherit(&mut self, rest: Parcel) -> neap::Result {
        let LastMessage { changes, lengths, members, events, redis } =
            LastMessage::decode(rest.bytes().clone())?;
        let members = members.into_iter().map(Into::into).collect();
        let state = FinalState { changes, lengths, redis, members };
        let events = events.into_iter().map(Into::into).collect();
        Ok(self.node.upgrades.takeover.lock().resume(&self.node.shared.engine, state, events)?)
    }
}
