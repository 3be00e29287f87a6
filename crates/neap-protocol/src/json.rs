//! The JSON encoding: one object per line, and one or more lines per transport message.
//!
//! Payloads are JSON values written inline. They are never parsed into a tree, so they keep their
//! spelling and may nest to any depth. Only their newlines are removed, as those separate objects.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};

/// Input that is not a message, or a payload that is not JSON.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(serde_json::Error);

/// Takes the first object, and the white space around it, off the front of `input`.
///
/// Call it until `input` is empty. Unknown fields are skipped.
///
/// # Errors
///
/// If `input` does not begin with an object of this type. It is then left as it was.
pub fn decode<T: DeserializeOwned>(input: &mut &[u8]) -> Result<T, Error> {
    let text = input.trim_ascii_start();
    let mut objects = serde_json::Deserializer::from_slice(text).into_iter();
    // serde would also fill a struct from an array.
    let first = if text.starts_with(b"{") { objects.next() } else { None };
    let object = first.unwrap_or_else(|| Err(serde_json::Error::custom("expected a JSON object")));
    let object = object.map_err(Error)?;
    *input = text[objects.byte_offset()..].trim_ascii_start();
    Ok(object)
}

/// Adds `object` to the transport message that is being built in `output`.
///
/// # Errors
///
/// If a payload is not valid JSON. `output` is then left as it was.
pub fn encode<T: Serialize>(object: &T, output: &mut Vec<u8>) -> Result<(), Error> {
    let before = output.len();
    if before > 0 {
        output.push(b'\n');
    }
    serde_json::to_writer(&mut *output, object).map_err(|error| {
        output.truncate(before);
        Error(error)
    })
}

/// For `#[serde(with = "payload")]`: bytes that hold a JSON value, written inline.
pub mod payload {
    use bytes::Bytes;
    use serde::ser::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use serde_json::value::RawValue;

    /// Writes the value without its newlines, and fails if `bytes` is not JSON.
    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        // Checked first, because removing a newline could turn `1\n2` into valid JSON.
        let value: &RawValue = serde_json::from_slice(bytes).map_err(S::Error::custom)?;
        if !value.get().contains('\n') {
            return value.serialize(serializer);
        }
        let line =
            RawValue::from_string(value.get().replace('\n', "")).map_err(S::Error::custom)?;
        line.serialize(serializer)
    }

    /// Copies the value's text out of the input.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Ok(text.into_boxed_bytes().into())
    }
}

/// Reads `null` as if the field had been left out.
pub(crate) fn or_default<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: Default + Deserialize<'de>,
    D: Deserializer<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
