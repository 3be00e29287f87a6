//! The publications of the mixed channel, whose subscribers ask for deltas or have tag filters.

use serde_json::{Value, json};

/// How a publisher feeds the mixed channel, which has the number after the last of the others.
#[derive(Clone, Copy)]
pub(crate) struct MixedFeed {
    /// A number that is published with the content and the tags of the next.
    pub(crate) spoiled: Option<usize>,
}

impl MixedFeed {
    /// The rate is its own, so that there are deltas between two upgrades however the rest is set.
    pub(crate) const PER_SECOND: u32 = 25;

    /// Returns the data and the tags.
    pub(super) fn publication(self, number: usize, due: u64) -> (Value, Value) {
        let shown = number + usize::from(self.spoiled == Some(number));
        let mut data = payload(shown, due);
        data["number"] = number.into();
        (data, json!({ Filter::TAG: (shown % Filter::COUNT).to_string() }))
    }

    /// Whether `data` is what a feed without a fault publishes for its number and its time.
    pub(crate) fn is_intact(data: &Value) -> bool {
        let fields = data["number"].as_u64().zip(data["due"].as_u64());
        fields.is_some_and(|(number, due)| *data == payload(number as usize, due))
    }
}

/// Each payload drops a line of the one before and adds another. So a delta is shorter than the
/// whole, and fits no other base. Some characters take several bytes, and some need escapes.
fn payload(number: usize, due: u64) -> Value {
    let line = |seed: usize| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let letters: String = (0..random.usize(24..48)).map(|_| random.alphanumeric()).collect();
        format!("é\"{letters}\"\n😀")
    };
    let lines: Vec<_> = (number..number + 5).map(line).collect();
    json!({ "number": number, "due": due, "lines": lines, "sum": due + number as u64 })
}

/// A tag filter that matches every third number.
#[derive(Clone, Copy)]
pub(crate) struct Filter {
    remainder: usize,
}

impl Filter {
    const TAG: &str = "remainder";
    const COUNT: usize = 3;

    /// The filters take turns, so some subscribers share one and others do not.
    pub(crate) fn nth(index: usize) -> Self {
        Self { remainder: index % Self::COUNT }
    }

    pub(super) fn matches(self, number: usize) -> bool {
        number % Self::COUNT == self.remainder
    }

    /// The form that a subscribe takes.
    pub(crate) fn to_json(self) -> Value {
        json!({ "key": Self::TAG, "cmp": "eq", "val": self.remainder.to_string() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_field_is_noticed() {
        let (data, next) = (payload(7, 1000), payload(8, 2000));
        assert!(MixedFeed::is_intact(&data));
        for (field, value) in next.as_object().unwrap() {
            let mut changed = data.clone();
            changed[field] = value.clone();
            assert!(!MixedFeed::is_intact(&changed), "{field}");
        }
    }
}
