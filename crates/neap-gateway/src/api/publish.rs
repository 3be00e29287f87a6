//! `POST /api/publish`.

use std::collections::BTreeMap;

use bytes::Bytes;
use neap_protocol::{Error, Publication, PublishResult, json};
use serde::{Deserialize, Serialize};

use crate::channel::{self, Channel, Denied};
use crate::engine::Publish;
use crate::node::Node;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PublishRequest {
    channel: String,
    #[serde(with = "json::payload")]
    data: Bytes,
    tags: Option<BTreeMap<String, String>>,
    b64data: Option<String>,
    idempotency_key: Option<String>,
    version: Option<u64>,
}

impl PublishRequest {
    pub(crate) fn new(channel: String, data: Bytes) -> Self {
        Self { channel, data, ..Self::default() }
    }

    /// A field that asks for something that cannot be done yet, and so must not be skipped.
    fn unsupported(&self) -> Option<&'static str> {
        let given = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
        [
            ("b64data", given(&self.b64data)),
            ("idempotency_key", given(&self.idempotency_key)),
            ("version", self.version.is_some_and(|version| version > 0)),
        ]
        .into_iter()
        .find_map(|(field, given)| given.then_some(field))
    }
}

pub(crate) async fn publish(node: &Node, request: PublishRequest) -> Result<PublishResult, Denied> {
    if let Some(field) = request.unsupported() {
        let message = format!("this version does not support `{field}`");
        return Err(Error { message, ..Error::not_available() }.into());
    }
    let PublishRequest { channel, data, tags, .. } = request;
    Channel::resolve(&channel, &node.settings)?;
    let publication =
        Publication { data, tags: tags.unwrap_or_default(), ..Publication::default() };
    channel::admit(&publication, &node.settings)?;
    node.engine.publish(channel.into(), Publish { publication, ..Publish::default() }).await?;
    Ok(PublishResult {})
}
