//! Carries out the API's commands on this node, each once and in order, also those that it missed.
//!
//! Redis logs every command under a rising id, and each message names the id before its own. The
//! node reads the log when that shows a gap, and after it has lost messages.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use neap_protocol::Disconnect;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;

use super::RedisStore;
use super::client::op;
use super::peers::Work;
use super::wire::{News, Question, Subject};
use crate::{Action, Item, Result, Target, UserCommand, default_deadline};

/// The pause before an attempt to read the log is repeated.
const RETRY: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Commands {
    /// The id of the last command that the loops were given. It is `None` until Redis was asked.
    pub(super) last_id: Mutex<Option<u64>>,
    /// Each command in it has a caller on some node that waits for it, which bounds the queue.
    queue: mpsc::UnboundedSender<Step>,
    queued: Mutex<mpsc::UnboundedReceiver<Step>>,
    /// Logged commands are skipped, since a successor will read them from the log.
    is_suspended: AtomicBool,
    /// Each command that the connections have not yet carried out holds a receiver.
    unfinished: watch::Sender<()>,
}

#[derive(Debug)]
enum Step {
    CarryOut(Question),
    ReadLog,
    /// It is dropped once all steps before it are done.
    Mark {
        _held: oneshot::Sender<Infallible>,
    },
}

impl Commands {
    pub(super) fn new() -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        let (last_id, is_suspended, unfinished) = Default::default();
        Self { last_id, queue, queued: queued.into(), is_suspended, unfinished }
    }

    pub(super) fn push(&self, command: Question) {
        self.queue.send(Step::CarryOut(command)).expect("the store has both ends");
    }

    /// To be called after messages may have been lost.
    pub(super) fn catch_up(&self) {
        self.queue.send(Step::ReadLog).expect("the store has both ends");
    }

    /// Waits until the loops have been given all commands that have arrived.
    pub(super) async fn flushed(&self) {
        let (_held, dropped) = oneshot::channel();
        self.queue.send(Step::Mark { _held }).expect("the store has both ends");
        _ = dropped.await;
    }

    /// Returns when the connections have carried out all that they were given.
    pub(super) async fn suspend(&self) {
        self.is_suspended.store(true, SeqCst);
        self.flushed().await;
        self.unfinished.closed().await;
    }

    pub(super) fn resume(&self) {
        self.is_suspended.store(false, SeqCst);
        self.catch_up();
    }

    fn has_gap_before(&self, command: &Question) -> bool {
        self.last_id.lock().is_some_and(|last| command.previous_id > last)
    }

    fn advance_to(&self, id: u64) {
        let mut last = self.last_id.lock();
        *last = Some(id).max(*last);
    }
}

impl RedisStore {
    pub(super) async fn carry_out_commands(&self) {
        // The ids of the commands that came from the log, whose messages may still arrive.
        let mut replayed = BTreeSet::new();
        let mut steps = Vec::new();
        loop {
            poll_fn(|cx| self.commands.queued.lock().poll_recv_many(cx, &mut steps, usize::MAX))
                .await;
            if steps.iter().any(|step| matches!(step, Step::CarryOut(_))) {
                self.await_earlier_publications().await;
            }
            for step in steps.drain(..) {
                let command = match step {
                    Step::CarryOut(command) => Some(command),
                    Step::ReadLog => None,
                    Step::Mark { .. } => continue,
                };
                let is_logged = command.as_ref().is_none_or(|command| command.id != 0);
                if is_logged && self.commands.is_suspended.load(SeqCst) {
                    continue;
                }
                if command.as_ref().is_none_or(|command| self.commands.has_gap_before(command)) {
                    while self.replay(&mut replayed).await.is_err() {
                        sleep(RETRY).await;
                    }
                }
                if let Some(command) = command.filter(|command| !replayed.contains(&command.id)) {
                    replayed = replayed.split_off(&command.id);
                    self.carry_out(command, |item| self.fanout.offer_to_all(item));
                }
            }
        }
    }

    async fn replay(&self, replayed: &mut BTreeSet<u64>) -> Result<()> {
        loop {
            let Some(last) = *self.commands.last_id.lock() else {
                let newest = self.client.run(op!("newest_command"), default_deadline()).await?;
                self.commands.advance_to(newest);
                return Ok(());
            };
            let (newest, messages): (u64, Vec<Vec<u8>>) =
                self.client.run(op!("commands_after", last), default_deadline()).await?;
            if !messages.is_empty() {
                self.await_earlier_publications().await;
            }
            for message in messages {
                match News::parse(message.into()) {
                    Some(News::Question(command)) if !self.commands.has_gap_before(&command) => {
                        replayed.insert(command.id);
                        // Its caller may have been told of success, so it cannot be refused.
                        self.carry_out(command, |item| {
                            self.fanout.push_to_all(item);
                            Ok(())
                        });
                    }
                    _ => break,
                }
            }
            let reached = *self.commands.last_id.lock();
            if reached >= Some(newest) {
                return Ok(());
            }
            if reached == Some(last) {
                self.reconnect_everyone();
                self.commands.advance_to(newest);
                return Ok(());
            }
        }
    }

    /// Gives a command to the loops with `send`, and answers when they have carried it out.
    fn carry_out(&self, question: Question, send: impl FnOnce(Item) -> Result<()>) {
        let Question { sender, number, subject, id, .. } = question;
        // An older node's command is not logged, and has no id.
        if id != 0 {
            self.commands.advance_to(id);
        }
        let mut work = Work::Refuse;
        if let Some(Subject::Command(command)) = subject
            && let Some((target, action)) = command.open()
        {
            if matches!(action, Action::Deny(_)) {
                self.note_denials(true);
            }
            let (command, carried_out) = UserCommand::new(target, action);
            if send(Item::UserCommand(Arc::new(command))).is_ok() {
                work = Work::AwaitCommand(carried_out, self.commands.unfinished.subscribe());
            }
        }
        self.peers.answer_later(sender, number, work);
    }

    /// A lost command may have blocked any user, or revoked any subscription.
    fn reconnect_everyone(&self) {
        tracing::warn!(
            "Redis no longer has the API commands that this node missed, so its clients must log in again"
        );
        let everyone = Target { is_everyone: true, ..Target::default() };
        let (command, _) =
            UserCommand::new(everyone, Action::Disconnect(Disconnect::force_reconnect()));
        self.fanout.push_to_all(Item::UserCommand(Arc::new(command)));
    }
}
