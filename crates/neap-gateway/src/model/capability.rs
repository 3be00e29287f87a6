//! Permissions that come with a connection's credentials.

use serde::Deserialize;
use wildmatch::WildMatchPattern;

/// The most patterns that one connection may have.
const MAX_PATTERNS: usize = 1000;

/// No channel's name is longer.
const MAX_PATTERN_BYTES: usize = 255;

/// What a connection may do in the channels that match a pattern. It counts only with `auth.caps`.
///
/// The first of a connection's capabilities that matches a channel decides. What it does not grant
/// is left to the namespace's options.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capability {
    /// A channel's name, in which `*` stands for any text.
    pub pattern: String,
    /// Whether `*` stands only for itself.
    pub exact: bool,
    /// Whether it may subscribe.
    pub subscribe: bool,
    /// Whether it may publish.
    pub publish: bool,
    /// Whether it may read the presence, and hear of joins and leaves.
    pub presence: bool,
    /// Whether it may read the history, and recover.
    pub history: bool,
}

impl Capability {
    /// A capability that grants nothing yet.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self { pattern: pattern.into(), ..Self::default() }
    }

    pub(crate) fn matches(&self, channel: &str) -> bool {
        if self.exact || !self.pattern.contains('*') {
            return self.pattern == channel;
        }
        // The pattern has no wildcard for a single character, so that is one which no name has.
        WildMatchPattern::<'*', { char::MAX }>::new(&self.pattern).matches(channel)
    }
}

/// One entry of `caps`, as a token or a backend writes it. An unknown field may be meant as a limit.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CapsEntry {
    channels: Vec<String>,
    r#match: Option<Match>,
    allow: Option<Vec<Allow>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Match {
    Exact,
    Wildcard,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Allow {
    #[serde(alias = "sub")]
    Subscribe,
    #[serde(alias = "pub")]
    Publish,
    #[serde(alias = "prs")]
    Presence,
    #[serde(alias = "hst")]
    History,
}

/// Gives one capability for each pattern of `entries`, or says which limit they exceed.
pub(super) fn capabilities(entries: Vec<CapsEntry>) -> Result<Vec<Capability>, String> {
    let mut found = Vec::new();
    for CapsEntry { channels, r#match, allow } in entries {
        let allow = allow.unwrap_or_default();
        for pattern in channels {
            if found.len() == MAX_PATTERNS || pattern.len() > MAX_PATTERN_BYTES {
                return Err(format!(
                    "at most {MAX_PATTERNS} patterns of {MAX_PATTERN_BYTES} bytes are allowed"
                ));
            }
            found.push(Capability {
                pattern,
                exact: r#match == Some(Match::Exact),
                subscribe: allow.contains(&Allow::Subscribe),
                publish: allow.contains(&Allow::Publish),
                presence: allow.contains(&Allow::Presence),
                history: allow.contains(&Allow::History),
            });
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_a_star_is_a_wildcard(pattern in "[ab*?.]{0,5}", channel in "[ab*?.]{0,5}") {
            let literals: Vec<_> = pattern.split('*').map(regex::escape).collect();
            let expected = regex::Regex::new(&format!("^{}$", literals.join(".*"))).unwrap();
            let capability = Capability::new(&pattern);
            prop_assert_eq!(capability.matches(&channel), expected.is_match(&channel));
            prop_assert_eq!(capability.exact(true).matches(&channel), pattern == channel);
        }
    }
}
