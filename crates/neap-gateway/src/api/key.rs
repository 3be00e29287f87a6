//! Admits only the callers that have the API key.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Query, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use neap_engine::Refusal;
use serde::Deserialize;

use super::context::Api;

/// Runs before the body is read.
pub(super) async fn require(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    if is_presented(&api, &request) {
        return next.run(request).await;
    }
    Refusal::new("an API call has no key, or a wrong one", "api.key").log(Instant::now());
    (StatusCode::UNAUTHORIZED, "the API key is missing or wrong\n").into_response()
}

pub(super) fn is_presented(api: &Api, request: &Request) -> bool {
    presented(request).is_some_and(|key| api.settings.api.key.matches(&key))
}

fn presented(request: &Request) -> Option<Vec<u8>> {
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
