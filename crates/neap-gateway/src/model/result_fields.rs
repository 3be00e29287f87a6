//! What a backend's result holds. Tokens and the API write the same terms in the same way.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::capability::capabilities;
use super::contacts::MAX_CONTACTS;
use super::terms::{Approval, Credentials, Extension, Grant, Overrides};
use crate::json::{self, Base64, Fields, Id, Tags, UnknownFields};

/// The fields of credentials that are read only if a setting asks for them. Otherwise they may hold
/// anything, since an application may have had its own use for these names.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct OptIns {
    pub(crate) watch: bool,
    pub(crate) caps: bool,
}

/// A field of [`OptIns`] that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("bad result: {field}: {problem}")]
pub(crate) struct BadOptIn {
    pub(crate) field: &'static str,
    problem: String,
}

/// The fields of all the calls' results.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ResultFields {
    user: Option<Id>,
    device: Option<Id>,
    expired: Option<bool>,
    expire_at: Option<f64>,
    info: Option<Box<RawValue>>,
    b64info: Option<Base64>,
    /// Unlike the other payloads, it keeps a `null`, which is a valid answer to an `rpc`.
    #[serde(with = "neap_protocol::json::payload")]
    data: Bytes,
    b64data: Option<Base64>,
    meta: Option<Box<RawValue>>,
    channels: Option<Vec<String>>,
    subs: Option<BTreeMap<String, Option<Terms>>>,
    watch: Option<Box<RawValue>>,
    caps: Option<Box<RawValue>>,
    r#override: Option<Switches>,
    skip_history: Option<bool>,
    tags: Option<Tags>,
    idempotency_key: Option<String>,
    version: Option<u64>,
    version_epoch: Option<String>,
}

/// One subscription in `subs`.
#[derive(Debug, Default, Deserialize)]
struct Terms {
    expire_at: Option<f64>,
    info: Option<Box<RawValue>>,
    b64info: Option<Base64>,
    data: Option<Box<RawValue>>,
    b64data: Option<Base64>,
    r#override: Option<Switches>,
}

impl Terms {
    fn grant(self) -> Grant {
        Grant {
            expire_at: expiry(self.expire_at),
            info: payload(self.info, self.b64info),
            data: payload(self.data, self.b64data),
            overrides: self.r#override.unwrap_or_default().overrides(),
        }
    }
}

impl ResultFields {
    /// The fields that [`grant`](Self::grant) uses.
    pub(crate) const GRANT: &[&str] =
        &["expire_at", "info", "b64info", "data", "b64data", "override"];

    /// The names of the fields that would end an extension, if it has neither.
    pub(crate) fn missing_expiry(&self) -> &'static [&'static str] {
        let ends = self.expired == Some(true) || expiry(self.expire_at).is_some();
        if ends { &[] } else { &["expired", "is_expired", "expire_at"] }
    }

    /// The [`credentials`](Self::credentials), with the fields that `opt_ins` asks for.
    pub(crate) fn credentials_with(mut self, opt_ins: OptIns) -> Result<Credentials, BadOptIn> {
        let watch = self.watch.take().filter(|_| opt_ins.watch).map(|json| read_watch(&json));
        let watch = watch.transpose().map_err(|problem| BadOptIn { field: "watch", problem })?;
        let read_caps = |json: Box<RawValue>| {
            capabilities(serde_json::from_str(json.get()).map_err(|it| it.to_string())?)
        };
        let caps = self.caps.take().filter(|_| opt_ins.caps).map(read_caps);
        let caps = caps.transpose().map_err(|problem| BadOptIn { field: "caps", problem })?;
        Ok(Credentials { watch, caps: caps.unwrap_or_default(), ..self.credentials() })
    }

    pub(crate) fn credentials(self) -> Credentials {
        let plain = self.channels.into_iter().flatten().map(|channel| (channel, None));
        let subs: BTreeMap<_, _> = plain.chain(self.subs.into_iter().flatten()).collect();
        let grant = |(channel, sub): (_, Option<Terms>)| (channel, sub.unwrap_or_default().grant());
        Credentials {
            user: self.user.map(Id::into_text).unwrap_or_default(),
            device: self.device.map(Id::into_text).unwrap_or_default(),
            expire_at: expiry(self.expire_at),
            info: payload(self.info, self.b64info),
            data: binary_or(self.b64data, unless_null(self.data)),
            meta: payload(self.meta, None),
            subscriptions: subs.into_iter().map(grant).collect(),
            ..Credentials::default()
        }
    }

    pub(crate) fn grant(self) -> Grant {
        Grant {
            expire_at: expiry(self.expire_at),
            info: payload(self.info, self.b64info),
            data: binary_or(self.b64data, unless_null(self.data)),
            overrides: self.r#override.unwrap_or_default().overrides(),
        }
    }

    pub(crate) fn extension(self) -> Option<Extension> {
        (self.expired != Some(true)).then(|| Extension {
            expire_at: expiry(self.expire_at),
            info: payload(self.info, self.b64info),
            meta: payload(self.meta, None),
        })
    }

    pub(crate) fn approval(self) -> Approval {
        Approval {
            data: binary_or(self.b64data, unless_null(self.data)),
            skip_history: self.skip_history.unwrap_or_default(),
            tags: self.tags.unwrap_or_default().0,
            idempotency_key: self.idempotency_key.unwrap_or_default(),
            version: self.version.unwrap_or_default(),
            version_epoch: self.version_epoch.unwrap_or_default(),
        }
    }

    pub(crate) fn data(self) -> Bytes {
        binary_or(self.b64data, self.data)
    }
}

fn read_watch(list: &RawValue) -> Result<Vec<String>, String> {
    let users =
        json::value::<Vec<Id>>(list.get().as_bytes(), Fields::ALL, &mut UnknownFields::default());
    let users = users.map_err(|error| error.to_string())?;
    if users.len() > MAX_CONTACTS {
        return Err(format!("at most {MAX_CONTACTS} users are allowed"));
    }
    Ok(users.into_iter().map(Id::into_text).collect())
}

/// Converts an `expire_at`. Zero means no expiry, and a negative time has passed.
fn expiry(seconds: Option<f64>) -> Option<u64> {
    seconds.filter(|&seconds| seconds != 0.0).map(|seconds| (seconds as u64).max(1))
}

fn payload(json: Option<Box<RawValue>>, binary: Option<Base64>) -> Bytes {
    binary_or(binary, json.map(|json| json.get().to_owned().into()).unwrap_or_default())
}

fn binary_or(binary: Option<Base64>, json: Bytes) -> Bytes {
    binary.filter(|Base64(bytes)| !bytes.is_empty()).map_or(json, |Base64(bytes)| bytes.into())
}

/// Go writes `null` for a payload that was not set. It must not replace a client's publication.
fn unless_null(json: Bytes) -> Bytes {
    if json == "null" { Bytes::new() } else { json }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Switches {
    presence: Option<Switch>,
    join_leave: Option<Switch>,
    force_push_join_leave: Option<Switch>,
    force_recovery: Option<Switch>,
    force_positioning: Option<Switch>,
}

impl Switches {
    fn overrides(self) -> Overrides {
        let value = |switch: Option<Switch>| switch.map(|switch| switch.value);
        Overrides {
            presence: value(self.presence),
            join_leave: value(self.join_leave),
            force_push_join_leave: value(self.force_push_join_leave),
            force_recovery: value(self.force_recovery),
            force_positioning: value(self.force_positioning),
        }
    }
}

#[derive(Debug, Deserialize)]
struct Switch {
    #[serde(default)]
    value: bool,
}
