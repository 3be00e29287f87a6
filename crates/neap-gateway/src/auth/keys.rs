//! Keys from the settings, a PEM file or a key server.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, ECDSA_P521_SHA512_FIXED, ParsedPublicKey,
    RsaParameters, UnparsedPublicKey,
};
use jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER;
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde::Deserialize;

use super::token::{Algorithm, Token};
use crate::settings::{self, SettingsError};

#[derive(Debug)]
pub(crate) struct Key {
    material: DecodingKey,
    id: Option<String>,
    /// The one algorithm that its owner allows, if it says.
    algorithm: Option<Algorithm>,
}

/// All the keys of `settings` but those of the key server.
pub(crate) fn configured_keys(settings: &settings::Auth) -> Result<Vec<Key>, SettingsError> {
    // An empty secret makes no key.
    let secrets = [&settings.hmac_secret, &settings.hmac_previous_secret]
        .map(|secret| DecodingKey::from_secret(secret.expose().as_bytes()).ok());
    let public = settings.public_key.as_deref().map(|path| {
        read_pem(path).map_err(|error| {
            SettingsError::new("auth.public_key", format_args!("{}: {error:#}", path.display()))
        })
    });
    let keys = secrets.into_iter().chain([public.transpose()?]).flatten();
    Ok(keys.map(|material| Key { material, id: None, algorithm: None }).collect())
}

fn read_pem(path: &Path) -> anyhow::Result<DecodingKey> {
    let text = fs::read_to_string(path)?;
    ensure!(!text.contains("PRIVATE KEY"), "holds a private key; give only the public one");
    let key = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem]
        .iter()
        .find_map(|parse| parse(text.as_bytes()).ok())
        .context("holds no RSA, EC or Ed25519 public key in PEM form")?;
    ensure!(text.matches("-----BEGIN").count() == 1, "holds several keys, and must hold one");

    // The library would take these, and then refuse every token.
    let bytes = key.try_get_as_bytes()?;
    match key.family() {
        AlgorithmFamily::Rsa => ensure!(
            RsaParameters::public_modulus_len(bytes)
                .is_ok_and(|bits| (2048..=8192).contains(&bits)),
            "an RSA key must have from 2,048 to 8,192 bits"
        ),
        AlgorithmFamily::Ec => ensure!(
            [&ECDSA_P256_SHA256_FIXED, &ECDSA_P384_SHA384_FIXED, &ECDSA_P521_SHA512_FIXED]
                .into_iter()
                .any(|curve| ParsedPublicKey::new(curve, bytes).is_ok()),
            "an EC key must be on the curve P-256, P-384 or P-521"
        ),
        AlgorithmFamily::Ed | AlgorithmFamily::Hmac => {}
    }
    Ok(key)
}

/// One member of a key set (RFC 7517).
#[derive(Deserialize)]
struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    crv: Option<String>,
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

impl Key {
    /// `None` for anything but a public key for signatures, of a kind that is supported.
    pub(super) fn from_jwk(json: &str) -> Option<Self> {
        let jwk: Jwk = serde_json::from_str(json).ok()?;
        if jwk.r#use.is_some_and(|purpose| purpose != "sig") {
            return None;
        }
        let algorithm = match jwk.alg {
            Some(name) => Some(Algorithm::named(&name)?),
            None => None,
        };
        // Some servers pad their base64, which the standard forbids.
        let [n, e, x, y] = [&jwk.n, &jwk.e, &jwk.x, &jwk.y]
            .map(|part| part.as_deref().map(|part| part.trim_end_matches('=')));
        let material = match (&*jwk.kty, jwk.crv.as_deref()) {
            ("RSA", _) => DecodingKey::from_rsa_components(n?, e?),
            ("EC", Some("P-256" | "P-384" | "P-521")) => DecodingKey::from_ec_components(x?, y?),
            ("OKP", Some("Ed25519")) => DecodingKey::from_ed_components(x?),
            _ => return None,
        };
        Some(Self { material: material.ok()?, id: jwk.kid, algorithm })
    }

    pub(super) fn has_signed(&self, token: &Token<'_>) -> bool {
        let fits = token.algorithm.family() == self.material.family()
            && self.algorithm.is_none_or(|algorithm| algorithm == token.algorithm)
            && self.id.as_ref().zip(token.key_id.as_ref()).is_none_or(|(own, named)| own == named);
        fits && match token.algorithm {
            // Named, since the default is ambiguous in a program that enables a second provider.
            Algorithm::Common(algorithm) => {
                (DEFAULT_PROVIDER.verifier_factory)(&algorithm, &self.material)
                    .is_ok_and(|key| key.verify(token.signed, &token.signature).is_ok())
            }
            Algorithm::Es512 => self.material.try_get_as_bytes().is_ok_and(|point| {
                let key = UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point);
                key.verify(token.signed, &token.signature).is_ok()
            }),
        }
    }
}
