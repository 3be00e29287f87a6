use std::fs;
use std::time::UNIX_EPOCH;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa;
use aws_lc_rs::signature::KeyPair as _;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::harness::*;
use crate::mock::Mock;
use crate::peer::*;

/// What the `token` command prints.
pub(crate) fn printed(settings: &str, args: &[&str]) -> String {
    let (mut command, _file) = command(settings);
    let output = command.arg("token").args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().strip_suffix('\n').unwrap().into()
}

fn log_in(gateway: &Gateway, token: &str) -> Result<(), u32> {
    Peer::json(dial(gateway.address)).log_in(token)
}

/// A client that has sent `token`, and has not read the answer.
fn presenting(gateway: &Gateway, token: &str) -> Client {
    let mut client = Client::open(gateway);
    client.send(json!({"id": 1, "connect": {"token": token}}));
    client
}

fn with_secret(secret: &str, claims: Value) -> String {
    let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap()
}

struct Issuer {
    id: &'static str,
    algorithm: Algorithm,
    pair: KeyPair,
}

impl Issuer {
    fn ec(id: &'static str) -> Self {
        let pair = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Self { id, algorithm: Algorithm::ES256, pair }
    }

    fn rsa(id: &'static str) -> Self {
        let der = rsa::KeyPair::generate(rsa::KeySize::Rsa2048).unwrap().as_der().unwrap();
        Self { id, algorithm: Algorithm::RS256, pair: der.as_ref().try_into().unwrap() }
    }

    fn token(&self) -> String {
        let pem = self.pair.serialize_pem();
        let key = match self.algorithm {
            Algorithm::RS256 => EncodingKey::from_rsa_pem(pem.as_bytes()),
            _ => EncodingKey::from_ec_pem(pem.as_bytes()),
        };
        let header = Header { kid: Some(self.id.into()), ..Header::new(self.algorithm) };
        jsonwebtoken::encode(&header, &json!({"sub": "ann"}), &key.unwrap()).unwrap()
    }
}

/// The key set of EC issuers.
fn key_set(issuers: &[&Issuer]) -> String {
    let jwk = |issuer: &&Issuer| {
        let (x, y) = issuer.pair.public_key_raw()[1..].split_at(32);
        let [x, y] = [x, y].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        json!({"kty": "EC", "crv": "P-256", "kid": issuer.id, "x": x, "y": y})
    };
    json!({"keys": issuers.iter().map(jwk).collect::<Vec<_>>()}).to_string()
}

#[test]
fn the_token_command_prints_what_the_gateway_accepts() {
    let settings = "[auth]\nhmac_secret = 's3'\naudience = 'chat'\nissuer = 'us'";
    let gateway = Gateway::start(settings);
    let token = printed(settings, &["--user", "zoë", "--device", "phone", "--ttl", "2h"]);
    let mut first = presenting(&gateway, &token);
    let result = first.next().unwrap()["connect"].take();
    assert!(result["subs"]["#zoë"].is_object(), "{result}");
    assert_eq!(result["expires"], true);
    assert!((7000..=7200).contains(&result["ttl"].as_u64().unwrap()), "{result}");

    let mut same_device = presenting(&gateway, &token);
    assert!(same_device.next().unwrap()["connect"].is_object());
    assert_eq!(first.rest().1.0, 3504);

    for (ours, other) in [("s3", "s4"), ("chat", "mail"), ("'us'", "'them'")] {
        let token = printed(&settings.replace(ours, other), &["--user", "ann"]);
        assert_eq!(log_in(&gateway, &token), Err(3500), "{other}");
    }
}

#[test]
fn real_issuers_pass_and_the_others_get_their_codes() {
    let gateway = Gateway::start("");
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let ahead = json!({"sub": 42, "iat": now + 5, "nbf": now + 5, "exp": now + 3600});
    let reply = presenting(&gateway, &with_secret("neap-dev", ahead)).next().unwrap();
    assert!(reply["connect"]["subs"]["#42"].is_object(), "{reply}");

    let unsigned = [r#"{"alg":"none"}"#, r#"{"sub":"ann"}"#, ""];
    for (token, code) in [
        (with_secret("neap-dev", json!({"sub": "ann", "exp": now - 1})), 109),
        (with_secret("neap-dev", json!({"sub": "ann", "channel": "a"})), 3500),
        (unsigned.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join("."), 3500),
        (BASE64_STANDARD.encode("no token"), 3500),
    ] {
        assert_eq!(log_in(&gateway, &token), Err(code), "{token}");
    }
}

#[test]
fn a_public_key_admits_its_own_tokens_until_sighup_replaces_it() {
    let (rsa, ec) = (Issuer::rsa("r"), Issuer::ec("e"));
    let pem = tempfile::NamedTempFile::new().unwrap();
    fs::write(&pem, rsa.pair.public_key_pem()).unwrap();
    let (command, _file) = command(&format!("auth.public_key = {:?}", pem.path()));
    let (mut gateway, [_]) = Gateway::launch(command);
    let confused = with_secret(&rsa.pair.public_key_pem(), json!({"sub": "ann"}));
    let tokens = [rsa.token(), ec.token(), confused];
    let outcomes = |gateway: &Gateway| tokens.each_ref().map(|token| log_in(gateway, token));
    assert_eq!(outcomes(&gateway), [Ok(()), Err(3500), Err(3500)]);

    fs::write(&pem, ec.pair.public_key_pem()).unwrap();
    assert!(gateway.reload().contains("reloaded"));
    assert_eq!(outcomes(&gateway), [Err(3500), Ok(()), Err(3500)]);
}

#[test]
fn sighup_rotates_secrets_and_keeps_connections() {
    let (command, file) = command("auth.hmac_secret = 'first'");
    let (mut gateway, [_]) = Gateway::launch(command);
    let tokens = ["first", "second"].map(|secret| with_secret(secret, json!({"sub": "ann"})));
    let outcomes = |gateway: &Gateway| tokens.each_ref().map(|token| log_in(gateway, token));
    let mut early = Peer::json(dial(gateway.address));
    early.log_in(&tokens[0]).unwrap();
    assert_eq!(outcomes(&gateway), [Ok(()), Err(3500)]);

    fs::write(&file, "[auth]\nhmac_secret = 'second'\nhmac_previous_secret = 'first'").unwrap();
    assert!(gateway.reload().contains("reloaded"));
    assert_eq!(outcomes(&gateway), [Ok(()), Ok(())]);

    fs::write(&file, "auth.hmac_secret = 'second'\napi.key = 'new'\ndrain.rate = 99").unwrap();
    gateway.signal(rustix::process::Signal::HUP);
    assert!(gateway.logged("need a restart").ends_with("upgrade: drain.rate"));
    assert_eq!(outcomes(&gateway), [Err(3500), Ok(())]);

    let status = |key| {
        let request = gateway.post("/api/publish", r##"{"channel":"#ann","data":1}"##);
        request.header("X-API-Key", key).send().unwrap().status().as_u16()
    };
    assert_eq!([status("neap-dev"), status("new")], [401, 200]);
    assert_eq!(early.payload(), b"1");
}

#[test]
fn the_key_servers_last_keys_outlast_an_outage() {
    let (old, new, server) = (Issuer::ec("old"), Issuer::ec("new"), Mock::start());
    let mut gateway = Gateway::start(&server.urls("jwks").replace("backend.jwks", "auth.jwks_url"));
    server.expect("jwks").respond(key_set(&[&old]));
    assert_eq!(log_in(&gateway, &old.token()), Ok(()));
    // Logs in while the key server answers every fetch with `keys`, or else with 503.
    let outcome = |gateway: &Gateway, issuer: &Issuer, keys: Option<&str>| {
        let (address, token) = (gateway.address, issuer.token());
        let login = std::thread::spawn(move || Peer::json(dial(address)).log_in(&token));
        eventually(|| {
            if let (Some(request), Some(keys)) = (server.waiting(), keys) {
                request.respond(keys.to_owned());
            }
            login.is_finished()
        });
        login.join().unwrap()
    };

    let refusal = outcome(&gateway, &new, None);
    assert!(matches!(refusal, Err(100 | 3004)), "SDKs would not retry {refusal:?}");
    gateway.logged("cannot fetch auth.jwks_url");
    assert_eq!(outcome(&gateway, &old, None), Ok(()));

    let rotated = key_set(&[&new]);
    assert_eq!(outcome(&gateway, &new, Some(&rotated)), Ok(()));
    assert_eq!(outcome(&gateway, &old, Some(&rotated)), Err(109));
    assert_eq!(outcome(&gateway, &Issuer::ec("new"), Some(&rotated)), Err(3500));
}

#[test]
fn a_modulus_with_a_sign_byte_as_java_writes_it_admits_its_tokens() {
    let (issuer, server) = (Issuer::rsa("r"), Mock::start());
    let gateway = Gateway::start(&server.urls("jwks").replace("backend.jwks", "auth.jwks_url"));
    let pair = rsa::KeyPair::from_pkcs8(issuer.pair.serialized_der()).unwrap();
    let rsa::PublicKeyComponents::<Vec<u8>> { n, .. } = pair.public_key().into();
    let n = BASE64_URL_SAFE_NO_PAD.encode([&[0], &n[..]].concat());
    let keys = json!({"keys": [{"kty": "RSA", "kid": "r", "n": n, "e": "AQAB"}]});
    server.expect("jwks").respond(keys.to_string());
    assert_eq!(log_in(&gateway, &issuer.token()), Ok(()));
}

#[test]
fn claims_from_php_and_go_pass_and_a_mistyped_one_is_named() {
    let mut gateway = Gateway::start("");
    let outcome = |claims| log_in(&gateway, &with_secret("neap-dev", claims));
    assert_eq!(outcome(json!({"sub": "ann", "subs": [], "channels": {}})), Ok(()));
    let terms = json!({"override": {"presence": {"value": null}}});
    assert_eq!(outcome(json!({"sub": "ann", "subs": {"a": [], "b": terms}})), Ok(()));
    assert_eq!(outcome(json!({"sub": "ann", "exp": "4000000000"})), Err(3500));
    assert!(gateway.logged("a token's").contains("`exp` must be a number"));
}
