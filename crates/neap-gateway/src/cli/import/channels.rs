//! The options of each namespace.

use super::backend::Proxies;
use super::config::Config;
use super::output::Output;

/// The switches that have the same name and default in both.
const SWITCHES: [&str; 10] = [
    "presence",
    "join_leave",
    "force_push_join_leave",
    "force_positioning",
    "allow_positioning",
    "allow_recovery",
    "auto_cache_recover",
    "allow_tags_filter",
    "allow_channel_compaction",
    "allow_user_limited_channels",
];

const PERMISSIONS: [&str; 4] = ["subscribe", "publish", "presence", "history"];

pub(super) fn carry(config: &mut Config, output: &mut Output, proxies: &mut Proxies) {
    let format = config.text("channel.publication_data_format");
    let named = config.names("channel.namespaces").into_iter().map(|name| {
        let table = format!("[channels.namespaces.{}]", toml::Value::from(&*name));
        (format!("channel.namespaces.{name}"), table)
    });
    for (section, table) in
        [("channel.without_namespace".into(), "[channels.default]".into())].into_iter().chain(named)
    {
        let mut namespace = Namespace { config, output, section, table };
        namespace.carry_options(format.as_deref());
        namespace.carry_permissions(proxies);
    }
}

struct Namespace<'a> {
    config: &'a mut Config,
    output: &'a mut Output,
    section: String,
    table: String,
}

impl Namespace<'_> {
    fn take<T: serde::de::DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.config.take(&format!("{}.{key}", self.section))
    }

    fn set(&mut self, key: &str, value: Option<impl Into<toml::Value>>) {
        self.output.set_some(&self.table, key, value);
    }

    /// Returns whether it is on.
    fn carry_switch(&mut self, key: &str, is_forced: bool) -> bool {
        let is_on = self.take(key).unwrap_or(false) || is_forced;
        self.set(key, is_on.then_some(true));
        is_on
    }

    fn carry_options(&mut self, general_format: Option<&str>) {
        // neap's defaults for these three are not Centrifugo's.
        let (size, ttl, recovers) = (
            self.take::<u32>("history_size"),
            self.take::<String>("history_ttl"),
            self.take("force_recovery"),
        );
        self.set("history_size", size.or(Some(0)));
        self.set("history_ttl", ttl.or(Some("0s".into())));
        self.set("force_recovery", recovers.or(Some(false)));
        SWITCHES.into_iter().for_each(|key| _ = self.carry_switch(key, false));

        let mode = self.take::<String>("force_recovery_mode");
        self.set("force_recovery_mode", mode);
        let deltas = self.take::<Vec<String>>("allowed_delta_types");
        self.set("allowed_delta_types", deltas.filter(|types| !types.is_empty()));
        self.take::<bool>("delta_publish");
        let pattern = self.take::<String>("channel_regex");
        self.set("channel_regex", pattern.as_deref().map(with_ascii_classes));
        let format =
            self.take::<String>("publication_data_format").or(general_format.map(String::from));
        self.set("publication_data_format", format.filter(|format| format != "binary"));
    }

    fn carry_permissions(&mut self, proxies: &mut Proxies) {
        for action in PERMISSIONS {
            for group in ["client", "subscriber", "anonymous"] {
                if (action, group) != ("subscribe", "subscriber") {
                    let is_forced = self.config.is_insecure && group != "subscriber";
                    self.carry_switch(&format!("allow_{action}_for_{group}"), is_forced);
                }
            }
        }
        for call in ["subscribe", "publish", "sub_refresh"] {
            let name = self.take::<String>(&format!("{call}_proxy_name"));
            if self.carry_switch(&format!("{call}_proxy_enabled"), false) {
                let url =
                    proxies.endpoint(self.config, call, &format!("channel.proxy.{call}"), name);
                self.set(&format!("{call}_proxy_url"), url);
            }
        }
        // These have defaults, and matter only with switches that are refused.
        for key in
            ["subscribe_stream_proxy_name", "map.publish_proxy_name", "map.remove_proxy_name"]
        {
            self.take::<String>(key);
        }
    }
}

/// In Go these classes hold only ASCII. Here they would let in all of Unicode.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut result, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match escaped {
            Some('w') => result.push_str("[[:word:]]"),
            Some('W') => result.push_str("[[:^word:]]"),
            Some('d') => result.push_str("[0-9]"),
            Some('D') => result.push_str("[^0-9]"),
            Some('s') => result.push_str(r"[\t\n\f\r ]"),
            Some('S') => result.push_str(r"[^\t\n\f\r ]"),
            Some(boundary @ ('b' | 'B')) => result.push_str(&format!(r"(?-u:\{boundary})")),
            other => result.extend([character].into_iter().chain(other)),
        }
    }
    result
}
