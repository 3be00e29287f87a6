//! The proxies, which in neap share their options.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use toml::{Table, Value};

use super::config::Config;
use super::output::Output;

const BACKEND: &str = "[backend]";

/// The proxies that are in use, by their sections, and the kinds of call that each takes.
#[derive(Default)]
pub(super) struct Proxies(BTreeMap<String, (Proxy, Vec<&'static str>)>);

struct Proxy {
    endpoint: Option<String>,
    timeout: Duration,
    /// Each of [`SHARED`], in that order.
    shared: Vec<Value>,
    on_status: Vec<Transform>,
}

/// Centrifugo's name for each option that all proxies must agree on, and neap's.
const SHARED: [(&str, &str); 5] = [
    ("http_headers", "forward_headers"),
    ("emulated_headers", "emulated_headers"),
    ("binary_encoding", "binary"),
    ("include_connection_meta", "include_meta"),
    ("http.static_headers", "static_headers"),
];

#[derive(Clone, PartialEq, Deserialize)]
struct Transform {
    status_code: u16,
    #[serde(default)]
    to_error: Table,
    #[serde(default)]
    to_disconnect: Table,
}

impl Proxies {
    /// The URL of the proxy called `name`, or else of the one in `default_section`.
    pub(super) fn endpoint(
        &mut self,
        config: &mut Config,
        call: &'static str,
        default_section: &str,
        name: Option<String>,
    ) -> Option<String> {
        let section = name
            .filter(|name| name != "default")
            .map_or(default_section.into(), |name| format!("proxies.{name}"));
        let (proxy, calls) = self
            .0
            .entry(section.clone())
            .or_insert_with(|| (Proxy::take(config, &section), Vec::new()));
        calls.push(call);
        proxy.endpoint.clone()
    }

    pub(super) fn carry(mut self, config: &mut Config, output: &mut Output) {
        for call in ["connect", "refresh"] {
            let section = format!("client.proxy.{call}");
            if config.is_enabled(&section) {
                output.set_some(BACKEND, call, self.endpoint(config, call, &section, None));
            }
        }
        let named = config
            .names("rpc.namespaces")
            .into_iter()
            .map(|name| (format!("rpc.namespaces.{name}"), name));
        let mut prefixes = Table::new();
        for (section, prefix) in
            [("rpc.without_namespace".into(), String::new())].into_iter().chain(named)
        {
            let name = config.text(&format!("{section}.proxy_name"));
            if config.is_on(&format!("{section}.proxy_enabled")) {
                prefixes.extend(
                    self.endpoint(config, "rpc", "rpc.proxy", name).map(|url| (prefix, url.into())),
                );
            }
        }
        output.set_some(BACKEND, "rpc_prefixes", Some(prefixes).filter(|it| !it.is_empty()));
        // Whatever is left of the proxies is not in use.
        ["channel.proxy", "rpc.proxy", "proxies"]
            .into_iter()
            .for_each(|section| config.skip(section));
        self.carry_options(config, output);
        self.carry_statuses(config, output);
    }

    fn carry_options(&self, config: &mut Config, output: &mut Output) {
        let Some((first_section, (first, _))) = self.0.first_key_value() else { return };
        for (index, (source, key)) in SHARED.into_iter().enumerate() {
            output.set(BACKEND, key, first.shared[index].clone());
            for (section, _) in
                self.0.iter().filter(|(_, (it, _))| it.shared[index] != first.shared[index])
            {
                config.refuse(
                    &format!("{section}.{source}"),
                    &format!("differs from that of {first_section}; all proxies share one value, so give both what either needs"),
                );
            }
        }
        let longest = self.0.values().map(|(proxy, _)| proxy.timeout).max().unwrap_or_default();
        output.comment(
            BACKEND,
            "All calls share one timeout, which is the longest that any proxy had.",
        );
        output.set(BACKEND, "timeout", humantime::format_duration(longest).to_string());
    }

    fn carry_statuses(&self, config: &mut Config, output: &mut Output) {
        let mut by_call = BTreeMap::new();
        for (section, (proxy, calls)) in &self.0 {
            if calls
                .iter()
                .any(|call| *by_call.entry(*call).or_insert(&proxy.on_status) != &proxy.on_status)
            {
                let key = format!("{section}.http.status_to_code_transforms");
                config.refuse(&key, "must be the same in all proxies for one kind of call");
            }
        }
        let rules =
            by_call.into_iter().flat_map(|(call, list)| list.iter().map(move |it| it.rule(call)));
        output.set_some(
            BACKEND,
            "on_status",
            Some(Vec::from_iter(rules)).filter(|it| !it.is_empty()),
        );
    }
}

impl Proxy {
    fn take(config: &mut Config, section: &str) -> Self {
        let key = |name| format!("{section}.{name}");
        let endpoint = config.text(&key("endpoint")).filter(|url| url.starts_with("http"));
        if endpoint.is_none() {
            config.refuse(&key("endpoint"), "must be an http:// or https:// URL; neap has no gRPC");
        }
        let timeout =
            humantime::parse_duration(&config.text(&key("timeout")).unwrap_or("1s".into()));
        let timeout = timeout
            .inspect_err(|_| config.refuse(&key("timeout"), "is not a duration"))
            .unwrap_or_default();
        if config.is_enabled(&key("http.tls")) {
            config.refuse(
                &key("http.tls"),
                "neap uses the system's roots, and no client certificate",
            );
        }
        let [real, emulated] = [SHARED[0], SHARED[1]].map(|(name, _)| {
            let mut names =
                Vec::from_iter(config.words(&key(name)).iter().map(|it| it.to_lowercase()));
            names.sort();
            Value::from(names)
        });
        let [binary, meta] =
            [SHARED[2], SHARED[3]].map(|(name, _)| Value::from(config.is_on(&key(name))));
        let fixed: BTreeMap<String, String> = config.take(&key(SHARED[4].0)).unwrap_or_default();
        if fixed.values().any(|value| value.contains("${")) {
            config.refuse(&key(SHARED[4].0), "write the value itself in place of ${...}");
        }
        let on_status = config.take(&key("http.status_to_code_transforms")).unwrap_or_default();
        Self {
            endpoint,
            timeout,
            shared: vec![real, emulated, binary, meta, fixed.into()],
            on_status,
        }
    }
}

impl Transform {
    fn rule(&self, call: &str) -> Table {
        let has_error = self.to_error.get("code").is_some_and(|code| code.as_integer() != Some(0));
        let (key, outcome) =
            if has_error { ("error", &self.to_error) } else { ("disconnect", &self.to_disconnect) };
        let fields = [
            ("status", u32::from(self.status_code).into()),
            ("calls", vec![call].into()),
            (key, Value::from(outcome.clone())),
        ];
        fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}
