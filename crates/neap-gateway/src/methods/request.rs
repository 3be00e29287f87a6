//! Reads a method's request, and decides what its unknown fields mean.

use serde::Deserialize;

use super::common::{Context, MethodError, bad_request};
use crate::json::{self, Fields, UnknownFields};

/// The JSON of one call.
pub(super) struct Body<'a> {
    text: &'a [u8],
    method: &'a str,
    strict: bool,
    unknown: UnknownFields,
}

impl<'a> Body<'a> {
    /// An empty body counts as `{}`.
    pub(super) fn new(context: &Context, method: &'a str, text: &'a [u8]) -> Self {
        let text = match (method, json::trim(text)) {
            // These methods need no field, so PHP sends them an empty array.
            (_, b"") | ("info" | "channels" | "busiest_channels" | "blocks", b"[]") => b"{}",
            (_, text) => text,
        };
        Self {
            text,
            method,
            strict: context.settings.load().api.strict,
            unknown: UnknownFields::default(),
        }
    }

    /// Reads a request that an unknown field cannot widen.
    pub(super) fn read<T: Deserialize<'a>>(mut self, fields: Fields) -> Result<T, MethodError> {
        let request = self.part(fields)?;
        self.finish(&[]).map(|()| request)
    }

    /// Reads some of the fields. [`finish`](Self::finish) must follow.
    pub(super) fn part<T: Deserialize<'a>>(&mut self, fields: Fields) -> Result<T, MethodError> {
        Ok(json::object(self.text, fields, &mut self.unknown)?)
    }

    /// Reports the unknown fields. `limits` names the fields that would have narrowed the call,
    /// and were not given. An unknown field that resembles one of them is always refused.
    pub(super) fn finish(self, limits: &[&str]) -> Result<(), MethodError> {
        let Self { method, strict, unknown, .. } = self;
        if let Some((field, limit)) = unknown.resembling(limits) {
            let remedy = if field.to_string() == format!("\"{limit}\"") {
                format!("`{method}` has no such field")
            } else {
                format!("it resembles `{limit}`")
            };
            let cause = format!("unknown field {field} may be meant to limit the call; {remedy}");
            return Err(bad_request(&cause).into());
        }
        let source = format_args!("the API request `{method}`");
        unknown.report(source, "api.strict", strict).map_err(MethodError::Malformed)
    }
}
