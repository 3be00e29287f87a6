//! Which of this node's connections keep a user online, or a channel occupied.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

/// How many of a user's connections on one node have their devices listed.
const MAX_LISTED_DEVICES: usize = 32;

/// The highest limit on a user's connections. Checking the limit takes a step for each of them.
pub const MAX_CONNECTION_LIMIT: usize = 1000;

/// What connections can hold.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Held {
    /// The user is online while held.
    User(Arc<str>),
    /// The channel is occupied while held.
    Channel(Arc<str>),
    /// Each hold counts towards this user's limit on connections. No change is reported.
    Connections(Arc<str>),
}

impl Held {
    /// The name under which it is stored, in Redis and in a snapshot.
    pub(crate) fn to_key(&self) -> String {
        match self {
            Self::User(user) => format!("u{user}"),
            Self::Channel(channel) => format!("c{channel}"),
            Self::Connections(user) => format!("n{user}"),
        }
    }

    pub(crate) fn from_key(key: &str) -> Option<Self> {
        match key.split_at_checked(1)? {
            ("u", user) => Some(Self::User(user.into())),
            ("c", channel) => Some(Self::Channel(channel.into())),
            ("n", user) => Some(Self::Connections(user.into())),
            _ => None,
        }
    }
}

/// One connection's hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    pub held: Held,
    pub client: Uuid,
    /// Empty if the connection has none.
    pub device: String,
    /// How long the user stays online, or the channel occupied, after the last hold has ended.
    pub linger: Duration,
}

impl Hold {
    /// What counts once towards a limit. A device's new connection replaces its old one.
    pub(crate) fn name(&self) -> String {
        connection_name(self.client, &self.device)
    }
}

fn connection_name(client: Uuid, device: &str) -> String {
    if device.is_empty() { client.to_string() } else { device.into() }
}

#[derive(Debug, Default)]
pub(crate) struct Holds(BTreeMap<(Held, Uuid), (Box<str>, Duration)>);

impl Holds {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn insert(&mut self, Hold { held, client, device, linger }: Hold) {
        self.0.insert((held, client), (device.into(), linger));
    }

    /// Returns the hold's `linger`, if there was such a hold.
    pub(crate) fn remove(&mut self, held: &Held, client: Uuid) -> Option<Duration> {
        self.0.remove(&(held.clone(), client)).map(|(_, linger)| linger)
    }

    /// The `linger` of one of the holds, or `None` if there are none.
    pub(crate) fn linger(&self, held: &Held) -> Option<Duration> {
        self.of(held).next().map(|(_, _, linger)| linger)
    }

    /// The devices of a user, or the [names](Hold::name) of a user's connections. A channel has no
    /// such names.
    pub(crate) fn names(&self, held: &Held) -> BTreeSet<String> {
        let holds = self.of(held);
        match held {
            Held::User(_) => (holds.take(MAX_LISTED_DEVICES))
                .filter(|(_, device, _)| !device.is_empty())
                .map(|(_, device, _)| device.into())
                .collect(),
            Held::Channel(_) => BTreeSet::new(),
            Held::Connections(_) => (holds.take(MAX_CONNECTION_LIMIT))
                .map(|(client, device, _)| connection_name(client, device))
                .collect(),
        }
    }

    /// Each thing that is held, once and in order, from the one after `last`.
    pub(crate) fn after<'a>(
        &'a self,
        last: Option<&Held>,
    ) -> impl Iterator<Item = &'a Held> + use<'a> {
        let next = |last: Option<&Held>| {
            let from =
                last.map_or(Bound::Unbounded, |it| Bound::Excluded((it.clone(), Uuid::max())));
            self.0.range((from, Bound::Unbounded)).next().map(|((held, _), _)| held)
        };
        std::iter::successors(next(last), move |&held| next(Some(held)))
    }

    fn of(&self, held: &Held) -> impl Iterator<Item = (Uuid, &str, Duration)> {
        let all = self.0.range((held.clone(), Uuid::nil())..=(held.clone(), Uuid::max()));
        all.map(|((_, client), (device, linger))| (*client, &**device, *linger))
    }
}
