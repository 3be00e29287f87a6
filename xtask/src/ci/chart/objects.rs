//! Looks things up in the objects that the chart has rendered.

use anyhow::{Context, Result};
use serde_json::Value;

pub(super) struct Objects(pub(super) Vec<Value>);

impl Objects {
    pub(super) fn get(&self, kind: &str, name: &str) -> Result<&Value> {
        let found = self.of_kind(kind).find(|object| object["metadata"]["name"] == name);
        found.with_context(|| format!("there is no {kind} {name}"))
    }

    pub(super) fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }
}

/// Whether the object has each of `labels`.
pub(super) fn is_selected(object: &Value, labels: &Value) -> bool {
    let has = |(key, value): (&String, &Value)| object["metadata"]["labels"][key] == *value;
    labels.as_object().is_some_and(|labels| labels.iter().all(has))
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
