//! The kinds of call to a backend, and the rules for them that the settings must also know.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::HeaderName;

/// One method of a [`Backend`](crate::backend::Backend). `Display` gives its name, which is also its key in `[backend]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Call {
    /// [`Backend::connect`](crate::backend::Backend::connect).
    Connect,
    /// [`Backend::refresh`](crate::backend::Backend::refresh).
    Refresh,
    /// [`Backend::subscribe`](crate::backend::Backend::subscribe).
    Subscribe,
    /// [`Backend::sub_refresh`](crate::backend::Backend::sub_refresh).
    SubRefresh,
    /// [`Backend::publish`](crate::backend::Backend::publish).
    Publish,
    /// [`Backend::rpc`](crate::backend::Backend::rpc).
    Rpc,
    /// [`Backend::events`](crate::backend::Backend::events).
    Events,
}

impl Call {
    pub(crate) const ALL: [Self; 7] = [
        Self::Connect,
        Self::Refresh,
        Self::Subscribe,
        Self::SubRefresh,
        Self::Publish,
        Self::Rpc,
        Self::Events,
    ];
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connect => "connect",
            Self::Refresh => "refresh",
            Self::Subscribe => "subscribe",
            Self::SubRefresh => "sub_refresh",
            Self::Publish => "publish",
            Self::Rpc => "rpc",
            Self::Events => "events",
        })
    }
}

/// Whether a header describes the gateway's own request, so that nobody else may set it.
pub(crate) fn is_reserved(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.starts_with("webhook-")
        || name.starts_with("content-")
        || matches!(name, "connection" | "keep-alive" | "upgrade" | "expect" | "accept-encoding")
        || matches!(name, "host" | "transfer-encoding" | "te" | "trailer")
}

/// The signing key in `secret`. After the prefix `whsec_` it is in base64. Any other secret is the
/// key itself.
pub(crate) fn signing_key(secret: &str) -> Result<Vec<u8>, &'static str> {
    let Some(encoded) = secret.strip_prefix("whsec_") else { return Ok(secret.into()) };
    let key = STANDARD_PAD_INDIFFERENT.decode(encoded).ok().filter(|key| !key.is_empty());
    key.ok_or("what follows `whsec_` must be base64")
}
