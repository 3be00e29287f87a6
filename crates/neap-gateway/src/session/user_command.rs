//! Applies commands that come from the API, or from a newer connection of the same device.

use std::sync::Arc;

use neap_engine::{
    Action, ConnectionInfo, Denial, Position, Refusal, SubscriptionPosition, Target, UserCommand,
};
use neap_protocol::{Disconnect, Push, Refresh, SubscribeRequest};

use super::delivery::Revocation;
use super::expiry::{expires_and_ttl, lifetime};
use super::in_flight::{CommandError, Outcome, Purpose, Waiting};
use super::packed_time::PackedTime;
use super::subscribe::TOO_MANY_CHANNELS;
use super::subscriptions::{Basis, Origin, Subscription};
use super::{Phase, Session, Step};
use crate::backend::Grant;
use crate::channel::{Channel, Denied};

/// How many user commands may wait for a call, beyond one for each channel that a client may have.
const SPARE_USER_COMMANDS: usize = 128;

impl Session {
    /// Handles a user command, and ignores it if it targets another client. A command that takes
    /// something away acts at once. Any other waits for the call in flight.
    pub(crate) fn user_command(&mut self, step: &mut Step, user_command: Arc<UserCommand>) {
        if !self.is_among(&user_command.target) {
            return;
        }
        let can_wait = match &user_command.action {
            Action::Disconnect(_) | Action::Refresh { expired: true, .. } => false,
            Action::Refresh { .. } => self.phase == Phase::Identified,
            Action::Subscribe { .. } | Action::Watch(_) | Action::UpdatePresence { .. } => true,
            // The command is also queued if the call in flight may have found the token good.
            Action::Deny(denial) => {
                self.apply_denial(step, denial);
                self.in_flight.as_ref().is_some_and(|it| match &it.waiting {
                    Waiting::Grant(request) => !request.token.is_empty(),
                    Waiting::Activate(..) | Waiting::Refresh | Waiting::SubRefresh(_) => true,
                    _ => false,
                })
            }
            // The command is also queued, because the call in flight may subscribe to the channel.
            Action::Unsubscribe { channel } => {
                self.unsubscribe_for_api(step, channel);
                true
            }
        };
        match &mut self.in_flight {
            Some(in_flight) if can_wait => {
                in_flight.user_commands.push_back(user_command);
                if in_flight.user_commands.len()
                    > step.settings.clients.max_channels + SPARE_USER_COMMANDS
                {
                    let cause = "too many API calls wait for one client";
                    self.refuse(step, Refusal::new(cause, "clients.max_channels"));
                    self.close(step, Disconnect::too_many_requests());
                }
            }
            _ => self.apply_user_command(step, user_command),
        }
    }

    /// Describes this connection, if `target` includes it.
    pub(crate) fn connection_info(&self, target: &Target) -> Option<ConnectionInfo> {
        self.is_among(target).then(|| ConnectionInfo {
            client: self.identity.client.to_string(),
            device: self.identity.device().into(),
            channels: self.subscriptions.live().map(|it| it.channel.to_string()).collect(),
            positions: self.subscriptions.live().filter_map(position_of).collect(),
            ..ConnectionInfo::default()
        })
    }

    fn is_among(&self, target: &Target) -> bool {
        let identity = &self.identity;
        matches!(self.phase, Phase::Identified | Phase::Connected)
            && target.matches(&identity.user, identity.device(), identity.client)
    }

    pub(super) fn apply_user_command(&mut self, step: &mut Step, user_command: Arc<UserCommand>) {
        match &user_command.action {
            Action::Disconnect(disconnect) => self.close(step, disconnect.clone()),
            Action::Unsubscribe { channel } => self.unsubscribe_for_api(step, channel),
            Action::Refresh { expired, expire_at, info } => {
                let Some(expiry) = lifetime(step, *expire_at).filter(|_| !expired) else {
                    return self.close(step, Disconnect::connection_expired());
                };
                self.expiry = PackedTime::new(expiry);
                self.describe(step, info, &[]);
                let (expires, ttl) = expires_and_ttl(step, expiry);
                self.push(
                    step,
                    Push::default().refresh(Refresh::default().expires(expires).ttl(ttl)),
                );
            }
            Action::Subscribe { channel, terms, since } if self.is_ready() => {
                let recover = since.is_some();
                let since = since.clone().unwrap_or_default();
                let request = SubscribeRequest::default()
                    .channel(channel.clone())
                    .recover(recover)
                    .epoch(since.epoch)
                    .offset(since.offset);
                let mut grant = Grant::from_terms(terms.clone());
                if recover {
                    grant.overrides.force_recovery.get_or_insert(true);
                }
                let outcome = self.subscribe_for_api(step, &request, grant, user_command);
                self.conclude(step, 0, request.channel, outcome);
            }
            Action::Watch(users) if self.phase == Phase::Connected => {
                self.watch(step, users.clone())
            }
            Action::UpdatePresence { channel, state } => {
                self.update_presence(step, channel, state.clone())
            }
            Action::Deny(denial) => self.apply_denial(step, denial),
            Action::Subscribe { .. } | Action::Watch(_) => {}
        }
    }

    /// A revoked token counts as expired, so that the SDK asks its application for another.
    fn apply_denial(&mut self, step: &mut Step, denial: &Denial) {
        if matches!(denial, Denial::User(_)) {
            return self.close(step, Disconnect::force_disconnect());
        }
        if self.token.is_revoked_by(denial) {
            return self.close(step, Disconnect::connection_expired());
        }
        let revoked = self
            .subscriptions
            .names(|it| matches!(it.basis(), Basis::Token(token) if token.is_revoked_by(denial)));
        revoked.iter().for_each(|channel| self.revoke(step, channel, Revocation::Expired));
    }

    fn subscribe_for_api(
        &mut self,
        step: &mut Step,
        request: &SubscribeRequest,
        grant: Grant,
        _command: Arc<UserCommand>,
    ) -> Result<Outcome, CommandError> {
        if self.subscriptions.get(&request.channel).is_some() {
            return Ok(Outcome::NoReply);
        }
        let rules = Channel::resolve(&request.channel, step.settings);
        if let Err(Denied(_, refusal)) = rules.and_then(|it| it.check_owner(&self.identity.user)) {
            refusal.into_iter().for_each(|it| self.identity.refuse(step, it, &request.channel));
            return Ok(Outcome::NoReply);
        }
        if self.subscriptions.len() >= step.settings.clients.max_channels {
            self.identity.refuse(step, TOO_MANY_CHANNELS, &request.channel);
            return Err(Disconnect::channel_limit().into());
        }
        Ok(match self.prepare(step, request, grant, Origin::Server)? {
            Some(prepared) => Self::activate(vec![prepared], Purpose::UserCommand { _command }),
            None => Outcome::NoReply,
        })
    }

    /// An empty `channel` means all of them.
    fn unsubscribe_for_api(&mut self, step: &mut Step, channel: &str) {
        if !channel.is_empty() {
            return self.revoke(step, channel, Revocation::Api);
        }
        for channel in self.subscriptions.names(|_| true) {
            self.revoke(step, &channel, Revocation::Api);
        }
    }
}

fn position_of(subscription: &Subscription) -> Option<SubscriptionPosition> {
    let Position { epoch, offset } = subscription.position?;
    Some(SubscriptionPosition {
        channel: subscription.channel.to_string(),
        epoch: epoch.to_string(),
        offset,
    })
}
