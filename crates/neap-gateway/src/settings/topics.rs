//! The topics that the settings name, and the rules between them and their queues.

use std::collections::BTreeSet;
use std::time::Duration;

use neap_queues::Kind;

use super::Settings;
use super::queues::{Topic, is_word};
use super::validate::{Checked, require};
use super::values::MASK;

impl Settings {
    /// Every topic that is written to, with its key.
    pub(super) fn keys_of_sinks(&self) -> impl Iterator<Item = (String, &Topic)> {
        let events = self.backend.events_queue.iter().map(|it| ("backend.events_queue".into(), it));
        events.chain(self.channels.tables().filter_map(|(table, namespace)| {
            Some((format!("{table}.publish_queue"), namespace.publish_queue.as_ref()?))
        }))
    }

    pub(crate) fn sinks(&self) -> BTreeSet<&Topic> {
        self.keys_of_sinks().map(|(_, topic)| topic).collect()
    }

    /// Validation ensures that each topic of the settings has its queue.
    pub(crate) fn queue_of(&self, topic: &Topic) -> neap_queues::Settings {
        (&self.queues[&topic.queue]).into()
    }

    /// How long one batch of events may take.
    pub(crate) fn events_timeout(&self) -> Duration {
        // The writer's own timeout must come first, or a retry would overtake the write.
        let of_queue = self.backend.events_queue.iter().map(|it| self.queues[&it.queue].timeout);
        self.backend.timeout + of_queue.sum::<Duration>()
    }

    /// The longest that a write to any queue may take.
    pub(crate) fn write_timeout(&self) -> Duration {
        self.sinks().iter().map(|it| self.queues[&it.queue].timeout).max().unwrap_or_default()
    }

    pub(super) fn validate_queues(&self) -> Checked {
        for (name, queue) in &self.queues {
            let (key, kind) = (|key| format!("queues.{name}.{key}"), queue.kind.name());
            let remedy = format!(
                "this build lacks {kind}; build it with `--features {kind}`, or use a release's archive or image"
            );
            require(queue.kind.is_built(), &key("kind"), &remedy)?;
            require(!queue.url.0.trim().is_empty(), &key("url"), "must not be empty")?;
            require(!queue.timeout.is_zero(), &key("timeout"), "must be above zero")?;
            let is_masked = queue.password.expose() == MASK || queue.url.0.contains(MASK);
            require(
                !is_masked,
                &format!("queues.{name}"),
                "set the password itself: this is the mask that `check` prints",
            )?;
            let has_sasl = queue.kind == Kind::Kafka && !queue.username.is_empty();
            require(
                queue.sasl_mechanism.is_none() || has_sasl,
                &key("sasl_mechanism"),
                "is for Kafka with a username",
            )?;
        }
        let sources = self.consumers.iter().enumerate();
        let sources = sources.map(|(index, it)| (format!("consumers[{index}].from"), &it.from));
        for (key, Topic { queue, .. }) in self.keys_of_sinks().chain(sources) {
            require(
                self.queues.contains_key(queue),
                &key,
                &format!("there is no table [queues.{queue}]"),
            )?;
        }
        let (sinks, mut seen) = (self.sinks(), BTreeSet::new());
        for (index, consumer) in self.consumers.iter().enumerate() {
            let key = |key| format!("consumers[{index}].{key}");
            require(is_word(&consumer.group), &key("group"), "must be a name without spaces")?;
            require(
                seen.insert(&consumer.from),
                &key("from"),
                "has an earlier consumer, so each message would run twice",
            )?;
            require(
                !sinks.contains(&consumer.from),
                &key("from"),
                "is also written to, and what the gateway writes is no command",
            )?;
            let is_outbox = self.queues[&consumer.from.queue].kind == Kind::Postgres;
            require(
                consumer.listen.is_none() || is_outbox,
                &key("listen"),
                "is only for PostgreSQL",
            )?;
        }
        let backend = &self.backend;
        require(
            backend.events_queue.is_none()
                || (backend.events.is_none() && backend.events_stream.is_none()),
            "backend.events_queue",
            "set only one of this, backend.events and backend.events_stream",
        )
    }

    pub(super) fn queue_warnings(&self) -> impl Iterator<Item = String> {
        let topics = self.sinks().into_iter().chain(self.consumers.iter().map(|it| &it.from));
        let used = BTreeSet::from_iter(topics.map(|topic| &topic.queue));
        let idle = self.queues.keys().filter(move |name| !used.contains(name));
        idle.map(|name| {
            format!("queues.{name} has no effect without a consumer, events_queue or publish_queue")
        })
    }
}
