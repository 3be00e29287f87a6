//! What a signed token says. Other claims are skipped, and `null` counts as absent.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use neap_engine::{About, TokenFacts, TokenId};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{SubscriptionToken, TokenError};
use crate::json::{self, Fields, Id, UnknownFields};
use crate::model::{Credentials, OptIns, ResultFields};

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
        let claims = json::object(json, Fields::EXACT_CASE, &mut UnknownFields::default());
        claims.map(Self).map_err(|_| mistyped(""))
    }

    /// Puts the claim `name` in place of `sub`, which is dropped even if there is no such claim.
    pub(super) fn take_user_from(&mut self, name: &str) {
        let user = self.0.get(name).cloned();
        self.0.remove("sub");
        self.0.extend(user.map(|user| ("sub".into(), user)));
    }

    /// Fills in the user, unless that is known.
    pub(super) fn name_user(&self, about: &mut About) {
        if about.user.is_empty()
            && let Some(Ok(user)) = self.0.get("sub").map(|it| read::<Id>(it.get().as_bytes()))
        {
            about.user = user.into_text().into();
        }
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

    pub(super) fn connection(
        &self,
        now: SystemTime,
        opt_ins: OptIns,
    ) -> Result<Credentials, TokenError> {
        if !self.text("channel")?.is_empty() {
            let cause = "a subscription token was used to log in";
            return Err(TokenError::Invalid.because(cause, "auth"));
        }
        let subs: BTreeMap<String, IgnoredAny> = self.get("subs")?.unwrap_or_default();
        let channels = if subs.is_empty() { "channels" } else { "subs" };
        let terms =
            self.terms(&["sub", "device", "info", "b64info", "meta", channels, "watch", "caps"])?;
        let credentials = terms.credentials_with(opt_ins).map_err(|bad| mistyped(bad.field))?;
        Ok(Credentials { expire_at: self.expiry(now)?, token: Some(self.facts()), ..credentials })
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
        Ok(SubscriptionToken { user, channel, client, grant, facts: self.facts() })
    }

    /// A `jti` or an `iat` of another type does not make a token invalid. It counts as absent.
    fn facts(&self) -> TokenFacts {
        let claim = |name| self.0.get(name).map(|claim| claim.get().as_bytes());
        let id = claim("jti")
            .and_then(|text| read::<Id>(text).ok())
            .map(|id| TokenId::of(&id.into_text()));
        let issued_at = claim("iat").and_then(|text| read::<f64>(text).ok()).unwrap_or_default();
        TokenFacts { id, issued_at: issued_at as u64 }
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
    fn terms(&self, names: &[&str]) -> Result<ResultFields, TokenError> {
        let field = |&name| Some((if name == "sub" { "user" } else { name }, self.0.get(name)?));
        let fields: BTreeMap<_, _> = names.iter().filter_map(field).collect();
        let text = serde_json::to_vec(&fields).map_err(|_| mistyped(""))?;
        read(&text).map_err(|error| mistyped(error.field().unwrap_or_default()))
    }

    fn text(&self, name: &str) -> Result<String, TokenError> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<Option<T>, TokenError> {
        let Some(claim) = self.0.get(name) else { return Ok(None) };
        read(claim.get().as_bytes()).map_err(|_| mistyped(name))
    }
}

/// Issuers add claims of their own, so unknown ones are not reported.
fn read<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T, json::Error> {
    json::value(text, Fields::EXACT_CASE, &mut UnknownFields::default())
}

fn mistyped(claim: &str) -> TokenError {
    let cause = match claim {
        "user" => "a token's `sub` must be a string or a whole number",
        "device" => "a token's `device` must be a string or a whole number",
        "exp" => "a token's `exp` must be a number of seconds since 1970, without quotes",
        "nbf" => "a token's `nbf` must be a number of seconds since 1970, without quotes",
        "expire_at" => {
            "a token's `expire_at` must be a number of seconds since 1970, without quotes"
        }
        "iss" => "a token's `iss` must be a string",
        "aud" => "a token's `aud` must be a string or a list of strings",
        "channel" => "a token's `channel` must be a string",
        "client" => "a token's `client` must be a string",
        "channels" => "a token's `channels` must be a list of strings",
        "subs" => {
            "a token's `subs` must be an object with an object of valid terms for each channel"
        }
        "override" => r#"a token's `override` must be like {"presence":{"value":true}}"#,
        "watch" => "a token's `watch` must be a list of at most 5,000 user ids",
        "caps" => {
            r#"a token's `caps` must be like [{"channels":["team:*"],"allow":["sub"]}], with at most 1,000 patterns"#
        }
        "b64info" => "a token's `b64info` must be base64",
        "b64data" => "a token's `b64data` must be base64",
        _ => "a token's claims must be a JSON object",
    };
    TokenError::Invalid.because(cause, "auth")
}
