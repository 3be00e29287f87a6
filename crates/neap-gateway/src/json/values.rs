//! Types for the values that encoders write in more than one way.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// A key, which is borrowed from the text unless it has escapes.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Name<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

/// An id, which a database may well hold as a number.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a string or an integer")]
pub(crate) enum Id {
    Text(String),
    Unsigned(u64),
    Signed(i64),
}

impl Id {
    pub(crate) fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Unsigned(number) => number.to_string(),
            Self::Signed(number) => number.to_string(),
        }
    }
}

/// A publication's tags. One that is `null` is left out.
#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub(crate) struct Tags(pub(crate) BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Tags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Tags {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, Option<String>>()? {
            self.0.extend(value.map(|value| (key, value)));
        }
        Ok(self)
    }
}

/// Bytes in a string, as [`decode_base64`] reads them.
#[derive(Debug)]
pub(crate) struct Base64(pub(crate) Vec<u8>);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = decode_base64(&String::deserialize(deserializer)?);
        bytes.map(Self).ok_or_else(|| Error::custom("expected base64"))
    }
}

/// Takes either alphabet, with or without padding, and with the line breaks of MIME encoders.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let decode = |text: &str| STANDARD_PAD_INDIFFERENT.decode(text).ok();
    decode(text)
        .or_else(|| decode(&text.replace(['\r', '\n'], "").replace('-', "+").replace('_', "/")))
}
