//! The fields that a text has and its type does not.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use neap::LogThrottle;
use serde_json::value::RawValue;

use super::shorten;

/// The most characters of a name that are kept.
pub(super) const MAX_NAME: usize = 64;

/// The most different unknown fields in one text.
const MAX_FIELDS: usize = 1000;

/// The most fields of one text that are logged.
const MAX_LOGGED: usize = 32;

/// Lets the same line into the log once a minute.
static LOG_THROTTLE: LogThrottle<String> = LogThrottle::new(1, Duration::from_secs(60));

/// What an unknown field's value seems to say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Meaning {
    /// Zero or empty, as encoders write a field that was not set.
    Blank,
    False,
    /// `true`, or a word or HTTP status for success.
    Success,
    /// A word or HTTP status for failure.
    Failure,
    Other,
}

impl Meaning {
    fn of(value: &RawValue) -> Self {
        let text = value.get().trim_matches('"');
        let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        match text.parse::<u16>() {
            Ok(0) => Self::Blank,
            Ok(200) => Self::Success,
            Ok(400..=599) => Self::Failure,
            _ if is_any(&["", "[]", "{}"]) => Self::Blank,
            _ if is_any(&["false"]) => Self::False,
            _ if is_any(&["true", "ok", "success"]) => Self::Success,
            _ if is_any(&["error", "fail", "failed", "denied", "forbidden", "unauthorized"]) => {
                Self::Failure
            }
            _ => Self::Other,
        }
    }
}

/// `Display` gives its name in quotes, safe for a log line.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UnknownField {
    name: String,
    pub(crate) meaning: Meaning,
}

impl UnknownField {
    pub(crate) fn is_set(&self) -> bool {
        !matches!(self.meaning, Meaning::Blank | Meaning::False)
    }

    /// Whether it has one of these names, apart from case and separators.
    pub(crate) fn is_named(&self, names: &[&str]) -> bool {
        let own = letters(&self.name);
        names.iter().any(|name| letters(name) == own)
    }

    /// Whether it may be meant as `name`, as `clinet`, `clients` and `ClientID` are for `client`.
    pub(crate) fn resembles(&self, name: &str) -> bool {
        let (own, name) = (letters(&self.name), letters(name));
        let stem = own.strip_suffix("ids").or(own.strip_suffix("id")).unwrap_or(&own);
        strsim::osa_distance(stem, &name) <= 1
    }
}

fn letters(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

impl fmt::Display for UnknownField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::Value::from(self.name.as_str()).fmt(f)
    }
}

/// The unknown fields of a text, from every depth. One that is `null` does not count.
#[derive(Debug, Default)]
pub(crate) struct UnknownFields(BTreeSet<UnknownField>);

impl UnknownFields {
    pub(super) fn add(&mut self, name: &str, value: &RawValue) -> Result<(), String> {
        if value.get() != "null" {
            let name = shorten(name, MAX_NAME);
            self.0.insert(UnknownField { name, meaning: Meaning::of(value) });
        }
        if self.0.len() > MAX_FIELDS {
            return Err(format!("there are over {MAX_FIELDS} unknown fields"));
        }
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &UnknownField> {
        self.0.iter()
    }

    /// Finds a field that is set and may be meant as one of `names`, and gives that name too.
    pub(crate) fn resembling<'n>(&self, names: &[&'n str]) -> Option<(&UnknownField, &'n str)> {
        let mut set = self.iter().filter(|field| field.is_set());
        set.find_map(|field| Some((field, *names.iter().find(|name| field.resembles(name))?)))
    }

    /// Logs the fields as found in `source`, and fails if there is one and `strict` is on.
    /// `setting` is the name of that switch.
    pub(crate) fn report(
        &self,
        source: impl fmt::Display,
        setting: &str,
        strict: bool,
    ) -> Result<(), String> {
        let Some(first) = self.0.first() else { return Ok(()) };
        let (now, outcome) = (Instant::now(), if strict { "refused" } else { "ignored" });
        for field in self.iter().take(MAX_LOGGED) {
            let line = format!("{outcome}: unknown field {field} in {source}");
            if LOG_THROTTLE.admit(line.clone(), now).is_some() {
                tracing::warn!(setting, "{line}");
            }
        }
        if strict { Err(format!("unknown field {first}, and `{setting}` is on")) } else { Ok(()) }
    }
}
