//! Turns the settings into the client's configuration.

use std::error::Error;

use anyhow::{Result, anyhow, ensure};
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};

use crate::Settings;

/// The result's mode is `Require`, with a certificate to verify, or else `Disable`.
pub(super) fn config(settings: &Settings) -> Result<Config> {
    let mut config = parse(&settings.url)?;
    if !settings.username.is_empty() {
        config.user(&settings.username);
    }
    if !settings.password.is_empty() {
        config.password(&settings.password);
    }
    let mode = config.get_ssl_mode();
    let has_tls = settings.tls.is_some();
    ensure!(!has_tls || mode != SslMode::Disable, "`tls` is set, but `url` has sslmode=disable");
    let is_secure = has_tls || mode == SslMode::Require;
    config.ssl_mode(if is_secure { SslMode::Require } else { SslMode::Disable });
    if config.get_application_name().is_none() {
        config.application_name("neap");
    }
    // Of several hosts, this picks the primary.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    if config.get_connect_timeout().is_none() {
        let hosts = config.get_hosts().len().max(1);
        config.connect_timeout(settings.timeout / hosts as u32);
    }
    Ok(config)
}

fn parse(url: &str) -> Result<Config> {
    // The client does not know these modes. Here, `require` verifies as much as they do.
    let mut url = url.to_owned();
    for mode in ["verify-full", "verify-ca", "'verify-full'", "'verify-ca'"] {
        url = url.replace(&format!("sslmode={mode}"), "sslmode=require");
    }
    url.parse().map_err(|error: tokio_postgres::Error| {
        // Only this cause is sure to quote no part of a password.
        match error.source().map(ToString::to_string).unwrap_or_default() {
            cause if cause.starts_with("invalid value for option") => {
                anyhow!("`url` has an {cause}")
            }
            cause if cause.starts_with("unknown option `ssl") => {
                anyhow!("`url` has an unknown TLS option; certificates are set in `tls`")
            }
            cause if cause.starts_with("unknown option") => anyhow!("`url` has an unknown option"),
            _ => anyhow!("`url` must be a postgres:// URL or a list of key=value"),
        }
    })
}
