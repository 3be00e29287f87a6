//! The rules that a value's type cannot express.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use http::{HeaderName, HeaderValue};

use neap_engine::MAX_CONNECTION_LIMIT;

use super::values::{HOW_TO_ENCODE, MASK, has_late_at_sign};
use super::{
    Auth, EngineKind, Namespace, PersonalChannel, Secret, Settings, SettingsError, Size, Tls,
};
use crate::model::{Call, MAX_PAGE, signing_key};

const MAX_THREADS: usize = 1024;
const MAX_IN_FLIGHT: usize = 1_000_000;
const MAX_CONCURRENCY: usize = 64;
const MAX_PUBLISH_RATE: u32 = 100_000;
const DEV_SECRET: &str = "neap-dev";

pub(super) type Checked = Result<(), SettingsError>;

impl Settings {
    pub(super) fn validate(&self) -> Checked {
        require(!self.data_dir.as_os_str().is_empty(), "data_dir", "must name a directory")?;
        self.validate_listeners()?;
        self.validate_credentials()?;
        self.validate_limits()?;
        self.validate_channels()?;
        self.validate_engine()?;
        self.validate_backend()
    }

    /// Every address to listen on, with its key.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = (String, SocketAddr)> {
        let listeners = self.listeners.iter().enumerate();
        listeners
            .map(|(index, listener)| (format!("listeners[{index}].address"), listener.address))
            .chain([("api.address".into(), self.api.address)])
    }

    /// The `tls` of each listener and then of the API, with its key and its address.
    pub(crate) fn tls_files(&self) -> impl Iterator<Item = (String, SocketAddr, Option<&Tls>)> {
        let listeners = self.listeners.iter().enumerate();
        listeners
            .map(|(index, it)| (format!("listeners[{index}].tls"), it.address, it.tls.as_ref()))
            .chain([("api.tls".into(), self.api.address, self.api.tls.as_ref())])
    }

    /// Every secret, with its key.
    pub(super) fn secrets(&self) -> impl Iterator<Item = (String, &Secret)> {
        let named = [
            ("api.key", &self.api.key),
            ("auth.hmac_secret", &self.auth.hmac_secret),
            ("auth.hmac_previous_secret", &self.auth.hmac_previous_secret),
            ("backend.secret", &self.backend.secret),
        ];
        let of_subscriptions = self.auth.subscription.iter().flat_map(|auth| {
            [
                ("auth.subscription.hmac_secret", &auth.hmac_secret),
                ("auth.subscription.hmac_previous_secret", &auth.hmac_previous_secret),
            ]
        });
        let headers = self.backend.static_headers.iter();
        let headers =
            headers.map(|(name, value)| (format!("backend.static_headers.{name}"), value));
        named
            .into_iter()
            .chain(of_subscriptions)
            .map(|(key, secret)| (key.to_owned(), secret))
            .chain(headers)
    }

    /// A warning for each URL that is valid as it is, but may hold a password that is not encoded.
    pub(super) fn url_warnings(&self) -> impl Iterator<Item = String> {
        let key_servers = self.auth.tables().filter_map(|(table, auth)| {
            Some((format!("{table}.jwks_url"), auth.jwks_url.as_ref()?))
        });
        let urls = Call::ALL.into_iter().flat_map(|call| self.urls(call)).chain(key_servers);
        urls.filter(|(_, url)| has_late_at_sign(url.expose()))
            .map(|(key, _)| format!("{key} has an `@` after its host; {HOW_TO_ENCODE}"))
    }

    fn validate_listeners(&self) -> Checked {
        require(!self.listeners.is_empty(), "listeners", "needs at least one entry")?;
        let has_transport = !self.clients.transports.is_empty();
        require(has_transport, "clients.transports", "needs at least one entry")?;
        let mut taken = HashSet::new();
        for (key, address) in self.addresses() {
            let is_free = address.port() == 0 || taken.insert(address);
            require(is_free, &key, "is also the address of an earlier listener")?;
        }
        require(
            self.node.len() <= 255 && !self.node.contains(char::is_control),
            "node",
            "must be one line of at most 255 bytes",
        )
    }

    fn validate_credentials(&self) -> Checked {
        let auth = &self.auth;
        let key = self.api.key.expose();
        require(!key.is_empty(), "api.key", "set it (or NEAP_API__KEY), or try --dev")?;
        require(
            key.trim() == key && !key.contains(char::is_control),
            "api.key",
            "cannot travel in a header: it has a control character, or white space at an end",
        )?;
        for (key, secret) in self.secrets().filter(|_| !self.dev) {
            let text = secret.expose();
            require(text.trim() != DEV_SECRET, &key, "set your own: neap-dev is only for --dev")?;
            require(
                text != MASK,
                &key,
                "set the secret itself: this is the mask that `check` prints",
            )?;
        }
        for (table, auth) in auth.tables() {
            for (key, name) in [("audience", &auth.audience), ("issuer", &auth.issuer)] {
                require(
                    name.as_deref() != Some(""),
                    &format!("{table}.{key}"),
                    "is empty; leave it out to accept any",
                )?;
            }
            let has_name = auth.user_id_claim.as_deref() != Some("");
            require(
                has_name,
                &format!("{table}.user_id_claim"),
                "is empty; leave it out for `sub`",
            )?;
        }
        if let Some(own) = &auth.subscription {
            let key = "auth.subscription";
            require(
                own.has_keys(),
                key,
                "needs hmac_secret, public_key or jwks_url, since it inherits nothing",
            )?;
            let has_others = own.allow_anonymous
                || own.disallow_anonymous_connection_tokens
                || own.caps
                || own.subscription.is_some();
            require(!has_others, key, "takes only keys, audience, issuer and user_id_claim")?;
        }
        require(
            auth.has_keys() || auth.allow_anonymous || self.has_call(Call::Connect),
            "auth",
            "no client could log in: set auth.hmac_secret (or NEAP_AUTH__HMAC_SECRET), \
             auth.public_key, auth.jwks_url, backend.connect or auth.allow_anonymous, or try --dev",
        )
    }

    fn validate_limits(&self) -> Checked {
        let Self { clients, drain, backend, .. } = self;
        require(self.threads <= MAX_THREADS, "threads", &format!("must be at most {MAX_THREADS}"))?;
        require(
            clients.ping_interval >= Duration::from_secs(1),
            "clients.ping_interval",
            "must be at least 1s",
        )?;
        require(
            clients.max_age.is_zero() || clients.max_age >= Duration::from_secs(1),
            "clients.max_age",
            "must be at least 1s, or 0s for no limit",
        )?;
        for (key, duration) in [
            ("clients.pong_timeout", clients.pong_timeout),
            ("clients.login_timeout", clients.login_timeout),
            ("status.confirm_within", self.status.confirm_within),
            ("backend.timeout", backend.timeout),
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
        for (key, Size(bytes)) in [
            ("clients.max_total_queue", clients.max_total_queue),
            ("engine.max_history", self.engine.max_history),
        ] {
            require(bytes >= 1 << 10, key, "must be at least 1KiB")?;
        }
        require(
            (1..=MAX_CONCURRENCY).contains(&clients.concurrency),
            "clients.concurrency",
            &format!("must be from 1 to {MAX_CONCURRENCY}"),
        )?;
        require(
            clients.max_connections_per_user <= MAX_CONNECTION_LIMIT,
            "clients.max_connections_per_user",
            &format!("must be at most {MAX_CONNECTION_LIMIT}, or 0 for no limit"),
        )?;
        require(clients.max_channels > 0, "clients.max_channels", "must be above zero")?;
        require(
            (1..=MAX_IN_FLIGHT).contains(&backend.max_in_flight),
            "backend.max_in_flight",
            &format!("must be from 1 to {MAX_IN_FLIGHT}"),
        )
    }

    fn validate_channels(&self) -> Checked {
        for name in self.channels.namespaces.keys() {
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            require(
                !name.is_empty() && name.bytes().all(plain),
                &format!("channels.namespaces.{name}"),
                "a namespace's name is made of ASCII letters, digits, `-`, `_` and `.`",
            )?;
        }
        if let PersonalChannel::Namespace(name) = &self.clients.personal_channel {
            require(
                self.channels.namespaces.contains_key(name),
                "clients.personal_channel",
                &format!("must be true, false or a namespace, and there is none named {name:?}"),
            )?;
        }
        for (table, namespace) in self.channels.tables() {
            require(
                namespace.presence_limit <= MAX_PAGE,
                &format!("{table}.presence_limit"),
                &format!("must be at most {MAX_PAGE}, or 0 for no limit"),
            )?;
            require(
                namespace.publish_rate <= MAX_PUBLISH_RATE,
                &format!("{table}.publish_rate"),
                &format!("must be at most {MAX_PUBLISH_RATE}, or 0 for no limit"),
            )?;
            require(
                namespace.max_publication.is_none_or(|Size(bytes)| bytes > 0),
                &format!("{table}.max_publication"),
                "must be above zero; leave it out for no limit",
            )?;
        }
        // This is an error and no warning, since the operator counts on a check that nothing would
        // make.
        for (table, namespace) in self.channels.tables() {
            for (name, call, is_enabled) in Namespace::PROXIES {
                require(
                    !is_enabled(namespace)
                        || self.embedded.contains(&call)
                        || namespace.url(call).or(self.backend.url(call)).is_some(),
                    &format!("{table}.{name}_proxy_enabled"),
                    &format!("needs backend.{name}"),
                )?;
            }
        }
        Ok(())
    }

    fn validate_engine(&self) -> Checked {
        let Self { engine, backend, .. } = self;
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
        require(
            !engine.prefix.is_empty() && engine.prefix.bytes().all(plain),
            "engine.prefix",
            "is made of ASCII letters, digits, `-`, `_`, `.` and `:`",
        )?;
        if let Some(sentinel) = &engine.sentinel {
            require(!sentinel.master.is_empty(), "engine.sentinel.master", "must not be empty")?;
            let has_any = !sentinel.addresses.is_empty();
            require(has_any, "engine.sentinel.addresses", "needs at least one entry")?;
        }
        let Some(stream) = &backend.events_stream else { return Ok(()) };
        let key = "backend.events_stream";
        require(!stream.is_empty(), key, "must not be empty")?;
        require(engine.kind == EngineKind::Redis, key, "needs engine.kind = \"redis\"")?;
        require(backend.events.is_none(), key, "set either this or backend.events")
    }

    fn validate_backend(&self) -> Checked {
        for (index, rule) in self.backend.on_status.iter().enumerate() {
            rule.problem().map_or(Ok(()), |it| {
                Err(SettingsError::new(format!("backend.on_status[{index}]"), it))
            })?;
        }
        for prefix in self.backend.rpc_prefixes.keys() {
            require(
                !prefix.contains(':'),
                &format!("backend.rpc_prefixes.{prefix}"),
                "write the prefix without its colon",
            )?;
        }
        let mut names = HashSet::new();
        for (name, value) in &self.backend.static_headers {
            let key = format!("backend.static_headers.{name}");
            require(name.parse::<HeaderName>().is_ok(), &key, "is not a header's name")?;
            require(names.insert(name.to_lowercase()), &key, "is also set in another letter case")?;
            require(
                HeaderValue::try_from(value.expose()).is_ok(),
                &key,
                "has a control character",
            )?;
        }
        let key = signing_key(&self.backend.secret.expose());
        key.map(drop).map_err(|problem| SettingsError::new("backend.secret", problem))
    }
}

impl Auth {
    /// This table and the one for subscription tokens, if there is one, each with its name.
    pub(crate) fn tables(&self) -> impl Iterator<Item = (&'static str, &Self)> {
        let own = self.subscription.as_deref().map(|auth| ("auth.subscription", auth));
        [("auth", self)].into_iter().chain(own)
    }

    pub(super) fn has_keys(&self) -> bool {
        !self.hmac_secret.is_empty()
            || !self.hmac_previous_secret.is_empty()
            || self.public_key.is_some()
            || self.jwks_url.is_some()
    }
}

pub(super) fn require(holds: bool, key: &str, problem: &str) -> Checked {
    if holds { Ok(()) } else { Err(SettingsError::new(key, problem)) }
}
