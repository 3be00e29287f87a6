//! What a user may do in a channel.

use neap_protocol::Error;

use crate::channel::{Audience, Channel, Denied};

/// How a subscribe request without a token is decided.
pub(super) enum SubscribePolicy {
    Allow,
    AskBackend,
}

/// What a client may want besides subscribing.
#[derive(Clone, Copy)]
pub(super) enum Access {
    Publish,
    Presence,
    History,
}

/// Reads the three options for one kind of access. Those for clients and for anonymous users come
/// with their names, for the log.
macro_rules! options {
    ($options:expr, $client:ident, $subscriber:ident, $anonymous:ident) => {
        (
            ($options.$client, stringify!($client)),
            $options.$subscriber,
            ($options.$anonymous, stringify!($anonymous)),
        )
    };
}

impl Channel<'_> {
    /// Keeps others out of a personal channel. No option, token or backend overrules it.
    pub(super) fn check_owner(&self, user: &str) -> Result<(), Denied> {
        let foreign = matches!(self.audience, Audience::Owner(_)) && !self.audience.includes(user);
        require(!foreign, "clients.personal_channel", "a personal channel is another user's")
    }

    pub(super) fn subscribe_policy(&self, user: &str) -> Result<SubscribePolicy, Denied> {
        let options = self.options;
        self.check_owner(user)?;
        require(
            !self.private,
            "auth",
            "a channel that begins with `$` needs a subscription token",
        )?;
        if self.audience != Audience::Anyone {
            return self.check_list(user).map(|()| SubscribePolicy::Allow);
        }
        if options.subscribe_proxy_enabled {
            return Ok(SubscribePolicy::AskBackend);
        }
        let cause = "a namespace forbids subscribing";
        require(options.allow_subscribe_for_client, "allow_subscribe_for_client", cause)?;
        let is_allowed = !user.is_empty() || options.allow_subscribe_for_anonymous;
        require(is_allowed, "allow_subscribe_for_anonymous", cause).map(|()| SubscribePolicy::Allow)
    }

    pub(super) fn permit(
        &self,
        access: Access,
        user: &str,
        subscribed: bool,
    ) -> Result<(), Denied> {
        let ((clients, for_clients), subscribers, (anonymous, for_anonymous)) = match access {
            Access::Publish => options!(
                self.options,
                allow_publish_for_client,
                allow_publish_for_subscriber,
                allow_publish_for_anonymous
            ),
            Access::Presence => options!(
                self.options,
                allow_presence_for_client,
                allow_presence_for_subscriber,
                allow_presence_for_anonymous
            ),
            Access::History => options!(
                self.options,
                allow_history_for_client,
                allow_history_for_subscriber,
                allow_history_for_anonymous
            ),
        };
        self.check_audience(user, subscribed)?;
        let cause = "a namespace forbids a command";
        require(clients || (subscribed && subscribers), for_clients, cause)?;
        require(anonymous || !user.is_empty(), for_anonymous, cause)
    }

    /// Refuses a user whom the channel's name leaves out, unless a token or the server has
    /// subscribed that user. No option and no proxy overrules it.
    pub(super) fn check_audience(&self, user: &str, subscribed: bool) -> Result<(), Denied> {
        self.check_owner(user)?;
        if subscribed { Ok(()) } else { self.check_list(user) }
    }

    fn check_list(&self, user: &str) -> Result<(), Denied> {
        let cause = "a user-limited channel does not list the user";
        require(self.audience.includes(user), "allow_user_limited_channels", cause)
    }
}

fn require(allowed: bool, setting: &'static str, cause: &'static str) -> Result<(), Denied> {
    if allowed { Ok(()) } else { Err(Denied::by(setting, cause, Error::permission_denied())) }
}
