//! Starting and stopping an engine, and handing it over to the next process.
//!
//! | Step | The predecessor calls | The successor calls |
//! |---|---|---|
//! | The successor has asked | `initial_state` | `connect`, and then runs `run` |
//! | The pause | `pause` | `resume`, once it has imported the connections |
//! | The commit | `commit_hand_over` | `start` |
//! | A failure | `cancel_hand_over` | nothing: it exits |
//!
//! A process without a predecessor calls `connect`, runs `run`, and calls `start`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::io::PipeReader;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use crate::{
    Engine, Feed, Item, LeaveReason, Login, Member, Position, Result, default_deadline,
    with_batched_wakes,
};

/// What an engine gives a successor while it still serves.
#[derive(Debug, Default)]
pub struct InitialState {
    /// The memory engine's contents. They go through a pipe, so that neither process holds the
    /// whole snapshot.
    pub snapshot: Option<PipeReader>,
    /// What one Redis engine tells the next. An older build leaves it empty, and ignores it.
    pub redis: Bytes,
}

/// What an engine gives a successor during the pause.
#[derive(Debug, Default)]
pub struct FinalState {
    /// A snapshot of what the memory engine has gained since the initial state.
    pub changes: Bytes,
    /// The channels that were used since the initial state, each with the present length of its
    /// history.
    pub lengths: BTreeMap<String, u64>,
    /// What one Redis engine tells the next during the pause.
    pub redis: Bytes,
    pub members: Vec<Member>,
}

/// A store's part in starting, stopping and handing over.
#[async_trait]
pub(crate) trait Lifecycle: Debug + Send + Sync {
    /// Reaches what the store depends on, or says why it cannot.
    async fn connect(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Does background work, such as forgetting what has expired. It never ends.
    async fn run(&self);

    /// Makes this process the node. It runs before the first call.
    async fn start(&self);

    /// Returns when the loops' feeds have been given all that was acknowledged before the call.
    async fn flush(&self) {}

    /// Stops the store. All earlier calls have been passed on when it returns.
    async fn stop(&self) -> Result<()> {
        Ok(())
    }

    async fn initial_state(&self) -> anyhow::Result<InitialState>;

    /// The pause is about to begin. From then on, nothing may cause a connection to make a call.
    async fn before_pause(&self) {}

    /// Gives the final state. No call is in flight, and none begins before the hand-over is
    /// committed or cancelled.
    async fn final_state(&self) -> anyhow::Result<FinalState>;

    /// Discards what was prepared for a successor that has failed. It may be called before or after
    /// `final_state`.
    fn cancel_hand_over(&self) {}

    /// Tells the store that the successor is the node from now on. No call follows.
    fn commit_hand_over(&self) {}

    /// Loads the final state, apart from its members. It is the last step that may fail.
    fn restore(&self, state: FinalState) -> anyhow::Result<()>;

    /// Resumes a channel whose subscribers stand at `position`, and notifies nobody. Returns the
    /// top, if they are known to have missed something.
    fn resume_channel(&self, channel: &Arc<str>, position: Option<Position>) -> Option<Position>;

    /// Restores the predecessor's devices and members, and notifies nobody.
    fn resume_clients(&self, logins: Vec<Login>, members: Vec<Member>);
}

/// The subscriptions, memberships and logins of the connections that were imported from a
/// predecessor.
#[derive(Debug, Default)]
pub struct ResumedClients {
    /// By the feed's id: each channel, with the earliest position of its subscribers there.
    loops: BTreeMap<u32, HashMap<Arc<str>, Option<Position>>>,
    members: HashSet<(Uuid, Arc<str>)>,
    logins: Vec<Login>,
}

impl ResumedClients {
    pub fn subscriber(&mut self, feed: &Feed, channel: &Arc<str>, at: Option<Position>) {
        let earliest =
            self.loops.entry(feed.id).or_default().entry(Arc::clone(channel)).or_default();
        *earliest = at.into_iter().chain(*earliest).min_by_key(|position| position.offset);
    }

    pub fn member(&mut self, client: Uuid, channel: &Arc<str>) {
        self.members.insert((client, Arc::clone(channel)));
    }

    pub fn login(&mut self, login: Login) {
        self.logins.push(login);
    }
}

/// The thread that restores the resumed clients in the stores.
#[derive(Debug)]
pub struct Resuming(JoinHandle<Announcements>);

/// What subscribers must be told after the commit, when their connections get their mailboxes.
#[derive(Debug, Default)]
struct Announcements {
    /// The channels whose subscribers have missed something.
    tops: Vec<(Arc<str>, Position)>,
    /// The members whose connections stayed behind. They are being drained, and may come back.
    absent: Vec<(Arc<str>, Uuid)>,
}

impl Engine {
    /// Connects to what the store depends on. It must run on the engine's tokio runtime, as must
    /// `run`, `start`, `flush`, `stop` and `pause`.
    pub async fn connect(&self) -> anyhow::Result<()> {
        self.0.lifecycle.connect().await
    }

    /// Does the engine's background work, and never ends.
    pub async fn run(&self) {
        with_batched_wakes(self.0.lifecycle.run()).await;
    }

    /// Lets calls through. A successor passes what [`resume`](Self::resume) gave it.
    pub async fn start(&self, resuming: Option<Resuming>) -> anyhow::Result<()> {
        let resumed = resuming.map(|Resuming(thread)| thread.join()).transpose();
        let Announcements { tops, absent } = resumed
            .map_err(|_| anyhow!("the engine could not take the clients up"))?
            .unwrap_or_default();
        self.0.lifecycle.start().await;
        for (channel, top) in tops {
            self.0.fanout.push(&channel, &Item::Top(Arc::clone(&channel), top));
        }
        for (channel, client) in absent {
            self.0.stores.channels.leave(&channel, client, LeaveReason::Moving);
        }
        self.0.gate.open(&self.0.stores);
        Ok(())
    }

    /// Returns when the loops' feeds have been given every publication that was acknowledged before
    /// the call, on any node. It waits at most half a second for Redis.
    pub async fn flush(&self) {
        self.0.lifecycle.flush().await;
    }

    /// Refuses the calls that are held back, and all later ones.
    pub fn refuse_calls(&self) {
        self.0.gate.close();
    }

    /// Refuses all further calls, and waits for those in flight.
    pub async fn close(&self) {
        self.refuse_calls();
        // A call that is still in flight then is past its deadline, and takes no effect.
        _ = self.0.fanout.timer().timeout_at(default_deadline(), self.0.gate.idle()).await;
    }

    /// Closes the engine, and tells the cluster that the node has gone.
    pub async fn stop(&self) -> Result<()> {
        self.close().await;
        self.0.lifecycle.stop().await
    }

    pub async fn initial_state(&self) -> anyhow::Result<InitialState> {
        self.0.lifecycle.initial_state().await
    }

    /// Holds new calls back, lets those in flight finish, and lets the loops hand on all that they
    /// have been sent.
    pub async fn pause(&self) -> anyhow::Result<FinalState> {
        self.0.lifecycle.before_pause().await;
        self.0.gate.hold();
        self.0.gate.idle().await;
        let state = self.0.lifecycle.final_state().await?;
        self.0.fanout.flushed().await;
        Ok(state)
    }

    /// Discards what was prepared for a successor, and serves on.
    pub fn cancel_hand_over(&self) {
        self.0.lifecycle.cancel_hand_over();
        self.0.gate.open(&self.0.stores);
    }

    /// Leaves all further calls to the successor.
    pub fn commit_hand_over(&self) {
        self.refuse_calls();
        self.0.lifecycle.commit_hand_over();
    }

    /// Brings the engine to where the predecessor's stood. Nobody is told anything.
    pub fn resume(
        &self,
        mut state: FinalState,
        clients: ResumedClients,
    ) -> anyhow::Result<Resuming> {
        let (engine, members) = (self.clone(), std::mem::take(&mut state.members));
        self.0.lifecycle.restore(state)?;
        // The rest cannot fail, so it overlaps the commit and the opening of the connections.
        let thread = thread::Builder::new().name("neap-resume".into());
        Ok(Resuming(thread.spawn(move || engine.resume_clients(clients, members))?))
    }

    fn resume_clients(&self, clients: ResumedClients, members: Vec<Member>) -> Announcements {
        let mut announcements = Announcements::default();
        for (feed, channels) in clients.loops {
            // Inserting in sorted order keeps the B-trees' nodes in the cache.
            for (channel, position) in BTreeMap::from_iter(channels) {
                let channel = self.0.fanout.add(channel, feed);
                let top = self.0.lifecycle.resume_channel(&channel, position);
                announcements.tops.extend(top.map(|top| (channel, top)));
            }
        }
        for Member { channel, info, .. } in &members {
            let key = (info.client.parse().unwrap_or_default(), Arc::clone(channel));
            if !clients.members.contains(&key) {
                announcements.absent.push((key.1, key.0));
            }
        }
        self.0.lifecycle.resume_clients(clients.logins, members);
        announcements
    }
}
