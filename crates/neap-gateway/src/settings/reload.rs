//! What fresh settings mean for a node that runs.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};
use neap_engine::Profile;
use serde_json::json;
use toml::Value;

use super::validate::require;
use super::{Settings, SettingsError};
use crate::model::Call;

impl Settings {
    /// Takes over the values of the secrets that both have.
    pub(crate) fn adopt_secrets(&self, fresh: &Self) {
        let fresh: BTreeMap<_, _> = fresh.secrets().collect();
        for (key, secret) in self.secrets() {
            if let Some(newer) = fresh.get(&key) {
                secret.replace(newer.expose());
            }
        }
    }

    /// These settings, with the channels, limits and log level of `fresh`.
    pub(crate) fn reloaded(&self, fresh: &Self) -> Result<Self, SettingsError> {
        const REMEDY: &str = "so it needs a restart or an upgrade";
        let mut merged =
            Self { channels: fresh.channels.clone(), log_level: fresh.log_level, ..self.clone() };
        merged.clients.max_connections_per_user = fresh.clients.max_connections_per_user;
        merged.clients.max_connections_per_ip = fresh.clients.max_connections_per_ip;
        merged.validate()?;
        for (key, topic) in merged.keys_of_sinks() {
            require(
                self.sinks().contains(topic),
                &key,
                &format!("names a topic that the node does not write to yet, {REMEDY}"),
            )?;
        }
        require(
            self.has_https_call() || !merged.has_https_call(),
            "channels",
            &format!("has the node's first https:// URL for a call, {REMEDY}"),
        )?;
        Ok(merged)
    }

    pub(crate) fn has_https_call(&self) -> bool {
        let mut urls = Call::ALL.into_iter().flat_map(|call| self.urls(call));
        urls.any(|(_, url)| url.expose().scheme() != "http")
    }

    /// What the other nodes are told. Its digest covers the settings that all nodes should share.
    pub(crate) fn profile(&self) -> Profile {
        let clients = &self.clients;
        let shared = json!([
            self.channels,
            self.status,
            self.auth.caps,
            self.has_call(Call::Events),
            clients.personal_channel,
            clients.single_connection,
            clients.max_connections_per_user,
        ]);
        let digest = digest(&SHA256, shared.to_string().as_bytes());
        let settings_digest =
            digest.as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        Profile { has_status: self.status.enabled, settings_digest }
    }

    /// The keys that differ in `fresh`, and that a reload does not apply.
    pub(crate) fn needing_restart(&self, fresh: &Self) -> Vec<String> {
        let (old, new) = (self.fixed_values(), fresh.fixed_values());
        let keys = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
        keys.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn fixed_values(&self) -> BTreeMap<String, Value> {
        let mut values = BTreeMap::new();
        flatten("", Value::try_from(self).expect("the settings fit TOML"), &mut values);
        values.retain(|key, _| match key.split_once('.') {
            Some(("auth", key)) => matches!(key, "allow_anonymous" | "caps"),
            Some(("backend", "secret")) => false,
            _ => true,
        });
        // Other files can be loaded, but an address cannot gain or lose TLS, or change `movable`.
        for (tls, _, files) in self.tls_files() {
            values.retain(|key, _| !key.starts_with(&tls));
            values.extend(files.map(|it| (tls, it.movable.into())));
        }
        // The mask would hide a new password.
        let urls: Vec<_> = self.engine.url.0.iter().map(|url| url.expose()).collect();
        values.insert("engine.url".into(), urls.into());
        if let Some(sentinel) = &self.engine.sentinel {
            let urls: Vec<_> = sentinel.addresses.iter().map(|url| url.expose()).collect();
            values.insert("engine.sentinel.addresses".into(), urls.into());
        }
        for (name, queue) in &self.queues {
            values.insert(format!("queues.{name}.url"), queue.url.0.clone().into());
            values.insert(format!("queues.{name}.password"), queue.password.expose().into());
        }
        for call in Call::ALL {
            values.extend(self.urls(call).map(|(key, url)| (key, url.expose().as_str().into())));
        }
        values
    }
}

fn flatten(path: &str, value: Value, leaves: &mut BTreeMap<String, Value>) {
    match value {
        Value::Table(table) => {
            for (key, value) in table {
                flatten(format!("{path}.{key}").trim_start_matches('.'), value, leaves);
            }
        }
        Value::Array(tables) if tables.first().is_some_and(Value::is_table) => {
            for (index, table) in tables.into_iter().enumerate() {
                flatten(&format!("{path}[{index}]"), table, leaves);
            }
        }
        leaf => _ = leaves.insert(path.into(), leaf),
    }
}
