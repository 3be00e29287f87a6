//! Where Redis is.

use toml::{Table, Value};
use url::Url;

use super::config::Config;
use super::output::Output;
use super::server::take_pem_path;

const ENGINE: &str = "[engine]";

pub(super) fn carry(config: &mut Config, output: &mut Output) {
    let kind = config.text("engine.type").unwrap_or("memory".into());
    output.set(ENGINE, "kind", &*kind);
    if kind != "redis" {
        return config.skip("engine.redis");
    }
    output.comment(ENGINE, "neap has its own keys in Redis, so history and presence start empty.");
    output.set_some(ENGINE, "prefix", config.text("engine.redis.prefix"));
    for key in [
        "connect_timeout",
        "io_timeout",
        "client_name",
        "force_resp2",
        "presence_ttl",
        "history_use_lists",
    ] {
        config.take::<serde_json::Value>(&format!("engine.redis.{key}"));
    }

    let has_tls = config.is_enabled("engine.redis.tls");
    output.set_some(
        ENGINE,
        "tls",
        Some(take_tls_files(config, "engine.redis.tls")).filter(|it| !it.is_empty()),
    );

    let [single, cluster, sentinels] = ["address", "cluster_address", "sentinel_address"]
        .map(|key| config.words(&format!("engine.redis.{key}")));
    if single.len().max(cluster.len()).max(sentinels.len()) > 1 {
        config.refuse(
            "engine.redis",
            "neap does not shard over several Redis servers; use one, or a Redis Cluster",
        );
    }
    let login = Login::take(config, "", has_tls);
    let hosts = cluster.first().or(single.first()).map_or("127.0.0.1:6379", String::as_str);
    output.set(
        ENGINE,
        "url",
        login.urls(config, if sentinels.is_empty() { hosts } else { "127.0.0.1:6379" }),
    );
    let has_tls = config.is_enabled("engine.redis.sentinel_tls");
    let (login, master) = (
        Login::take(config, "sentinel_", has_tls),
        config.text("engine.redis.sentinel_master_name"),
    );
    if let Some(hosts) = sentinels.first() {
        output.set("[engine.sentinel]", "master", master.unwrap_or_default());
        output.set("[engine.sentinel]", "addresses", login.urls(config, hosts));
    }
}

/// The files with which the gateway connects to another server.
pub(super) fn take_tls_files(config: &mut Config, section: &str) -> Table {
    let keys = [("ca", "server_ca_pem"), ("cert", "cert_pem"), ("key", "key_pem")];
    let file = |(name, key): (&str, _)| {
        Some((name.to_owned(), Value::from(take_pem_path(config, &format!("{section}.{key}"))?)))
    };
    keys.into_iter().filter_map(file).collect()
}

/// What Centrifugo has in keys of their own, and neap in the URL.
struct Login {
    user: Option<String>,
    password: Option<String>,
    database: Option<u32>,
    has_tls: bool,
}

impl Login {
    fn take(config: &mut Config, prefix: &str, has_tls: bool) -> Self {
        let [user, password] =
            ["user", "password"].map(|key| config.text(&format!("engine.redis.{prefix}{key}")));
        let database =
            config.take(&format!("engine.redis.{prefix}db")).filter(|&number| number > 0);
        Self { user, password, database, has_tls }
    }

    /// `hosts` has commas between its addresses or URLs.
    fn urls(&self, config: &mut Config, hosts: &str) -> Vec<String> {
        let urls: Option<Vec<_>> = hosts.split(',').map(|host| self.url(host)).collect();
        urls.unwrap_or_else(|| {
            config.refuse(
                "engine.redis",
                "an address must be HOST:PORT, or a redis:// or rediss:// URL without a query",
            );
            vec!["redis://127.0.0.1".into()]
        })
    }

    fn url(&self, host: &str) -> Option<String> {
        let (scheme, rest) = host.split_once("://").unwrap_or(("redis", host));
        let scheme = match scheme {
            "redis" | "tcp" if !self.has_tls => "redis",
            "redis" | "tcp" | "rediss" => "rediss",
            _ => return None,
        };
        let mut url =
            Url::parse(&format!("{scheme}://{rest}")).ok().filter(|url| url.query().is_none())?;
        // The setters take a percent sign for the start of an escape.
        let escaped = |text: &Option<String>| text.as_ref().map(|text| text.replace('%', "%25"));
        if let Some(user) = escaped(&self.user).filter(|_| url.username().is_empty()) {
            url.set_username(&user).ok()?;
        }
        if url.password().is_none() {
            url.set_password(escaped(&self.password).as_deref()).ok()?;
        }
        if let Some(number) = self.database.filter(|_| url.path().len() <= 1) {
            url.set_path(&format!("/{number}"));
        }
        Some(url.into())
    }
}
