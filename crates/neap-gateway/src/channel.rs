//! What a channel's name means, and what may be published to it.

use neap_protocol::{Error, Publication};

use crate::refusal::Refusal;
use crate::settings::{Namespace, Settings};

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
    pub(crate) options: &'a Namespace,
    /// Named `$...`: subscribing takes a token.
    pub(crate) private: bool,
    /// Named `#user` or `namespace:#user`: no other client may use it.
    pub(crate) personal: bool,
}

impl<'a> Channel<'a> {
    pub(crate) fn resolve(name: &str, settings: &'a Settings) -> Result<Self, Denied> {
        let bare = name.strip_prefix('$').unwrap_or(name);
        // A user's id may hold a colon, so `#a:b` is in no namespace.
        let (namespace, rest) = match bare.split_once(':') {
            Some((namespace, rest)) if !bare.starts_with('#') => (Some(namespace), rest),
            _ => (None, bare),
        };
        let personal = rest.starts_with('#');
        if name.is_empty() || name.len() > MAX_NAME || !(personal || name.is_ascii()) {
            return Err(Error::bad_request().into());
        }
        let options = match namespace {
            None => &settings.channels.default,
            Some(namespace) => settings.channels.namespaces.get(namespace).ok_or_else(|| {
                Denied::by("channels.namespaces", "unknown namespace", Error::unknown_channel())
            })?,
        };
        Ok(Self { options, private: name.starts_with('$'), personal })
    }
}

/// The bytes of a publication that its publisher chose.
pub(crate) fn weight(publication: &Publication) -> usize {
    // Each tag also costs its quotes, colon and comma.
    let tags = publication.tags.iter().map(|(key, value)| key.len() + value.len() + 6);
    publication.data.len() + tags.sum::<usize>()
}

/// The checks on a publication that hold for every publisher.
pub(crate) fn admit(publication: &Publication, settings: &Settings) -> Result<(), Denied> {
    if publication.data.is_empty() {
        return Err(Error::bad_request().into());
    }
    if weight(publication) > settings.clients.max_publication() {
        let cause = "a publication is over a quarter of a client's queue";
        return Err(Denied::by("clients.max_queue", cause, Error::limit_exceeded()));
    }
    Ok(())
}
