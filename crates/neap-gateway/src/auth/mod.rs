//! Verifies connection and subscription tokens, which are JWTs.

mod claims;
mod jwk;
mod jwks;
mod keys;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use neap_engine::{Example, Refusal, TokenFacts};
use parking_lot::RwLock;
use tokio::runtime::Handle;

use crate::model::{Credentials, Grant, OptIns};
use crate::settings::{self, SettingsError};
use claims::Claims;
use jwks::Jwks;
use keys::Key;
pub(crate) use keys::configured_keys;
use token::Token;
pub(crate) use token::sign;

/// Why a token was refused. The cause has been logged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TokenError {
    /// The token has expired, is not valid yet, or has a key that the key server does not list. A
    /// fresh token may work.
    Expired,
    Invalid,
    /// The key server is unreachable, so the token may well be good.
    Unavailable,
}

impl TokenError {
    fn because(self, cause: &'static str, setting: &'static str) -> Self {
        Refusal::new(cause, setting).log(Instant::now());
        self
    }
}

/// What a subscription token allows. The caller checks that it fits the connection.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct SubscriptionToken {
    pub(crate) user: String,
    pub(crate) channel: String,
    /// Empty if any of the user's connections may use the token.
    pub(crate) client: String,
    pub(crate) grant: Grant,
    pub(crate) facts: TokenFacts,
}

/// Verifies tokens on any thread. Its futures run on any executor, and wait only for a key server.
#[derive(Debug)]
pub(crate) struct Auth {
    verifier: RwLock<Arc<Verifiers>>,
    opt_ins: OptIns,
    runtime: Handle,
}

impl Auth {
    pub(crate) fn new(settings: &settings::Auth, runtime: Handle) -> Result<Self, SettingsError> {
        let verifier = Verifiers::new(settings, None, &runtime)?;
        Ok(Self { verifier: RwLock::new(Arc::new(verifier)), opt_ins: OptIns::default(), runtime })
    }

    /// Has it read these claims too.
    pub(crate) fn with(self, opt_ins: OptIns) -> Self {
        Self { opt_ins, ..self }
    }

    pub(crate) async fn connection(&self, token: &str) -> Result<Credentials, TokenError> {
        let verifiers = self.current();
        let credentials = verifiers
            .connection
            .verify(token)
            .await?
            .connection(SystemTime::now(), self.opt_ins)?;
        if credentials.user.is_empty() && verifiers.refuses_anonymous {
            let setting = "auth.disallow_anonymous_connection_tokens";
            return Err(TokenError::Invalid.because("a token names no user", setting));
        }
        Ok(credentials)
    }

    pub(crate) async fn subscription(&self, token: &str) -> Result<SubscriptionToken, TokenError> {
        let verifiers = self.current();
        let verifier = verifiers.subscription.as_ref().unwrap_or(&verifiers.connection);
        verifier.verify(token).await?.subscription(SystemTime::now())
    }

    /// Loads the keys of `settings`, and returns the step that puts them to use.
    pub(crate) fn prepare(
        &self,
        settings: &settings::Auth,
    ) -> Result<impl FnOnce(), SettingsError> {
        let verifier = Verifiers::new(settings, Some(&self.current()), &self.runtime)?;
        Ok(move || *self.verifier.write() = Arc::new(verifier))
    }

    fn current(&self) -> Arc<Verifiers> {
        Arc::clone(&self.verifier.read())
    }
}

/// All that one reload replaces.
#[derive(Debug)]
struct Verifiers {
    connection: Verifier,
    /// It is `None` if subscription tokens have no keys of their own.
    subscription: Option<Verifier>,
    refuses_anonymous: bool,
}

impl Verifiers {
    fn new(
        settings: &settings::Auth,
        running: Option<&Self>,
        runtime: &Handle,
    ) -> Result<Self, SettingsError> {
        let subscription = settings.subscription.as_ref().map(|settings| {
            let jwks = running.and_then(|it| it.subscription.as_ref()?.jwks.as_ref());
            Verifier::new("auth.subscription", settings, jwks, runtime)
        });
        let jwks = running.and_then(|it| it.connection.jwks.as_ref());
        Ok(Self {
            connection: Verifier::new("auth", settings, jwks, runtime)?,
            subscription: subscription.transpose()?,
            refuses_anonymous: settings.disallow_anonymous_connection_tokens,
        })
    }
}

#[derive(Debug)]
struct Verifier {
    keys: Vec<Key>,
    jwks: Option<Jwks>,
    audience: Option<String>,
    issuer: Option<String>,
    user_id_claim: Option<String>,
}

impl Verifier {
    fn new(
        table: &str,
        settings: &settings::Auth,
        running: Option<&Jwks>,
        runtime: &Handle,
    ) -> Result<Self, SettingsError> {
        let keys = configured_keys(table, settings)?;
        let jwks = settings.jwks_url.as_ref().map(|url| match running {
            // Starting afresh would lose the keys, if the key server is out just now.
            Some(jwks) if jwks.url() == url => {
                jwks.refresh();
                Ok(jwks.clone())
            }
            _ => Jwks::start(url.clone(), runtime),
        });
        let jwks = jwks.transpose().map_err(|error| {
            SettingsError::new(format!("{table}.jwks_url"), anyhow::Error::from(error).root_cause())
        })?;
        Ok(Self {
            keys,
            jwks,
            audience: settings.audience.clone(),
            issuer: settings.issuer.clone(),
            user_id_claim: settings.user_id_claim.clone(),
        })
    }

    async fn verify(&self, text: &str) -> Result<Claims, TokenError> {
        let token = Token::parse(text)?;
        if token.has_der_signature() {
            let cause =
                "a token's ECDSA signature is in DER form; the issuer must write R and S raw";
            return Err(TokenError::Invalid.because(cause, "auth"));
        }
        if !self.keys.iter().any(|key| key.has_signed(&token)) {
            let Some(jwks) = self.jwks.as_ref().filter(|_| !token.algorithm.is_symmetric()) else {
                let cause = "none of the keys has signed a token";
                return Err(TokenError::Invalid.because(cause, token.algorithm.setting()));
            };
            jwks.verify(&token).await?;
        }
        let mut claims = Claims::parse(&token.payload)?;
        self.user_id_claim.iter().for_each(|name| claims.take_user_from(name));
        // The signature is good, so a refusal from here on may name the user.
        Example::amend(|about| claims.name_user(about));
        claims.check_parties(self.issuer.as_deref(), self.audience.as_deref())?;
        Ok(claims)
    }
}
