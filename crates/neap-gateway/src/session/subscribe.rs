//! A client's own subscribing and unsubscribing.

use neap_engine::Refusal;
use neap_protocol::{Disconnect, Error, Reply, SubscribeRequest, UnsubscribeResult};

use super::expiry::lifetime;
use super::in_flight::{CommandError, Outcome, Purpose, Waiting, named};
use super::permission::SubscribePolicy;
use super::subscriptions::{Basis, Origin};
use super::token_stamp::TokenStamp;
use super::{Call, Session, Step};
use crate::auth::{SubscriptionToken, TokenError};
use crate::backend::{self, Grant};
use crate::channel::{Channel, Denied};

pub(super) const TOO_MANY_CHANNELS: Refusal =
    Refusal::new("a client has too many channels", "clients.max_channels");
const FOREIGN_TOKEN: Refusal =
    Refusal::new("a subscription token is for another user, client or channel", "auth");

/// The bit of a request's `flag` that asks for error 112 in place of `recovered: false`.
const MUST_RECOVER: i64 = 2;

impl Session {
    pub(super) fn subscribe(
        &mut self,
        step: &mut Step,
        request: SubscribeRequest,
    ) -> Result<Outcome, CommandError> {
        if self.subscriptions.get(named(&request.channel)?).is_some() {
            return Err(Error::already_subscribed().into());
        }
        if self.subscriptions.len() >= step.settings.clients.max_channels {
            return Err(Denied(Error::limit_exceeded(), Some(TOO_MANY_CHANNELS)).into());
        }
        let channel = Channel::resolve_for_client(&request.channel, step.settings)?;
        if request.r#type != 0 {
            return Err(Error::permission_denied().into());
        }
        channel.check_owner(&self.identity.user)?;

        if request.token.is_empty() && self.caps_grant_subscribe(&request.channel) {
            channel.check_audience(&self.identity.user, false)?;
            return self.subscribe_as_granted(step, &request, Grant::default(), Basis::Caps);
        }
        let call = if request.token.is_empty() {
            match channel.subscribe_policy(&self.identity.user)? {
                SubscribePolicy::Allow => {
                    return self.subscribe_as_granted(
                        step,
                        &request,
                        Grant::default(),
                        Basis::Other,
                    );
                }
                SubscribePolicy::AskBackend => Call::Authorize(backend::SubscribeRequest {
                    caller: self.identity.caller(),
                    channel: request.channel.clone(),
                    token: String::new(),
                    data: request.data.clone(),
                }),
            }
        } else {
            Call::SubscriptionToken(request.token.clone())
        };
        Ok(Outcome::Wait(Waiting::Grant(request), call))
    }

    pub(super) fn subscribe_by_token(
        &mut self,
        step: &mut Step,
        request: &SubscribeRequest,
        verdict: Result<SubscriptionToken, TokenError>,
    ) -> Result<Outcome, CommandError> {
        let token = verdict.map_err(|error| match error {
            TokenError::Expired => Error::token_expired(),
            TokenError::Invalid => Error::permission_denied(),
            TokenError::Unavailable => Error::internal(),
        })?;
        let basis = Basis::Token(TokenStamp::new(Some(token.facts)));
        let grant = self.grant_from_token(step, token, &request.channel)?;
        lifetime(step, grant.expire_at).ok_or_else(Error::token_expired)?;
        self.subscribe_as_granted(step, request, grant, basis)
    }

    /// What a token grants, provided that it was made for this client and channel.
    pub(super) fn grant_from_token(
        &self,
        step: &mut Step,
        token: SubscriptionToken,
        channel: &str,
    ) -> Result<Grant, CommandError> {
        let fits = token.user == *self.identity.user
            && token.channel == channel
            && (token.client.is_empty() || token.client == self.identity.client.to_string());
        if !fits {
            self.identity.refuse(step, FOREIGN_TOKEN, channel);
            return Err(Disconnect::invalid_token().into());
        }
        Ok(token.grant)
    }

    pub(super) fn subscribe_as_granted(
        &mut self,
        step: &mut Step,
        request: &SubscribeRequest,
        grant: Grant,
        basis: Basis,
    ) -> Result<Outcome, CommandError> {
        let prepared =
            self.prepare(step, request, grant, Origin::Client)?.ok_or_else(Error::expired)?;
        self.subscriptions.get_mut(&request.channel).into_iter().for_each(|it| it.set_basis(basis));
        let must_recover = request.flag & MUST_RECOVER != 0;
        Ok(Self::activate(vec![prepared], Purpose::Command { must_recover }))
    }

    pub(super) fn unsubscribe(
        &mut self,
        step: &mut Step,
        name: &str,
    ) -> Result<Outcome, CommandError> {
        self.subscriptions.remove(step, &self.identity, named(name)?);
        Ok(Outcome::Reply(Reply::default().unsubscribe(UnsubscribeResult::default())))
    }
}
