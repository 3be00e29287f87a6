//! What the capabilities of a connection's credentials add to the namespaces' permissions.

use super::delivery::Revocation;
use super::permission::Access;
use super::subscriptions::{Basis, Subscription};
use super::{Session, Step};
use crate::channel::{Channel, Denied};
use crate::model::Capability;

impl Session {
    /// Replaces the capabilities, and ends the subscriptions that only the former ones have granted,
    /// or have allowed to get joins and leaves.
    pub(super) fn set_caps(&mut self, step: &mut Step, caps: Vec<Capability>) {
        let caps = if step.settings.auth.caps { caps } else { Vec::new() };
        let saw_members = self.subscriptions.names(|it| self.caps_show_members(it));
        if !caps.is_empty() || self.extras.get().is_some() {
            self.extras.get_or_insert().caps = caps.into();
            self.extras.shrink();
        }
        let lost = self.subscriptions.names(|it| {
            (it.basis() == Basis::Caps && !self.caps_grant_subscribe(&it.channel))
                || (!self.caps_show_members(it) && saw_members.contains(&it.channel))
        });
        lost.iter().for_each(|channel| self.revoke(step, channel, Revocation::Expired));
    }

    fn caps_show_members(&self, subscription: &Subscription) -> bool {
        subscription.hears_members
            && self.capability(&subscription.channel).is_some_and(|it| it.presence)
    }

    pub(super) fn caps(&self) -> &[Capability] {
        self.extras.get().map_or(&[], |it| &it.caps)
    }

    pub(super) fn caps_grant_subscribe(&self, channel: &str) -> bool {
        self.capability(channel).is_some_and(|it| it.subscribe)
    }

    /// No capability lets a user into a channel whose name leaves that user out.
    pub(super) fn permit(
        &self,
        channel: &Channel,
        name: &str,
        access: Access,
        subscribed: bool,
    ) -> Result<(), Denied> {
        let is_granted = self.capability(name).is_some_and(|it| match access {
            Access::Publish => it.publish,
            Access::Presence => it.presence,
            Access::History => it.history,
        });
        if is_granted {
            channel.check_audience(&self.identity.user, subscribed)
        } else {
            channel.permit(access, &self.identity.user, subscribed)
        }
    }

    fn capability(&self, channel: &str) -> Option<&Capability> {
        self.caps().iter().find(|it| it.matches(channel))
    }
}
