//! `publish` and `broadcast`.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use neap_engine::{About, Feature, Marks, Position, Publish, Retention, TraceKind};
use neap_protocol::{Error, Publication, StreamPosition, json};
use serde::{Deserialize, Serialize};

use super::budget::Budget;
use super::common::{Answer, CONCURRENCY, Context, bad_request, because, logged, resolve};
use crate::channel::{self, Audience};
use crate::json::{Fields, Tags, decode_base64};
use crate::model::Call;

/// The fields of a method whose channel or channels are in `$target`.
macro_rules! fields {
    ($target:literal) => {
        Fields::only(&[
            $target,
            "data",
            "b64data",
            "skip_history",
            "tags",
            "idempotency_key",
            "version",
            "version_epoch",
            "confirm",
            "exclude_client",
        ])
        // Centrifugo's clients send `delta`. Here a subscriber that asked for deltas gets them
        // without it.
        .ignoring(&["delta"])
    };
}

pub(super) const PUBLISH: Fields = fields!("channel");
pub(super) const BROADCAST: Fields = fields!("channels");

/// About the most that a broadcast holds in copies of its tags and keys, unless one copy is more.
const MAX_COPIES: usize = 1 << 20;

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
    tags: Option<Tags>,
    idempotency_key: Option<String>,
    version: Option<u64>,
    version_epoch: Option<String>,
    confirm: Option<bool>,
    exclude_client: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Broadcast {
    pub(super) responses: Vec<Answer<StreamPosition>>,
}

/// A publication that has passed the checks that are the same for every channel.
#[derive(Debug, Clone)]
struct CheckedPublication {
    publish: Publish,
    skip_history: bool,
}

impl PublishRequest {
    pub(crate) fn new(channel: String, data: Bytes) -> Self {
        Self { channel: Some(channel), data, ..Self::default() }
    }

    fn marks(&self, context: &Context) -> Result<Marks, Error> {
        let excluded =
            self.exclude_client.as_deref().filter(|id| !id.is_empty()).map(str::parse).transpose();
        let excluded =
            excluded.map_err(|_| bad_request("`exclude_client` is not a client's id"))?;
        let marks = Marks { excluded, wants_confirmation: self.confirm == Some(true) };
        if marks.wants_confirmation && !context.settings.load().has_call(Call::Events) {
            return Err(because(
                Error::not_available(),
                "`confirm` needs backend.events, events_stream or events_queue",
            ));
        }
        // A publication with an old version gets another one's position.
        if marks.wants_confirmation && self.version.is_some_and(|version| version > 0) {
            return Err(bad_request("`confirm` cannot go with a `version`"));
        }
        if marks != Marks::default() {
            context.engine.require(Feature::Chat)?;
        }
        Ok(marks)
    }

    /// A refusal is logged with `channel`.
    fn check(self, context: &Context, channel: &str) -> Result<CheckedPublication, Error> {
        let marks = self.marks(context)?;
        let data = match self.b64data.filter(|text| !text.is_empty()) {
            None => self.data,
            Some(text) => {
                decode_base64(&text).ok_or_else(|| bad_request("`b64data` is not base64"))?.into()
            }
        };
        let Tags(tags) = self.tags.unwrap_or_default();
        let publication = Publication::default().data(data).tags(tags);
        channel::check_publication(&publication, &context.settings.load()).map_err(|denied| {
            let cause = denied.1.map_or("`data` is missing", |refusal| refusal.cause);
            because(logged(channel, denied), cause)
        })?;
        let publish = Publish {
            publication,
            history: None,
            idempotency_key: self.idempotency_key.unwrap_or_default(),
            version: self.version.unwrap_or_default(),
            version_epoch: self.version_epoch.unwrap_or_default(),
            consumed: context.consumed.clone(),
            marks,
        };
        Ok(CheckedPublication { publish, skip_history: self.skip_history.unwrap_or_default() })
    }
}

impl CheckedPublication {
    /// The bytes that a clone copies. The payload is shared.
    fn copied_bytes(&self) -> usize {
        let Publish { publication, idempotency_key, version_epoch, .. } = &self.publish;
        let tags = neap_engine::chosen_bytes(publication) - publication.data.len();
        tags + idempotency_key.len() + version_epoch.len()
    }

    /// Applies the channel's own rules, and returns what its history keeps of the publication.
    fn check_for(&self, context: &Context, channel: &str) -> Result<Option<Retention>, Error> {
        let (settings, Publish { publication, marks, .. }) =
            (context.settings.load(), &self.publish);
        let rules = resolve(&settings, channel)?;
        (rules.check_format(&publication.data))
            .map_err(|denied| because(logged(channel, denied), "the namespace takes only JSON"))?;
        (rules.check_size(publication)).map_err(|denied| {
            because(logged(channel, denied), "it is over the namespace's `max_publication`")
        })?;
        let history = rules.retention().filter(|_| !self.skip_history);
        if marks.wants_confirmation
            && (history.is_none() || !matches!(rules.audience, Audience::Owner(_)))
        {
            return Err(bad_request("`confirm` is for a personal channel, and needs its history"));
        }
        Ok(history)
    }

    async fn send(self, context: &Context, channel: String) -> Result<StreamPosition, Error> {
        let (history, channel) = (self.check_for(context, &channel)?, Arc::<str>::from(channel));
        let (what, payload) = (&"publish, from the backend", &self.publish.publication.data);
        let traced = trace(context, &channel, TraceKind::Command, what, payload);
        let traced = traced.then(|| Arc::clone(&channel));
        let to_confirm = self.publish.marks.wants_confirmation.then(|| Arc::clone(&channel));
        let stored = context.engine.publish(channel, Publish { history, ..self.publish }).await;
        if let Some(channel) = traced {
            trace(context, &channel, TraceKind::Reply, &describe(&stored), b"");
        }
        let stored = stored?;
        if let Some((channel, position)) = to_confirm.zip(stored) {
            let within = context.settings.load().status.time_to_confirm();
            context.engine.call(|it| it.status.expect(channel, position, within)).await?;
        }
        let position = stored
            .map(|at| StreamPosition::default().offset(at.offset).epoch(at.epoch.to_string()));
        Ok(position.unwrap_or_default())
    }
}

/// Returns whether the channel is traced. A trace of a user includes their personal channel.
fn trace(
    context: &Context,
    channel: &str,
    kind: TraceKind,
    detail: &dyn Display,
    payload: &[u8],
) -> bool {
    let (settings, tracer) = (context.settings.load(), context.engine.tracer());
    let user = settings.clients.personal_channel.owner_of(channel).unwrap_or_default();
    let about = About { user: user.into(), channel: channel.into(), ..About::default() };
    let is_traced = tracer.wants(&about);
    if is_traced {
        tracer.record(&about, kind, detail, payload);
    }
    is_traced
}

fn describe(stored: &Result<Option<Position>, Error>) -> String {
    match stored {
        Ok(Some(Position { offset, .. })) => format!("the backend was given offset {offset}"),
        Ok(None) => "published without history".into(),
        Err(Error { code, message, .. }) => format!("error {code}: {message}"),
    }
}

/// The position is empty if the publication is in no history.
pub(crate) async fn publish(
    context: &Context,
    mut request: PublishRequest,
) -> Result<StreamPosition, Error> {
    let channel = request.channel.take().unwrap_or_default();
    request.check(context, &channel)?.send(context, channel).await
}

pub(super) async fn broadcast(
    context: &Context,
    mut request: PublishRequest,
    budget: &Budget,
) -> Result<Broadcast, Error> {
    let channels = request.channels.take().filter(|channels| !channels.is_empty());
    let channels = channels.ok_or_else(|| bad_request("`channels` is empty"))?;
    let checked = request.check(context, &channels[0])?;
    budget.reserve(channels.len())?;
    let at_once = (MAX_COPIES / checked.copied_bytes().max(1)).clamp(1, CONCURRENCY);
    let responses = stream::iter(channels.into_iter().zip(0..))
        .map(|(channel, index)| {
            let mut copy = checked.clone();
            copy.publish.consumed.iter_mut().for_each(|consumed| consumed.step += index);
            copy.send(context, channel)
        })
        .buffered(at_once)
        .then(|sent| async {
            budget.count_call().await;
            sent.map_or_else(Answer::Error, Answer::Result)
        });
    Ok(Broadcast { responses: responses.collect().await })
}
