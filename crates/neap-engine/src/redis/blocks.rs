//! Disconnects a blocked user again if the log of commands may have lost the first disconnect.
//!
//! A node that counts as dead hears of a disconnect only from the log. When it is back it logs its
//! devices in again, but the engine does not know the users of its other connections.

use std::collections::BTreeMap;

use futures::future::join_all;
use tokio::time::Instant;

use super::RedisStore;
use super::client::op;
use super::names::{EVERY_NODE, tag};
use super::streams::SLICE;
use super::subscriptions::Topic;
use super::wire::{Command, Question, Subject};
use crate::{Action, Result, Target, default_deadline};

/// The latest disconnect of each target, and when it was sent.
pub(super) type Disconnects = BTreeMap<Target, (Command, Instant)>;

impl RedisStore {
    pub(super) fn note_if_disconnect(&self, target: &Target, action: &Action) {
        if matches!(action, Action::Disconnect(_)) {
            let command = Command::new(target.clone(), action.clone());
            self.note_disconnect(target.clone(), command);
        }
    }

    fn note_disconnect(&self, whose: Target, command: Command) {
        if let Some(shard) = self.topology().owner(self.names.slot_of_topic(&Topic::Node)) {
            shard.master.lock().disconnects.insert(whose, (command, Instant::now()));
        }
    }

    pub(super) async fn repeat_disconnects(&self) -> Result<()> {
        let doubtful = Vec::from_iter(std::mem::take(&mut self.doubts.lock().disconnects));
        let mut outcome = Ok(());
        for slice in doubtful.chunks(SLICE) {
            let repeats = slice.iter().map(|(whose, (it, _))| self.repeat_if_blocked(whose, it));
            for ((whose, sent), result) in slice.iter().zip(join_all(repeats).await) {
                if result.is_err() {
                    self.doubts.lock().disconnects.entry(whose.clone()).or_insert(sent.clone());
                    outcome = result;
                }
            }
        }
        outcome
    }

    pub(super) async fn is_blocked(&self, user: &str, device: &str) -> Result<bool> {
        self.client.run(op!("is_blocked", tag(user), device), default_deadline()).await
    }

    /// A user who is not blocked may have come back since, and must be left alone.
    async fn repeat_if_blocked(&self, whose: &Target, command: &Command) -> Result<()> {
        if !self.is_blocked(&whose.user, &whose.device).await? {
            return Ok(());
        }
        self.note_disconnect(whose.clone(), command.clone());
        let subject = Some(Subject::Command(command.clone().into()));
        // Nobody waits for the answers.
        let question =
            Question { sender: self.names.uid.to_string(), subject, ..Question::default() };
        let send = op!("command_nodes", EVERY_NODE, question.to_bytes());
        self.client.run(send, default_deadline()).await
    }
}
