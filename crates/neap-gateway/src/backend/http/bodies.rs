//! The JSON that is posted, or written to a queue.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Instant, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use neap_engine::{Publish, Refusal};
use neap_protocol::Error;
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::backend::{Caller, Event, EventKind, Protocol, Rejection};

const NOT_JSON: Refusal = Refusal::new("a payload for the backend is not JSON", "backend.binary");

/// A client's bytes, under the key that says how they are written.
#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Payload<'a> {
    Data(&'a RawValue),
    B64data(String),
}

impl<'a> Payload<'a> {
    /// The payload of a call. Bytes that are not JSON are refused unless `binary` is set: under
    /// another key, a backend that reads only `data` would approve them unseen.
    pub(super) fn of_call(bytes: &'a [u8], binary: bool) -> Result<Option<Self>, Rejection> {
        if bytes.is_empty() {
            return Ok(None);
        }
        match Self::new(bytes, binary) {
            Self::B64data(_) if !binary => {
                NOT_JSON.log(Instant::now());
                Err(Rejection::Error(Error::bad_request()))
            }
            payload => Ok(Some(payload)),
        }
    }

    /// The payload of a message event, or for a queue. It is base64 unless a strict parser with a limit on nesting
    /// accepts it, because a message that the backend cannot parse would hold up all events.
    fn of_event(bytes: &'a [u8], binary: bool) -> Option<Self> {
        let is_awkward = || serde_json::from_slice::<serde_json::Value>(bytes).is_err();
        (!bytes.is_empty()).then(|| Self::new(bytes, binary || is_awkward()))
    }

    fn new(bytes: &'a [u8], binary: bool) -> Self {
        let json = if binary { None } else { serde_json::from_slice(bytes).ok() };
        json.map_or_else(|| Self::B64data(BASE64_STANDARD.encode(bytes)), Self::Data)
    }
}

/// What differs between the calls.
#[derive(Debug, Default, Serialize)]
pub(super) struct Details<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) version: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub(super) channels: &'a [String],
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) channel: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) token: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) method: &'a str,
    #[serde(flatten)]
    pub(super) data: Option<Payload<'a>>,
}

#[derive(Debug, Serialize)]
pub(super) struct CallBody<'a> {
    client: &'a str,
    transport: &'static str,
    protocol: &'static str,
    encoding: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<&'a str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    device: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) meta: Option<&'a RawValue>,
    #[serde(flatten)]
    details: Details<'a>,
}

impl<'a> CallBody<'a> {
    /// Builds a body that has no `user` and no `meta`.
    pub(super) fn new(caller: &'a Caller, details: Details<'a>, binary: bool) -> Self {
        Self {
            client: &caller.client,
            transport: caller.transport.name(),
            protocol: match caller.protocol {
                Protocol::Json => "json",
                Protocol::Protobuf => "protobuf",
            },
            encoding: if binary { "binary" } else { "json" },
            ip: caller.ip,
            user: None,
            device: &caller.device,
            meta: None,
            details,
        }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct EventsBody<'a> {
    events: Vec<EventBody<'a>>,
}

#[derive(Debug, Serialize)]
struct EventBody<'a> {
    id: &'a str,
    #[serde(flatten)]
    kind: Kind<'a>,
    time: u128,
    node: &'a str,
    node_uid: &'a str,
    client: &'a str,
    user: &'a str,
    device: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip: Option<IpAddr>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Kind<'a> {
    Connect,
    Disconnect {
        code: u32,
        reason: &'a str,
    },
    Message {
        #[serde(flatten)]
        data: Option<Payload<'a>>,
    },
    Gap {
        count: u64,
    },
    NodeDown,
    UserOnline,
    UserOffline {
        last_seen: u64,
    },
    Subscribe {
        channel: &'a str,
    },
    Unsubscribe {
        channel: &'a str,
    },
    Occupied {
        channel: &'a str,
    },
    Vacated {
        channel: &'a str,
    },
    Delivered {
        channel: &'a str,
        offset: u64,
        epoch: &'a str,
    },
    Undelivered {
        channel: &'a str,
        offset: u64,
        epoch: &'a str,
    },
}

impl<'a> EventsBody<'a> {
    pub(super) fn new(events: &'a [Event], binary: bool) -> Self {
        Self { events: events.iter().map(|event| EventBody::new(event, binary)).collect() }
    }
}

/// One event, as it would stand in a posted batch.
pub(crate) fn event_json(event: &Event, binary: bool) -> Vec<u8> {
    serde_json::to_vec(&EventBody::new(event, binary)).expect("an event fits JSON")
}

/// A client's publication, as a queue gets it. Each call gives it a new id.
pub(crate) fn publication_json(
    channel: &str,
    device: &str,
    publish: &Publish,
    binary: bool,
) -> Vec<u8> {
    #[derive(Serialize)]
    struct Body<'a> {
        id: String,
        time: u128,
        channel: &'a str,
        client: &'a str,
        user: &'a str,
        device: &'a str,
        #[serde(flatten)]
        data: Option<Payload<'a>>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        tags: &'a BTreeMap<String, String>,
        #[serde(skip_serializing_if = "str::is_empty")]
        idempotency_key: &'a str,
    }

    let Publish { publication, idempotency_key, .. } = publish;
    let (client, user) = publication.info.as_ref().map_or(("", ""), |it| (&it.client, &it.user));
    let body = Body {
        id: Uuid::new_v4().to_string(),
        time: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis(),
        channel,
        client,
        user,
        device,
        data: Payload::of_event(&publication.data, binary),
        tags: &publication.tags,
        idempotency_key,
    };
    serde_json::to_vec(&body).expect("a publication fits JSON")
}

impl<'a> EventBody<'a> {
    fn new(event: &'a Event, binary: bool) -> Self {
        Self {
            id: &event.id,
            kind: match &event.kind {
                EventKind::Connect => Kind::Connect,
                EventKind::Disconnect { code, reason } => Kind::Disconnect { code: *code, reason },
                EventKind::Message { data } => {
                    Kind::Message { data: Payload::of_event(data, binary) }
                }
                EventKind::Gap { count } => Kind::Gap { count: *count },
                EventKind::NodeDown => Kind::NodeDown,
                EventKind::UserOnline => Kind::UserOnline,
                &EventKind::UserOffline { last_seen } => Kind::UserOffline { last_seen },
                EventKind::Subscribe { channel } => Kind::Subscribe { channel },
                EventKind::Unsubscribe { channel } => Kind::Unsubscribe { channel },
                EventKind::Occupied { channel } => Kind::Occupied { channel },
                EventKind::Vacated { channel } => Kind::Vacated { channel },
                EventKind::Delivered { channel, offset, epoch } => {
                    Kind::Delivered { channel, offset: *offset, epoch }
                }
                EventKind::Undelivered { channel, offset, epoch } => {
                    Kind::Undelivered { channel, offset: *offset, epoch }
                }
            },
            time: event.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(),
            node: &event.node,
            node_uid: &event.node_uid,
            client: &event.client,
            user: &event.user,
            device: &event.device,
            ip: event.ip,
        }
    }
}
