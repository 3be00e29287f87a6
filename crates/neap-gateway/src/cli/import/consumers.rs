//! The consumers, each of which becomes a queue and an entry for each of its topics.

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::config::Config;
use super::engine::take_tls_files;
use super::output::Output;

/// Each type of consumer has a section of its name, also when another type is chosen.
const TYPES: [&str; 7] = [
    "postgresql",
    "kafka",
    "redis_stream",
    "nats_jetstream",
    "google_pub_sub",
    "aws_sqs",
    "azure_service_bus",
];

/// These change only how fast messages are read.
const TUNING: [&str; 15] = [
    "num_partitions",
    "partition_select_limit",
    "partition_poll_interval",
    "use_try_lock",
    "max_poll_records",
    "fetch_max_bytes",
    "fetch_max_wait",
    "partition_queue_max_size",
    "dial_timeout",
    "visibility_timeout",
    "num_workers",
    "connect_timeout",
    "io_timeout",
    "client_name",
    "force_resp2",
];

/// The names that neap has fixed.
const FIXED: [(&str, &str); 3] = [
    ("method_header", "centrifugo-method"),
    ("method_value", "method"),
    ("payload_value", "payload"),
];

pub(super) fn carry(config: &mut Config, output: &mut Output) {
    let mut entries = Vec::new();
    for name in config.names("consumers") {
        let section = format!("consumers.{name}");
        if !config.is_enabled(&section) {
            continue;
        }
        let kind = config.text(&format!("{section}.type")).unwrap_or_default();
        TYPES
            .iter()
            .filter(|&&it| it != kind)
            .for_each(|it| config.skip(&format!("{section}.{it}")));
        let table = format!("[queues.{}]", Value::from(&*name));
        let mut consumer = Consumer { config, output, section: format!("{section}.{kind}"), table };
        let (topics, options) = match &*kind {
            "postgresql" => consumer.carry_postgres(),
            "kafka" => consumer.carry_kafka(),
            "redis_stream" => consumer.carry_redis(),
            _ => {
                config.skip(&section);
                config.refuse(
                    &section,
                    "neap consumes only from PostgreSQL, Kafka, Redis Streams and RocketMQ",
                );
                continue;
            }
        };
        consumer.carry_common();
        entries.extend(topics.iter().map(|topic| {
            let from = ("from".to_owned(), Value::from(format!("{name}:{topic}")));
            Table::from_iter([from].into_iter().chain(options.clone()))
        }));
    }
    output.set_some("", "consumers", Some(entries).filter(|it| !it.is_empty()));
}

struct Consumer<'a> {
    config: &'a mut Config,
    output: &'a mut Output,
    section: String,
    table: String,
}

/// The topics, and what else their entries hold.
type Topics = (Vec<String>, Option<(String, Value)>);

impl Consumer<'_> {
    fn carry_postgres(&mut self) -> Topics {
        self.output.set(&self.table, "kind", "postgres");
        self.copy("dsn", "url");
        let listen = self.take::<String>("partition_notification_channel");
        (
            Vec::from_iter(self.take("outbox_table_name")),
            listen.map(|it| ("listen".into(), it.into())),
        )
    }

    fn carry_kafka(&mut self) -> Topics {
        let brokers: Vec<String> = self.take("brokers").unwrap_or_default();
        self.output.set(&self.table, "kind", "kafka");
        self.output.set(&self.table, "url", brokers.join(","));
        self.copy("sasl_mechanism", "sasl_mechanism");
        self.copy("sasl_user", "username");
        self.copy("sasl_password", "password");
        (self.take("topics").unwrap_or_default(), self.group())
    }

    fn carry_redis(&mut self) -> Topics {
        let addresses: Vec<String> = self.take("address").unwrap_or(vec!["127.0.0.1:6379".into()]);
        let url = match (&addresses[..], self.take::<u32>("db").filter(|&it| it > 0)) {
            ([address], None) => address.clone(),
            ([address], Some(number)) if !address.contains('/') => {
                format!("redis://{address}/{number}")
            }
            _ => {
                self.refuse("address", "must be one HOST:PORT, or one URL without `db` beside it");
                "127.0.0.1:6379".into()
            }
        };
        self.output.set(&self.table, "kind", "redis");
        self.output.set(&self.table, "url", url);
        self.copy("user", "username");
        self.copy("password", "password");
        (self.take("streams").unwrap_or_default(), self.group())
    }

    fn carry_common(&mut self) {
        let (tls, raw) = (self.key("tls"), self.key("publication_data_mode"));
        if self.config.is_enabled(&tls) {
            self.output.set(&self.table, "tls", take_tls_files(self.config, &tls));
        }
        if self.config.is_enabled(&raw) {
            self.config.skip(&raw);
            self.config.refuse(&raw, "neap takes only messages with a method and a payload");
        }
        TUNING.into_iter().for_each(|key| drop(self.take::<serde_json::Value>(key)));
        for (key, fixed) in FIXED {
            if self.take::<String>(key).is_some_and(|given| given != fixed) {
                self.refuse(key, &format!("neap always has {fixed:?}"));
            }
        }
    }

    /// The gateway joins the same group, and so goes on where Centrifugo has stopped.
    fn group(&mut self) -> Option<(String, Value)> {
        self.take::<String>("consumer_group").map(|group| ("group".into(), group.into()))
    }

    fn copy(&mut self, theirs: &str, ours: &str) {
        let text = self.take::<String>(theirs);
        self.output.set_some(&self.table, ours, text);
    }

    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.config.take(&self.key(key))
    }

    fn refuse(&mut self, key: &str, reason: &str) {
        self.config.refuse(&self.key(key), reason);
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.section)
    }
}
