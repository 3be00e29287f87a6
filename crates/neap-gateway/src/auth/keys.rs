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

use super::token::{Algorithm, Token};
use crate::settings::{self, SettingsError};

#[derive(Debug)]
pub(crate) struct Key {
    pub(super) material: DecodingKey,
    pub(super) id: Option<String>,
    /// The one algorithm that its owner allows, if it says.
    pub(super) algorithm: Option<Algorithm>,
}

/// All the keys of `settings` but those of the key server. `table` is their place in the file.
pub(crate) fn configured_keys(
    table: &str,
    settings: &settings::Auth,
) -> Result<Vec<Key>, SettingsError> {
    // An empty secret makes no key.
    let secrets = [&settings.hmac_secret, &settings.hmac_previous_secret]
        .map(|secret| DecodingKey::from_secret(secret.expose().as_bytes()).ok());
    let public = settings.public_key.as_deref().map(|path| {
        // The setting may hold the key itself, which is not quoted in case it is the private one.
        if let Some(text) = path.to_str().filter(|text| text.contains("-----BEGIN")) {
            return parse_pem(text).map_err(|error| {
                SettingsError::new(format!("{table}.public_key"), format_args!("{error:#}"))
            });
        }
        read_pem(path).map_err(|error| {
            SettingsError::new(
                format!("{table}.public_key"),
                format_args!("{}: {error:#}", path.display()),
            )
        })
    });
    let keys = secrets.into_iter().chain([public.transpose()?]).flatten();
    Ok(keys.map(|material| Key { material, id: None, algorithm: None }).collect())
}

fn read_pem(path: &Path) -> anyhow::Result<DecodingKey> {
    parse_pem(&String::from_utf8_lossy(&fs::read(path)?))
}

pub(super) fn parse_pem(text: &str) -> anyhow::Result<DecodingKey> {
    ensure!(!text.contains("PRIVATE KEY"), "holds a private key; give only the public one");
    let key = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem]
        .iter()
        .find_map(|parse| parse(text.as_bytes()).ok())
        .with_context(|| {
            format!("holds no RSA, EC or Ed25519 public key in PEM form; {}", remedy(text))
        })?;
    ensure!(
        text.matches("-----BEGIN").count() == 1,
        "holds several keys or certificates; keep only the one that signs tokens"
    );

    // `jsonwebtoken` would accept a key that fails the checks below, and then refuse every token.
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

/// Says how to get a PEM key from what a file holds instead.
fn remedy(text: &str) -> &'static str {
    if text.trim_start().starts_with('{') {
        "for a JSON key set, use `auth.jwks_url`"
    } else if text.starts_with("ssh-") || text.starts_with("ecdsa-") || text.contains("SSH2") {
        "convert an SSH key with `ssh-keygen -e -m PKCS8`"
    } else if text.contains(r"-----\n") {
        r"replace each `\n` with a line break"
    } else if text.contains(char::REPLACEMENT_CHARACTER) {
        "save it as UTF-8, or convert a DER key with `openssl pkey -pubin -inform DER`"
    } else {
        "its base64 must stand between `-----BEGIN PUBLIC KEY-----` and `-----END PUBLIC KEY-----`"
    }
}

impl Key {
    pub(super) fn has_signed(&self, token: &Token<'_>) -> bool {
        let fits = token.algorithm.family() == self.material.family()
            && self.algorithm.is_none_or(|algorithm| algorithm == token.algorithm)
            && self.id.as_ref().zip(token.key_id.as_ref()).is_none_or(|(own, named)| own == named);
        fits && match token.algorithm {
            // The provider is named, since the default is ambiguous in a program that enables a
            // second one.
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
