//! `neap-gateway token`.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use crate::auth;
use crate::settings::{Settings, SettingsError};

#[derive(Debug, clap::Args)]
pub(super) struct Request {
    /// The user's id
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    user: String,
    /// The device's id. A user's later connection from one device replaces the earlier
    #[arg(long, value_name = "ID")]
    device: Option<String>,
    /// How long the token lasts, such as 15m or 7d
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_ttl)]
    ttl: Duration,
}

/// Prints a token that a gateway with these settings accepts.
pub(super) fn token(settings: &Settings, request: Request) -> anyhow::Result<()> {
    let auth = &settings.auth;
    if auth.hmac_secret.is_empty() {
        let problem = "set it (or NEAP_AUTH__HMAC_SECRET): tokens are signed with it";
        return Err(SettingsError::new("auth.hmac_secret", problem).into());
    }
    let now = UNIX_EPOCH.elapsed()?.as_secs();
    let ends = now.saturating_add(request.ttl.as_secs());
    let mut claims = json!({ "sub": request.user, "iat": now, "exp": ends });
    for (name, value) in
        [("device", &request.device), ("aud", &auth.audience), ("iss", &auth.issuer)]
    {
        if let Some(value) = value {
            claims[name] = json!(value);
        }
    }
    Ok(writeln!(io::stdout(), "{}", auth::sign(&claims, &auth.hmac_secret.expose())?)?)
}

fn parse_ttl(text: &str) -> Result<Duration, &'static str> {
    let ttl = humantime::parse_duration(text).ok().filter(|ttl| ttl.as_secs() > 0);
    ttl.ok_or("expected a duration of at least 1s, with a unit, such as 90s, 15m or 7d")
}
