//! Confirms that the client has received publications, by a ping that is written after them.
//!
//! A pong carries no id. So only one ping is outstanding at a time, and its pong confirms only what
//! was written before it.

use std::sync::Arc;

use neap_engine::{Epoch, Position};
use neap_protocol::Publication;

use super::{Phase, Session, Step};
use crate::backend;
use crate::model::{Batch, View};

/// Beyond this many publications that wait for one ping, the rest count as undelivered.
const MAX_UNPINGED: usize = 4096;

/// How many of the newest recovered publications may be confirmed.
const MAX_RECOVERED: u64 = 1000;

/// Publications of the personal channel that have been written, and await confirmation.
#[derive(Debug, Default)]
pub(super) struct Confirmations {
    /// Those that were written before the outstanding ping.
    pub(super) pinged: Vec<Position>,
    pub(super) unpinged: Vec<Position>,
    /// A ping was excused, and its pong could be taken for that of a new one.
    pub(super) may_get_late_pong: bool,
}

impl Confirmations {
    pub(super) fn is_empty(&self) -> bool {
        self.pinged.is_empty() && self.unpinged.is_empty() && !self.may_get_late_pong
    }
}

impl Session {
    /// Notes the publications of a batch that ask for confirmation, from the one at `first_new` on.
    /// Returns whether a ping was sent.
    pub(super) fn confirm_delivered(
        &mut self,
        step: &mut Step,
        batch: &Batch,
        first_new: usize,
    ) -> bool {
        let Some(first) = batch.first().filter(|_| self.can_confirm(&batch.channel)) else {
            return false;
        };
        let client = Some(self.identity.client);
        let wanted = batch.marks().iter().filter(|(index, marks)| {
            marks.wants_confirmation && *index >= first_new && marks.excluded != client
        });
        let positions =
            wanted.map(|&(index, _)| Position { offset: first.offset + index as u64, ..first });
        self.await_confirmation(step, positions.collect())
    }

    /// History does not show which publications ask for confirmation, so the engine is asked.
    pub(super) fn confirm_recovered(
        &self,
        step: &mut Step,
        channel: &Arc<str>,
        epoch: Epoch,
        recovered: &[Publication],
    ) {
        if let Some(last) = recovered.last()
            && step.settings.clients.personal_channel.owner_of(channel).is_some()
            && step.host.backend_has(backend::Call::Events)
            && self.can_confirm(channel)
        {
            let count = MAX_RECOVERED.min(recovered.len() as u64);
            step.host.find_unconfirmed(channel, Position { epoch, offset: last.offset }, count);
        }
    }

    /// Takes publications that have been written. Returns whether a ping was sent.
    pub(crate) fn await_confirmation(&mut self, step: &mut Step, positions: Vec<Position>) -> bool {
        if positions.is_empty() {
            return false;
        }
        let unpinged = &mut self.extras.get_or_insert().confirmations.unpinged;
        unpinged.extend(positions);
        unpinged.truncate(MAX_UNPINGED);
        self.ping_to_confirm(step)
    }

    /// Sends a ping ahead of its time if publications wait for one. Returns whether it did.
    pub(super) fn ping_to_confirm(&mut self, step: &mut Step) -> bool {
        let waiting = self.extras.get().map(|it| &it.confirmations);
        let is_wanted = waiting.is_some_and(|it| !it.unpinged.is_empty() && !it.may_get_late_pong);
        let is_possible = self.phase == Phase::Connected && !self.draining && !self.awaiting_pong;
        (is_wanted && is_possible).then(|| self.ping(step)).is_some()
    }

    /// By the time of a regular ping, no pong of an earlier one is under way.
    pub(super) fn note_ping(&mut self) {
        if let Some(waiting) = self.extras.get_mut().map(|it| &mut it.confirmations) {
            waiting.pinged.append(&mut waiting.unpinged);
            waiting.may_get_late_pong = false;
        }
    }

    pub(super) fn note_excused_ping(&mut self) {
        if !self.format.is_one_way() {
            let waiting = &mut self.extras.get_or_insert().confirmations;
            waiting.unpinged.append(&mut waiting.pinged);
            waiting.may_get_late_pong = true;
        }
    }

    pub(super) fn note_pong(&mut self, step: &mut Step) {
        let Some(waiting) = self.extras.get_mut().map(|it| &mut it.confirmations) else { return };
        waiting.may_get_late_pong = false;
        let confirmed = std::mem::take(&mut waiting.pinged);
        if !confirmed.is_empty()
            && let Some(channel) = step.settings.clients.personal_channel.of(&self.identity.user)
        {
            step.host.confirm(channel.into(), confirmed);
        }
        self.ping_to_confirm(step);
        self.extras.shrink();
    }

    /// A one-way client sends no pong that proves anything, and a filter may leave a publication out.
    fn can_confirm(&self, channel: &str) -> bool {
        let is_whole = self
            .subscriptions
            .get(channel)
            .is_some_and(|it| !matches!(it.view(), Some(View::Filter(_))));
        is_whole && !self.format.is_one_way()
    }
}
