//! What a channel's name means, and what may be published to it.

use neap_engine::{Refusal, Retention, chosen_bytes};
use neap_protocol::{Error, Publication};

use crate::model::is_json;
use crate::settings::{DataFormat, Namespace, Settings};

const MAX_NAME: usize = 255;

/// A protocol error, with the setting behind it if there is one.
#[derive(Debug)]
pub(crate) struct Denied(pub(crate) Error, pub(crate) Option<Refusal>);

impl Denied {
    pub(crate) fn by(setting: &'static str, cause: &'static str, error: Error) -> Self {
        Self(error, Some(Refusal::new(cause, setting)))
    }
}

impl From<Error> for Denied {
    fn from(error: Error) -> Self {
        Self(error, None)
    }
}

/// The rules for one channel.
#[derive(Debug)]
pub(crate) struct Channel<'a> {
    /// It is empty for the default namespace.
    pub(crate) namespace: &'a str,
    pub(crate) options: &'a Namespace,
    /// Whether the name begins with `$`, so that subscribing needs a token.
    pub(crate) private: bool,
    pub(crate) audience: Audience<'a>,
    /// What `channel_regex` is matched against. A personal channel is exempt.
    own_name: Option<&'a str>,
}

/// Whom a channel's name admits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience<'a> {
    Anyone,
    /// The users of a user-limited channel, with commas between them.
    Listed(&'a str),
    /// The user whose personal channel it is. Nothing lets another client in.
    Owner(&'a str),
}

impl Audience<'_> {
    pub(crate) fn includes(self, user: &str) -> bool {
        match self {
            Self::Anyone => true,
            _ if user.is_empty() => false,
            Self::Listed(users) => users.split(',').any(|listed| listed == user),
            Self::Owner(owner) => owner == user,
        }
    }
}

impl<'a> Channel<'a> {
    pub(crate) fn resolve(name: &'a str, settings: &'a Settings) -> Result<Self, Denied> {
        let owner = settings.clients.personal_channel.owner_of(name);
        // A personal channel is named after its user, and any user id has to work.
        if owner.is_none() && (name.is_empty() || name.len() > MAX_NAME) {
            return Err(Error::bad_request().into());
        }
        let unowned = &name[..name.len() - owner.map_or(0, str::len)];
        let parts = unowned.strip_prefix('$').unwrap_or(unowned).split_once(':');
        // A namespace's name has no `#`, so such a colon is part of a listed user's id.
        let lists_users = settings.channels.default.allow_user_limited_channels;
        let parts = parts.filter(|(namespace, _)| !(lists_users && namespace.contains('#')));
        let options = match parts {
            None => &settings.channels.default,
            Some((namespace, _)) => {
                settings.channels.namespaces.get(namespace).ok_or_else(|| {
                    match owner.is_some() || name.is_ascii() {
                        true => Denied::by(
                            "channels.namespaces",
                            "unknown namespace",
                            Error::unknown_channel(),
                        ),
                        false => Error::bad_request().into(),
                    }
                })?
            }
        };
        let own_name = owner.is_none().then(|| parts.map_or(name, |(_, rest)| rest));
        let audience = match (owner, name.rsplit_once('#')) {
            (Some(owner), _) => Audience::Owner(owner),
            (_, Some((_, users))) if options.allow_user_limited_channels => Audience::Listed(users),
            _ => Audience::Anyone,
        };
        let users = if let Audience::Listed(users) = audience { users } else { "" };
        let is_plain = name[..name.len() - users.len()].is_ascii();
        if owner.is_none() && options.channel_regex.is_none() && !is_plain {
            return Err(Error::bad_request().into());
        }
        let namespace = parts.map_or("", |(namespace, _)| namespace);
        Ok(Self { namespace, options, private: name.starts_with('$'), audience, own_name })
    }

    /// For a name that a client has chosen, which must also match the namespace's `channel_regex`.
    pub(crate) fn resolve_for_client(
        name: &'a str,
        settings: &'a Settings,
    ) -> Result<Self, Denied> {
        let cause = "a channel's name does not match its namespace's pattern";
        Some(Self::resolve(name, settings)?)
            .filter(Self::fits_regex)
            .ok_or_else(|| Denied::by("channel_regex", cause, Error::bad_request()))
    }

    pub(crate) fn fits_regex(&self) -> bool {
        let pattern = self.options.channel_regex.as_ref();
        pattern.zip(self.own_name).is_none_or(|(pattern, name)| pattern.0.is_match(name))
    }

    /// Refuses a publication's data unless it has the format that the namespace asks for.
    pub(crate) fn check_format(&self, data: &[u8]) -> Result<(), Denied> {
        match self.options.publication_data_format {
            Some(DataFormat::Json) if !is_json(data) => {
                let cause = "a publication's data is not JSON";
                Err(Denied::by("publication_data_format", cause, Error::bad_request()))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a publication that is larger than the namespace allows.
    pub(crate) fn check_size(&self, publication: &Publication) -> Result<(), Denied> {
        if self.options.max_publication.is_some_and(|max| chosen_bytes(publication) > max.0) {
            let cause = "a publication is over its namespace's limit";
            return Err(Denied::by("max_publication", cause, Error::limit_exceeded()));
        }
        Ok(())
    }

    /// What the channel's history keeps, if it has one.
    pub(crate) fn retention(&self) -> Option<Retention> {
        let Namespace { history_size: size, history_ttl: ttl, .. } = *self.options;
        self.options.has_history().then_some(Retention { size, ttl })
    }
}

/// The checks on a publication that hold for every publisher.
pub(crate) fn check_publication(
    publication: &Publication,
    settings: &Settings,
) -> Result<(), Denied> {
    if publication.data.is_empty() {
        return Err(Error::bad_request().into());
    }
    if chosen_bytes(publication) > settings.clients.max_publication() {
        let cause = "a publication is over a quarter of a client's queue";
        return Err(Denied::by("clients.max_queue", cause, Error::limit_exceeded()));
    }
    Ok(())
}
