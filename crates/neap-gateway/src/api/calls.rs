//! `POST /api` and `POST /api/METHOD`.

use neap_engine::with_batched_wakes;
use neap_protocol::Error;
use serde::Deserialize;

use super::context::Api;
use super::reply::{JSON, Reply, Whole};
use super::request::ApiRequest;
use super::traceparent;
use crate::methods::{self, Answer, Empty, MethodError};

/// The method that a call's path names. It is empty for `/api`, whose body names the methods.
pub(super) fn method_of(path: &str) -> Option<&str> {
    if path == "/api" { Some("") } else { path.strip_prefix("/api/") }
}

pub(super) async fn call(api: &Api, request: &ApiRequest) -> Reply {
    let method = method_of(&request.path).unwrap_or_default();
    let as_status = api.settings.api.transport_errors || request.wants_error_status;
    let outcome = with_batched_wakes(run(&api.methods, method, &request.body)).await;
    if let Some(id) = &request.traceparent
        && let Some(error) = first_error(method, &outcome)
    {
        traceparent::log_error(id, &request.path, &error);
    }
    let whole = match outcome {
        Ok(json) => Whole::new(200, JSON, json),
        Err(MethodError::Malformed(problem)) => Whole::bad_body(problem),
        Err(MethodError::Refused(error)) => refusal(error, as_status),
    };
    whole.into()
}

/// The error of a call, or the first among the answers of a call that has several.
fn first_error(method: &str, outcome: &Result<Vec<u8>, MethodError>) -> Option<String> {
    let describe = |Error { code, message, .. }: &Error| format!("{code} {message}");
    match outcome {
        Err(MethodError::Malformed(problem)) => Some(problem.clone()),
        Err(MethodError::Refused(error)) => Some(describe(error)),
        Ok(json) if matches!(method, "" | "batch" | "broadcast") => {
            let lines = serde_json::Deserializer::from_slice(json).into_iter::<Answers>();
            lines.map_while(Result::ok).find_map(Answers::first_error).as_ref().map(describe)
        }
        Ok(_) => None,
    }
}

/// The places in an answer where an error can be. A payload is in none of them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Answers {
    error: Option<Error>,
    #[serde(alias = "broadcast")]
    result: Option<Box<Self>>,
    #[serde(alias = "replies")]
    responses: Vec<Self>,
}

impl Answers {
    fn first_error(self) -> Option<Error> {
        let mut parts = self.result.map(|it| *it).into_iter().chain(self.responses);
        self.error.or_else(|| parts.find_map(Self::first_error))
    }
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
