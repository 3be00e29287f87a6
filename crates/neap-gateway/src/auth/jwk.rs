//! One member of a key set (RFC 7517).

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jsonwebtoken::DecodingKey;
use serde::Deserialize;

use super::keys::{Key, parse_pem};
use super::token::Algorithm;
use crate::json::{self, Base64, Fields, Id, UnknownFields};

/// An empty string counts as absent, since Go writes unset fields so.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Jwk {
    kty: String,
    kid: Option<Id>,
    alg: String,
    r#use: String,
    crv: String,
    n: Option<Base64>,
    e: Option<Base64>,
    x: Option<Base64>,
    y: Option<Base64>,
    /// Certificates in base64, the key's own first.
    x5c: Option<serde_json::Value>,
}

impl Key {
    /// `None` for a key that is not meant for signatures. An error says why one cannot be used.
    pub(super) fn from_jwk(text: &str) -> anyhow::Result<Option<Self>> {
        let mut unknown = UnknownFields::default();
        let jwk: Jwk = json::object(text.as_bytes(), Fields::EXACT_CASE, &mut unknown)?;
        if !matches!(&*jwk.r#use, "" | "sig") {
            return Ok(None);
        }
        let algorithm = match &*jwk.alg {
            "" => None,
            name => Some(Algorithm::named(name).context("its `alg` is not supported")?),
        };
        let material = jwk.material()?;
        let id = jwk.kid.map(Id::into_text).filter(|id| !id.is_empty());
        Ok(Some(Self { material, id, algorithm }))
    }
}

impl Jwk {
    fn material(&self) -> anyhow::Result<DecodingKey> {
        let certificate = self.x5c.as_ref().and_then(|chain| chain[0].as_str());
        match (&*self.kty, &*self.crv, certificate) {
            ("oct", ..) => bail!("it is a shared secret, which belongs in `auth.hmac_secret`"),
            (_, _, Some(text)) if bytes(&self.n).is_empty() && bytes(&self.x).is_empty() => {
                let der = json::decode_base64(text).context("its `x5c` is not base64")?;
                let text = BASE64_STANDARD.encode(der);
                parse_pem(&format!(
                    "-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----"
                ))
            }
            ("RSA", ..) => {
                let (n, e) = (number(&self.n), number(&self.e));
                ensure!(!n.is_empty() && !e.is_empty(), "an RSA key needs `n` and `e`");
                ensure!(
                    (256..=1024).contains(&n.len()),
                    "an RSA key must have from 2,048 to 8,192 bits"
                );
                Ok(DecodingKey::from_rsa_raw_components(n, e))
            }
            ("EC", "P-256", _) => self.point(32),
            ("EC", "P-384", _) => self.point(48),
            ("EC", "P-521", _) => self.point(66),
            ("OKP", "Ed25519", _) => {
                ensure!(bytes(&self.x).len() == 32, "an Ed25519 key needs an `x` of 32 bytes");
                Ok(DecodingKey::from_ed_der(bytes(&self.x)))
            }
            _ => bail!("its `kty` and `crv` must name RSA, P-256, P-384, P-521 or Ed25519"),
        }
    }

    /// The uncompressed point of SEC 1, in which each coordinate has exactly `size` bytes.
    fn point(&self, size: usize) -> anyhow::Result<DecodingKey> {
        let mut point = vec![4];
        for coordinate in [number(&self.x), number(&self.y)] {
            ensure!((1..=size).contains(&coordinate.len()), "its `x` and `y` do not fit its `crv`");
            point.resize(point.len() + size - coordinate.len(), 0);
            point.extend_from_slice(coordinate);
        }
        Ok(DecodingKey::from_ec_der(&point))
    }
}

fn bytes(part: &Option<Base64>) -> &[u8] {
    part.as_ref().map_or(&[], |Base64(bytes)| bytes)
}

/// A big-endian number without leading zeros. Java adds one for the sign, and other tools drop them.
fn number(part: &Option<Base64>) -> &[u8] {
    let bytes = bytes(part);
    &bytes[bytes.iter().take_while(|&&byte| byte == 0).count()..]
}
