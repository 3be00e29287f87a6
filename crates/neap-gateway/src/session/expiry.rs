//! Connections and subscriptions that run out, unless the client or the backend extends them.

use std::time::{Duration, Instant};

use neap_protocol::Disconnect;

use super::delivery::Revocation;
use super::packed_time::PackedTime;
use super::subscriptions::Subscription;
use super::{Phase, Renewal, Renewed, Session, Step};
use crate::backend::{self, Rejection};

const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How late a client's refresh may come.
const GRACE: Duration = Duration::from_secs(25);

/// How long to wait before asking the backend again, if a renewal gets no answer.
const RENEWAL_RETRY_DELAY: Duration = Duration::from_secs(60);

/// Converts `expire_at` to an expiry. Returns `None` if it has passed, and `Some(None)` if there is
/// no expiry.
pub(super) fn lifetime(step: &Step, expire_at: Option<u64>) -> Option<Option<Instant>> {
    let Some(expire_at) = expire_at else { return Some(None) };
    let left = Duration::from_secs(expire_at.saturating_sub(step.host.unix_time()));
    (!left.is_zero()).then(|| Some(step.now + left.min(MAX_LIFETIME)))
}

/// An expiry as the protocol's `expires` and `ttl`.
pub(super) fn expires_and_ttl(step: &Step, expiry: Option<Instant>) -> (bool, u32) {
    let left = |expiry: Instant| expiry.saturating_duration_since(step.now).as_secs_f64().ceil();
    expiry.map_or((false, 0), |expiry| (true, left(expiry) as u32))
}

/// When to act on an expiry: at once if the backend renews it, and after the grace period if the
/// client does.
fn due(expiry: Option<Instant>, backend_renews: bool) -> Option<Instant> {
    expiry.map(|expiry| if backend_renews { expiry } else { expiry + GRACE })
}

impl Subscription {
    fn due(&self) -> Option<Instant> {
        self.close_at().or_else(|| due(self.expiry(), self.backend_renews))
    }
}

impl Session {
    pub(super) fn next_expiry(&self, step: &Step) -> Option<Instant> {
        let own = self.expiry.get().and_then(|_| self.own_due(step));
        let after_gap = self.contacts().and_then(|it| it.close_at);
        self.subscriptions.live().filter_map(Subscription::due).chain(own).chain(after_gap).min()
    }

    fn own_due(&self, step: &Step) -> Option<Instant> {
        due(self.expiry.get(), step.host.backend_has(backend::Call::Refresh))
    }

    /// Renews or ends the connection and each subscription whose time has come.
    pub(super) fn expire(&mut self, step: &mut Step) {
        let now = step.now;
        let passed = |due: Option<Instant>| due.is_some_and(|due| due <= now);
        if passed(self.contacts().and_then(|it| it.close_at)) {
            return self.close(step, Disconnect::insufficient_state());
        }
        if passed(self.own_due(step)) {
            if !step.host.backend_has(backend::Call::Refresh) {
                return self.close(step, Disconnect::connection_expired());
            }
            self.expiry = PackedTime::new(Some(now + RENEWAL_RETRY_DELAY));
            step.host.renew(Renewal { caller: self.identity.caller(), channel: None });
        }
        for channel in self.subscriptions.names(|subscription| passed(subscription.due())) {
            match self.subscriptions.get_mut(&channel) {
                Some(subscription) if subscription.close_at().is_some() => {
                    return self.close(step, Disconnect::insufficient_state());
                }
                Some(subscription) if subscription.backend_renews => {
                    subscription.extend(Some(now + RENEWAL_RETRY_DELAY), &[]);
                    let caller = self.identity.caller();
                    step.host.renew(Renewal { caller, channel: Some(channel) });
                }
                _ => self.revoke(step, &channel, Revocation::Expired),
            }
        }
    }

    /// Takes the backend's answer to a [`Renewal`].
    pub(crate) fn renewed(&mut self, step: &mut Step, Renewed { channel, result }: Renewed) {
        if self.phase != Phase::Connected {
            return;
        }
        let extension = match result {
            Ok(extension) => extension.and_then(|it| Some((lifetime(step, it.expire_at)?, it))),
            Err(Rejection::Disconnect(disconnect)) => return self.close(step, disconnect),
            // The backend is asked again after `RENEWAL_RETRY_DELAY`.
            Err(Rejection::Error(error)) if error.temporary => return,
            Err(Rejection::Error(_)) => None,
        };
        match (channel, extension) {
            (None, None) => self.close(step, Disconnect::connection_expired()),
            (None, Some((expiry, extension))) => {
                self.expiry = PackedTime::new(expiry);
                self.describe(step, &extension.info, &extension.meta);
            }
            (Some(channel), None) => self.revoke(step, &channel, Revocation::Expired),
            (Some(channel), Some((expiry, extension))) => {
                self.extend_subscription(step, &channel, expiry, &extension.info);
            }
        }
    }
}
