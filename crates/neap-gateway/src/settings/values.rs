//! Values with a spelling of their own: secrets, URLs, sizes, durations and the like.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use bytesize::ByteSize;
use ipnet::IpNet;
use parking_lot::RwLock;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use subtle::ConstantTimeEq;
use url::{Position, Url};

pub(super) const MASK: &str = "********";

pub(super) const HOW_TO_ENCODE: &str = "in a user name or password, write `#` as %23, `/` as %2F, \
    `?` as %3F, `@` as %40, `\\` as %5C and `%` as %25";

/// Text that is masked wherever it is printed. A reload changes it in place, for all its clones.
#[derive(Clone, Default)]
pub(crate) struct Secret(Arc<RwLock<String>>);

impl Secret {
    /// The current text. Ask for each use, since a reload may change it.
    pub(crate) fn expose(&self) -> String {
        self.0.read().clone()
    }

    pub(super) fn replace(&self, text: String) {
        *self.0.write() = text;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }

    /// Compares in constant time, so that timing does not reveal a guess that is partly right.
    pub(crate) fn matches(&self, guess: &[u8]) -> bool {
        self.0.read().as_bytes().ct_eq(guess).into()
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
        String::deserialize(deserializer).map(|text| Self(Arc::new(text.into()))).map_err(unquoted)
    }
}

/// An HTTP or HTTPS URL. Its credentials and query are masked wherever it is printed.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Endpoint(Url);

impl Endpoint {
    pub(crate) fn expose(&self) -> &Url {
        &self.0
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&masked(&self.0))
    }
}

/// The URL without the parts that may be secret.
pub(super) fn masked(original: &Url) -> String {
    if has_late_at_sign(original) {
        return format!("{}://{MASK}", original.scheme());
    }
    let mut url = original.clone();
    // A name without a password is a token. Neither call fails on a URL that has one.
    if url.password().is_some() {
        let _ = url.set_password(Some(MASK));
    } else if !url.username().is_empty() {
        let _ = url.set_username(MASK);
    }
    url.set_query(original.query().and(Some(MASK)));
    url.set_fragment(original.fragment().and(Some(MASK)));
    url.into()
}

/// Whether an `@` follows the host. A bare `#`, `/` or `?` in a password has that effect: the
/// parser takes the user name for the host, and the password for the port and what follows it.
pub(super) fn has_late_at_sign(url: &Url) -> bool {
    url.has_host() && url[Position::BeforePath..].contains('@')
}

/// Reads a URL with `parse`. The error says what was `expected`, and never quotes the text.
pub(super) fn url<'de, D: Deserializer<'de>>(
    from: D,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<Url>,
) -> Result<Url, D::Error> {
    let text = String::deserialize(from).unwrap_or_default();
    let url = if text.is_empty() { None } else { parse(&text) };
    url.ok_or_else(|| match text.contains('@') {
        true => D::Error::custom(format!("expected {expected}; {HOW_TO_ENCODE}")),
        false => D::Error::custom(format!("expected {expected}")),
    })
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Endpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            // A path or a query may really hold an `@`, but a fragment is never sent.
            url.filter(|url| !url.fragment().is_some_and(|fragment| fragment.contains('@')))
        };
        url(deserializer, "a URL that starts with http:// or https://", parse).map(Self)
    }
}

/// A regular expression, which matches in linear time.
#[derive(Debug, Clone)]
pub(crate) struct Pattern(pub(crate) regex::Regex);

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

/// A bare address is a network of one.
pub(super) fn networks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<IpNet>, D::Error> {
    let network = |text: &String| {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(canonical).map_err(|_| {
            D::Error::custom(format!("expected a network such as \"10.0.0.0/8\", not {text:?}"))
        })
    };
    Vec::<String>::deserialize(from)?.iter().map(network).collect()
}

/// Peers are compared as IPv4, also where a listener on `[::]` sees them as `::ffff:10.0.0.1`.
fn canonical(network: IpNet) -> IpNet {
    let address = network.addr().to_canonical();
    match network.prefix_len().checked_sub(96) {
        Some(length) if address.is_ipv4() => IpNet::new_assert(address, length),
        _ => network,
    }
}

pub(super) mod header_names {
    use http::HeaderName;
    use serde::de::Error as _;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(names: &[HeaderName], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(names.iter().map(HeaderName::as_str))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<HeaderName>, D::Error> {
        let name = |text: &String| {
            text.parse().map_err(|_| D::Error::custom(format!("{text:?} is not a header's name")))
        };
        Vec::<String>::deserialize(from)?.iter().map(name).collect()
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

    /// The longest duration. It is far above any use, and far below what would overflow an
    /// `Instant`.
    const MAX: Duration = Duration::from_secs(365 * 24 * 60 * 60);

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        match humantime_serde::deserialize(from) {
            Ok(duration) if duration <= MAX => Ok(duration),
            Ok(_) => Err(D::Error::custom("must be at most 365 days")),
            Err(_) => Err(D::Error::custom("expected a duration with a unit, such as \"25s\"")),
        }
    }
}
