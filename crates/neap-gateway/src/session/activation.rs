//! Makes a granted subscription live, whoever asked for it.
//!
//! The channel is attached first, and its batches are held back. The engine then reads the top of
//! the stream, and any publications to recover. Once the client has been told, the held batches
//! follow, without the publications up to the top. So none is lost or repeated.

use std::sync::Arc;

use neap_engine::{Recovery, Subscribed, Visibility, publication_bytes};
use neap_protocol::{Error, Push, Reply, Subscribe, SubscribeRequest, SubscribeResult};

use super::backfill::Backfill;
use super::expiry::{expires_and_ttl, lifetime};
use super::in_flight::{CommandError, Outcome, PendingSubscription, Purpose, Waiting};
use super::permission::Access;
use super::requests::ensure_room;
use super::subscriptions::{Followed, Origin, Overridden, Subscription};
use super::{Activation, Call, Count, Session, Step};
use crate::backend::{self, Grant};
use crate::channel::{Audience, Channel, Denied};
use crate::model::{Filter, Format, SseEvent, View};
use crate::settings::{DeltaType, Namespace};

/// The bit of a request's `flag` that offers to take a number in place of the channel's name.
const COMPACT: i64 = 1;

impl Session {
    /// Works out the subscription's options and attaches the channel. Returns `None` if the grant
    /// has expired.
    pub(super) fn prepare(
        &mut self,
        step: &mut Step,
        request: &SubscribeRequest,
        Grant { expire_at, info, data, overrides }: Grant,
        origin: Origin,
    ) -> Result<Option<(PendingSubscription, Activation)>, Denied> {
        let rules = Channel::resolve(&request.channel, step.settings)?;
        let Some(expiry) = lifetime(step, expire_at) else { return Ok(None) };
        let options = rules.options;
        let may = |access| self.permit(&rules, &request.channel, access, true).is_ok();

        let recoverable = overrides.force_recovery.unwrap_or(options.force_recovery)
            || (request.recoverable && (options.allow_recovery || may(Access::History)));
        let positioned = recoverable
            || overrides.force_positioning.unwrap_or(options.force_positioning)
            || (request.positioned && (options.allow_positioning || may(Access::History)));
        let view = view_for(request, options, positioned && options.has_history())?;
        let backfill = Backfill::choose(request, options, recoverable && options.has_history());
        let recovery = rules.retention().filter(|_| positioned).map(|retention| Recovery {
            retention,
            since: backfill.since(),
            max_bytes: step.settings.clients.max_queue.0,
            user: self.identity.user.to_string(),
            is_personal: matches!(rules.audience, Audience::Owner(_)),
        });

        let visibility = Visibility {
            presence: overrides.presence.unwrap_or(options.presence),
            announce: overrides.join_leave.unwrap_or(options.join_leave),
            by_user: self.identity.is_announced_by_user(options),
        };
        let asks_for_members = request.join_leave && visibility.announce && may(Access::Presence);
        let hears_members = asks_for_members
            || overrides.force_push_join_leave.unwrap_or(options.force_push_join_leave);
        let mut followed = Followed::new(overrides, options);
        followed.force_push_join_leave.take_if(|_| asks_for_members);
        let member = (visibility.presence || visibility.announce)
            .then(|| (self.identity.info(info.clone()), visibility));

        let backend_renews =
            options.sub_refresh_proxy_enabled && step.host.backend_has(backend::Call::SubRefresh);
        let (expires, ttl) =
            expires_and_ttl(step, expiry.filter(|_| !backend_renews && origin == Origin::Client));
        let is_compact = options.allow_channel_compaction
            && self.reads_channel_ids
            && request.flag & COMPACT != 0;
        let channel_id = if is_compact { self.subscriptions.id_for(&request.channel) } else { 0 };
        let result = SubscribeResult::default()
            .id(channel_id.into())
            .expires(expires)
            .ttl(ttl)
            .data(data)
            .recoverable(recoverable && recovery.is_some())
            .was_recovering(request.recover || matches!(backfill, Backfill::Cache(_)))
            .delta(matches!(view, Some(View::Deltas { .. })))
            .offset(request.offset);

        let channel = step.host.attach(&request.channel);
        let mut subscription = Subscription {
            channel: Arc::clone(&channel),
            position: None,
            live: false,
            origin,
            member: member.is_some(),
            hears_members,
            followed,
            backend_renews,
            terms: None,
        };
        subscription.extend(expiry, &info);
        let (presence, join_leave) = (overrides.presence, overrides.join_leave);
        subscription.set_overridden(Overridden { presence, join_leave });
        let newest = backfill.newest(view.as_ref());
        subscription.set_view(view);
        subscription.set_channel_id(channel_id);
        self.subscriptions.insert(subscription);
        let pending = PendingSubscription { channel: Arc::clone(&channel), result, backfill };
        Ok(Some((pending, Activation { channel, recovery, newest, member })))
    }

    pub(super) fn activate(
        prepared: Vec<(PendingSubscription, Activation)>,
        purpose: Purpose,
    ) -> Outcome {
        let (pending, activations) = prepared.into_iter().unzip();
        Outcome::Wait(Waiting::Activate(pending, purpose), Call::Activate(activations))
    }

    pub(super) fn activated(
        &mut self,
        step: &mut Step,
        mut pending: Vec<PendingSubscription>,
        mut starts: Vec<Subscribed>,
        purpose: Purpose,
    ) -> Result<Outcome, CommandError> {
        if self.format == Format::UniSse {
            limit_to_events(&pending, &mut starts, step.settings.clients.max_queue.0);
        }
        let recovered = starts.iter().flat_map(|start| start.recovered.iter().flatten());
        let bytes = recovered.map(publication_bytes).sum();
        for (PendingSubscription { channel, result, backfill }, start) in
            pending.iter_mut().zip(starts)
        {
            if let Some(subscription) = self.subscriptions.get_mut(channel) {
                subscription.position = start.top;
                backfill.complete(result, start, subscription.view_mut(), self.format.encoding());
            }
            if result.was_recovering && result.recoverable {
                let count = if result.recovered { Count::Recovered } else { Count::NotRecovered };
                step.host.count(count);
            }
            if matches!(purpose, Purpose::Command { must_recover: true })
                && result.was_recovering
                && !matches!(backfill, Backfill::Cache(_))
                && !result.recovered
            {
                return Err(Error::unrecoverable_position().into());
            }
        }
        if matches!(purpose, Purpose::Command { .. }) {
            ensure_room(step, bytes)?;
        }
        let channels: Vec<_> = pending.iter().map(|it| Arc::clone(&it.channel)).collect();
        for PendingSubscription { channel, result, .. } in &pending {
            let Some(subscription) = self.subscriptions.get_mut(channel) else { continue };
            subscription.live = true;
            self.identity.trace_subscription(step, channel, result);
            if let Some(top) = subscription.position {
                self.confirm_recovered(step, channel, top.epoch, &result.publications);
            }
        }

        let mut results = pending.into_iter().map(|it| (it.channel.to_string(), it.result));
        let outcome = match purpose {
            Purpose::Connect(greeting) => self.finish_connect(step, greeting, results.collect()),
            Purpose::Command { .. } => {
                let subscribe = results.next().map(|(_, result)| result);
                Outcome::Reply(Reply::default().subscribe(subscribe))
            }
            Purpose::UserCommand { .. } => {
                results.for_each(|(channel, result)| self.push_subscription(step, channel, result));
                Outcome::NoReply
            }
        };
        channels.iter().for_each(|channel| self.subscription_began(step, channel));
        Ok(outcome)
    }

    /// Tells the client of a subscription that the API made. The push has no field for recovered
    /// publications, so they follow as ordinary pushes.
    fn push_subscription(&mut self, step: &mut Step, channel: String, result: SubscribeResult) {
        let SubscribeResult { recoverable, epoch, offset, positioned, data, .. } = result;
        let about = Push::default().channel(channel);
        let subscribe = Subscribe::default()
            .recoverable(recoverable)
            .epoch(epoch)
            .offset(offset)
            .positioned(positioned)
            .data(data);
        self.push(step, about.clone().subscribe(subscribe));
        for publication in result.publications {
            self.push(step, about.clone().r#pub(publication));
        }
    }
}

/// Gives up the recoveries that would not fit into `room` as one event for each publication.
fn limit_to_events(pending: &[PendingSubscription], starts: &mut [Subscribed], mut room: usize) {
    for (PendingSubscription { channel, .. }, Subscribed { recovered, .. }) in
        pending.iter().zip(starts)
    {
        let sizes = recovered.iter().flatten().map(publication_bytes);
        match room.checked_sub(sizes.map(|bytes| SseEvent::bytes_for(channel, bytes)).sum()) {
            Some(left) => room = left,
            None => *recovered = None,
        }
    }
}

/// The filter or the deltas that `request` asks for. Deltas that are not allowed are left out,
/// which the reply shows.
fn view_for(
    request: &SubscribeRequest,
    options: &Namespace,
    is_positioned: bool,
) -> Result<Option<View>, Denied> {
    let Some(tree) = &request.tf else {
        let is_allowed = is_positioned && options.allowed_delta_types.contains(&DeltaType::Fossil);
        return Ok((is_allowed && request.delta == "fossil").then_some(View::Deltas { base: None }));
    };
    if !options.allow_tags_filter {
        return Err(Denied::by(
            "allow_tags_filter",
            "a namespace forbids tag filters",
            Error::bad_request(),
        ));
    }
    let filter = Filter::new(tree.clone())
        .map_err(|cause| Error::bad_request().message(format!("bad request: {cause}")))?;
    Ok(Some(View::Filter(filter.into())))
}
