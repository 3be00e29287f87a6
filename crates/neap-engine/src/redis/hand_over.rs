//! Passes the subscriptions on to a successor, so that no message is missed or delivered twice.
//!
//! 1. The successor subscribes to all that the predecessor hears, and signals that it is ready.
//! 2. In the pause, the predecessor signals the channels that it has added since, and waits again.
//! 3. It publishes a cut through each shard. Both get it at the same place among that shard's
//!    messages. The predecessor delivers those before it, and the successor those after it.
//!
//! If any of that fails, or the other process is too old for it, the successor catches up from
//! history instead.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio::time::timeout;

use super::connection::{Connection, ConnectionId};
use super::shard::Shard;
use super::{Phase, RedisStore};

/// How long a successor may take to subscribe before the pause. It has 30 s for its whole start.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(15);

/// The most that waiting for Redis adds to the pause at each step.
const PAUSE_TIMEOUT: Duration = Duration::from_millis(500);

/// The first byte of each signal.
const READY: u8 = b'R';
const SUBSCRIBE: u8 = b'S';
const CUT: u8 = b'C';

/// The predecessor's initial state, and the rest of the signal to subscribe.
#[derive(Clone, PartialEq, Message)]
struct ChannelList {
    /// It is false only in the empty state of a predecessor that makes no cut.
    #[prost(bool, tag = "1")]
    will_cut: bool,
    #[prost(string, repeated, tag = "2")]
    channels: Vec<String>,
}

/// The predecessor's final state.
#[derive(Clone, PartialEq, Message)]
struct Ending {
    /// The successor carries out the commands after this one.
    #[prost(fixed64, optional, tag = "1")]
    last_command: Option<u64>,
    /// It has delivered every message before the cut, and none after it.
    #[prost(bool, tag = "2")]
    is_cut_cleanly: bool,
}

#[derive(Debug, Default)]
pub(super) struct HandOver {
    /// In a predecessor: how often the present successor has signalled that it is ready.
    ready_signals: watch::Sender<u32>,
    /// In a successor: the predecessor's final state.
    ending: Mutex<Ending>,
}

fn channel_list<'a>(channels: impl Iterator<Item = &'a Arc<str>>) -> Vec<u8> {
    ChannelList { will_cut: true, channels: channels.map(|it| it.to_string()).collect() }
        .encode_to_vec()
}

/// Both processes.
impl RedisStore {
    pub(super) fn take_signal(&self, connection: ConnectionId, signal: &[u8]) {
        match signal {
            [READY] => self.hand_over.ready_signals.send_modify(|count| *count += 1),
            [CUT] => self.inbox.note_cut(connection),
            [SUBSCRIBE, list @ ..] if *self.phase.borrow() == Phase::Standby => {
                if let (Some(store), Ok(list)) = (self.this.upgrade(), ChannelList::decode(list)) {
                    tokio::spawn(async move { store.subscribe_and_signal(list).await });
                }
            }
            _ => {}
        }
    }

    /// Returns once this process has got the signal too.
    async fn signal(
        &self,
        (shard, connection): &(Arc<Shard>, Connection),
        signal: &[u8],
    ) -> Result<()> {
        connection
            .query::<()>(&redis::Cmd::publish(self.names.hand_over_topic(&shard.id), signal))
            .await?;
        connection.round_trip().await
    }

    async fn signal_through_any_shard(&self, signal: &[u8]) -> Result<()> {
        self.signal(self.connections().first().context("Redis is out of reach")?, signal).await
    }

    fn is_cut_everywhere(&self) -> bool {
        self.topology().is_reachable()
            && self.inbox.is_cut_cleanly(self.connections().iter().map(|(_, it)| it.id))
    }
}

/// The predecessor.
impl RedisStore {
    pub(super) fn begin_hand_over(&self) -> Bytes {
        self.hand_over.ready_signals.send_replace(0);
        let mut subscriptions = self.subscriptions.lock();
        subscriptions.journal = Some(Default::default());
        channel_list(subscriptions.channels()).into()
    }

    /// A command may make a connection call the engine, and one that waits for a call cannot move.
    pub(super) async fn leave_commands_to_successor(&self) {
        _ = timeout(PAUSE_TIMEOUT, self.commands.suspend()).await;
    }

    pub(super) async fn end_hand_over(&self) -> Bytes {
        let cut = timeout(PAUSE_TIMEOUT, self.cut()).await.context("Redis is too slow").flatten();
        let is_cut_cleanly = cut
            .inspect_err(|cause| tracing::info!("the successor catches up from history: {cause:#}"))
            .is_ok();
        Ending { last_command: *self.commands.last_id.lock(), is_cut_cleanly }
            .encode_to_vec()
            .into()
    }

    async fn cut(&self) -> Result<()> {
        self.roster_changes_sent().await;
        self.round_trip_to_all().await;
        let mut ready_signals = self.hand_over.ready_signals.subscribe();
        ensure!(*ready_signals.borrow_and_update() > 0, "it has not subscribed beforehand");
        let added = self.subscriptions.lock().journal.take().unwrap_or_default();
        if !added.is_empty() {
            let signal = [&[SUBSCRIBE], &channel_list(added.iter())[..]].concat();
            self.signal_through_any_shard(&signal).await?;
            ready_signals.changed().await?;
        }
        self.inbox.accept_only_before_cut();
        try_join_all(self.connections().iter().map(|shard| self.signal(shard, &[CUT]))).await?;
        self.inbox.flushed().await;
        self.commands.flushed().await;
        ensure!(self.is_cut_everywhere(), "messages from Redis were lost");
        let is_current = self.catch_ups.are_done() && self.missing_subscriptions().is_empty();
        ensure!(is_current, "channels are still catching up");
        Ok(())
    }

    pub(super) fn call_off_hand_over(&self) {
        self.subscriptions.lock().journal = None;
        self.commands.resume();
        self.inbox.accept_all(false);
    }
}

/// The successor.
impl RedisStore {
    /// A failure here only costs the cut.
    pub(super) async fn prepare_takeover(&self, initial_state: Bytes) {
        if let Some(list) = ChannelList::decode(initial_state).ok().filter(|it| it.will_cut) {
            _ = timeout(PREPARE_TIMEOUT, self.subscribe_and_signal(list)).await;
        }
    }

    async fn subscribe_and_signal(&self, list: ChannelList) -> Result<()> {
        for channel in list.channels.into_iter().map(Arc::from) {
            self.subscriptions.lock().add(&channel, self.slot_of_channel(&channel));
        }
        self.subscribe_to_missing().await;
        // Some subscriptions may have been sent by another task, and not be confirmed yet.
        self.round_trip_to_all().await;
        ensure!(self.topology().is_reachable() && self.missing_subscriptions().is_empty());
        self.signal_through_any_shard(&[READY]).await
    }

    pub(super) fn take_final_state(&self, state: Bytes) {
        let ending = Ending::decode(state).unwrap_or_default();
        *self.commands.last_id.lock() = ending.last_command;
        *self.hand_over.ending.lock() = ending;
    }

    pub(super) async fn complete_takeover(&self) {
        let subscribed = async {
            // The cut has been published, but may still be on its way.
            tokio::join!(self.round_trip_to_all(), self.subscribe_to_missing());
            _ = self.enter_node().await;
        };
        _ = timeout(PAUSE_TIMEOUT, subscribed).await;
        let is_seamless = self.hand_over.ending.lock().is_cut_cleanly && self.is_cut_everywhere();
        self.inbox.accept_all(!is_seamless);
        self.subscriptions_changed.notify_one();
    }
}
