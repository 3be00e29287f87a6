//! The calls of one member of an orderly consumer group.
//!
//! No queue belongs to a member. A broker hands out the next messages of any queue, and then none
//! of that queue until these are acknowledged or are visible again.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::api::{self, code};
use super::client::{self, Client};
use crate::{Settings, Subscription};

/// How long the messages of a dead member stay hidden. The proxy takes no less by default.
pub(super) const INVISIBLE_TIME: Duration = Duration::from_secs(10);
/// How long a broker waits for messages. The proxy waits no less by default.
const POLL_TIME: Duration = Duration::from_secs(5);
/// The most messages that a broker hands out at once.
const MAX_MESSAGES: i32 = 32;

/// Every delivery counts as an attempt, also one to a member that leaves or dies. After the group's
/// last attempt, the proxy moves the message to the dead letter queue.
const MIN_RETRIES: i32 = 1_000_000;
const ADVISED_RETRIES: i32 = 1_000_000_000;

#[derive(Debug)]
pub(super) struct Member {
    client: Client,
    topic: api::Resource,
    group: api::Resource,
}

impl Member {
    /// Also returns the names of the topic's brokers.
    pub(super) async fn join(
        settings: &Settings,
        what: &Subscription,
    ) -> Result<(Self, BTreeSet<String>)> {
        let client = Client::connect(settings).await?;
        let member =
            Self { client, topic: what.topic.as_str().into(), group: what.group.as_str().into() };
        let brokers = member.brokers().await?;
        member.announce().await?;
        Ok((member, brokers))
    }

    /// The proxy forgets a member that has not done this for two minutes. It fails if the group's
    /// retry limit is too low.
    pub(super) async fn announce(&self) -> Result<()> {
        let entry = api::SubscriptionEntry { topic: self.topic.clone(), expression: every_tag() };
        // The proxy uses these values only while it cannot read those of the group.
        let backoff_policy = api::RetryPolicy { max_attempts: ADVISED_RETRIES };
        let subscription =
            api::Subscription { group: self.group.clone(), subscriptions: vec![entry], fifo: true };
        let announced = self.client.announce(api::Settings {
            client_type: api::CLIENT_SIMPLE_CONSUMER,
            backoff_policy,
            publishing: None,
            subscription: Some(subscription),
        });
        // The proxy adds one to the limit, and the sum is negative for the largest limit.
        ensure!(
            announced.await?.backoff_policy.max_attempts > MIN_RETRIES,
            "the retry limit of the group `{}` must be from {MIN_RETRIES} to {}, or else RocketMQ \
             gives up on commands during an outage; set it with {}",
            self.group.name,
            i32::MAX - 1,
            self.command_to_create()
        );
        Ok(())
    }

    /// It fails if the group is not orderly.
    pub(super) async fn brokers(&self) -> Result<BTreeSet<String>> {
        let (topic, group, endpoints) =
            (self.topic.clone(), self.group.clone(), self.client.endpoints.clone());
        let request = api::QueryAssignmentRequest { topic, group, endpoints };
        let api::QueryAssignmentResponse { status, assignments } =
            self.client.call("QueryAssignment", request).await?;
        let queues = assignments.iter().map(|it| &it.message_queue);
        client::check_route(&self.topic, &status, queues.clone())?;
        // Any other group is given the queue -1, which stands for a whole broker.
        ensure!(
            queues.clone().all(|queue| queue.id >= 0),
            "the group `{}` does not exist or is not orderly; create it with {}",
            self.group.name,
            self.command_to_create()
        );
        Ok(queues.map(|queue| queue.broker.name.clone()).collect())
    }

    fn command_to_create(&self) -> String {
        let group = &self.group.name;
        format!("`mqadmin updateSubGroup -c CLUSTER -g {group} -o true -r {ADVISED_RETRIES}`")
    }

    /// Waits for messages from any queue of the broker. The proxy ignores the number of a queue.
    pub(super) async fn receive(&self, broker: &str) -> Result<Vec<api::Message>> {
        let broker = api::Broker { name: broker.into(), endpoints: None };
        let request = api::ReceiveMessageRequest {
            group: self.group.clone(),
            message_queue: api::MessageQueue {
                topic: self.topic.clone(),
                broker,
                ..Default::default()
            },
            filter_expression: every_tag(),
            batch_size: MAX_MESSAGES,
            invisible_duration: INVISIBLE_TIME.into(),
            long_polling_timeout: POLL_TIME.into(),
        };
        let timeout = 2 * POLL_TIME + self.client.timeout;
        let items: Vec<api::ReceiveMessageResponse> =
            self.client.collect("ReceiveMessage", request, timeout).await?;
        let status = items.iter().find_map(|it| it.status.as_ref());
        let status = status.context("RocketMQ's proxy sent no status")?;
        if status.code != code::MESSAGE_NOT_FOUND {
            status.check()?;
        }
        Ok(items.into_iter().filter_map(|it| it.message).collect())
    }

    pub(super) async fn acknowledge(&self, entries: Vec<api::AckMessageEntry>) -> Result<()> {
        let request = api::AckMessageRequest {
            group: self.group.clone(),
            topic: self.topic.clone(),
            entries,
        };
        let response: api::AckMessageResponse = self.client.call("AckMessage", request).await?;
        // Only the entries tell the cause.
        response.entries.iter().try_for_each(|entry| entry.status.check())?;
        response.status.check()
    }

    /// Makes the message visible `time` from now, and returns its new receipt handle.
    pub(super) async fn hide(
        &self,
        entry: &api::AckMessageEntry,
        time: Duration,
    ) -> Result<String> {
        let request = api::ChangeInvisibleDurationRequest {
            group: self.group.clone(),
            topic: self.topic.clone(),
            receipt_handle: entry.receipt_handle.clone(),
            invisible_duration: time.into(),
            message_id: entry.message_id.clone(),
        };
        let api::ChangeInvisibleDurationResponse { status, receipt_handle } =
            self.client.call("ChangeInvisibleDuration", request).await?;
        status.check().map(|()| receipt_handle)
    }

    /// Copies the message to the group's dead letter queue.
    pub(super) async fn set_aside(&self, entry: &api::AckMessageEntry) -> Result<()> {
        let request = api::ForwardMessageToDeadLetterQueueRequest {
            group: self.group.clone(),
            topic: self.topic.clone(),
            receipt_handle: entry.receipt_handle.clone(),
            message_id: entry.message_id.clone(),
        };
        let response: api::Response =
            self.client.call("ForwardMessageToDeadLetterQueue", request).await?;
        response.status.check()
    }

    pub(super) async fn leave(&self) -> Result<()> {
        let request = api::NotifyClientTerminationRequest { group: self.group.clone() };
        let response: api::Response = self.client.call("NotifyClientTermination", request).await?;
        response.status.check()
    }
}

fn every_tag() -> api::FilterExpression {
    api::FilterExpression { kind: api::FILTER_TAG, expression: "*".into() }
}
