//! Reads the JSON that other programs write: API requests, a backend's replies, tokens and keys.
//!
//! It reads into ordinary `Deserialize` types in one pass, and allows for the habits of encoders:
//!
//! - A field's name may be in any case, as Go writes untagged structs. A map's keys keep theirs.
//! - `[]` is an empty object, as PHP writes it, and `{}` is an empty list, as Lua does.
//! - A field that is `null` counts as left out, and `3.0` is a whole number.
//!
//! A field that comes twice is an error, and so is a list in place of an object. Raw values are
//! passed through as they are spelled.

mod reader;
mod scalar;
#[cfg(test)]
mod tests;
mod unknown;
mod values;

use std::fmt;

use serde::Deserialize;
use serde_json::value::RawValue;

use reader::{Context, Reader};
pub(crate) use unknown::{Meaning, UnknownField, UnknownFields};
use values::Name;
pub(crate) use values::{Base64, Id, Tags, decode_base64};

/// The most items in one list, which bounds the memory that a text of empty items takes.
pub(crate) const MAX_ITEMS: usize = 500_000;

/// The most characters of an error's message, which may repeat the input.
const MAX_MESSAGE: usize = 200;

/// Says which of a type's fields a text may have. The lists apply to the outermost object only.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fields {
    only: Option<&'static [&'static str]>,
    ignored: &'static [&'static str],
    any_case: bool,
}

impl Fields {
    pub(crate) const ALL: Self = Self { only: None, ignored: &[], any_case: true };

    /// For tokens and keys, whose standards say that the case of a name matters.
    pub(crate) const EXACT_CASE: Self = Self { any_case: false, ..Self::ALL };

    /// The type's other fields count as unknown.
    pub(crate) const fn only(names: &'static [&'static str]) -> Self {
        Self { only: Some(names), ..Self::ALL }
    }

    /// These fields are skipped, and do not count as unknown.
    pub(crate) const fn ignoring(self, ignored: &'static [&'static str]) -> Self {
        Self { ignored, ..self }
    }
}

/// Why a text could not be read.
#[derive(Debug, thiserror::Error)]
pub(crate) struct Error {
    /// The keys that lead to the fault, from the outside in.
    path: Vec<String>,
    message: String,
}

impl Error {
    fn new(message: impl ToString) -> Self {
        Self { path: Vec::new(), message: shorten(&message.to_string(), MAX_MESSAGE) }
    }

    /// The field of the outermost object that holds the fault.
    pub(crate) fn field(&self) -> Option<&str> {
        self.path.first().map(String::as_str)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path.join("."))?;
        }
        f.write_str(&self.message)
    }
}

/// Reads a whole body, and adds the fields that `T` does not know to `unknown`.
///
/// The body must be an object. A bare `[]` is refused, since it may as well be an empty list of
/// permissions as PHP's empty object.
pub(crate) fn object<'a, T: Deserialize<'a>>(
    body: &'a [u8],
    fields: Fields,
    unknown: &mut UnknownFields,
) -> Result<T, Error> {
    let text = trim(body);
    if !text.starts_with(b"{") {
        return Err(Error::new("expected a JSON object"));
    }
    value(text, fields, unknown)
}

/// Like [`object`], for a value of any type that was part of a body.
pub(crate) fn value<'a, T: Deserialize<'a>>(
    text: &'a [u8],
    fields: Fields,
    unknown: &mut UnknownFields,
) -> Result<T, Error> {
    let mut context = Context { fields, unknown, path: Vec::new() };
    let mut parser = serde_json::Deserializer::from_slice(text);
    let value = T::deserialize(Reader::new(&mut parser, &mut context));
    let value = value.map_err(|error| Error { path: context.path, ..Error::new(error) })?;
    parser.end().map_err(|_| Error::new("text follows the JSON object"))?;
    Ok(value)
}

/// The values of a body that holds one after another, with or without newlines between them.
pub(crate) fn split(body: &[u8]) -> Result<Vec<&RawValue>, Error> {
    let values = serde_json::Deserializer::from_slice(trim(body)).into_iter();
    let values: Vec<_> =
        values.take(MAX_ITEMS + 1).collect::<Result<_, _>>().map_err(Error::new)?;
    if values.len() > MAX_ITEMS {
        return Err(Error::new(format_args!("there are over {MAX_ITEMS} lines")));
    }
    Ok(values)
}

/// Removes a byte order mark and the white space around a body.
pub(crate) fn trim(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii()
}

fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
