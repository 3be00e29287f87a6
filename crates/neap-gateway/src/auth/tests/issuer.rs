use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self as crypto, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use aws_lc_rs::{hmac, rsa};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};

/// Signs without the code under test.
pub(super) enum Issuer {
    Secret(Vec<u8>),
    Rsa(RsaKeyPair),
    Ec(EcdsaKeyPair, &'static str),
    Ed(Ed25519KeyPair),
}

impl Issuer {
    pub(super) fn of(algorithm: &str) -> Self {
        let ec = |curve, name| Self::Ec(EcdsaKeyPair::generate(curve).unwrap(), name);
        match algorithm {
            "ES256" => ec(&crypto::ECDSA_P256_SHA256_FIXED_SIGNING, "P-256"),
            "ES384" => ec(&crypto::ECDSA_P384_SHA384_FIXED_SIGNING, "P-384"),
            "ES512" => ec(&crypto::ECDSA_P521_SHA512_FIXED_SIGNING, "P-521"),
            "ES256K" => ec(&crypto::ECDSA_P256K1_SHA256_FIXED_SIGNING, "secp256k1"),
            "EdDSA" => Self::Ed(Ed25519KeyPair::generate().unwrap()),
            _ => Self::Rsa(RsaKeyPair::generate(rsa::KeySize::Rsa2048).unwrap()),
        }
    }

    pub(super) fn token(&self, header: Value) -> String {
        let signed = [header.to_string(), r#"{"sub":"ann"}"#.into()].map(|it| BASE64.encode(it));
        let (signed, random) = (signed.join("."), SystemRandom::new());
        let (message, algorithm) = (signed.as_bytes(), header["alg"].as_str().unwrap());
        let signature = match self {
            Self::Secret(secret) => {
                let hash = if algorithm == "HS512" { hmac::HMAC_SHA512 } else { hmac::HMAC_SHA256 };
                BASE64.encode(hmac::sign(&hmac::Key::new(hash, secret), message))
            }
            Self::Rsa(key) => {
                let padding = if algorithm == "PS384" {
                    &crypto::RSA_PSS_SHA384
                } else {
                    &crypto::RSA_PKCS1_SHA256
                };
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(padding, &random, message, &mut signature).unwrap();
                BASE64.encode(signature)
            }
            Self::Ec(key, _) => BASE64.encode(key.sign(&random, message).unwrap()),
            Self::Ed(key) => BASE64.encode(key.sign(message)),
        };
        format!("{signed}.{signature}")
    }

    pub(super) fn pem(&self) -> String {
        let der = match self {
            Self::Rsa(key) => key.public_key().as_der(),
            Self::Ec(key, _) => key.public_key().as_der(),
            Self::Ed(key) => key.public_key().as_der(),
            Self::Secret(_) => unreachable!(),
        };
        let der: aws_lc_rs::encoding::PublicKeyX509Der<'_> = der.unwrap();
        let body = BASE64_STANDARD.encode(der.as_ref());
        format!("-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----\n")
    }

    pub(super) fn jwk(&self, id: &str) -> Value {
        let text = |bytes: &[u8]| BASE64.encode(bytes);
        match self {
            Self::Secret(secret) => json!({"kid": id, "kty": "oct", "k": text(secret)}),
            Self::Rsa(key) => {
                let rsa::PublicKeyComponents::<Vec<u8>> { n, e } = key.public_key().into();
                json!({"kid": id, "kty": "RSA", "n": text(&n), "e": text(&e)})
            }
            Self::Ec(key, curve) => {
                let point = &key.public_key().as_ref()[1..];
                let (x, y) = point.split_at(point.len() / 2);
                json!({"kid": id, "kty": "EC", "crv": curve, "x": text(x), "y": text(y)})
            }
            Self::Ed(key) => {
                json!({"kid": id, "kty": "OKP", "crv": "Ed25519", "x": text(key.public_key().as_ref())})
            }
        }
    }
}
