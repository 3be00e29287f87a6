//! What fresh settings mean for a node that runs.

use std::collections::{BTreeMap, BTreeSet};

use toml::Value;

use super::Settings;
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
            Some(("auth", key)) => key == "allow_anonymous",
            Some(("backend", "secret")) => false,
            _ => true,
        });
        // Other files can be loaded, but an address cannot gain or lose TLS.
        for (tls, _, files) in self.tls_files() {
            values.retain(|key, _| !key.starts_with(&tls));
            values.extend(files.map(|_| (tls, true.into())));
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
