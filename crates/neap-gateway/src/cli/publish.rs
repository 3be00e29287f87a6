//! `neap-gateway publish`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use serde_json::value::RawValue;

use crate::api::{Answer, PublishRequest};
use crate::settings::Settings;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Prints the API's result.
pub(super) fn publish(settings: &Settings, channel: String, data: &RawValue) -> anyhow::Result<()> {
    let address = settings.api.address;
    let client = reqwest::blocking::Client::builder().no_proxy().timeout(TIMEOUT).build()?;
    let response = client
        .post(format!("http://{address}/api/publish"))
        .header("x-api-key", settings.api.key.expose())
        .json(&PublishRequest::new(channel, data.get().to_owned().into()))
        .send()
        .map_err(|error| {
            anyhow!("cannot reach the API at {address}: {}", anyhow!(error).root_cause())
        })?;
    let status = response.status();
    ensure!(status != http::StatusCode::UNAUTHORIZED, "the API at {address} has another api.key");
    ensure!(status.is_success(), "the API at {address} answered {status}");
    match response.json::<Answer<Box<RawValue>>>()? {
        Answer::Result(result) => Ok(writeln!(io::stdout(), "{result}")?),
        Answer::Error(error) => bail!("{} (code {})", error.message, error.code),
    }
}
