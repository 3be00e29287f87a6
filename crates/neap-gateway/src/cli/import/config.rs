//! Centrifugo's file and variables, as values under dotted keys that are taken out one by one.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The lists whose entries have a `name`, which becomes a part of their keys.
const NAMED_LISTS: [&str; 4] = ["channel.namespaces", "rpc.namespaces", "proxies", "consumers"];

const VARIABLE_PREFIX: &str = "CENTRIFUGO_";

#[derive(Default)]
pub(super) struct Config {
    pub(super) values: BTreeMap<String, Value>,
    pub(super) variables: BTreeMap<String, String>,
    names: BTreeMap<&'static str, Vec<String>>,
    /// `client.insecure`, which lets any client do anything.
    pub(super) is_insecure: bool,
    /// No problem quotes a value, which may be a secret.
    pub(super) problems: Vec<String>,
}

impl Config {
    pub(super) fn read(
        path: &Path,
        variables: impl Iterator<Item = (String, String)>,
    ) -> anyhow::Result<Self> {
        let tree = parse(path).with_context(|| path.display().to_string())?;
        let variables = variables
            .filter(|(name, value)| name.starts_with(VARIABLE_PREFIX) && !value.is_empty());
        let mut config = Self { variables: variables.collect(), ..Self::default() };
        config.add("", tree);
        for list in NAMED_LISTS {
            for entry in
                config.take::<Vec<serde_json::Map<String, Value>>>(list).unwrap_or_default()
            {
                let (names, rest): (Vec<_>, _) =
                    entry.into_iter().partition(|(key, _)| key.eq_ignore_ascii_case("name"));
                match &names[..] {
                    [(_, Value::String(name))] if !config.names(list).contains(name) => {
                        config.add(
                            &format!("{list}.{name}"),
                            Value::Object(rest.into_iter().collect()),
                        );
                        config.names.entry(list).or_default().push(name.clone());
                    }
                    _ => config.refuse(list, "each entry needs a `name` of its own"),
                }
            }
        }
        config.is_insecure = config.is_on("client.insecure");
        Ok(config)
    }

    fn add(&mut self, key: &str, value: Value) {
        match value {
            Value::Object(fields) if !key.ends_with(".static_headers") => {
                for (name, value) in fields {
                    self.add(
                        format!("{key}.{}", name.to_lowercase()).trim_start_matches('.'),
                        value,
                    );
                }
            }
            Value::Null => {}
            value if self.values.insert(key.into(), value.clone()).is_some() => {
                self.refuse(key, "is set twice")
            }
            _ => {}
        }
    }

    pub(super) fn names(&self, list: &str) -> Vec<String> {
        self.names.get(list).cloned().unwrap_or_default()
    }

    /// A variable wins over the file. Text may stand for a number, a switch or a list of words, as
    /// it does in Centrifugo.
    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        let variable = self.variables.remove(&variable_of(key)).map(Value::String);
        let value = variable.or(self.values.remove(key)).filter(|value| value != "")?;
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let switch = match &*text.to_lowercase() {
            "1" | "t" | "true" => true.into(),
            "0" | "f" | "false" => false.into(),
            _ => Value::Null,
        };
        let (parsed, words) =
            (serde_json::from_str(&text).unwrap_or_default(), text.split_whitespace().collect());
        let readings = match value {
            Value::String(_) => vec![value, parsed, switch, words],
            Value::Number(_) => vec![value, text.into(), switch],
            _ => vec![value],
        };
        let found = readings.into_iter().find_map(|reading| T::deserialize(reading).ok());
        if found.is_none() {
            self.refuse(key, "has the wrong type");
        }
        found
    }

    pub(super) fn text(&mut self, key: &str) -> Option<String> {
        self.take(key)
    }

    pub(super) fn is_on(&mut self, key: &str) -> bool {
        self.take(key).unwrap_or(false)
    }

    /// Takes a list, which may be missing.
    pub(super) fn words(&mut self, key: &str) -> Vec<String> {
        self.take(key).unwrap_or_default()
    }

    /// Takes all keys below `section`, which have no effect.
    pub(super) fn skip(&mut self, section: &str) {
        let (keys, variables) = (format!("{section}."), variable_of(section) + "_");
        self.values.retain(|key, _| !key.starts_with(&keys));
        self.variables.retain(|name, _| !name.starts_with(&variables));
    }

    /// Whether `section` has `enabled`. If not, its other keys are skipped.
    pub(super) fn is_enabled(&mut self, section: &str) -> bool {
        let is_enabled = self.is_on(&format!("{section}.enabled"));
        if !is_enabled {
            self.skip(section);
        }
        is_enabled
    }

    pub(super) fn refuse(&mut self, key: &str, reason: &str) {
        self.problems.push(format!("{}: {reason}", key.escape_debug()));
    }
}

fn variable_of(key: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", key.to_uppercase().replace(['.', '-'], "_"))
}

fn parse(path: &Path) -> anyhow::Result<Value> {
    let text = fs::read_to_string(path)?;
    let text = text.trim_start_matches('\u{feff}');
    let tree: Value = match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
    {
        "json" => serde_json::from_str(text)?,
        "yaml" | "yml" => {
            let mut tree: serde_norway::Value = serde_norway::from_str(text)?;
            tree.apply_merge()?;
            serde_json::to_value(tree)?
        }
        // The error's own text quotes the line, which may hold a secret.
        "toml" => toml::from_str(text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            anyhow!("{} at line {line}", error.message())
        })?,
        _ => bail!("the name must end in .json, .yaml, .yml or .toml"),
    };
    if tree.is_object() { Ok(tree) } else { bail!("it must hold an object of keys") }
}
