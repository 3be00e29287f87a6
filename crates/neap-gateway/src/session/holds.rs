//! Tells the engine and the backend that a user is connected, and that a channel is subscribed to.

use std::sync::Arc;
use std::time::Duration;

use neap_engine::{Held, Hold};

use super::{Phase, Session, Step};
use crate::model::EventKind;
use crate::settings::ChannelEvent;

impl Session {
    /// Keeps the user online, and has the connection count towards the user's limit.
    pub(super) fn hold_user(&mut self, step: &mut Step) {
        let (user, device) = (&*self.identity.user, self.identity.device());
        if user.is_empty() {
            return;
        }
        let (clients, status) = (&step.settings.clients, &step.settings.status);
        if status.enabled {
            step.host.hold(self.hold(Held::User(user.into()), device, status.offline_after));
        }
        if clients.max_connections_per_user > 0 && !self.is_counted {
            step.host.hold(self.counted_hold(step));
            self.is_counted = true;
        }
    }

    /// The hold by which the connection counts towards its user's limit.
    pub(super) fn counted_hold(&self, step: &Step) -> Hold {
        let device = step.settings.clients.login_device(self.identity.device());
        self.hold(Held::Connections((*self.identity.user).into()), device, Duration::ZERO)
    }

    pub(super) fn release_user(&mut self, step: &mut Step) {
        let (user, client) = (&*self.identity.user, self.identity.client);
        if self.phase == Phase::Connected && step.settings.status.enabled && !user.is_empty() {
            step.host.release(Held::User(user.into()), client);
        }
        if std::mem::take(&mut self.is_counted) {
            step.host.release(Held::Connections(user.into()), client);
        }
    }

    /// Called when the client is told of a subscription.
    pub(super) fn subscription_began(&mut self, step: &mut Step, channel: &Arc<str>) {
        if step.settings.channels.of(channel).events.contains(&ChannelEvent::Subscribe) {
            self.identity.record(step, EventKind::Subscribe { channel: channel.to_string() });
        }
        self.hold_channel(step, channel);
    }

    /// Keeps the channel occupied if its namespace wants to know, and otherwise stops doing so.
    pub(super) fn hold_channel(&mut self, step: &mut Step, channel: &Arc<str>) {
        let (options, held) =
            (step.settings.channels.of(channel), || Held::Channel(Arc::clone(channel)));
        let Some(subscription) = self.subscriptions.get_mut(channel) else { return };
        let did_occupy = subscription.occupies();
        subscription.set_occupies(options.tracks_occupancy());
        if options.tracks_occupancy() {
            step.host.hold(self.hold(held(), "", options.vacated_after));
        } else if did_occupy {
            step.host.release(held(), self.identity.client);
        }
    }

    fn hold(&self, held: Held, device: &str, linger: Duration) -> Hold {
        Hold { held, client: self.identity.client, device: device.into(), linger }
    }
}
