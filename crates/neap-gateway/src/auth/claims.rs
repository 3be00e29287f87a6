//! What a signed token says. Other claims are skipped, and `null` counts as absent.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{SubscriptionToken, TokenError};
use crate::backend::{Credentials, Outcome};

/// How many seconds the issuer's clock may be ahead of ours.
const CLOCK_SKEW: f64 = 60.0;

pub(super) struct Claims(BTreeMap<String, Box<RawValue>>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Several(Vec<String>),
}

impl Claims {
    pub(super) fn parse(json: &[u8]) -> Result<Self, TokenError> {
        serde_json::from_slice(json).map(Self).map_err(mistyped)
    }

    pub(super) fn check_parties(
        &self,
        issuer: Option<&str>,
        audience: Option<&str>,
    ) -> Result<(), TokenError> {
        if issuer.is_some() && issuer != self.get::<String>("iss")?.as_deref() {
            return Err(TokenError::Invalid.because("a token has another `iss`", "auth.issuer"));
        }
        let Some(audience) = audience else { return Ok(()) };
        match self.get("aud")? {
            Some(Audience::One(name)) if name == audience => Ok(()),
            Some(Audience::Several(names)) if names.iter().any(|name| name == audience) => Ok(()),
            _ => Err(TokenError::Invalid.because("a token has another `aud`", "auth.audience")),
        }
    }

    pub(super) fn connection(&self, now: SystemTime) -> Result<Credentials, TokenError> {
        if !self.text("channel")?.is_empty() {
            let cause = "a subscription token was used to log in";
            return Err(TokenError::Invalid.because(cause, "auth"));
        }
        let subs: BTreeMap<String, IgnoredAny> = self.get("subs")?.unwrap_or_default();
        let channels = if subs.is_empty() { "channels" } else { "subs" };
        let terms = self.terms(&["sub", "device", "info", "b64info", "meta", channels])?;
        Ok(Credentials { expire_at: self.expiry(now)?, ..terms.credentials() })
    }

    pub(super) fn subscription(&self, now: SystemTime) -> Result<SubscriptionToken, TokenError> {
        let channel = self.text("channel")?;
        if channel.is_empty() {
            return Err(
                TokenError::Invalid.because("a subscription token has no `channel`", "auth")
            );
        }
        let (user, client) = (self.terms(&["sub"])?.credentials().user, self.text("client")?);
        let mut grant = self.terms(&["info", "b64info", "data", "b64data", "override"])?.grant();
        grant.expire_at = self.expiry(now)?;
        Ok(SubscriptionToken { user, channel, client, grant })
    }

    /// When what the token grants ends, if the token is in force `now`.
    fn expiry(&self, now: SystemTime) -> Result<Option<u64>, TokenError> {
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        if self.get::<f64>("nbf")?.is_some_and(|start| start > now + CLOCK_SKEW) {
            return Err(TokenError::Expired.because("a token's `nbf` has not come yet", "auth"));
        }
        let token_ends = self.get::<f64>("exp")?;
        let grant_ends = match self.get::<f64>("expire_at")? {
            Some(0.0) => None,
            other => other.or(token_ends),
        };
        if [token_ends, grant_ends].into_iter().flatten().any(|end| end <= now) {
            return Err(TokenError::Expired.because("a token has expired", "auth"));
        }
        Ok(grant_ends.map(|end| end.ceil() as u64))
    }

    /// Reads the claims of these names as a backend's answer, which has the same form.
    fn terms(&self, names: &[&str]) -> Result<Outcome, TokenError> {
        let field = |&name| Some((if name == "sub" { "user" } else { name }, self.0.get(name)?));
        let fields: BTreeMap<_, _> = names.iter().filter_map(field).collect();
        serde_json::to_vec(&fields).and_then(|json| serde_json::from_slice(&json)).map_err(mistyped)
    }

    fn text(&self, name: &str) -> Result<String, TokenError> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<Option<T>, TokenError> {
        self.0.get(name).map_or(Ok(None), |json| serde_json::from_str(json.get()).map_err(mistyped))
    }
}

fn mistyped(_: serde_json::Error) -> TokenError {
    TokenError::Invalid.because("one of a token's claims has the wrong type", "auth")
}
