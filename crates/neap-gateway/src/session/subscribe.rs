//! Joining and leaving channels.

use std::sync::Arc;

use neap_protocol::{
    Disconnect, Error, Reply, SubscribeRequest, SubscribeResult, UnsubscribeRequest,
    UnsubscribeResult,
};

use super::dispatch::{Failure, Outcome};
use super::{Call, Session, Step, Subscription, Waiting};
use crate::channel::{Channel, Denied};

impl Session {
    pub(super) fn subscribe(
        &mut self,
        step: &mut Step,
        request: SubscribeRequest,
    ) -> Result<Outcome, Failure> {
        if request.channel.is_empty() {
            return Err(Disconnect::bad_request().into());
        }
        if self.is_subscribed(&request.channel) {
            return Err(Error::already_subscribed().into());
        }
        if self.subscriptions.len() >= step.settings.clients.max_channels {
            let cause = "a client wants too many channels";
            return Err(Denied::by("clients.max_channels", cause, Error::limit_exceeded()).into());
        }
        permit(&Channel::resolve(&request.channel, step.settings)?, &request)?;

        let channel = step.host.attach(&request.channel);
        let call = Call::Subscribe { channel: Arc::clone(&channel) };
        let waiting = Waiting::Subscribe(Subscription { channel });
        Ok(Outcome::Wait(waiting, call))
    }

    pub(super) fn subscribed(
        &mut self,
        step: &mut Step,
        subscription: Subscription,
        result: Result<(), Error>,
    ) -> Result<Outcome, Failure> {
        if let Err(error) = result {
            step.host.detach(&subscription.channel);
            return Err(error.into());
        }
        // Most clients have one or two, and `push` would make room for four.
        self.subscriptions.reserve_exact(1);
        self.subscriptions.push(subscription);
        Ok(Outcome::Reply(Reply {
            subscribe: Some(SubscribeResult::default()),
            ..Reply::default()
        }))
    }

    pub(super) fn unsubscribe(
        &mut self,
        step: &mut Step,
        request: UnsubscribeRequest,
    ) -> Result<Outcome, Failure> {
        if request.channel.is_empty() {
            return Err(Disconnect::bad_request().into());
        }
        let named = |subscription: &Subscription| *subscription.channel == *request.channel;
        if let Some(index) = self.subscriptions.iter().position(named) {
            step.host.detach(&self.subscriptions.swap_remove(index).channel);
        }
        Ok(Outcome::Reply(Reply { unsubscribe: Some(UnsubscribeResult {}), ..Reply::default() }))
    }
}

fn permit(channel: &Channel, request: &SubscribeRequest) -> Result<(), Denied> {
    if request.tf.is_some() {
        return Err(Error::bad_request().into());
    }
    // No token can be valid, and an anonymous client owns no channel.
    if request.r#type != 0 || !request.token.is_empty() || channel.private || channel.personal {
        return Err(Error::permission_denied().into());
    }
    let setting = if !channel.options.allow_subscribe_for_client {
        "allow_subscribe_for_client"
    } else if !channel.options.allow_subscribe_for_anonymous {
        "allow_subscribe_for_anonymous"
    } else {
        return Ok(());
    };
    Err(Denied::by(setting, "a namespace forbids subscribing", Error::permission_denied()))
}
