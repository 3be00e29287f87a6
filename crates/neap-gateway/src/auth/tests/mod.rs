mod issuer;
mod key_server;
mod key_tools;

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::signature::KeyPair;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use futures::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use self::issuer::Issuer;
use super::TokenError::{Expired, Invalid};
use super::*;
use crate::model::Overrides;
use crate::settings::Settings;

const NOW: u64 = 2_000_000_000;

fn verifier(auth: &str) -> Result<Verifier, String> {
    let auth = Settings::for_test(&format!("[auth]\n{auth}")).auth;
    let keys = configured_keys("auth", &auth).map_err(|error| error.to_string())?;
    Ok(Verifier {
        user_id_claim: None,
        keys,
        jwks: None,
        audience: auth.audience,
        issuer: auth.issuer,
    })
}

fn with_pem(pem: &str) -> Result<Verifier, String> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(pem.as_bytes()).unwrap();
    verifier(&format!("public_key = {:?}", file.path()))
}

/// Also shows that nothing but a key server makes a verification wait.
fn accepts(verifier: &Verifier, token: &str) -> Result<(), TokenError> {
    verifier.verify(token).now_or_never().unwrap().map(drop)
}

fn connection(claims: impl ToString) -> Result<Credentials, TokenError> {
    let (now, all) = (UNIX_EPOCH + Duration::from_secs(NOW), OptIns { watch: true, caps: true });
    let credentials = Claims::parse(claims.to_string().as_bytes())?.connection(now, all)?;
    Ok(Credentials { token: None, ..credentials })
}

fn subscription(claims: impl ToString) -> Result<SubscriptionToken, TokenError> {
    Claims::parse(claims.to_string().as_bytes())?
        .subscription(UNIX_EPOCH + Duration::from_secs(NOW))
}

#[test]
fn the_current_and_the_previous_secret_both_verify() {
    let verifier = verifier("hmac_secret = 'new'\nhmac_previous_secret = 'old'").unwrap();
    let signed_by = |secret: &str, alg| {
        accepts(&verifier, &(Issuer::Secret(secret.into()).token(json!({"alg": alg})) + "\n"))
    };
    assert_eq!([signed_by("new", "HS256"), signed_by("old", "HS512")], [Ok(()); 2]);
    assert_eq!([signed_by("other", "HS256"), signed_by("", "HS256")], [Err(Invalid); 2]);
}

#[test]
fn each_kind_of_key_verifies_only_its_own_tokens_from_a_file_and_from_a_set() {
    let algorithms = ["RS256", "PS384", "ES256", "ES384", "ES512", "EdDSA"];
    let issuers = algorithms.map(|name| (name, Issuer::of(name)));
    for (name, issuer) in &issuers {
        let from_file =
            with_pem(&format!("\u{feff}{}", issuer.pem().replace('\n', "\r\n"))).unwrap();
        let from_set = Key::from_jwk(&issuer.jwk("k").to_string()).unwrap().unwrap();
        for (alg, signer) in &issuers {
            let token = signer.token(json!({"alg": alg}));
            assert_eq!(accepts(&from_file, &token).is_ok(), alg == name, "{alg} for {name}");
            assert_eq!(from_set.has_signed(&Token::parse(&token).unwrap()), alg == name);
        }
    }
}

#[test]
fn an_algorithm_that_does_not_fit_the_key_is_refused() {
    let issuer = Issuer::of("EdDSA");
    let verifier = with_pem(&issuer.pem()).unwrap();
    let Issuer::Ed(pair) = &issuer else { unreachable!() };
    let unsigned = |alg| format!("{}.e30.", BASE64.encode(json!({"alg": alg}).to_string()));
    for token in [
        unsigned("none"),
        unsigned("None"),
        unsigned("HS256"),
        issuer.token(json!({"alg": "none"})),
        issuer.token(json!({"alg": "ES256"})),
        issuer.token(json!({"alg": "EdDSA", "crit": ["b64"]})),
        Issuer::Secret(issuer.pem().into()).token(json!({"alg": "HS256"})),
        Issuer::Secret(pair.public_key().as_ref().into()).token(json!({"alg": "HS256"})),
    ] {
        assert_eq!(accepts(&verifier, &token), Err(Invalid), "{token}");
    }
}

#[test]
fn a_set_limits_each_key_to_its_id_algorithm_and_use() {
    let issuer = Issuer::of("RS256");
    let signs = |field: &str, value: &str| {
        let mut jwk = issuer.jwk("a");
        jwk[field] = value.into();
        let others = [json!(1), json!({"kty": "future"}), Issuer::Secret("s".into()).jwk("a")];
        let set = json!({"keys": others.into_iter().chain([jwk]).collect::<Value>()});
        let token = issuer.token(json!({"alg": "RS256", "kid": "a"}));
        let (keys, _) = jwks::parse(set.to_string().as_bytes()).unwrap();
        assert!(keys.len() <= 1);
        keys.iter().any(|key| key.has_signed(&Token::parse(&token).unwrap()))
    };
    assert!(signs("use", "sig") && signs("alg", "RS256"));
    assert!(!signs("use", "enc") && !signs("alg", "PS384") && !signs("kid", "b"));
}

#[test]
fn a_key_file_that_cannot_work_says_why() {
    let good = Issuer::of("ES256").pem();
    for (pem, expected) in [
        (good.replace("PUBLIC", "PRIVATE"), "holds a private key"),
        (good.repeat(2), "several keys"),
        (Issuer::of("ES256K").pem(), "must be on the curve"),
        ("ssh-rsa AAAA".into(), "holds no RSA, EC or Ed25519 public key"),
    ] {
        let error = with_pem(&pem).unwrap_err();
        assert!(error.starts_with("auth.public_key: ") && error.contains(expected), "{error}");
    }
}

#[test]
fn audience_and_issuer_must_match_if_they_are_set() {
    let (strict, lax) =
        (verifier("audience = 'chat'\nissuer = 'us'").unwrap(), verifier("").unwrap());
    for (claims, expected) in [
        (json!({"aud": "chat", "iss": "us"}), Ok(())),
        (json!({"aud": ["mail", "chat"], "iss": "us"}), Ok(())),
        (json!({"aud": ["mail"], "iss": "us"}), Err(Invalid)),
        (json!({"aud": "chatter", "iss": "us"}), Err(Invalid)),
        (json!({"aud": "chat", "iss": "them"}), Err(Invalid)),
        (json!({"aud": "chat"}), Err(Invalid)),
        (json!({"iss": "us"}), Err(Invalid)),
    ] {
        let token = sign(&claims, "neap-dev").unwrap();
        assert_eq!(
            (accepts(&strict, &token), accepts(&lax, &token)),
            (expected, Ok(())),
            "{claims}"
        );
    }
}

#[test]
fn a_connection_token_becomes_credentials() {
    let claims = json!({
        "sub": 42, "device": "phone", "exp": NOW + 5, "info": {"a": 1}, "meta": [2],
        "channels": ["ignored"],
        "subs": {"news": {"b64data": "aGk=", "override": {"presence": {"value": true}}}},
        // An issuer's own claims, under names that a backend's answer uses too.
        "user": {"name": "x"}, "version": "1.0", "tags": [], "data": 1, "client": {},
    });
    let news = Grant::default().data("hi").overrides(Overrides::default().presence(true));
    let expected = Credentials::new("42").device("phone").expire_at(NOW + 5);
    let expected = expected.info(r#"{"a":1}"#).meta("[2]").subscribe("news", news);
    assert_eq!(connection(claims), Ok(expected));

    let listed = connection(json!({"sub": null, "subs": {}, "channels": ["a"]}));
    assert_eq!(listed, Ok(Credentials::default().subscribe("a", Grant::default())));
    for claims in [json!({"sub": ["ann"]}), json!({"sub": 1.5}), json!({"exp": "soon"}), json!([])]
    {
        assert_eq!(connection(claims), Err(Invalid));
    }
}

#[test]
fn caps_and_watch_are_refused_if_unclear_but_only_where_they_count() {
    let caps = json!([{"channels": ["a", "b*"], "allow": ["sub", "history"]}]);
    let credentials = connection(json!({"watch": ["ann", 7], "caps": caps})).unwrap();
    let cap = |pattern| crate::model::Capability::new(pattern).subscribe(true).history(true);
    assert_eq!(
        credentials,
        Credentials::default()
            .watch(vec!["ann".into(), "7".into()])
            .caps(vec![cap("a"), cap("b*")])
    );
    for claims in [
        json!({"watch": "ann"}),
        json!({"watch": vec![1; 5001]}),
        json!({"caps": ["a"]}),
        json!({"caps": [{"channels": ["a"], "allow": ["all"]}]}),
        json!({"caps": [{"channels": ["a"], "allow": ["sub"], "match": "regex"}]}),
        json!({"caps": [{"channels": ["*"], "allow": ["sub"], "except": ["a"]}]}),
        json!({"caps": [{"channels": vec!["a"; 1001]}]}),
    ] {
        assert_eq!(connection(&claims), Err(Invalid), "{claims}");
        let claims = Claims::parse(claims.to_string().as_bytes()).unwrap();
        assert!(claims.connection(UNIX_EPOCH, OptIns::default()).is_ok());
    }
}

#[test]
fn times_may_be_fractional_and_the_issuers_clock_ahead() {
    for (claims, expected) in [
        (json!({"exp": NOW as f64 + 0.25}), Ok(Some(NOW + 1))),
        (json!({"nbf": NOW as f64 + 5.5, "iat": NOW + 5}), Ok(None)),
        (json!({"exp": NOW + 1, "expire_at": NOW + 9}), Ok(Some(NOW + 9))),
        (json!({"exp": NOW + 1, "expire_at": 0}), Ok(None)),
        (json!({"exp": NOW}), Err(Expired)),
        (json!({"exp": 0}), Err(Expired)),
        (json!({"exp": NOW - 1, "expire_at": 0}), Err(Expired)),
        (json!({"expire_at": NOW - 1}), Err(Expired)),
        (json!({"nbf": NOW + 61}), Err(Expired)),
    ] {
        assert_eq!(connection(&claims).map(|it| it.expire_at), expected, "{claims}");
    }
}

#[test]
fn neither_kind_of_token_passes_for_the_other() {
    let claims = json!({"sub": "ann", "channel": "$a", "client": "c", "exp": NOW + 1, "data": 1});
    let (user, channel, client) = ("ann".into(), "$a".into(), "c".into());
    let grant = Grant::default().expire_at(NOW + 1).data("1");
    assert_eq!(
        subscription(&claims),
        Ok(SubscriptionToken { user, channel, client, grant, ..Default::default() })
    );
    assert_eq!(connection(&claims), Err(Invalid));
    assert_eq!(subscription(json!({"sub": "ann"})), Err(Invalid));
    assert_eq!(subscription(json!({"channel": "a", "exp": 1})), Err(Expired));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_token_names_its_user_and_no_edit_of_it_is_accepted(
        user in ".{0,20}",
        place: prop::sample::Index,
        cut in 0..3_usize,
        patch in "[!-~é]{0,2}",
    ) {
        let verifier = verifier("").unwrap();
        let token = sign(&json!({"sub": user}), "neap-dev").unwrap();
        let claims = verifier.verify(&token).now_or_never().unwrap().unwrap();
        prop_assert_eq!(claims.connection(UNIX_EPOCH, OptIns::default()).map(|it| it.user), Ok(user));

        let (mut edited, start) = (token.clone(), place.index(token.len()));
        edited.replace_range(start..(start + cut).min(token.len()), &patch);
        prop_assert_eq!(accepts(&verifier, &edited).is_ok(), edited == token);
    }

    #[test]
    fn no_claims_make_a_token_of_both_kinds_or_one_that_has_ended(
        claims in prop::collection::vec(
            r#""(sub|channel|exp|expire_at|nbf|subs|channels|b64info|override)":(null|"a?"|-?[0-9](e[0-9]{1,3})?|\["a"\]|\{"a":(1|\{\})\})"#,
            0..4,
        ),
    ) {
        let claims = format!("{{{}}}", claims.join(","));
        let ends = [
            connection(&claims).map(|credentials| credentials.expire_at),
            subscription(&claims).map(|token| token.grant.expire_at),
        ];
        prop_assert!(ends.iter().any(Result::is_err));
        prop_assert!(ends.into_iter().flatten().flatten().all(|end| end > NOW));
    }

    #[test]
    fn a_made_up_key_has_signed_nothing(
        kind in r#""kty":"(RSA|EC|OKP|oct)","crv":"(P-256|P-521|Ed25519)""#,
        part in "[AQ_=]{0,4}|[A-Za-z]{42}A",
        alg in "(RS256|ES256|ES512|EdDSA|HS256)",
    ) {
        let parts = ["n", "e", "x", "y", "k"].map(|name| format!("{name:?}:{part:?}")).join(",");
        let (keys, _) = jwks::parse(format!(r#"{{"keys":[{{{kind},{parts}}}]}}"#).as_bytes()).unwrap();
        let secret = BASE64.decode(part).unwrap_or_default();
        let token = Issuer::Secret(secret).token(json!({"alg": alg}));
        prop_assert!(!keys.iter().any(|key| key.has_signed(&Token::parse(&token).unwrap())));
    }
}
