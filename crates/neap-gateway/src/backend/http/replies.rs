//! The JSON that comes back. Unknown keys are skipped, and `null` counts as absent.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bytes::Bytes;
use neap_protocol::{Disconnect, Error, json};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::backend::{Approval, Credentials, Extension, Failure, Grant, Overrides, Rejection};

/// The `result` in a reply's body, if it has one.
pub(super) fn parse(body: &[u8]) -> Result<Option<Outcome>, Failure> {
    #[derive(Deserialize)]
    struct Reply {
        disconnect: Option<Disconnect>,
        error: Option<Error>,
        result: Option<Box<RawValue>>,
    }

    let mut rest = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let reply: Reply = json::decode(&mut rest).map_err(|error| format!("bad reply: {error}"))?;
    if !rest.is_empty() {
        return Err("bad reply: text follows the JSON object".into());
    }
    let rejection = reply.disconnect.map(Rejection::Disconnect);
    if let Some(rejection) = rejection.or(reply.error.map(Rejection::Error)) {
        return Err(rejection.into());
    }
    let Some(result) = reply.result else { return Ok(None) };
    serde_path_to_error::deserialize(&*result)
        .map_err(|error| format!("bad result: {error}").into())
}

/// The fields of all the calls' results.
#[derive(Debug, Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub(crate) struct Outcome {
    user: Option<Id>,
    device: Option<Id>,
    expired: Option<bool>,
    expire_at: Option<f64>,
    info: Option<Box<RawValue>>,
    b64info: Option<Base64>,
    data: Option<Box<RawValue>>,
    b64data: Option<Base64>,
    meta: Option<Box<RawValue>>,
    channels: Option<Vec<String>>,
    subs: Option<BTreeMap<String, Option<Outcome>>>,
    r#override: Option<Switches>,
    skip_history: Option<bool>,
    tags: Option<BTreeMap<String, String>>,
    idempotency_key: Option<String>,
    version: Option<u64>,
    version_epoch: Option<String>,
}

impl Outcome {
    pub(crate) fn credentials(self) -> Credentials {
        let plain = self.channels.into_iter().flatten().map(|channel| (channel, None));
        let subs: BTreeMap<_, _> = plain.chain(self.subs.into_iter().flatten()).collect();
        let grant = |(channel, sub): (_, Option<Self>)| (channel, sub.unwrap_or_default().grant());
        Credentials {
            user: self.user.map(Id::into_text).unwrap_or_default(),
            device: self.device.map(Id::into_text).unwrap_or_default(),
            expire_at: expiry(self.expire_at),
            info: payload(self.info, self.b64info),
            data: payload(self.data, self.b64data),
            meta: payload(self.meta, None),
            subscriptions: subs.into_iter().map(grant).collect(),
        }
    }

    pub(crate) fn grant(self) -> Grant {
        let switches = self.r#override.unwrap_or_default();
        let value = |switch: Option<Switch>| switch.map(|switch| switch.value);
        Grant {
            expire_at: expiry(self.expire_at),
            info: payload(self.info, self.b64info),
            data: payload(self.data, self.b64data),
            overrides: Overrides {
                presence: value(switches.presence),
                join_leave: value(switches.join_leave),
                force_push_join_leave: value(switches.force_push_join_leave),
                force_recovery: value(switches.force_recovery),
                force_positioning: value(switches.force_positioning),
            },
        }
    }

    pub(crate) fn extension(self) -> Option<Extension> {
        (self.expired != Some(true)).then(|| Extension {
            expire_at: expiry(self.expire_at),
            info: payload(self.info, self.b64info),
            meta: payload(self.meta, None),
        })
    }

    pub(super) fn approval(self) -> Approval {
        Approval {
            data: payload(self.data, self.b64data),
            skip_history: self.skip_history.unwrap_or_default(),
            tags: self.tags.unwrap_or_default(),
            idempotency_key: self.idempotency_key.unwrap_or_default(),
            version: self.version.unwrap_or_default(),
            version_epoch: self.version_epoch.unwrap_or_default(),
        }
    }

    pub(super) fn data(self) -> Bytes {
        payload(self.data, self.b64data)
    }
}

/// Zero is never, and any time before it has passed.
fn expiry(seconds: Option<f64>) -> Option<u64> {
    seconds.filter(|&seconds| seconds != 0.0).map(|seconds| (seconds as u64).max(1))
}

fn payload(json: Option<Box<RawValue>>, binary: Option<Base64>) -> Bytes {
    let binary = binary.map(|Base64(bytes)| bytes).filter(|bytes| !bytes.is_empty());
    binary.or_else(|| Some(json?.get().into())).unwrap_or_default().into()
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a string or an integer")]
enum Id {
    Text(String),
    Number(u64),
}

impl Id {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
        }
    }
}

#[derive(Debug)]
struct Base64(Vec<u8>);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD_PAD_INDIFFERENT.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(|_| D::Error::custom("expected base64"))
    }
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

#[derive(Debug, Deserialize)]
struct Switch {
    #[serde(default)]
    value: bool,
}
