//! `POST /api` and `POST /api/METHOD`.

use neap_engine::with_batched_wakes;
use neap_protocol::Error;

use super::context::Api;
use super::reply::{JSON, Reply, Whole};
use super::request::ApiRequest;
use crate::methods::{self, Answer, Empty, MethodError};

/// The method that a call's path names. It is empty for `/api`, whose body names the methods.
pub(super) fn method_of(path: &str) -> Option<&str> {
    if path == "/api" { Some("") } else { path.strip_prefix("/api/") }
}

pub(super) async fn call(api: &Api, request: &ApiRequest) -> Reply {
    let method = method_of(&request.path).unwrap_or_default();
    let as_status = api.settings.api.transport_errors || request.wants_error_status;
    let whole = match with_batched_wakes(run(&api.methods, method, &request.body)).await {
        Ok(json) => Whole::new(200, JSON, json),
        Err(MethodError::Malformed(problem)) => Whole::bad_body(problem),
        Err(MethodError::Refused(error)) => refusal(error, as_status),
    };
    whole.into()
}

async fn run(
    context: &methods::Context,
    method: &str,
    body: &[u8],
) -> Result<Vec<u8>, MethodError> {
    if method.is_empty() {
        return Box::pin(methods::call_each(context, body)).await;
    }
    let result = methods::call(context, method, body).await?;
    Ok(if method == "batch" { result } else { [br#"{"result":"#, &result[..], b"}"].concat() })
}

pub(super) fn refusal(error: Error, as_status: bool) -> Whole {
    if !as_status {
        return Whole::json(200, &Answer::<Empty>::Error(error));
    }
    let status = match error.code {
        102 | 104 => 404,
        103 => 403,
        106..=108 => 400,
        111 => 429,
        112 => 416,
        _ => 500,
    };
    Whole::json(status, &error)
}
