//! Turns the settings into librdkafka's properties.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rdkafka::config::{ClientConfig, RDKafkaLogLevel};

use crate::{MAX_BATCH_TIME, MAX_WAITING_BYTES, Settings, Tls};

/// The longest wait for the server. It is shorter than the timeout, so that the caller gets an
/// error with a cause before it gives up itself.
pub(super) fn longest_wait(settings: &Settings) -> Duration {
    // librdkafka takes 0 to mean no limit, and refuses values above 15 minutes.
    settings.timeout.mul_f64(0.9).clamp(Duration::from_millis(10), Duration::from_secs(900))
}

pub(super) fn producer(settings: &Settings) -> Result<ClientConfig> {
    let wait = longest_wait(settings).as_millis().to_string();
    let mut config = connection(settings)?;
    config
        .set("enable.idempotence", "true")
        .set("acks", "all")
        .set("partitioner", "murmur2_random")
        .set("linger.ms", "0.2")
        .set("message.timeout.ms", &wait)
        .set("request.timeout.ms", &wait)
        // The broker refuses a batch as a whole. A record above this size is sent alone, so one
        // that is too large for the topic harms no other.
        .set("batch.size", (64 << 10).to_string())
        .set("message.max.bytes", (8 << 20).to_string())
        .set("queue.buffering.max.kbytes", (MAX_WAITING_BYTES >> 10).to_string());
    Ok(config)
}

pub(super) fn consumer(settings: &Settings, group: &str) -> Result<ClientConfig> {
    ensure!(!group.is_empty(), "Kafka needs the name of a group");
    let mut config = connection(settings)?;
    config
        .set("group.id", group)
        // A rebalance then revokes every partition, and commits before the member joins again.
        .set("group.protocol", "classic")
        .set("partition.assignment.strategy", "range")
        .set("session.timeout.ms", "10000")
        // A member learns from its next heartbeat that another has left.
        .set("heartbeat.interval.ms", "500")
        .set("max.poll.interval.ms", (4 * MAX_BATCH_TIME).as_millis().to_string())
        .set("isolation.level", "read_committed")
        .set("auto.offset.reset", "earliest")
        // Only stored offsets are committed, and only an acknowledgement stores one.
        .set("enable.auto.offset.store", "false")
        .set("enable.auto.commit", "true")
        .set("auto.commit.interval.ms", "100")
        // One fetch is added to a queue that is nearly full.
        .set("queued.max.messages.kbytes", (12 << 10).to_string())
        .set("queued.min.messages", "30000")
        .set("fetch.max.bytes", (4 << 20).to_string())
        // With the defaults, a small queue runs empty long before the next fetch.
        .set("fetch.queue.backoff.ms", "5")
        .set("fetch.wait.max.ms", "100");
    Ok(config)
}

pub(super) fn connection(settings: &Settings) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    config
        .set_log_level(RDKafkaLogLevel::Warning)
        .set("bootstrap.servers", servers(&settings.url)?)
        .set("client.id", "neap")
        .set("allow.auto.create.topics", "false")
        .set("enable.metrics.push", "false")
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "1000")
        // This is how soon new partitions are used.
        .set("topic.metadata.refresh.interval.ms", "30000");

    let mechanism = sasl_mechanism(settings)?;
    let protocol = match (mechanism, &settings.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    config.set("security.protocol", protocol);
    if let Some(mechanism) = mechanism {
        config
            .set("sasl.mechanism", mechanism)
            .set("sasl.username", &settings.username)
            .set("sasl.password", &settings.password);
    }
    if let Some(Tls { ca, cert, key }) = &settings.tls {
        ensure!(cert.is_some() == key.is_some(), "TLS needs both `cert` and `key`, or neither");
        for (name, path) in [("ca", ca), ("certificate", cert), ("key", key)] {
            if let Some(path) = path {
                // OpenSSL's own error does not name the file.
                path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
                let path = path.to_str().context("the path of a TLS file must be UTF-8")?;
                config.set(format!("ssl.{name}.location"), path);
            }
        }
    }
    Ok(config)
}

/// librdkafka's errors quote addresses, so nothing that could hold a password gets through.
fn servers(url: &str) -> Result<String> {
    let is_address = |server: &&str| {
        let is_of_host = |it: char| it.is_ascii_alphanumeric() || ".-_[:]".contains(it);
        server.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && host.chars().all(is_of_host) && port.parse::<u16>().is_ok()
        })
    };
    let servers = Vec::from_iter(url.split(',').map(str::trim));
    ensure!(
        servers.iter().all(is_address),
        "Kafka's `url` must be host:port, or several with commas"
    );
    Ok(servers.join(","))
}

fn sasl_mechanism(settings: &Settings) -> Result<Option<&'static str>> {
    let Settings { username, password, sasl_mechanism, .. } = settings;
    if username.is_empty() && password.is_empty() && sasl_mechanism.is_empty() {
        return Ok(None);
    }
    ensure!(!username.is_empty() && !password.is_empty(), "SASL needs `username` and `password`");
    Ok(Some(match &*sasl_mechanism.to_ascii_lowercase() {
        "" | "plain" => "PLAIN",
        "scram-sha-256" => "SCRAM-SHA-256",
        "scram-sha-512" => "SCRAM-SHA-512",
        _ => bail!("`sasl_mechanism` must be plain, scram-sha-256 or scram-sha-512"),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    #[test]
    fn a_url_is_a_list_of_addresses_and_an_error_does_not_quote_it() {
        assert_eq!(servers("a.b:1, [::1]:2").unwrap(), "a.b:1,[::1]:2");
        for url in ["", "secret", "a:1,", ":1", "me:secret", "me:secret@a:1", "kafka://secret:1"] {
            assert!(!servers(url).unwrap_err().to_string().contains("secret"), "{url}");
        }
    }

    #[test]
    fn credentials_that_are_incomplete_are_refused() {
        let error = |change: fn(&mut Settings)| {
            let mut settings = Settings::new(Kind::Kafka, "127.0.0.1:1");
            change(&mut settings);
            connection(&settings).unwrap_err().to_string()
        };
        assert!(error(|it| it.password = "a".into()).contains("`username`"));
        assert!(error(|it| it.sasl_mechanism = "plain".into()).contains("`username`"));
        assert!(
            error(|it| it.tls.get_or_insert_default().key = Some("a".into())).contains("`cert`")
        );
        let unknown = |it: &mut Settings| {
            [it.username, it.password, it.sasl_mechanism] = ["a", "b", "gssapi"].map(String::from);
        };
        assert!(error(unknown).contains("scram-sha-256"));
    }
}
