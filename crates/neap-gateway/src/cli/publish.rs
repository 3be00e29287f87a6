//! `neap-gateway publish`.

use std::io::{self, Write};

use anyhow::bail;
use serde_json::value::RawValue;

use super::remote;
use crate::methods::{Answer, PublishRequest};
use crate::settings::Settings;

/// Prints the API's result.
pub(super) fn publish(settings: &Settings, channel: String, data: &RawValue) -> anyhow::Result<()> {
    let request = PublishRequest::new(channel, data.get().to_owned().into());
    match remote::post(settings, "/api/publish", &request)?.json::<Answer<Box<RawValue>>>()? {
        Answer::Result(result) => Ok(writeln!(io::stdout(), "{result}")?),
        Answer::Error(error) => bail!("{} (code {})", error.message, error.code),
    }
}
