//! Passes a request on to the process that has taken over, for a connection that could not move.

use http::{Method, header};
use neap_engine::ENGINE_TIMEOUT;
use neap_protocol::Error;
use reqwest::RequestBuilder;

use super::calls;
use super::context::Api;
use super::reply::Whole;
use super::request::{ApiRequest, ERROR_MODE, Verb};

/// The answer ends the connection, so that the caller's next request goes to the successor.
pub(super) async fn forward(api: &Api, verb: Verb, request: ApiRequest) -> Whole {
    let as_status = api.settings.api.transport_errors || request.wants_error_status;
    let answer =
        async { api.runtime.spawn(send(prepare(api, verb, request).ok()?)).await.ok()?.ok() };
    answer.await.unwrap_or_else(|| calls::refusal(Error::internal(), as_status)).closing()
}

/// The request has passed this process's check of the key, or its route needs none.
fn prepare(api: &Api, verb: Verb, request: ApiRequest) -> reqwest::Result<RequestBuilder> {
    // The peer is the very socket that this process has handed over, so it need not prove who it is.
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    let client = client.timeout(ENGINE_TIMEOUT).build()?;
    let method = if verb == Verb::Get { Method::GET } else { Method::POST };
    let url = format!("{}://{}{}", api.settings.api.scheme(), api.address, request.path);
    let mut builder =
        client.request(method, url).header("x-api-key", api.settings.api.key.expose());
    if request.wants_error_status {
        builder = builder.header(ERROR_MODE.0, ERROR_MODE.1);
    }
    if let Some(traceparent) = &request.traceparent {
        builder = builder.header("traceparent", traceparent);
    }
    Ok(builder.body(request.body))
}

async fn send(request: RequestBuilder) -> reqwest::Result<Whole> {
    let answer = request.send().await?;
    let mut whole = Whole::empty(answer.status().as_u16());
    for (name, value) in answer.headers() {
        if ![header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::DATE].contains(name) {
            whole = whole.header(name.to_string(), value.to_str().unwrap_or_default().to_owned());
        }
    }
    Ok(whole.body(answer.bytes().await?))
}
