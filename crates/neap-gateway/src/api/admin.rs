//! The operator's routes. They ask nothing of the engine, so they answer while it cannot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{StatusCode, header};
use neap::Phase;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::context::Api;
use super::status::Status;
use crate::json::{self, Fields, UnknownFields};
use crate::methods::Empty;
use crate::settings::Drain;

/// The pause between the lines that a follower gets.
const PULSE: Duration = Duration::from_millis(100);

/// What is left out comes from the `drain` settings.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DrainRequest {
    #[serde(with = "humantime_serde")]
    pub(crate) deadline: Option<Duration>,
    pub(crate) rate: Option<u32>,
    /// Repeats the answer, a line at a time, for as long as the node lives.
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

#[derive(Debug, Clone)]
struct Admin {
    api: Arc<Api>,
    since: Instant,
}

impl Admin {
    fn status(&self) -> Status {
        Status::of(&self.api, self.since.elapsed())
    }
}

pub(super) fn routes(api: Arc<Api>) -> Router<Arc<Api>> {
    Router::new()
        .route("/admin/status", get(async |State(admin): State<Admin>| Json(admin.status())))
        .route("/admin/drain", post(drain))
        .route("/admin/upgrade", post(upgrade))
        .route("/admin/rebuild-selectors", post(rebuild_selectors))
        .with_state(Admin { api, since: Instant::now() })
}

async fn rebuild_selectors(State(Admin { api, .. }): State<Admin>) -> Response {
    match api.server.rebuild_selectors().await {
        Ok(()) => Json(Empty {}).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}

async fn upgrade(State(Admin { api, .. }): State<Admin>) -> impl IntoResponse {
    let attempt = move || {
        let process = api.node()?.upgrade()?;
        let connections = api.server.progress().handed_over.unwrap_or_default();
        anyhow::Ok(UpgradeAnswer::Upgraded { process, connections })
    };
    let outcome = spawn_blocking(attempt).await.unwrap_or_else(|panic| Err(panic.into()));
    let answer =
        outcome.unwrap_or_else(|error| UpgradeAnswer::Failed { reason: format!("{error:#}") });
    // The caller's next request is for the successor.
    ([(header::CONNECTION, "close")], Json(answer))
}

async fn drain(State(admin): State<Admin>, body: Bytes) -> Response {
    let request = match parse(&body) {
        Ok(request) => request,
        Err(problem) => {
            return (StatusCode::BAD_REQUEST, format!("bad request body: {problem}\n"))
                .into_response();
        }
    };
    let Api { settings, server, .. } = &*admin.api;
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
    if request.follow {
        return follow(admin, started);
    }
    Json(DrainAnswer { started, status: admin.status() }).into_response()
}

fn parse(body: &[u8]) -> Result<DrainRequest, String> {
    if json::trim(body).is_empty() {
        return Ok(DrainRequest::default());
    }
    let mut unknown = UnknownFields::default();
    let request: DrainRequest =
        json::object(body, Fields::ALL, &mut unknown).map_err(|it| it.to_string())?;
    // A drain cannot be taken back, so a misspelt field is never skipped.
    if let Some(field) = unknown.iter().next() {
        return Err(format!("unknown field {field}, expected `deadline`, `rate` or `follow`"));
    }
    match request.deadline {
        Some(Duration::ZERO) => Err("deadline: must be above zero".into()),
        _ => Ok(request),
    }
}

/// The body has no end, so its breaking off tells that the node has gone, even if a successor takes
/// the address at once. The last line then tells a finished drain from a crash.
fn follow(admin: Admin, started: bool) -> Response {
    let pulses = stream::unfold((admin.api.server.clone(), false), async |(server, is_last)| {
        if is_last {
            sleep(PULSE).await;
            return Some(((), (server, true)));
        }
        // The API stops in that phase, which may be over before the next pulse.
        let is_last = timeout(PULSE, server.reached(Phase::StopDependencies)).await.is_ok();
        Some(((), (server, is_last)))
    });
    let lines = stream::iter([()]).chain(pulses).map(move |()| {
        serde_json::to_string(&DrainAnswer { started, status: admin.status() }).map(|it| it + "\n")
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
