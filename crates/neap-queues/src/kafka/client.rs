//! Makes clients, and finds the causes of their errors.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::config::{ClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;

/// librdkafka repeats a lasting fault every 30 s, so an older one is over.
const FAULT_LIFETIME: Duration = Duration::from_secs(35);

/// What a client has reported through its callbacks.
#[derive(Clone, Default)]
pub(super) struct Events {
    fault: Arc<Mutex<Option<(Instant, String)>>>,
    was_revoked: Arc<AtomicBool>,
}

impl Events {
    pub(super) fn client<T: FromClientConfigAndContext<Self>>(
        &self,
        config: &ClientConfig,
    ) -> Result<T> {
        // This keeps OpenSSL from freeing its state at exit, while a client's threads still run.
        openssl_sys::init();
        config.create_with_context(self.clone()).map_err(|error| match error {
            // Its own text has the value, which may be the password.
            KafkaError::ClientConfig(_, _, name, _) => anyhow!("librdkafka refuses `{name}`"),
            error => error.into(),
        })
    }

    /// A call only says that it timed out. The cause, such as a wrong password, is in an event.
    pub(super) fn explain(&self, error: &KafkaError) -> anyhow::Error {
        let text =
            error.rdkafka_error_code().map_or_else(|| error.to_string(), |it| it.to_string());
        let fault = self.fault.lock().clone().filter(|(time, _)| time.elapsed() < FAULT_LIFETIME);
        match (fault, error.rdkafka_error_code()) {
            (Some((_, cause)), Some(RDKafkaErrorCode::BrokerTransportFailure)) => anyhow!(cause),
            (Some((_, cause)), _) => anyhow!("{text}: {cause}"),
            (None, _) => anyhow!(text),
        }
    }

    pub(super) fn take_revoked(&self) -> bool {
        self.was_revoked.swap(false, Ordering::Relaxed)
    }
}

impl ClientContext for Events {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(facility, text, "librdkafka reports");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // That one follows the error that says why.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            // The times at its end would make each repeat of a fault look like a new one.
            let reason = reason.rsplit_once(" (after ").map_or(reason, |it| it.0);
            *self.fault.lock() = Some((Instant::now(), reason.into()));
        }
    }
}

impl ConsumerContext for Events {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if !matches!(rebalance, Rebalance::Assign(_)) {
            self.was_revoked.store(true, Ordering::Relaxed);
        }
    }
}

/// It asks again if the connection breaks, since another broker may answer.
pub(super) fn fetch_metadata<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    wait: Duration,
) -> KafkaResult<Metadata> {
    let deadline = Instant::now() + wait;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        match client.fetch_metadata(Some(topic), left) {
            Err(KafkaError::MetadataFetch(RDKafkaErrorCode::BrokerTransportFailure))
                if Instant::now() + Duration::from_millis(10) < deadline => {}
            result => return result,
        }
    }
}

/// Why the one topic that `metadata` was asked for cannot be used.
pub(super) fn topic_error(metadata: &Metadata) -> Option<RDKafkaErrorCode> {
    match metadata.topics() {
        [topic] => topic.error().map(Into::into),
        _ => Some(RDKafkaErrorCode::UnknownTopicOrPartition),
    }
}

pub(super) fn count_partitions(metadata: &Metadata, topic: &str) -> Result<i32> {
    match topic_error(metadata) {
        None => Ok(metadata.topics()[0].partitions().len().try_into()?),
        Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
            bail!("the topic `{topic}` does not exist")
        }
        Some(code) => bail!("cannot use the topic `{topic}`: {code}"),
    }
}

/// librdkafka would take a name that begins with `^` for a pattern.
pub(super) fn check_name(topic: &str) -> Result<()> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    if !(1..=249).contains(&topic.len()) || !topic.chars().all(is_allowed) {
        bail!(
            "{topic:?} is no name of a Kafka topic: use up to 249 letters, digits, `.`, `_` and `-`"
        );
    }
    Ok(())
}
