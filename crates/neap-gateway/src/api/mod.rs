//! The HTTP API for backends, and the probes. It runs on the side thread.

mod publish;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use neap_protocol::{Error, json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use publish::{PublishRequest, publish};

use crate::channel::Denied;
use crate::node::Node;
use crate::refusal::Refusal;

/// What a request's body may hold besides the largest publication.
const ENVELOPE: usize = 64 << 10;

pub(crate) fn router(node: Arc<Node>) -> Router {
    Router::new()
        .route("/api/{method}", post(call))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&node), authorize))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async |State(node): State<Arc<Node>>| node.readiness()))
        .layer(DefaultBodyLimit::max(node.settings.clients.max_publication() + ENVELOPE))
        .with_state(node)
}

/// The body of every answer, unless the caller asks for errors as HTTP statuses.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Answer<T> {
    Result(T),
    Error(Error),
}

/// Runs before the body is read.
async fn authorize(State(node): State<Arc<Node>>, request: Request, next: Next) -> Response {
    if presented_key(&request).is_some_and(|key| node.settings.api.key.matches(&key)) {
        return next.run(request).await;
    }
    Refusal::new("an API call has no key, or a wrong one", "api.key").log(Instant::now());
    (StatusCode::UNAUTHORIZED, "the API key is missing or wrong\n").into_response()
}

fn presented_key(request: &Request) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct Parameters {
        api_key: String,
    }

    let headers = request.headers();
    let authorization = || {
        let (scheme, key) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("apikey").then(|| key.trim_start().into())
    };
    let query = || Some(Query::<Parameters>::try_from_uri(request.uri()).ok()?.0.api_key.into());
    headers.get("x-api-key").map(|key| key.as_bytes().into()).or_else(authorization).or_else(query)
}

async fn call(
    State(node): State<Arc<Node>>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, (StatusCode, String)> {
    Ok(match method.as_str() {
        "publish" => respond(&headers, publish::publish(&node, parse(&body)?).await),
        _ => respond::<()>(&headers, Err(Error::method_not_found().into())),
    })
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, (StatusCode, String)> {
    let mut rest = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let problem = match json::decode(&mut rest) {
        Ok(request) if rest.is_empty() => return Ok(request),
        Ok(_) => "text follows the JSON object".into(),
        Err(error) => error.to_string(),
    };
    Err((StatusCode::BAD_REQUEST, format!("bad request body: {problem}\n")))
}

fn respond<T: Serialize>(headers: &HeaderMap, result: Result<T, Denied>) -> Response {
    let Denied(error, refusal) = match result {
        Ok(result) => return Json(Answer::Result(result)).into_response(),
        Err(denied) => denied,
    };
    if let Some(refusal) = refusal {
        refusal.log(Instant::now());
    }
    if headers.get("x-centrifugo-error-mode").is_none_or(|mode| mode != "transport") {
        return Json(Answer::<()>::Error(error)).into_response();
    }
    let status = match error.code {
        102 | 104 => StatusCode::NOT_FOUND,
        106..=108 => StatusCode::BAD_REQUEST,
        111 => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(error)).into_response()
}
