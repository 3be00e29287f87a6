//! Connections and subscriptions that run out, unless the client or the backend extends them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use neap_protocol::{
    Disconnect, Error, RefreshRequest, RefreshResult, Reply, SubRefreshRequest, SubRefreshResult,
};

use super::connect::{VERSION, refuse_token};
use super::delivery::Revocation;
use super::dispatch::{Failure, Outcome, Waiting, named};
use super::subscriptions::Subscription;
use super::{Call, Phase, Renewal, Renewed, Session, Step};
use crate::auth::{SubscriptionToken, TokenError};
use crate::backend::{self, Credentials, Rejection};

const LONGEST_LIFE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How late a client's refresh may come.
const GRACE: Duration = Duration::from_secs(25);

/// How long until the backend is asked again, unless it answers.
const REPRIEVE: Duration = Duration::from_secs(60);

/// The expiry for an `expire_at`, or nothing if that has passed.
pub(super) fn lifetime(step: &Step, expire_at: Option<u64>) -> Option<Option<Instant>> {
    let Some(expire_at) = expire_at else { return Some(None) };
    let left = Duration::from_secs(expire_at.saturating_sub(step.host.unix_time()));
    (!left.is_zero()).then(|| Some(step.now + left.min(LONGEST_LIFE)))
}

/// An expiry as the protocol's `expires` and `ttl`.
pub(super) fn announce(step: &Step, expiry: Option<Instant>) -> (bool, u32) {
    let left = |expiry: Instant| expiry.saturating_duration_since(step.now).as_secs_f64().ceil();
    expiry.map_or((false, 0), |expiry| (true, left(expiry) as u32))
}

/// When to ask the backend, or else to give up on the client.
fn due(expiry: Option<Instant>, backend_renews: bool) -> Option<Instant> {
    expiry.map(|expiry| if backend_renews { expiry } else { expiry + GRACE })
}

impl Subscription {
    fn due(&self) -> Option<Instant> {
        self.doom().or_else(|| due(self.expiry(), self.backend_renews))
    }
}

impl Session {
    pub(super) fn next_expiry(&self, step: &Step) -> Option<Instant> {
        let own = self.expiry.and_then(|_| self.own_due(step));
        self.subscriptions.live().filter_map(Subscription::due).chain(own).min()
    }

    fn own_due(&self, step: &Step) -> Option<Instant> {
        due(self.expiry, step.host.backend_has(backend::Call::Refresh))
    }

    /// Deals with all that is due.
    pub(super) fn expire(&mut self, step: &mut Step) {
        let now = step.now;
        let passed = |due: Option<Instant>| due.is_some_and(|due| due <= now);
        if passed(self.own_due(step)) {
            if !step.host.backend_has(backend::Call::Refresh) {
                return self.close(step, Disconnect::connection_expired());
            }
            self.expiry = Some(now + REPRIEVE);
            step.host.renew(Renewal { caller: self.identity.caller(), channel: None });
        }
        let overdue = self.subscriptions.live().filter(|subscription| passed(subscription.due()));
        for channel in overdue.map(|it| Arc::clone(&it.channel)).collect::<Vec<_>>() {
            match self.subscriptions.get_mut(&channel) {
                Some(subscription) if subscription.doom().is_some() => {
                    return self.close(step, Disconnect::insufficient_state());
                }
                Some(subscription) if subscription.backend_renews => {
                    subscription.extend(Some(now + REPRIEVE), &[]);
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
            // The reprieve stands.
            Err(Rejection::Error(error)) if error.temporary => return,
            Err(Rejection::Error(_)) => None,
        };
        match (channel, extension) {
            (None, None) => self.close(step, Disconnect::connection_expired()),
            (None, Some((expiry, extension))) => {
                self.expiry = expiry;
                self.identity.describe(&extension.info, &extension.meta);
            }
            (Some(channel), None) => self.revoke(step, &channel, Revocation::Expired),
            (Some(channel), Some((expiry, extension))) => {
                if let Some(subscription) = self.subscriptions.get_mut(&channel) {
                    subscription.extend(expiry, &extension.info);
                }
            }
        }
    }

    pub(super) fn refresh(step: &Step, request: RefreshRequest) -> Result<Outcome, Failure> {
        if request.token.is_empty() || step.host.backend_has(backend::Call::Refresh) {
            return Err(Disconnect::bad_request().into());
        }
        Ok(Outcome::Wait(Waiting::Refresh, Call::ConnectionToken(request.token)))
    }

    pub(super) fn refreshed(
        &mut self,
        step: &Step,
        verdict: Result<Credentials, TokenError>,
    ) -> Result<Outcome, Failure> {
        let token =
            verdict.map_err(|error| refuse_token(error, Disconnect::connection_expired()))?;
        if token.user != *self.identity.user {
            return Err(Disconnect::invalid_token().into());
        }
        self.expiry = lifetime(step, token.expire_at).ok_or_else(Disconnect::connection_expired)?;
        self.identity.describe(&token.info, &token.meta);
        let (expires, ttl) = announce(step, self.expiry);
        let client = self.identity.client.to_string();
        let result =
            RefreshResult::default().client(client).version(VERSION).expires(expires).ttl(ttl);
        Ok(Outcome::Reply(Reply::default().refresh(result)))
    }

    pub(super) fn sub_refresh(&self, request: SubRefreshRequest) -> Result<Outcome, Failure> {
        let SubRefreshRequest { channel, token, .. } = request;
        match self.subscriptions.get(named(&channel)?) {
            None => Err(Error::permission_denied().into()),
            Some(it) if it.backend_renews => Err(Disconnect::bad_request().into()),
            Some(_) if token.is_empty() => Err(Error::bad_request().into()),
            Some(_) => {
                Ok(Outcome::Wait(Waiting::SubRefresh(channel), Call::SubscriptionToken(token)))
            }
        }
    }

    pub(super) fn sub_refreshed(
        &mut self,
        step: &Step,
        channel: &str,
        verdict: Result<SubscriptionToken, TokenError>,
    ) -> Result<Outcome, Failure> {
        // Unless it is temporary, an SDK gives the subscription up instead of fetching a new token.
        let stale = || Error::token_expired().temporary(true);
        let grant = self.redeem(verdict.map_err(|error| refuse_token(error, stale()))?, channel)?;
        let expiry = lifetime(step, grant.expire_at).ok_or_else(stale)?;
        let subscription = self.subscriptions.get_mut(channel);
        subscription.ok_or_else(Error::permission_denied)?.extend(expiry, &grant.info);
        let (expires, ttl) = announce(step, expiry);
        let sub_refresh = SubRefreshResult::default().expires(expires).ttl(ttl);
        Ok(Outcome::Reply(Reply::default().sub_refresh(sub_refresh)))
    }
}
