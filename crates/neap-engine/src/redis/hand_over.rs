//! Passes the subscriptions on to a successor, so that no message is missed or delivered twice.
//!
//! 1. The successor subscribes to all that the predecessor hears, and signals that it is ready.
//! 2. In the pause, the predecessor signals the channels that it has added since, and waits again.
//! 3. It publishes a cut through each shard. Both get it at the same place among that shard's
//!    messages. The predecessor delivers those before it, and the successor those after it.
//!
//! If any of that fails, or the other process is too old for it, the successor catches up from
//! history instead.

mod format;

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
use crate::Position;
use format::{ChannelList, Ending, Signal, decode_state, encode_state};

/// How long a successor may take to subscribe before the pause. It has 30 s for its whole start.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(15);

/// The most that waiting for Redis adds to the pause at each step.
const PAUSE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(super) struct HandOver {
    /// In a predecessor: how often the present successor has signalled that it is ready.
    ready_signals: watch::Sender<u32>,
    /// In a successor: the predecessor's final state.
    ending: Mutex<Ending>,
}

fn channel_list<'a>(channels: impl Iterator<Item = &'a Arc<str>>) -> ChannelList {
    ChannelList { channels: channels.map(|it| it.to_string()).collect() }
}

/// The upgrade goes on without a state that cannot be read, as it does after an older predecessor.
fn read_state<T: Message + Default>(name: &str, state: &[u8]) -> Option<T> {
    decode_state(state).unwrap_or_else(|cause| {
        tracing::warn!(
            "cannot read the {name} state of the predecessor's Redis engine, so messages without \
             history may be missed in the pause: {cause}"
        );
        None
    })
}

/// Both processes.
impl RedisStore {
    pub(super) fn take_signal(&self, connection: ConnectionId, signal: &[u8]) {
        match Signal::parse(signal) {
            Ok(Signal::Ready) => self.hand_over.ready_signals.send_modify(|count| *count += 1),
            Ok(Signal::Cut) => self.inbox.note_cut(connection),
            Ok(Signal::Subscribe(list)) => {
                let is_successor = *self.phase.borrow() == Phase::Standby;
                if let Some(store) = self.this.upgrade().filter(|_| is_successor) {
                    tokio::spawn(async move { store.subscribe_and_signal(list).await });
                }
            }
            Err(cause) => tracing::warn!("cannot read a signal of the upgrade: {cause}"),
        }
    }

    /// Returns once this process has got the signal too.
    async fn signal(
        &self,
        (shard, connection): &(Arc<Shard>, Connection),
        signal: &Signal,
    ) -> Result<()> {
        let topic = self.names.hand_over_topic(&shard.id);
        connection.query::<()>(&redis::Cmd::publish(topic, signal.to_bytes())).await?;
        connection.round_trip().await
    }

    async fn signal_through_any_shard(&self, signal: &Signal) -> Result<()> {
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
        encode_state(&channel_list(subscriptions.channels())).into()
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
        let mut reader = self.log_reader.lock();
        reader.is_suspended = true;
        let last_change = reader.place.map(Position::to_bytes).unwrap_or_default();
        encode_state(&Ending {
            last_command: *self.commands.last_id.lock(),
            is_cut_cleanly,
            last_change,
        })
        .into()
    }

    async fn cut(&self) -> Result<()> {
        self.roster_changes_sent().await;
        self.round_trip_to_all().await;
        let mut ready_signals = self.hand_over.ready_signals.subscribe();
        ensure!(*ready_signals.borrow_and_update() > 0, "it has not subscribed beforehand");
        let added = self.subscriptions.lock().journal.take().unwrap_or_default();
        if !added.is_empty() {
            let signal = Signal::Subscribe(channel_list(added.iter()));
            self.signal_through_any_shard(&signal).await?;
            ready_signals.changed().await?;
        }
        self.inbox.accept_only_before_cut();
        try_join_all(self.connections().iter().map(|shard| self.signal(shard, &Signal::Cut)))
            .await?;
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
        self.log_reader.lock().is_suspended = false;
        self.inbox.accept_all(false);
    }
}

/// The successor.
impl RedisStore {
    /// A failure here only costs the cut.
    pub(super) async fn prepare_takeover(&self, initial_state: Bytes) {
        if let Some(list) = read_state("initial", &initial_state) {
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
        self.signal_through_any_shard(&Signal::Ready).await
    }

    pub(super) fn take_final_state(&self, state: Bytes) {
        let ending: Ending = read_state("final", &state).unwrap_or_default();
        *self.commands.last_id.lock() = ending.last_command;
        self.log_reader.lock().place = Position::take(&mut &ending.last_change[..]);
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
