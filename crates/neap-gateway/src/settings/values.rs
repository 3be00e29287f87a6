//! Values with a spelling of their own: secrets, sizes and durations.

use std::fmt;

use bytesize::ByteSize;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use subtle::ConstantTimeEq;

const MASK: &str = "********";

/// Text that is masked wherever it is printed.
#[derive(Clone, Default)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes no longer for a guess that is partly right.
    pub(crate) fn matches(&self, guess: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(guess).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(MASK)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde's own message would quote the value.
        let unquoted = |_| D::Error::custom("expected a string in quotes");
        String::deserialize(deserializer).map(Self).map_err(unquoted)
    }
}

/// A number of bytes, written with a unit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Size(pub(crate) usize);

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // `ByteSize` would round.
        let (shift, unit) = [(30, "GiB"), (20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|(shift, _)| self.0.trailing_zeros() >= *shift)
            .unwrap_or((0, "B"));
        serializer.collect_str(&format_args!("{}{unit}", self.0 >> shift))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)
            .ok()
            .filter(|text| text.ends_with(char::is_alphabetic))
            .and_then(|text| text.parse::<ByteSize>().ok()?.as_u64().try_into().ok())
            .map(Self)
            .ok_or_else(|| D::Error::custom("expected a size with a unit, such as \"64KiB\""))
    }
}

pub(super) mod duration {
    use std::time::Duration;

    pub(crate) use humantime_serde::serialize;
    use serde::Deserializer;
    use serde::de::Error as _;

    /// Far above any use, and far below what would overflow an `Instant`.
    const MAX: Duration = Duration::from_secs(365 * 24 * 60 * 60);

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        match humantime_serde::deserialize(from) {
            Ok(duration) if duration <= MAX => Ok(duration),
            Ok(_) => Err(D::Error::custom("must be at most 365 days")),
            Err(_) => Err(D::Error::custom("expected a duration with a unit, such as \"25s\"")),
        }
    }
}
