//! Keys and tokens as other tools write them.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

use super::*;

fn verifies(jwk: &Value, token: &str) -> bool {
    let key = Key::from_jwk(&jwk.to_string()).unwrap().unwrap();
    key.has_signed(&Token::parse(token).unwrap())
}

#[test]
fn a_coordinate_may_have_a_sign_byte_or_lack_its_leading_zero() {
    let x = |jwk: &Value| BASE64.decode(jwk["x"].as_str().unwrap()).unwrap();
    // Half of all P-521 coordinates begin with a zero byte.
    let mut issuers = std::iter::repeat_with(|| Issuer::of("ES512"));
    let issuer = issuers.find(|issuer| x(&issuer.jwk("7"))[0] == 0).unwrap();
    let (mut jwk, token) = (issuer.jwk("7"), issuer.token(json!({"alg": "ES512", "kid": 7})));
    (jwk["alg"], jwk["use"], jwk["n"]) = (json!(""), json!(""), json!(null));
    let whole = x(&jwk);
    for x in [whole[1..].to_vec(), [&[0], &whole[..]].concat()] {
        jwk["x"] = BASE64_STANDARD.encode(x).into();
        assert!(verifies(&jwk, &token));
    }
}

#[test]
fn a_key_may_come_as_a_certificate_alone() {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&pair).unwrap();
    let curve = &aws_lc_rs::signature::ECDSA_P256_SHA256_FIXED_SIGNING;
    let pair = aws_lc_rs::signature::EcdsaKeyPair::from_pkcs8(curve, pair.serialized_der());
    let token = Issuer::Ec(pair.unwrap(), "P-256").token(json!({"alg": "ES256"}));
    assert!(verifies(
        &json!({"kty": "EC", "x5c": [BASE64_STANDARD.encode(certificate.der())]}),
        &token
    ));
}

#[test]
fn a_token_may_be_padded() {
    let signed = [r#"{"alg": "HS256"}"#, "{}"].map(|part| BASE64_URL_SAFE.encode(part)).join(".");
    let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, b"neap-dev");
    let signature = BASE64_URL_SAFE.encode(aws_lc_rs::hmac::sign(&key, signed.as_bytes()));
    assert_eq!(accepts(&verifier("").unwrap(), &format!("{signed}.{signature}")), Ok(()));
}

#[test]
fn the_case_of_a_claim_matters() {
    let claims = json!({"Sub": "ann", "Exp": 1, "subs": {"News": {"Data": 1}}});
    assert_eq!(connection(claims), Ok(Credentials::default().subscribe("News", Grant::default())));
}

#[test]
fn what_cannot_work_names_its_remedy() {
    let short = BASE64.encode([0xff; 128]);
    for (set, expected) in [
        (json!({"jwks_uri": "https://a.test/keys"}), "`jwks_uri`"),
        (Issuer::of("EdDSA").jwk("k"), "list of `keys`"),
        (json!({"keys": [{"kty": "RSA", "n": short, "e": "AQAB"}]}), "2,048"),
        (json!({"keys": [{"kty": "oct", "k": "AQAB"}]}), "auth.hmac_secret"),
        (json!({"keys": [{"use": "enc"}, Issuer::of("ES256K").jwk("k")]}), "keys[1]: its `kty`"),
    ] {
        let parsed = jwks::parse(set.to_string().as_bytes());
        let cause = parsed.map_or_else(|error| error.to_string(), |(_, skipped)| skipped.unwrap());
        assert!(cause.contains(expected), "{cause}");
    }
    let pem = Issuer::of("ES256").pem();
    for (text, expected) in [
        (r#"{"keys":[]}"#, "auth.jwks_url"),
        ("ssh-rsa AAAA", "ssh-keygen"),
        (&pem.replace('\n', r"\n"), "line break"),
        (pem.lines().nth(1).unwrap(), "BEGIN PUBLIC KEY"),
    ] {
        assert!(with_pem(text).unwrap_err().contains(expected), "{text}");
    }
    for (text, expected) in
        [("Bearer a.b.c", "Bearer"), ("'a.b.c'", "quotes"), ("a.b.c.d.e", "JWE")]
    {
        assert!(token::why_malformed(text).contains(expected), "{text}");
    }
    let has_der = |length| {
        let (header, signature) = (BASE64.encode(r#"{"alg":"ES256"}"#), vec![0x30; length]);
        Token::parse(&format!("{header}.e30.{}", BASE64.encode(signature)))
            .unwrap()
            .has_der_signature()
    };
    assert!(has_der(71) && !has_der(64));
}
