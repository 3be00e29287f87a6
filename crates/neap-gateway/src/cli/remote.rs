//! Calls the API of the running gateway that the settings describe.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use http::StatusCode;
use neap_engine::tls_error;
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde::Serialize;

use super::pinning;
use crate::settings::Settings;

/// How long an answer may take to begin, and then how long each read of it may take.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn get(settings: &Settings, path: &str) -> anyhow::Result<Response> {
    send(settings, |client, origin| client.get(origin + path))
}

pub(super) fn post(
    settings: &Settings,
    path: &str,
    body: &impl Serialize,
) -> anyhow::Result<Response> {
    send(settings, |client, origin| client.post(origin + path).json(body))
}

/// For an answer that takes longer than [`TIMEOUT`].
pub(super) fn post_slow(
    settings: &Settings,
    path: &str,
    timeout: Duration,
) -> anyhow::Result<Response> {
    send(settings, |client, origin| client.post(origin + path).timeout(timeout))
}

/// Any status but a success is an error.
fn send(
    settings: &Settings,
    request: impl FnOnce(&Client, String) -> RequestBuilder,
) -> anyhow::Result<Response> {
    let address = settings.api.address;
    let mut client = Client::builder().no_proxy().timeout(TIMEOUT);
    if let Some(files) = &settings.api.tls {
        client = client.tls_backend_preconfigured(pinning::client_config(files)?);
    }
    let response = request(&client.build()?, format!("{}://{address}", settings.api.scheme()))
        .header("x-api-key", settings.api.key.expose())
        .send()
        .map_err(|error| {
            let tls = tls_error::find(&error).map(|cause| cause.to_string());
            let cause = tls.unwrap_or_else(|| anyhow!(error).root_cause().to_string());
            anyhow!("cannot reach the API at {address}: {cause}")
        })?;
    let status = response.status();
    ensure!(status != StatusCode::UNAUTHORIZED, "the API at {address} has another api.key");
    if !status.is_success() {
        let cause = response.text().unwrap_or_default();
        let cause = cause.lines().next().map(|line| format!(": {line}")).unwrap_or_default();
        bail!("the API at {address} answered {status}{cause}");
    }
    Ok(response)
}
