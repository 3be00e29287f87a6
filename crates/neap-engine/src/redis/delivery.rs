//! Passes Redis's messages on to the loops, and fetches those that were missed.
//!
//! Filling a gap only spares the clients a recovery. What keeps a gap from being silent is that the
//! sessions are told each channel's top afterwards, and compare it with their own positions.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use neap_protocol::{Disconnect, StreamPosition};
use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::RedisStore;
use super::inbox::Inbound;
use super::streams::SLICE;
use super::wire::News;
use crate::{Action, Item, Position, Result, Target, UserCommand};

/// The pause before an attempt to catch up is repeated.
const RETRY: Duration = Duration::from_millis(100);

/// How often the positions of subscribed channels are touched, so that they do not expire.
const LEASE_INTERVAL: Duration = Duration::from_mins(20);

/// The channels that this node has subscribers for.
#[derive(Debug, Default)]
pub(super) struct Followed(BTreeMap<Arc<str>, Option<Progress>>);

#[derive(Debug, Clone, Copy)]
struct Progress {
    /// Subscribers have had everything up to here.
    position: Position,
    /// Messages up to this offset were fetched from history, and are repeats.
    fetched: u64,
}

impl Followed {
    /// Returns whether it is new.
    pub(super) fn add(&mut self, channel: &Arc<str>) -> bool {
        !self.contains(channel) && self.0.insert(Arc::clone(channel), None).is_none()
    }

    pub(super) fn remove(&mut self, channel: &str) {
        self.0.remove(channel);
    }

    pub(super) fn contains(&self, channel: &str) -> bool {
        self.0.contains_key(channel)
    }

    pub(super) fn channels(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.keys()
    }

    /// Notes where a subscriber has begun, unless the node's position is known. Returns whether it did.
    pub(super) fn begin_at(&mut self, channel: &str, position: Position) -> bool {
        let unknown = self.0.get_mut(channel).filter(|progress| progress.is_none());
        unknown.map(|progress| *progress = Some(Progress { position, fetched: 0 })).is_some()
    }

    /// Notes where a predecessor's subscribers stand, unless others are further behind.
    pub(super) fn go_back_to(&mut self, channel: &str, position: Position) {
        if let Some(progress) = self.0.get_mut(channel)
            && progress.is_none_or(|known| position.offset < known.position.offset)
        {
            *progress = Some(Progress { position, fetched: 0 });
        }
    }

    /// Returns whether the message at `position` is news.
    fn advance(&mut self, channel: &str, position: Position) -> bool {
        let Some(progress) = self.0.get_mut(channel) else { return false };
        let same_epoch = progress.filter(|known| known.position.epoch == position.epoch);
        let fetched = same_epoch.map_or(0, |known| known.fetched);
        let is_news = same_epoch.is_none() || position.offset > fetched;
        if is_news {
            *progress = Some(Progress { position, fetched });
        }
        is_news
    }

    /// The next few that have a position.
    fn after(&self, channel: &str) -> Vec<(Arc<str>, Position)> {
        let rest = self.0.range::<str, _>((Bound::Excluded(channel), Bound::Unbounded));
        let known = rest.filter_map(|(name, it)| Some((Arc::clone(name), it.as_ref()?.position)));
        known.take(SLICE).collect()
    }
}

impl RedisStore {
    pub(super) async fn deliver(&self) {
        loop {
            match self.inbox.next().await {
                Inbound::Message { topic, payload } => match News::parse(payload) {
                    Some(news) => self.pass_on(&topic, news).await,
                    None => tracing::debug!("skipped a message from Redis that is not understood"),
                },
                Inbound::CatchUp => {
                    while self.catch_up().await.is_err() {
                        sleep(RETRY).await;
                    }
                    self.commands.catch_up();
                }
            }
            consume_budget().await;
        }
    }

    async fn pass_on(&self, topic: &[u8], news: News) {
        let channel = self.names.channel_of(topic).map(Arc::<str>::from);
        let advance = |channel: &str, to| self.followed.lock().advance(channel, to);
        match (channel, news) {
            (Some(channel), News::Publication(position, publication))
                if position.is_none_or(|position| advance(&channel, position)) =>
            {
                let epoch = position.map(|position| position.epoch);
                let item = Item::Publication(Arc::clone(&channel), epoch, publication.into());
                self.push(&channel, item).await;
            }
            (Some(channel), News::Top(top)) if advance(&channel, top) => {
                self.push(&channel, Item::Top(Arc::clone(&channel), top)).await;
            }
            (Some(channel), News::Member(change, info)) => {
                self.push(&channel, Item::Member(Arc::clone(&channel), change, info.into())).await;
            }
            (None, News::Replaced { client, user }) => {
                self.close(user, client, Disconnect::connection_limit());
            }
            (None, News::Question(question)) => self.take_question(question),
            (None, News::Answer(answer)) => self.peers.take_answer(answer),
            _ => {}
        }
    }

    /// Closes one of this node's connections.
    pub(super) fn close(&self, user: String, client: String, cause: Disconnect) {
        let target = Target { user, client, ..Target::default() };
        let (control, _) = UserCommand::new(target, Action::Disconnect(cause));
        self.fanout.push_to_all(Item::UserCommand(Arc::new(control)));
    }

    /// It has been acknowledged, so it cannot be refused. The inbox fills up meanwhile.
    async fn push(&self, channel: &Arc<str>, item: Item) {
        while self.fanout.room(channel).await.is_err() {}
        self.fanout.push(channel, &item);
    }

    async fn catch_up(&self) -> Result<()> {
        let after = |channel: &str| {
            let followed = self.followed.lock();
            self.catch_ups.fetch_add(1);
            followed.after(channel)
        };
        let mut slice = after("");
        while let Some((last, _)) = slice.last().cloned() {
            let reads = slice.iter().map(|(channel, Position { epoch, offset })| {
                let since = StreamPosition::default().offset(*offset).epoch(epoch.to_string());
                self.recover(channel, Some(since), self.max_fill)
            });
            for ((channel, _), (top, missed)) in slice.iter().zip(try_join_all(reads).await?) {
                for publication in missed.into_iter().flatten() {
                    let item =
                        Item::Publication(Arc::clone(channel), Some(top.epoch), publication.into());
                    self.push(channel, item).await;
                }
                self.push(channel, Item::Top(Arc::clone(channel), top)).await;
                if let Some(progress) = self.followed.lock().0.get_mut(channel) {
                    *progress = Some(Progress { position: top, fetched: top.offset });
                }
            }
            slice = after(&last);
        }
        Ok(())
    }

    pub(super) async fn extend_leases(&self) {
        loop {
            sleep(LEASE_INTERVAL).await;
            let mut slice = self.followed.lock().after("");
            while let Some((last, _)) = slice.last() {
                // After an outage, catching up touches them all.
                let _ = try_join_all(slice.iter().map(|(it, _)| self.recover(it, None, 0))).await;
                slice = self.followed.lock().after(last);
            }
        }
    }
}
