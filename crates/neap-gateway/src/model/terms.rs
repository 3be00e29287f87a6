//! What a backend answers. A token's claims are read into the same types.
//!
//! An empty text or payload counts as absent. An `expire_at` is in seconds since 1970.

use std::collections::BTreeMap;

use bytes::Bytes;
use neap_engine::{SubscriptionTerms, TokenFacts};

use super::capability::Capability;

/// Adds a method for each field, which sets it.
macro_rules! setters {
    ($owner:ty { $($field:ident: $type:ty),* $(,)? }) => {
        impl $owner {$(
            #[doc = concat!("Sets `", stringify!($field), "`.")]
            #[must_use]
            pub fn $field(mut self, $field: $type) -> Self {
                self.$field = $field.into();
                self
            }
        )*}
    };
}

/// Who a connection belongs to. The default is an anonymous user who never expires.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials {
    /// The user's id, empty if anonymous.
    pub user: String,
    /// Of two connections of one user and device, the later stays. Empty if there is none.
    pub device: String,
    /// When the connection must be refreshed, in seconds since 1970.
    pub expire_at: Option<u64>,
    /// Shown to others as `conn_info`.
    pub info: Bytes,
    /// Sent to the client with the connect reply.
    pub data: Bytes,
    /// JSON that stays on the server, and comes back as [`Caller::meta`](crate::backend::Caller::meta).
    pub meta: Bytes,
    /// The channels that the server subscribes the connection to.
    pub subscriptions: Vec<(String, Grant)>,
    /// The users whose statuses the client is told, with `status.enabled`. At most 5,000.
    pub watch: Option<Vec<String>>,
    /// What the client may do besides what the namespaces allow, with `auth.caps`.
    pub caps: Vec<Capability>,
    /// What a revocation can know the token by, if these come from one.
    pub(crate) token: Option<TokenFacts>,
}

setters!(Credentials {
    device: impl Into<String>,
    expire_at: u64,
    info: impl Into<Bytes>,
    data: impl Into<Bytes>,
    meta: impl Into<Bytes>,
    watch: Vec<String>,
    caps: Vec<Capability>,
});

setters!(Capability { exact: bool, subscribe: bool, publish: bool, presence: bool, history: bool });

impl Credentials {
    /// Signs `user` in.
    pub fn new(user: impl Into<String>) -> Self {
        Self { user: user.into(), ..Self::default() }
    }

    /// Adds a server-side subscription.
    #[must_use]
    pub fn subscribe(mut self, channel: impl Into<String>, grant: Grant) -> Self {
        self.subscriptions.push((channel.into(), grant));
        self
    }
}

/// The terms of one subscription. The default is the namespace's, for good.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grant {
    /// When the subscription must be refreshed, in seconds since 1970.
    pub expire_at: Option<u64>,
    /// Shown to others as `chan_info`.
    pub info: Bytes,
    /// Sent to the client with the subscription.
    pub data: Bytes,
    /// What differs from the namespace.
    pub overrides: Overrides,
}

setters!(Grant {
    expire_at: u64,
    info: impl Into<Bytes>,
    data: impl Into<Bytes>,
    overrides: Overrides,
});

impl Grant {
    /// The same, in the form in which nodes send it to each other.
    pub(crate) fn into_terms(self) -> SubscriptionTerms {
        let Self { expire_at, info, data, overrides } = self;
        let Overrides {
            presence,
            join_leave,
            force_push_join_leave,
            force_recovery,
            force_positioning,
        } = overrides;
        SubscriptionTerms {
            expire_at,
            info,
            data,
            presence,
            join_leave,
            force_push_join_leave,
            force_recovery,
            force_positioning,
        }
    }

    pub(crate) fn from_terms(terms: SubscriptionTerms) -> Self {
        let overrides = Overrides {
            presence: terms.presence,
            join_leave: terms.join_leave,
            force_push_join_leave: terms.force_push_join_leave,
            force_recovery: terms.force_recovery,
            force_positioning: terms.force_positioning,
        };
        Self { expire_at: terms.expire_at, info: terms.info, data: terms.data, overrides }
    }
}

/// Namespace options that differ for one subscription. `None` keeps the namespace's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overrides {
    /// Whether the subscriber is listed in the channel's presence.
    pub presence: Option<bool>,
    /// Whether others are told when it joins and leaves.
    pub join_leave: Option<bool>,
    /// Whether it is told of others' joins and leaves without asking.
    pub force_push_join_leave: Option<bool>,
    /// Whether it may recover without asking.
    pub force_recovery: Option<bool>,
    /// Whether it is watched for gaps without asking.
    pub force_positioning: Option<bool>,
}

setters!(Overrides {
    presence: bool,
    join_leave: bool,
    force_push_join_leave: bool,
    force_recovery: bool,
    force_positioning: bool,
});

/// More time for a connection or a subscription. The default lasts for good.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extension {
    /// When to ask again, in seconds since 1970.
    pub expire_at: Option<u64>,
    /// Replaces the `info`, unless empty.
    pub info: Bytes,
    /// Replaces a connection's `meta`, unless empty.
    pub meta: Bytes,
}

setters!(Extension { expire_at: u64, info: impl Into<Bytes>, meta: impl Into<Bytes> });

/// Lets a client's publication through. The default changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Approval {
    /// Replaces the payload, unless empty.
    pub data: Bytes,
    /// Keeps the publication out of the channel's history.
    pub skip_history: bool,
    /// Labels that subscribers get with it.
    pub tags: BTreeMap<String, String>,
    /// A repeat with this key is not published again.
    pub idempotency_key: String,
    /// The publication is dropped unless this is above the channel's last version. Zero is none.
    pub version: u64,
    /// Versions are compared only within one such epoch.
    pub version_epoch: String,
}

setters!(Approval {
    data: impl Into<Bytes>,
    skip_history: bool,
    tags: BTreeMap<String, String>,
    idempotency_key: impl Into<String>,
    version: u64,
    version_epoch: impl Into<String>,
});
