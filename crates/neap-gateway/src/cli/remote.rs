//! Calls the API of the running gateway that the settings describe.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use http::StatusCode;
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde::Serialize;

use crate::settings::Settings;

/// For an answer to begin, and then for each read of it.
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
    patience: Duration,
) -> anyhow::Result<Response> {
    send(settings, |client, origin| client.post(origin + path).timeout(patience))
}

/// Any status but a success is an error.
fn send(
    settings: &Settings,
    request: impl FnOnce(&Client, String) -> RequestBuilder,
) -> anyhow::Result<Response> {
    let address = settings.api.address;
    let client = Client::builder().no_proxy().timeout(TIMEOUT).build()?;
    let response = request(&client, format!("http://{address}"))
        .header("x-api-key", settings.api.key.expose())
        .send()
        .map_err(|error| {
            anyhow!("cannot reach the API at {address}: {}", anyhow!(error).root_cause())
        })?;
    let status = response.status();
    ensure!(status != StatusCode::UNAUTHORIZED, "the API at {address} has another api.key");
    ensure!(status.is_success(), "the API at {address} answered {status}");
    Ok(response)
}
