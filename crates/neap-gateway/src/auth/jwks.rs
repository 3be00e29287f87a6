//! The keys of a key server, which a task on the tokio thread keeps fresh.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::Client;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::TokenError;
use super::keys::Key;
use super::token::Token;
use crate::http_error::explain_request;
use crate::json::{self, Fields, UnknownFields};
use crate::settings::Endpoint;

/// The time between two fetches, which is how long a withdrawn key may still work.
const REFRESH: Duration = Duration::from_secs(5 * 60);
/// The time until the next fetch after one has failed.
const RETRY: Duration = Duration::from_secs(15);
/// The least time from the start of one fetch to that of the next, whatever clients send.
const SPACING: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 256 << 10;

/// A key server's keys. Fetching stops when the last clone is dropped.
#[derive(Debug, Clone)]
pub(super) struct Jwks {
    url: Endpoint,
    state: watch::Receiver<State>,
    wanted: Arc<Notify>,
}

#[derive(Debug, Clone, Default)]
struct State {
    keys: Arc<[Key]>,
    /// How many fetches have begun, and how many have ended.
    begun: u64,
    ended: u64,
    /// Whether the last fetch to end brought no keys.
    failed: bool,
}

impl Jwks {
    pub(super) fn start(url: Endpoint, runtime: &Handle) -> reqwest::Result<Self> {
        let secure = url.expose().scheme() == "https";
        let client = Client::builder()
            .no_proxy()
            .timeout(TIMEOUT)
            .pool_max_idle_per_host(0)
            .user_agent(concat!("neap-gateway/", env!("CARGO_PKG_VERSION")));
        // Plain HTTP must work on a host that has no root certificates.
        let client = if secure { client.https_only(true) } else { client.tls_certs_only([]) };
        let (client, source) = (client.build()?, url.clone());
        Ok(Self::with(url, runtime, move || download(client.clone(), source.clone())))
    }

    pub(super) fn with<F: Future<Output = anyhow::Result<Vec<u8>>> + Send>(
        url: Endpoint,
        runtime: &Handle,
        download: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self {
        let (sender, state) = watch::channel(State::default());
        let jwks = Self { url: url.clone(), state, wanted: Arc::default() };
        let wanted = Arc::clone(&jwks.wanted);
        runtime.spawn(async move {
            tokio::select! {
                () = keep_fresh(&url, download, &sender, &wanted) => {}
                () = sender.closed() => {}
            }
        });
        jwks
    }

    pub(super) fn url(&self) -> &Endpoint {
        &self.url
    }

    /// Brings the next fetch forward.
    pub(super) fn refresh(&self) {
        self.wanted.notify_one();
    }

    /// Checks the token's signature, and fetches the keys again if none fits. The key may be new,
    /// even under an old id, so only a fetch that began after the token came can show that it is
    /// invalid.
    pub(super) async fn verify(&self, token: &Token<'_>) -> Result<(), TokenError> {
        let is_signed = |state: &State| state.keys.iter().any(|key| key.has_signed(token));
        let mut states = self.state.clone();
        let on_arrival = states.borrow_and_update().clone();
        if is_signed(&on_arrival) {
            return Ok(());
        }
        self.refresh();
        while states.changed().await.is_ok() {
            let state = states.borrow_and_update().clone();
            if is_signed(&state) {
                return Ok(());
            } else if state.failed {
                break;
            } else if state.ended > on_arrival.begun {
                return Err(refuse(token, &state.keys));
            }
        }
        Err(TokenError::Unavailable.because("a token's key cannot be fetched", "auth.jwks_url"))
    }
}

/// A token whose key was withdrawn counts as expired, so that the SDK fetches another.
fn refuse(token: &Token<'_>, keys: &[Key]) -> TokenError {
    if keys.iter().any(|key| key.id.is_some() && key.id == token.key_id) {
        let cause = "a token was not signed by the key that its `kid` names";
        TokenError::Invalid.because(cause, "auth.jwks_url")
    } else {
        TokenError::Expired.because("a token's key is not among the key server's", "auth.jwks_url")
    }
}

async fn keep_fresh<F: Future<Output = anyhow::Result<Vec<u8>>>>(
    url: &Endpoint,
    download: impl Fn() -> F,
    state: &watch::Sender<State>,
    wanted: &Notify,
) {
    let mut reported = None;
    loop {
        let began = Instant::now();
        // Waiters are not woken, since they wait for a fetch to end.
        state.send_if_modified(|state| {
            state.begun += 1;
            false
        });
        let fetched = download().await.and_then(|body| parse(&body)).map(|(keys, skipped)| {
            // A skipped key is logged only once, since the same set comes with every fetch.
            if let Some(cause) = skipped.as_ref().filter(|_| skipped != reported) {
                tracing::warn!(%url, "auth.jwks_url has a key that cannot be used: {cause}");
            }
            reported = skipped;
            keys
        });
        let failed = fetched.as_ref().map_or(true, Vec::is_empty);
        match &fetched {
            Err(error) => tracing::warn!(%url, "cannot fetch auth.jwks_url: {error:#}"),
            Ok(_) if failed => tracing::warn!(%url, "auth.jwks_url has no key that can be used"),
            Ok(keys) => tracing::debug!(%url, keys = keys.len(), "fetched auth.jwks_url"),
        }
        state.send_modify(|state| {
            (state.ended, state.failed) = (state.begun, failed);
            if let Ok(keys) = fetched {
                state.keys = keys.into();
            }
        });
        tokio::select! {
            () = sleep(if failed { RETRY } else { REFRESH }) => {}
            () = wanted.notified() => sleep_until(began + SPACING).await,
        }
    }
}

async fn download(client: Client, url: Endpoint) -> anyhow::Result<Vec<u8>> {
    let request = client.get(url.expose().clone());
    let mut response = request.send().await.map_err(explain_request)?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        ensure!(body.len() + chunk.len() <= MAX_BYTES, "it sent over {}KiB", MAX_BYTES >> 10);
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Skips the keys that cannot be used, as RFC 7517 asks, and also says why the first was skipped.
pub(super) fn parse(body: &[u8]) -> anyhow::Result<(Vec<Key>, Option<String>)> {
    #[derive(Deserialize)]
    struct Set {
        keys: Option<Vec<Box<RawValue>>>,
        /// An OpenID discovery document has this field in place of `keys`.
        jwks_uri: Option<String>,
    }

    let set: Set = json::object(body, Fields::EXACT_CASE, &mut UnknownFields::default())
        .context("it sent no key set")?;
    let members = set.keys.context(match set.jwks_uri {
        Some(_) => "it sent an OpenID discovery document; use the URL in its `jwks_uri`",
        None => "it sent no key set, which is an object with a list of `keys`",
    })?;
    let (mut keys, mut skipped) = (Vec::new(), None);
    for (index, member) in members.iter().enumerate() {
        match Key::from_jwk(member.get()) {
            Ok(key) => keys.extend(key),
            Err(error) => skipped = skipped.or(Some(format!("keys[{index}]: {error:#}"))),
        }
    }
    Ok((keys, skipped))
}
