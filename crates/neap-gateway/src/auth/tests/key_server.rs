use std::time::Duration;

use anyhow::anyhow;
use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::auth::TokenError::{Invalid, Unavailable};
use crate::settings::Settings;

/// A key server on the test's clock, whose answers take a while to arrive.
struct KeyServer {
    /// The set, unless the server is down, and how often it was asked for.
    state: Arc<Mutex<(Option<Value>, usize)>>,
    jwks: Jwks,
}

impl KeyServer {
    const LATENCY: Duration = Duration::from_millis(100);

    fn start() -> Self {
        let state = Arc::new(Mutex::new((None::<Value>, 0)));
        let url = Settings::for_test("auth.jwks_url = 'http://127.0.0.1/'").auth.jwks_url.unwrap();
        let shared = Arc::clone(&state);
        let jwks = Jwks::with(url, &Handle::current(), move || {
            let mut state = shared.lock();
            state.1 += 1;
            let answer = state.0.as_ref().map(|set| set.to_string().into()).ok_or(anyhow!("down"));
            sleep(Self::LATENCY).map(|()| answer)
        });
        Self { state, jwks }
    }

    fn serve(&self, issuer: Option<&Issuer>) {
        self.state.lock().0 = issuer.map(|issuer| json!({"keys": [issuer.jwk("k")]}));
    }

    async fn verify(&self, issuer: &Issuer) -> Result<(), TokenError> {
        let token = issuer.token(json!({"alg": "EdDSA", "kid": "k"}));
        self.jwks.verify(&Token::parse(&token).unwrap()).await
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_keeps_the_known_keys_and_condemns_no_token() {
    let (server, known, new) = (KeyServer::start(), Issuer::of("EdDSA"), Issuer::of("EdDSA"));
    assert_eq!(server.verify(&known).await, Err(Unavailable));
    server.serve(Some(&known));
    assert_eq!((server.verify(&known).await, server.verify(&new).await), (Ok(()), Err(Invalid)));
    server.serve(None);
    assert_eq!(server.verify(&new).await, Err(Unavailable));
    sleep(Duration::from_secs(3600)).await;
    assert_eq!(server.verify(&known).now_or_never(), Some(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_key_published_during_a_fetch_works_at_once() {
    let (server, old, new) = (KeyServer::start(), Issuer::of("EdDSA"), Issuer::of("EdDSA"));
    server.serve(Some(&old));
    sleep(KeyServer::LATENCY / 2).await;
    server.serve(Some(&new));
    assert_eq!(server.verify(&new).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_key_stops_working_unasked() {
    let (server, old) = (KeyServer::start(), Issuer::of("EdDSA"));
    server.serve(Some(&old));
    sleep(Duration::from_secs(1)).await;
    server.serve(Some(&Issuer::of("EdDSA")));
    assert_eq!(server.verify(&old).await, Ok(()));
    sleep(Duration::from_secs(300)).await;
    assert_eq!(server.verify(&old).await, Err(Invalid));
}

#[tokio::test(start_paused = true)]
async fn unknown_keys_cause_one_fetch_a_second() {
    let (server, stranger) = (KeyServer::start(), Issuer::of("EdDSA"));
    server.serve(Some(&Issuer::of("EdDSA")));
    let arrival = |n: u32| sleep(KeyServer::LATENCY * n).then(|()| server.verify(&stranger));
    assert_eq!(join_all((0..50).map(arrival)).await, [Err(Invalid); 50]);
    assert_eq!(server.state.lock().1, 6);
}
