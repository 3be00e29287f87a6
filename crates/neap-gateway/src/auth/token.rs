//! A JWT's three parts (RFC 7515).

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT as BASE64;
use jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER;
use jsonwebtoken::{AlgorithmFamily, EncodingKey};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::TokenError;
use crate::json::{self, Fields, Id, UnknownFields};

/// A signature algorithm. `none` is left out on purpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Algorithm {
    Common(jsonwebtoken::Algorithm),
    /// `jsonwebtoken` lacks this one.
    Es512,
}

impl Algorithm {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "ES512" => Some(Self::Es512),
            // The name that RFC 9864 prefers.
            "Ed25519" => Some(Self::Common(jsonwebtoken::Algorithm::EdDSA)),
            _ => name.parse().ok().map(Self::Common),
        }
    }

    pub(super) fn family(self) -> AlgorithmFamily {
        match self {
            Self::Common(algorithm) => algorithm.family(),
            Self::Es512 => AlgorithmFamily::Ec,
        }
    }

    pub(super) fn is_symmetric(self) -> bool {
        self.family() == AlgorithmFamily::Hmac
    }

    /// The setting that holds such a key.
    pub(super) fn setting(self) -> &'static str {
        if self.is_symmetric() { "auth.hmac_secret" } else { "auth.public_key" }
    }
}

/// A token of the right shape, whose signature has not been checked.
pub(super) struct Token<'a> {
    pub(super) algorithm: Algorithm,
    pub(super) key_id: Option<String>,
    /// The text that the signature covers.
    pub(super) signed: &'a [u8],
    pub(super) payload: Vec<u8>,
    pub(super) signature: Vec<u8>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<Id>,
    /// Extensions that a reader must know. This one knows none.
    crit: Option<IgnoredAny>,
}

impl<'a> Token<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, TokenError> {
        let malformed = || TokenError::Invalid.because(why_malformed(text), "auth");
        // Some issuers pad their base64, which the standard forbids.
        let decode = |part| BASE64.decode(part).map_err(|_| malformed());
        // A token read from a file or a command's output often keeps its newline.
        let (signed, signature) = text.trim_ascii().rsplit_once('.').ok_or_else(malformed)?;
        let (header, payload) = signed.split_once('.').ok_or_else(malformed)?;
        let header: Header =
            json::object(&decode(header)?, Fields::EXACT_CASE, &mut UnknownFields::default())
                .map_err(|_| malformed())?;
        let (payload, signature) = (decode(payload)?, decode(signature)?);
        let algorithm = Algorithm::named(&header.alg).filter(|_| header.crit.is_none());
        let algorithm = algorithm.ok_or_else(|| {
            TokenError::Invalid.because("a token's `alg` or `crit` is not supported", "auth")
        })?;
        Ok(Self {
            algorithm,
            key_id: header.kid.map(Id::into_text).filter(|id| !id.is_empty()),
            signed: signed.as_bytes(),
            payload,
            signature,
        })
    }

    /// Whether an ECDSA signature is in OpenSSL's form. A JWT's is two numbers of a fixed size.
    pub(super) fn has_der_signature(&self) -> bool {
        const SEQUENCE: u8 = 0x30;
        self.algorithm.family() == AlgorithmFamily::Ec
            && self.signature.first() == Some(&SEQUENCE)
            && ![64, 96, 132].contains(&self.signature.len())
    }
}

pub(super) fn why_malformed(text: &str) -> &'static str {
    let text = text.trim_ascii();
    if text.split_once(' ').is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        "a token begins with `Bearer`; send the JWT alone"
    } else if text.ends_with(['"', '\'']) {
        "a token is in quotes; send the JWT alone"
    } else if text.matches('.').count() == 4 {
        "a token is encrypted (JWE); have the issuer sign it instead"
    } else {
        "a token is not a JWT, which is three parts of URL-safe base64 with dots between them"
    }
}

/// Makes an HS256 token.
pub(crate) fn sign(claims: &serde_json::Value, secret: &str) -> anyhow::Result<String> {
    let header = BASE64.encode(r#"{"alg":"HS256","typ":"JWT"}"#);
    let signed = format!("{header}.{}", BASE64.encode(claims.to_string()));
    let key = EncodingKey::from_secret(secret.as_bytes())?;
    let signer = (DEFAULT_PROVIDER.signer_factory)(&jsonwebtoken::Algorithm::HS256, &key)?;
    Ok(format!("{signed}.{}", BASE64.encode(signer.try_sign(signed.as_bytes())?)))
}
