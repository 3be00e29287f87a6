//! The HTTP API for backends and operators, and the probes. It runs on the tokio thread.

mod admin;
mod context;
mod dashboard;
mod key;
mod server;
mod status;
mod successor;

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use futures::FutureExt;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use neap_protocol::Error;
use tower::{Service, ServiceExt, service_fn};

pub(crate) use admin::{DrainAnswer, DrainRequest, UpgradeAnswer};
pub(crate) use context::{Api, Gate, NodeControl};
pub(crate) use server::ApiServer;
pub(crate) use status::{DrainStatus, NodeState, Status};

use crate::methods::{self, Answer, Empty, MethodError};
use crate::model::readiness;

/// A request's body may be this much over `clients.max_queue`, for a long broadcast or batch.
const BODY_ALLOWANCE: usize = 8 << 20;

/// Calls go past the router, whose layers would cost as much as a publication does.
pub(crate) fn service(
    api: Arc<Api>,
) -> impl Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send {
    let router = Router::new()
        .merge(admin::routes(Arc::clone(&api)))
        // Only a call without the key, or with another verb, comes this way.
        .route("/api", post(async || StatusCode::UNAUTHORIZED))
        .route("/api/{method}", post(async || StatusCode::UNAUTHORIZED))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&api), key::require))
        .merge(dashboard::routes(Arc::clone(&api)))
        .route("/health", get(async || Json(Empty {})))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(metrics))
        .route("/readyz", get(async |State(api): State<Arc<Api>>| readiness(&api.server)))
        .with_state(Arc::clone(&api));
    service_fn(move |mut request: Request| {
        if let Some(uri) = without_extra_slashes(request.uri()) {
            *request.uri_mut() = uri;
        }
        let is_call = request.method() == Method::POST && method_of(request.uri()).is_some();
        if (is_call && key::is_presented(&api, &request)) || api.gate.successor().is_some() {
            call(Arc::clone(&api), request).map(Ok).left_future()
        } else {
            router.clone().oneshot(request).right_future()
        }
    })
}

/// A base URL that ends in a slash gives paths such as `/api/` and `/api//publish`.
/// `None` if the path needs no change.
fn without_extra_slashes(uri: &Uri) -> Option<Uri> {
    let path = uri.path();
    if path == "/" || !(path.ends_with('/') || path.contains("//")) {
        return None;
    }
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("/{}{query}", segments.join("/")).parse().ok()
}

/// The method that a call's path names. It is empty for `/api`, whose body names the methods.
fn method_of(uri: &Uri) -> Option<&str> {
    match uri.path() {
        "/api" => Some(""),
        path => path.strip_prefix("/api/"),
    }
}

async fn metrics(State(api): State<Arc<Api>>) -> Response {
    match api.node().and_then(|node| node.metrics()) {
        Ok(page) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], page).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}

fn max_body(api: &Api) -> usize {
    api.settings.clients.max_queue.0 + BODY_ALLOWANCE
}

async fn call(api: Arc<Api>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let body = match Limited::new(body, max_body(&api)).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => {
            let message = format!("the request body is over {} bytes\n", max_body(&api));
            return (StatusCode::PAYLOAD_TOO_LARGE, message).into_response();
        }
        Err(_) => return (StatusCode::BAD_REQUEST, "the request body broke off\n").into_response(),
    };
    let Some(_entered) = api.gate.enter().await else {
        return successor::forward(&api, request, body).await;
    };
    let Parts { uri, headers, .. } = request;
    let answer = match method_of(&uri).unwrap_or_default() {
        "" => methods::call_each(&api.methods, &body).await,
        "batch" => methods::call(&api.methods, "batch", &body).await,
        method => {
            let result = methods::call(&api.methods, method, &body).await;
            result.map(|result| [br#"{"result":"#, &result[..], b"}"].concat())
        }
    };
    let as_status = api.settings.api.transport_errors
        || headers.get("x-centrifugo-error-mode").is_some_and(|mode| mode == "transport");
    match answer {
        Ok(json) => {
            let mut response = Response::new(json.into());
            let content_type = HeaderValue::from_static("application/json");
            response.headers_mut().insert(header::CONTENT_TYPE, content_type);
            response
        }
        Err(MethodError::Malformed(problem)) => {
            (StatusCode::BAD_REQUEST, format!("bad request body: {problem}\n")).into_response()
        }
        Err(MethodError::Refused(error)) if as_status => {
            (status(&error), Json(error)).into_response()
        }
        Err(MethodError::Refused(error)) => Json(Answer::<Empty>::Error(error)).into_response(),
    }
}

fn status(error: &Error) -> StatusCode {
    match error.code {
        102 | 104 => StatusCode::NOT_FOUND,
        103 => StatusCode::FORBIDDEN,
        106..=108 => StatusCode::BAD_REQUEST,
        111 => StatusCode::TOO_MANY_REQUESTS,
        112 => StatusCode::RANGE_NOT_SATISFIABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
