//! A client's new token, for its connection or for one subscription.

use std::collections::BTreeMap;
use std::time::Duration;

use neap_protocol::{
    Disconnect, Error, RefreshRequest, RefreshResult, Reply, SubRefreshRequest, SubRefreshResult,
};

use super::connect::{VERSION, initial_grants, refuse_token};
use super::expiry::{expires_and_ttl, lifetime};
use super::in_flight::{CommandError, Outcome, Waiting, named};
use super::packed_time::PackedTime;
use super::subscriptions::{Basis, Origin};
use super::token_stamp::TokenStamp;
use super::{Call, Session, Step};
use crate::auth::{SubscriptionToken, TokenError};
use crate::backend::{self, Credentials, Grant};
use crate::channel::Channel;

impl Session {
    pub(super) fn refresh(
        step: &Step,
        request: RefreshRequest,
        delay: Duration,
    ) -> Result<Outcome, CommandError> {
        if request.token.is_empty() || step.host.backend_has(backend::Call::Refresh) {
            return Err(Disconnect::bad_request().into());
        }
        Ok(Outcome::Wait(Waiting::Refresh, Call::RefreshToken(request.token, delay)))
    }

    pub(super) fn refreshed(
        &mut self,
        step: &mut Step,
        verdict: Result<Credentials, TokenError>,
    ) -> Result<Outcome, CommandError> {
        let token = verdict.map_err(|error| match error {
            TokenError::Expired => Disconnect::connection_expired(),
            TokenError::Invalid => Disconnect::invalid_token(),
            // The Go SDK hangs after a temporary error to `refresh`.
            TokenError::Unavailable => Disconnect::internal(),
        })?;
        if token.user != *self.identity.user {
            return Err(Disconnect::invalid_token().into());
        }
        let expiry = lifetime(step, token.expire_at).ok_or_else(Disconnect::connection_expired)?;
        (self.expiry, self.token) = (PackedTime::new(expiry), TokenStamp::new(token.token));

        let mut grants = initial_grants(step, &token.user, token.subscriptions)?;
        grants.retain(|_, grant| lifetime(step, grant.expire_at).is_some());
        let has_other_device = !token.device.is_empty() && token.device != self.identity.device();
        if has_other_device || !self.is_subscribed_as_granted(step, &grants) {
            // The SDK connects again with the new token, which then applies in full.
            return Err(Disconnect::insufficient_state().into());
        }
        for (channel, Grant { expire_at, info, .. }) in grants {
            if self.subscriptions.get(&channel).is_some_and(|it| it.origin == Origin::Token) {
                let expiry = lifetime(step, expire_at).flatten();
                self.extend_subscription(step, &channel, expiry, &info);
            }
        }
        if !self.is_from_backend {
            self.identity.clear_meta();
        }
        if !self.is_from_backend || !token.caps.is_empty() {
            self.set_caps(step, token.caps);
        }
        if let Some(users) = token.watch {
            self.watch(step, users);
        }
        self.describe(step, &token.info, &token.meta);

        let (expires, ttl) = expires_and_ttl(step, expiry);
        let client = self.identity.client.to_string();
        let result =
            RefreshResult::default().client(client).version(VERSION).expires(expires).ttl(ttl);
        Ok(Outcome::Reply(Reply::default().refresh(result)))
    }

    /// Whether a refreshed token's `grants` match the subscriptions. The client must have every
    /// granted channel, and every subscription from the previous token must be granted again with
    /// the same overrides.
    fn is_subscribed_as_granted(&self, step: &Step, grants: &BTreeMap<String, Grant>) -> bool {
        // The API may have ended the personal subscription, which no token asks for.
        let personal = step.settings.clients.personal_channel.of(&self.identity.user);
        let mut wanted = grants.keys().filter(|&name| Some(name) != personal.as_ref());
        let mut from_token = self.subscriptions.live().filter(|it| it.origin == Origin::Token);
        wanted.all(|name| self.subscriptions.get(name).is_some())
            && from_token.all(|subscription| {
                let grant = grants.get(&*subscription.channel);
                let channel = Channel::resolve(&subscription.channel, step.settings).ok();
                grant.zip(channel).is_some_and(|(grant, channel)| {
                    subscription.fits(grant.overrides, channel.options)
                })
            })
    }

    pub(super) fn sub_refresh(&self, request: SubRefreshRequest) -> Result<Outcome, CommandError> {
        let SubRefreshRequest { channel, token, r#type, .. } = request;
        match self.subscriptions.get(named(&channel)?) {
            _ if r#type != 0 => Err(Error::not_available().into()),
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
        step: &mut Step,
        channel: &str,
        verdict: Result<SubscriptionToken, TokenError>,
    ) -> Result<Outcome, CommandError> {
        // The error must be temporary, or an SDK gives the subscription up instead of fetching a
        // new token.
        let stale = || Error::token_expired().temporary(true);
        let token = verdict.map_err(|error| refuse_token(error, stale()))?;
        let basis = Basis::Token(TokenStamp::new(Some(token.facts)));
        let grant = self.grant_from_token(step, token, channel)?;
        let expiry = lifetime(step, grant.expire_at).ok_or_else(stale)?;
        self.subscriptions.get_mut(channel).ok_or_else(Error::permission_denied)?.set_basis(basis);
        self.extend_subscription(step, channel, expiry, &grant.info);

        let (expires, ttl) = expires_and_ttl(step, expiry);
        let sub_refresh = SubRefreshResult::default().expires(expires).ttl(ttl);
        Ok(Outcome::Reply(Reply::default().sub_refresh(sub_refresh)))
    }
}
