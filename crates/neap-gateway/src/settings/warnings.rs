//! Settings that are valid, but cannot be what was meant.

use http::HeaderName;

use super::{
    Engine, EngineKind, JoinLeaveBy, Namespace, RecoveryMode, Settings, Status, Transport,
};
use crate::model::{Call, is_reserved};

struct Warnings(Vec<String>);

impl Warnings {
    /// Warns of each of a table's keys that is set, if they are all `idle`.
    fn no_effect(&mut self, table: &str, keys: &[(&str, bool)], idle: bool, reason: &str) {
        let set = keys.iter().filter(|(_, is_set)| idle && *is_set);
        self.0.extend(set.map(|(key, _)| format!("{table}.{key} has no effect {reason}")));
    }
}

/// Pairs each of these switches with its name.
macro_rules! switches {
    ($table:expr, $($key:ident),+) => { &[$((stringify!($key), $table.$key)),+] };
}

impl Settings {
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Warnings(self.url_warnings().chain(self.queue_warnings()).collect());
        self.review_listeners(&mut warnings);
        self.review_auth(&mut warnings);
        self.review_engine(&mut warnings);
        self.review_backend(&mut warnings);
        for (table, namespace) in self.channels.tables() {
            namespace.review(&table, &mut warnings);
            self.review_rooms(&table, namespace, &mut warnings);
        }
        warnings.no_effect(
            "status",
            &[("offline_after", self.status.offline_after != Status::default().offline_after)],
            !self.status.enabled,
            "without status.enabled",
        );
        warnings.0
    }

    fn review_rooms(&self, table: &str, options: &Namespace, warnings: &mut Warnings) {
        let has_own_delay = options.vacated_after != Namespace::default().vacated_after;
        let is_above_all =
            options.max_publication.is_some_and(|it| it.0 > self.clients.max_publication());
        for (key, is_set, is_idle, reason) in [
            (
                "events",
                !options.events.is_empty(),
                !self.has_call(Call::Events),
                "without backend.events, events_stream or events_queue",
            ),
            (
                "vacated_after",
                has_own_delay,
                !options.tracks_occupancy(),
                "unless events lists occupied or vacated",
            ),
            (
                "max_publication",
                is_above_all,
                true,
                "while it is above a quarter of clients.max_queue",
            ),
            ("presence_limit", options.presence_limit > 0, !options.presence, "without presence"),
            (
                "join_leave_by",
                options.join_leave_by == JoinLeaveBy::User,
                !options.join_leave,
                "without join_leave",
            ),
        ] {
            warnings.no_effect(table, &[(key, is_set)], is_idle, reason);
        }
    }

    fn review_listeners(&self, warnings: &mut Warnings) {
        let Self { listeners, clients, .. } = self;
        for (_, address) in self.addresses() {
            if self.dev && !address.ip().is_loopback() {
                warnings.0.push(format!("--dev admits anyone, and {address} is not loopback"));
            }
        }
        for (index, listener) in listeners.iter().enumerate() {
            warnings.no_effect(
                &format!("listeners[{index}]"),
                &[("trusted_proxies", !listener.trusted_proxies.is_empty()), ("api", listener.api)],
                listener.transport == Transport::Tcp,
                "on bare TCP, which has no headers",
            );
        }
        warnings.no_effect(
            "clients",
            &[("allowed_origins", !clients.allowed_origins.is_empty())],
            listeners.iter().all(|listener| listener.transport == Transport::Tcp),
            "without a WebSocket listener",
        );
        for pattern in &clients.allowed_origins {
            let can_match = match pattern.split_once("://") {
                Some((_, host)) => !host.contains('/'),
                None => pattern.contains('*') || pattern == "null",
            };
            if !can_match {
                warnings.0.push(format!(
                    "clients.allowed_origins: {pattern:?} has no effect, since an origin has a \
                     scheme and no path, as in \"https://example.com\""
                ));
            }
        }
        warnings.no_effect(
            "clients",
            &[("max_queue", true)],
            clients.max_queue.0 > clients.max_total_queue.0,
            "on queues while it is above clients.max_total_queue",
        );
    }

    fn review_auth(&self, warnings: &mut Warnings) {
        let auth = &self.auth;
        warnings.no_effect(
            "auth",
            &[("audience", auth.audience.is_some()), ("issuer", auth.issuer.is_some())],
            !auth.has_keys(),
            "without auth.hmac_secret, auth.public_key or auth.jwks_url",
        );
        warnings.no_effect(
            "auth",
            &[("hmac_previous_secret", !auth.hmac_previous_secret.is_empty())],
            auth.hmac_previous_secret.expose() == auth.hmac_secret.expose(),
            "while it equals auth.hmac_secret",
        );
        for (key, secret) in self.secrets() {
            let text = secret.expose();
            if text.trim() != text {
                warnings.0.push(format!("{key} has white space at an end, which is part of it"));
            }
        }
    }

    fn review_engine(&self, warnings: &mut Warnings) {
        let (engine, default) = (&self.engine, Engine::default());
        warnings.no_effect(
            "engine",
            &[
                ("url", engine.url != default.url),
                ("prefix", engine.prefix != default.prefix),
                ("sentinel", engine.sentinel.is_some()),
            ],
            engine.kind != EngineKind::Redis,
            "without engine.kind = \"redis\"",
        );
        warnings.no_effect(
            "engine",
            &[("max_history", engine.max_history.0 != default.max_history.0)],
            engine.kind == EngineKind::Redis,
            "with Redis, which has its own `maxmemory`",
        );
        warnings.no_effect(
            "drain",
            &[("cluster_rate", self.drain.cluster_rate > 0)],
            engine.kind != EngineKind::Redis,
            "without engine.kind = \"redis\"",
        );
        let sentinels = engine.sentinel.iter().flat_map(|sentinel| &sentinel.addresses);
        warnings.no_effect(
            "engine",
            &[("tls", !engine.tls.is_empty())],
            !sentinels.chain(&engine.url.0).any(|url| url.is_tls()),
            "without a rediss:// URL",
        );
    }

    fn review_backend(&self, warnings: &mut Warnings) {
        let backend = &self.backend;
        let emulated = backend.emulated_headers.as_ref().map_or(&[][..], |names| &names.0);
        if backend.emulated_headers.is_none() && !backend.forward_headers.is_empty() {
            warnings.0.push(
                "backend.emulated_headers is not set, so a client can forge each of \
                 backend.forward_headers in its connect command; set it to [], or to the headers \
                 that clients may choose"
                    .into(),
            );
        }
        warnings.no_effect(
            "backend",
            &[
                ("secret", !backend.secret.is_empty()),
                ("static_headers", !backend.static_headers.is_empty()),
                (
                    "binary",
                    backend.binary && backend.events_stream.is_none() && self.sinks().is_empty(),
                ),
            ],
            Call::ALL.into_iter().all(|call| self.urls(call).next().is_none()),
            "without a URL in [backend]",
        );
        warnings.no_effect(
            "backend",
            &[
                ("forward_headers", !backend.forward_headers.is_empty()),
                ("emulated_headers", !emulated.is_empty()),
                ("include_meta", backend.include_meta),
            ],
            Call::ALL.into_iter().all(|call| call == Call::Events || !self.has_call(call)),
            "without a call about one client, such as backend.connect",
        );
        for (key, call, is_enabled) in Namespace::PROXIES {
            warnings.no_effect(
                "backend",
                &[(key, backend.url(call).is_some())],
                !self.channels.tables().any(|(_, namespace)| is_enabled(namespace)),
                &format!("without {key}_proxy_enabled in a namespace"),
            );
        }
        let fixed = backend.static_headers.keys().filter_map(|name| name.parse().ok());
        let fixed = fixed.map(|name: HeaderName| ("static_headers", name));
        let forwarded =
            backend.forward_headers.iter().map(|name| ("forward_headers", name.clone()));
        let emulated = emulated.iter().map(|name| ("emulated_headers", name.clone()));
        let all = fixed.chain(forwarded).chain(emulated);
        for (key, name) in all.filter(|(_, name)| is_reserved(name)) {
            warnings
                .0
                .push(format!("backend.{key}: {name} has no effect, since the gateway sets it"));
        }
    }
}

impl Namespace {
    fn review(&self, table: &str, warnings: &mut Warnings) {
        for (name, call, is_enabled) in Self::PROXIES {
            let (key, reason) =
                (format!("{name}_proxy_url"), format!("without {name}_proxy_enabled"));
            warnings.no_effect(
                table,
                &[(&key, self.url(call).is_some())],
                !is_enabled(self),
                &reason,
            );
        }
        let mut rule = |keys: &[_], idle, reason| warnings.no_effect(table, keys, idle, reason);
        rule(
            switches!(self, allow_subscribe_for_anonymous),
            !self.allow_subscribe_for_client,
            "without allow_subscribe_for_client",
        );
        rule(
            switches!(self, allow_publish_for_anonymous),
            !self.allow_publish_for_client && !self.allow_publish_for_subscriber,
            "without allow_publish_for_client or allow_publish_for_subscriber",
        );
        rule(
            switches!(self, allow_presence_for_anonymous),
            !self.allow_presence_for_client && !self.allow_presence_for_subscriber,
            "without allow_presence_for_client or allow_presence_for_subscriber",
        );
        rule(
            switches!(self, allow_history_for_anonymous),
            !self.allow_history_for_client && !self.allow_history_for_subscriber,
            "without allow_history_for_client or allow_history_for_subscriber",
        );
        rule(
            switches!(self, allow_subscribe_for_client),
            self.subscribe_proxy_enabled,
            "with subscribe_proxy_enabled",
        );
        rule(
            switches!(self, allow_publish_for_client, allow_publish_for_subscriber),
            self.publish_proxy_enabled,
            "with publish_proxy_enabled",
        );
        rule(
            switches!(self, allow_presence_for_client, allow_presence_for_subscriber),
            !self.presence && !self.join_leave,
            "without presence or join_leave",
        );
        rule(switches!(self, force_push_join_leave), !self.join_leave, "without join_leave");
        let is_cache = self.force_recovery_mode == RecoveryMode::Cache;
        rule(
            switches!(self, auto_cache_recover),
            !is_cache,
            "without force_recovery_mode = \"cache\"",
        );
        let from_history = [
            ("force_recovery_mode", is_cache),
            ("rewind", self.rewind > 0),
            ("allowed_delta_types", !self.allowed_delta_types.is_empty()),
        ];
        rule(&from_history, !self.has_history(), "without history_size and history_ttl");
        rule(&from_history[1..2], is_cache && self.auto_cache_recover, "with auto_cache_recover");
        // `force_recovery` is on by default, so it is no sign of a mistake.
        rule(
            switches!(
                self,
                allow_history_for_client,
                allow_history_for_subscriber,
                allow_recovery,
                allow_positioning,
                force_positioning
            ),
            !self.has_history(),
            "without history_size and history_ttl",
        );
        rule(
            switches!(self, allow_recovery, allow_positioning),
            self.has_history() && self.force_recovery,
            "with force_recovery, which is on by default",
        );
    }
}
