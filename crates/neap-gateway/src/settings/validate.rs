//! The rules that a value's type cannot express.

use std::time::Duration;

use super::{Namespace, Settings, SettingsError, Size};

const MAX_THREADS: usize = 1024;

impl Settings {
    pub(super) fn validate(&self) -> Result<(), SettingsError> {
        let Self { api, clients, drain, .. } = self;
        require(self.threads <= MAX_THREADS, "threads", &format!("must be at most {MAX_THREADS}"))?;
        require(!self.listeners.is_empty(), "listeners", "needs at least one entry")?;

        let key = api.key.expose();
        require(!key.is_empty(), "api.key", "set it (or NEAP_API__KEY), or try --dev")?;
        require(self.dev || key != "neap-dev", "api.key", "set a key other than the one of --dev")?;
        require(
            key.trim() == key && !key.contains(char::is_control),
            "api.key",
            "cannot travel in a header: it has a control character, or white space at an end",
        )?;
        require(
            self.auth.allow_anonymous
                || !self.auth.hmac_secret.is_empty()
                || self.auth.public_key.is_some()
                || self.auth.jwks_url.is_some()
                || self.has_call(crate::backend::Call::Connect),
            "auth",
            "set auth.hmac_secret, auth.public_key, auth.jwks_url, backend.connect or auth.allow_anonymous",
        )?;

        require(
            clients.ping_interval >= Duration::from_secs(1),
            "clients.ping_interval",
            "must be at least 1s",
        )?;
        for (key, duration) in [
            ("clients.pong_timeout", clients.pong_timeout),
            ("clients.login_timeout", clients.login_timeout),
            ("drain.interval", drain.interval),
            ("drain.deadline", drain.deadline),
        ] {
            require(!duration.is_zero(), key, "must be above zero")?;
        }
        for (key, Size(bytes)) in
            [("clients.max_message", clients.max_message), ("clients.max_queue", clients.max_queue)]
        {
            require((1 << 10..=1 << 30).contains(&bytes), key, "must be from 1KiB to 1GiB")?;
        }
        require(clients.max_channels > 0, "clients.max_channels", "must be above zero")?;

        for name in self.channels.namespaces.keys() {
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            require(
                !name.is_empty() && name.bytes().all(plain),
                &format!("channels.namespaces.{name}"),
                "a namespace's name is made of ASCII letters, digits, `-`, `_` and `.`",
            )?;
        }
        Ok(())
    }

    /// Settings that are valid, but cannot be what was meant.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let addresses = self.listeners.iter().map(|listener| listener.address);
        for address in addresses.chain([self.api.address]) {
            if self.dev && !address.ip().is_loopback() {
                warnings.push(format!("--dev admits anyone, and {address} is not loopback"));
            }
        }
        let named = self.channels.namespaces.iter();
        let named = named.map(|(name, namespace)| (format!("namespaces.{name}"), namespace));
        for (table, namespace) in named.chain([("default".into(), &self.channels.default)]) {
            warnings.extend(namespace.idle_options().map(|(option, needs)| {
                format!("channels.{table}.{option} has no effect without {needs}")
            }));
        }
        warnings
    }
}

impl Namespace {
    fn idle_options(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let subscribe = self.allow_subscribe_for_anonymous && !self.allow_subscribe_for_client;
        let publish = self.allow_publish_for_anonymous
            && !(self.allow_publish_for_client || self.allow_publish_for_subscriber);
        [
            subscribe.then_some(("allow_subscribe_for_anonymous", "allow_subscribe_for_client")),
            publish.then_some((
                "allow_publish_for_anonymous",
                "allow_publish_for_client or allow_publish_for_subscriber",
            )),
        ]
        .into_iter()
        .flatten()
    }
}

fn require(holds: bool, key: &str, problem: &str) -> Result<(), SettingsError> {
    if holds { Ok(()) } else { Err(SettingsError::new(key, problem)) }
}
