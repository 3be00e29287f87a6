//! Delivers each of a channel's publications once and in order, or tells the client of the gap.

use std::hint::black_box;
use std::sync::Arc;

use neap_engine::TraceKind;
use neap_protocol::{Disconnect, Push, Unsubscribe};

use super::identity::Identity;
use super::in_flight::Backlog;
use super::subscriptions::{Origin, Subscription};
use super::{Session, Step};
use crate::model::{Batch, BatchKind, Variant, View};

impl Session {
    /// Handles a batch of any channel. Returns true if the session's deadline may now be earlier.
    pub(crate) fn deliver(&mut self, step: &mut Step, kind: BatchKind, batch: &Arc<Batch>) -> bool {
        let Some(subscription) = self.subscriptions.get_mut(&batch.channel) else { return false };
        if (kind == BatchKind::Members && !subscription.hears_members)
            || subscription.close_at().is_some()
        {
            return false;
        }
        if !subscription.live {
            if let Some(in_flight) = &mut self.in_flight {
                in_flight.backlog.hold(kind, batch, step.settings.clients.max_queue.0);
            }
            return false;
        }
        let mut known = 0;
        if let (Some(position), Some(first)) = (&mut subscription.position, batch.first()) {
            if first.epoch != position.epoch || first.offset > position.offset + 1 {
                self.revoke(step, &batch.channel, Revocation::Gap);
                return true;
            }
            known = (position.offset + 1 - first.offset).min(batch.publications().len() as u64);
            position.offset += batch.publications().len() as u64 - known;
        }
        let known = known as usize;
        if kind == BatchKind::Publications && known == batch.publications().len() {
            return false;
        }

        let mut excluded = batch.marks().iter().filter_map(|(_, it)| it.excluded);
        let excluded = excluded.find(|&client| client == self.identity.client);
        let part = Variant { known, excluded, ..Variant::default() };
        forward(step, &self.identity, subscription, kind, batch, part);
        batch.marks().iter().any(|(_, it)| it.wants_confirmation)
            && self.confirm_delivered(step, batch, known)
    }

    /// Reads what [`deliver`](Self::deliver) needs. With many channels it cannot know which, and reads
    /// only the first few.
    pub(crate) fn prefetch(&self) {
        black_box((self.phase, self.subscriptions.live().take(3).count()));
    }

    /// Schedules the connection's close for a gap. A new epoch reaches all clients at once, so the
    /// closes are spread over time.
    fn schedule_close(&mut self, step: &mut Step, channel: &str) {
        let earlier = self.subscriptions.live().find_map(Subscription::close_at);
        let time = earlier.unwrap_or_else(|| step.host.next_close_time());
        if let Some(subscription) = self.subscriptions.get_mut(channel) {
            subscription.set_close_at(time);
        }
    }

    pub(super) fn deliver_backlog(&mut self, step: &mut Step, backlog: Backlog) {
        for (kind, batch) in backlog.batches {
            self.deliver(step, kind, &batch);
        }
    }

    /// Ends a subscription that the client did not ask to end.
    pub(super) fn revoke(&mut self, step: &mut Step, channel: &str, why: Revocation) {
        let Some(subscription) = self.subscriptions.get(channel).filter(|it| it.live) else {
            return;
        };
        // An SDK can only get a server-side subscription back by connecting again.
        let (code, reason) = match (why, subscription.origin != Origin::Client) {
            (Revocation::Gap, true) => return self.schedule_close(step, channel),
            (Revocation::Expired, true) => {
                return self.close(step, Disconnect::subscription_expired());
            }
            (Revocation::Api, _) => (2000, "server unsubscribe"),
            (Revocation::Gap, false) => (2500, "insufficient state"),
            (Revocation::Expired, false) => (2501, "subscription expired"),
        };
        self.identity.trace(
            step,
            TraceKind::Close,
            channel,
            format_args!("unsubscribed: {code} {reason}"),
        );
        self.subscriptions.remove(step, &self.identity, channel);
        let unsubscribe = Unsubscribe::default().code(code).reason(reason);
        self.push(step, Push::default().channel(channel).unsubscribe(unsubscribe));
    }
}

/// Sends all of a batch but the publications that `part` leaves out.
fn forward(
    step: &mut Step,
    identity: &Identity,
    to: &mut Subscription,
    kind: BatchKind,
    batch: &Batch,
    part: Variant<'_>,
) {
    let channel_id = to.channel_id();
    let mut view = to.view_mut().filter(|_| kind == BatchKind::Publications);
    if step.host.is_traced(&identity.about(&batch.channel)) {
        identity.trace_deliveries(step, batch, Variant { view: view.as_deref(), ..part });
    }
    if part.known == 0 && part.excluded.is_none() && view.is_none() && channel_id == 0 {
        return step.host.forward(batch);
    }
    if let (Some(View::Deltas { base }), None) = (&mut view, batch.first()) {
        *base = None;
    }
    step.host.forward_variant(batch, Variant { view: view.as_deref(), channel_id, ..part });
    if let Some(view) = view {
        view.advance(&batch.publications_for(part));
    }
}

#[derive(Clone, Copy)]
pub(super) enum Revocation {
    Api,
    Gap,
    Expired,
}
