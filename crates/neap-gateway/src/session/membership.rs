//! Updates a client's presence entries when its info or its channels' options change.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use neap_engine::{MemberUpdate, Notice};

use super::identity::Identity;
use super::subscriptions::Subscription;
use super::{Phase, Session, Step};
use crate::backend::Overrides;
use crate::channel::Channel;
use crate::settings::Namespace;

impl Subscription {
    /// Whether `overrides` give the same presence, join and leave options that this subscription
    /// has.
    pub(super) fn fits(&self, overrides: Overrides, options: &Namespace) -> bool {
        let presence = overrides.presence.unwrap_or(options.presence);
        let join_leave = overrides.join_leave.unwrap_or(options.join_leave);
        let hears = overrides.force_push_join_leave.unwrap_or(options.force_push_join_leave);
        let (followed, own) = (self.followed, self.overridden());
        let shows = (followed.presence.or(own.presence), followed.join_leave.or(own.join_leave));
        let shows_the_same = match shows {
            (Some(listed), Some(announced)) => (listed, announced) == (presence, join_leave),
            // An older build hands over only whether the client has joined.
            _ => self.member == (presence || join_leave),
        };
        shows_the_same && self.hears_members == hears
    }

    /// An update that changes only the member's info.
    fn update(&self, identity: &Identity) -> MemberUpdate {
        let (channel, info) = (Arc::clone(&self.channel), identity.info(self.info()));
        MemberUpdate { channel, info, ..MemberUpdate::default() }
    }
}

impl Session {
    /// Replaces the connection's `info` and its `meta`, each unless it is empty.
    pub(super) fn describe(&mut self, step: &mut Step, info: &[u8], meta: &[u8]) {
        let is_new = !info.is_empty() && info != self.identity.description().0;
        self.identity.describe(info, meta);
        if is_new {
            self.update_members(step);
        }
    }

    /// Tells the engine the client's present info, for each channel that it has joined.
    pub(super) fn update_members(&mut self, step: &mut Step) {
        for subscription in self.subscriptions.live().filter(|it| it.member) {
            step.host.update_member(subscription.update(&self.identity));
        }
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.has_stale_info = true;
        }
    }

    /// Sets a subscription's expiry, and its `info` unless that is empty.
    pub(super) fn extend_subscription(
        &mut self,
        step: &mut Step,
        channel: &str,
        expiry: Option<Instant>,
        info: &[u8],
    ) {
        let Some(subscription) = self.subscriptions.get_mut(channel) else { return };
        let is_new = !info.is_empty() && info != subscription.info();
        subscription.extend(expiry, info);
        if is_new && subscription.member {
            step.host.update_member(subscription.update(&self.identity));
        }
    }

    /// Gives the client's entry in a channel's presence a new state, if it has an entry.
    pub(super) fn update_presence(&self, step: &mut Step, channel: &str, state: Bytes) {
        if let Some(subscription) = self.subscriptions.get(channel).filter(|it| it.member) {
            step.host.update_member(MemberUpdate { state, ..subscription.update(&self.identity) });
        }
    }

    pub(crate) fn notice(&mut self, step: &mut Step, notice: Notice) {
        match notice {
            Notice::SettingsChanged => self.follow_settings(step),
            Notice::StatusGap => self.note_status_gap(step),
        }
    }

    /// Applies the settings after a reload or an upgrade, once no call is in flight.
    pub(super) fn follow_settings(&mut self, step: &mut Step) {
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.has_stale_settings = true;
        } else if self.phase == Phase::Connected {
            self.hold_user(step);
            self.follow_namespaces(step);
            self.subscriptions
                .names(|_| true)
                .iter()
                .for_each(|channel| self.hold_channel(step, channel));
        }
    }

    fn follow_namespaces(&mut self, step: &mut Step) {
        for subscription in self.subscriptions.iter_mut() {
            let Ok(Channel { options, .. }) =
                Channel::resolve(&subscription.channel, step.settings)
            else {
                continue;
            };
            let followed = &mut subscription.followed;
            let presence = follow(&mut followed.presence, options.presence);
            let announce = follow(&mut followed.join_leave, options.join_leave);
            let hears = follow(&mut followed.force_push_join_leave, options.force_push_join_leave);
            subscription.hears_members = hears.unwrap_or(subscription.hears_members);
            if presence.is_some() || announce.is_some() {
                subscription.member |= presence == Some(true) || announce == Some(true);
                let update = subscription.update(&self.identity);
                let by_user = self.identity.is_announced_by_user(options);
                step.host.update_member(MemberUpdate { presence, announce, by_user, ..update });
            }
        }
    }
}

/// Returns `value` if the option is followed and has changed.
fn follow(followed: &mut Option<bool>, value: bool) -> Option<bool> {
    let old = followed.as_mut()?;
    (std::mem::replace(old, value) != value).then_some(value)
}
