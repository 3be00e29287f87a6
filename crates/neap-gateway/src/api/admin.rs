//! The operator's routes. They ask nothing of the engine, so they answer while it cannot.

use std::sync::Arc;
use std::time::Duration;

use neap::Phase;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::context::Api;
use super::reply::{Repeated, Reply, Whole};
use super::request::ApiRequest;
use super::status::Status;
use crate::json::{self, Fields, UnknownFields};
use crate::methods::Empty;
use crate::settings::Drain;

/// The pause between the lines of a followed drain.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// A field that is left out comes from the `drain` settings.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DrainRequest {
    #[serde(with = "humantime_serde")]
    pub(crate) deadline: Option<Duration>,
    pub(crate) rate: Option<u32>,
    /// Whether to repeat the answer, a line at a time, until the last client has gone.
    pub(crate) follow: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DrainAnswer {
    /// False if a drain was running already. That one keeps its deadline and rate.
    pub(crate) started: bool,
    #[serde(flatten)]
    pub(crate) status: Status,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub(crate) enum UpgradeAnswer {
    Upgraded { process: u32, connections: usize },
    Failed { reason: String },
}

pub(super) fn status(api: &Api) -> Whole {
    Whole::json(200, &Status::with_busiest(api))
}

pub(super) async fn rebuild_selectors(api: &Api) -> Reply {
    let rebuilt = api.server.rebuild_selectors().await;
    rebuilt.map_or_else(Whole::failure, |()| Whole::json(200, &Empty {})).into()
}

pub(super) fn upgrade(api: &Arc<Api>) -> Reply {
    let api = Arc::clone(api);
    Reply::Blocking(Box::new(move || {
        let answer = match api.node().and_then(|node| node.upgrade()) {
            Ok(process) => {
                let connections = api.server.progress().handed_over.unwrap_or_default();
                UpgradeAnswer::Upgraded { process, connections }
            }
            Err(error) => UpgradeAnswer::Failed { reason: format!("{error:#}") },
        };
        // The caller's next request is for the successor.
        Whole::json(200, &answer).closing()
    }))
}

pub(super) async fn drain(api: &Arc<Api>, request: &ApiRequest) -> Reply {
    let request = match parse(&request.body) {
        Ok(request) => request,
        Err(problem) => return Whole::bad_body(problem).into(),
    };
    let Api { settings, server, .. } = &**api;
    let drain = Drain {
        deadline: request.deadline.unwrap_or(settings.drain.deadline),
        rate: request.rate.unwrap_or(settings.drain.rate),
        ..settings.drain
    };
    let started = server.drain_with((&drain).into());
    if started {
        let deadline = humantime::format_duration(drain.deadline);
        tracing::info!(%deadline, rate = drain.rate, "the API was asked for a drain");
    }
    server.reached(Phase::Announce).await;
    let api = Arc::clone(api);
    let answer = move || DrainAnswer { started, status: Status::of(&api) };
    if !request.follow {
        return Whole::json(200, &answer()).into();
    }
    // The last line tells a finished drain from a crash. The body's breaking off tells that the node
    // has gone, even if a successor takes the address at once.
    Reply::Repeated(Repeated { breaks_off: true, ..Repeated::json(FOLLOW_INTERVAL, answer) })
}

/// What these routes do cannot be taken back, so a misspelt field is never skipped.
pub(super) fn parse_strictly<T: Default + DeserializeOwned>(
    body: &[u8],
    fields: &str,
) -> Result<T, String> {
    if json::trim(body).is_empty() {
        return Ok(T::default());
    }
    let mut unknown = UnknownFields::default();
    let request = json::object(body, Fields::ALL, &mut unknown).map_err(|it| it.to_string())?;
    let first = unknown.iter().next();
    first.map_or(Ok(request), |field| Err(format!("unknown field {field}, expected {fields}")))
}

fn parse(body: &[u8]) -> Result<DrainRequest, String> {
    let request: DrainRequest = parse_strictly(body, "`deadline`, `rate` or `follow`")?;
    match request.deadline {
        Some(Duration::ZERO) => Err("deadline: must be above zero".into()),
        _ => Ok(request),
    }
}
