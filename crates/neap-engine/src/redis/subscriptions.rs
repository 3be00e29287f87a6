//! The topics that this node wants to hear, and the connection on which it hears each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::connection::ConnectionId;
use super::inbox::Inbound;
use super::progress::Progress;
use super::slots::Slot;
use super::{Phase, RedisStore};

/// How many subscriptions are made or ended before waiting operations get a turn.
const REVIEW_SLICE: usize = 1024;

/// The least time between two searches for subscriptions that have been lost.
const SEARCH_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub(super) enum Topic {
    Channel(Arc<str>),
    /// The topic of all nodes, and this node's own.
    Node,
}

impl Topic {
    /// How many topics of Redis it stands for.
    pub(super) fn count(&self) -> usize {
        if matches!(self, Self::Node) { 2 } else { 1 }
    }
}

/// What a review has to send.
#[derive(Debug)]
pub(super) enum Change {
    None,
    Subscribe,
    /// Messages may have been missed since an earlier subscription.
    Resubscribe,
    Unsubscribe,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    New,
    /// The subscription was sent on this connection, which may have ended since.
    On(ConnectionId),
    Lost,
}

#[derive(Debug)]
struct Channel {
    slot: Slot,
    state: State,
    progress: Progress,
}

#[derive(Debug)]
pub(super) struct Subscriptions {
    channels: BTreeMap<Arc<str>, Channel>,
    /// It is `None` once a successor is the node.
    node: Option<State>,
    /// The channels that were added since a successor got the list.
    pub(super) journal: Option<BTreeSet<Arc<str>>>,
}

impl Default for Subscriptions {
    fn default() -> Self {
        Self { channels: BTreeMap::new(), node: Some(State::New), journal: None }
    }
}

impl Subscriptions {
    pub(super) fn add(&mut self, channel: &Arc<str>, slot: Slot) -> &mut Progress {
        let new = || {
            self.journal.iter_mut().for_each(|journal| _ = journal.insert(Arc::clone(channel)));
            Channel { slot, state: State::New, progress: Progress::default() }
        };
        &mut self.channels.entry(Arc::clone(channel)).or_insert_with(new).progress
    }

    pub(super) fn remove(&mut self, channel: &str) {
        self.channels.remove(channel);
    }

    pub(super) fn remove_node_topics(&mut self) {
        self.node = None;
    }

    pub(super) fn progress(&mut self, channel: &str) -> Option<&mut Progress> {
        self.channels.get_mut(channel).map(|channel| &mut channel.progress)
    }

    pub(super) fn channels(&self) -> impl Iterator<Item = &Arc<str>> {
        self.channels.keys()
    }

    /// The channels after `channel`, in order.
    pub(super) fn after(&self, channel: &str) -> impl Iterator<Item = (&Arc<str>, &Progress)> {
        let rest = self.channels.range::<str, _>((Bound::Excluded(channel), Bound::Unbounded));
        rest.map(|(name, channel)| (name, &channel.progress))
    }

    /// Decides what to send on `connection`, and assumes that it succeeds.
    pub(super) fn review(&mut self, topic: &Topic, connection: ConnectionId) -> Change {
        let has_position = matches!(topic, Topic::Channel(channel)
            if self.progress(channel).is_some_and(|it| it.position().is_some()));
        let Some(state) = self.state(topic) else { return Change::Unsubscribe };
        match std::mem::replace(state, State::On(connection)) {
            State::On(before) if before == connection => Change::None,
            State::New if !has_position => Change::Subscribe,
            _ => Change::Resubscribe,
        }
    }

    /// Notes that `connection` does not hear the topic. Returns whether it was supposed to.
    pub(super) fn lose(&mut self, topic: &Topic, connection: ConnectionId) -> bool {
        let state = self.state(topic).filter(|state| **state == State::On(connection));
        state.map(|state| *state = State::Lost).is_some()
    }

    fn state(&mut self, topic: &Topic) -> Option<&mut State> {
        match topic {
            Topic::Channel(channel) => self.channels.get_mut(channel).map(|it| &mut it.state),
            Topic::Node => self.node.as_mut(),
        }
    }
}

impl RedisStore {
    pub(super) fn slot_of_channel(&self, channel: &Arc<str>) -> Slot {
        self.names.slot_of_topic(&Topic::Channel(Arc::clone(channel)))
    }

    pub(super) async fn keep_subscribed(&self) {
        loop {
            self.subscriptions_changed.notified().await;
            self.subscribe_to_missing().await;
            sleep(SEARCH_PAUSE).await;
        }
    }

    pub(super) async fn subscribe_to_missing(&self) {
        self.review_all(self.missing_subscriptions()).await;
    }

    /// Queues the first slice of the missing subscriptions at once.
    pub(super) fn resubscribe_most_active(&self) {
        for topic in self.missing_subscriptions().into_iter().take(REVIEW_SLICE) {
            self.client.review(topic, None);
        }
    }

    /// The topics that are not heard on the connection to their slot's owner, although there is one.
    /// Those that have had a message most recently come first.
    pub(super) fn missing_subscriptions(&self) -> Vec<Topic> {
        let topology = self.topology();
        let owner = |slot| Some(State::On(topology.owner(slot)?.connection_id()?));
        let is_missing = |slot, state| owner(slot).is_some_and(|wanted| wanted != state);
        let subscriptions = self.subscriptions.lock();
        let node_slot = self.names.slot_of_topic(&Topic::Node);
        let node = subscriptions.node.filter(|&it| is_missing(node_slot, it)).map(|_| Topic::Node);
        let channels =
            subscriptions.channels.iter().filter(|(_, it)| is_missing(it.slot, it.state));
        let mut channels: Vec<_> =
            channels.map(|(name, it)| (it.progress.last_message, Arc::clone(name))).collect();
        drop(subscriptions);
        channels.sort_by_key(|(last_message, _)| Reverse(*last_message));
        node.into_iter().chain(channels.into_iter().map(|(_, it)| Topic::Channel(it))).collect()
    }

    /// Ends the subscriptions that an upgrade has left without subscribers in this process.
    pub(super) async fn drop_unused_subscriptions(&self) {
        let channels: Vec<_> = self.subscriptions.lock().channels().cloned().collect();
        let is_superseded = *self.phase.borrow() == Phase::Superseded;
        for slice in channels.chunks(REVIEW_SLICE) {
            let remove = |channel: &&Arc<str>| {
                let mut subscriptions = self.subscriptions.lock();
                let is_unused = is_superseded || !self.fanout.wants(channel);
                is_unused.then(|| subscriptions.remove(channel)).is_some()
            };
            let unused = slice.iter().filter(remove).cloned().map(Topic::Channel).collect();
            self.review_all(unused).await;
            tokio::task::yield_now().await;
        }
    }

    async fn review_all(&self, topics: Vec<Topic>) {
        for slice in topics.chunks(REVIEW_SLICE) {
            let (held, mut dropped) = mpsc::channel(1);
            slice.iter().for_each(|topic| self.client.review(topic.clone(), Some(held.clone())));
            drop(held);
            dropped.recv().await;
        }
    }

    /// The topics are about to be subscribed to again.
    pub(super) fn report_gaps(&self, topics: Vec<Topic>) {
        let mut channels = Vec::new();
        for topic in topics {
            match topic {
                Topic::Channel(channel) => channels.push(channel),
                Topic::Node => {
                    self.commands.catch_up();
                    self.out_of_step.notify_one();
                }
            }
        }
        if !channels.is_empty() {
            self.inbox.push(Inbound::Gaps(channels));
        }
    }
}
