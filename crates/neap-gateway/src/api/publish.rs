//! `publish` and `broadcast`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bytes::Bytes;
use futures::{StreamExt, stream};
use neap_protocol::{Error, Publication, StreamPosition, json};
use serde::{Deserialize, Serialize};

use super::Answer;
use super::methods::{CONCURRENCY, bad_request, because, logged, resolve};
use crate::channel;
use crate::engine::Publish;
use crate::node::Node;

/// `publish` reads `channel`, and `broadcast` reads `channels`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PublishRequest {
    channel: Option<String>,
    channels: Option<Vec<String>>,
    #[serde(with = "json::payload")]
    data: Bytes,
    b64data: Option<String>,
    skip_history: Option<bool>,
    tags: Option<BTreeMap<String, String>>,
    idempotency_key: Option<String>,
    version: Option<u64>,
    version_epoch: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Broadcast {
    responses: Vec<Answer<StreamPosition>>,
}

/// A publication that has passed the checks that are the same for every channel.
#[derive(Debug, Clone)]
struct Admitted {
    publish: Publish,
    skip_history: bool,
}

impl PublishRequest {
    pub(crate) fn new(channel: String, data: Bytes) -> Self {
        Self { channel: Some(channel), data, ..Self::default() }
    }

    fn admit(self, node: &Node) -> Result<Admitted, Error> {
        let data = match self.b64data.filter(|text| !text.is_empty()) {
            None => self.data,
            Some(text) => STANDARD_PAD_INDIFFERENT
                .decode(text)
                .map_err(|_| bad_request("`b64data` is not base64"))?
                .into(),
        };
        let tags = self.tags.unwrap_or_default();
        let publication = Publication::default().data(data).tags(tags);
        channel::admit(&publication, &node.settings).map_err(|denied| {
            let cause = denied.1.map_or("`data` is missing", |refusal| refusal.cause);
            because(logged(denied), cause)
        })?;
        let publish = Publish {
            publication,
            history: None,
            idempotency_key: self.idempotency_key.unwrap_or_default(),
            version: self.version.unwrap_or_default(),
            version_epoch: self.version_epoch.unwrap_or_default(),
        };
        Ok(Admitted { publish, skip_history: self.skip_history.unwrap_or_default() })
    }
}

impl Admitted {
    async fn send(self, node: &Node, channel: String) -> Result<StreamPosition, Error> {
        let history = resolve(node, &channel)?.retention().filter(|_| !self.skip_history);
        let stored =
            node.engine.publish(channel.into(), Publish { history, ..self.publish }).await?;
        let position = stored
            .map(|at| StreamPosition::default().offset(at.offset).epoch(at.epoch.to_string()));
        Ok(position.unwrap_or_default())
    }
}

/// The position is empty if the publication is in no history.
pub(crate) async fn publish(
    node: &Node,
    mut request: PublishRequest,
) -> Result<StreamPosition, Error> {
    let channel = request.channel.take().unwrap_or_default();
    request.admit(node)?.send(node, channel).await
}

pub(super) async fn broadcast(
    node: &Node,
    mut request: PublishRequest,
) -> Result<Broadcast, Error> {
    let channels = request.channels.take().filter(|channels| !channels.is_empty());
    let channels = channels.ok_or_else(|| bad_request("`channels` is empty"))?;
    let admitted = request.admit(node)?;
    let responses = stream::iter(channels)
        .map(|channel| admitted.clone().send(node, channel))
        .buffered(CONCURRENCY)
        .map(|sent| sent.map_or_else(Answer::Error, Answer::Result));
    Ok(Broadcast { responses: responses.collect().await })
}
