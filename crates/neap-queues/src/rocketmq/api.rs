//! The messages of `apache.rocketmq.v2.MessagingService`, with the fields that are used here.
//!
//! The Apache RocketMQ project defines this API, in its repository `rocketmq-apis`. A member of a
//! `oneof` is an optional field here and an enum is its number, which are the same on the wire.

use std::collections::HashMap;

use bytes::Bytes;

pub(super) mod code {
    pub(in super::super) const OK: i32 = 20000;
    pub(in super::super) const ILLEGAL_MESSAGE_GROUP: i32 = 40006;
    pub(in super::super) const MESSAGE_NOT_FOUND: i32 = 40401;
    pub(in super::super) const TOPIC_NOT_FOUND: i32 = 40402;
    pub(in super::super) const MESSAGE_BODY_TOO_LARGE: i32 = 41301;
    pub(in super::super) const MESSAGE_BODY_EMPTY: i32 = 41302;
    pub(in super::super) const MESSAGE_PROPERTIES_TOO_LARGE: i32 = 43101;
}

pub(super) const CLIENT_PRODUCER: i32 = 1;
pub(super) const CLIENT_SIMPLE_CONSUMER: i32 = 3;
pub(super) const ENCODING_IDENTITY: i32 = 1;
pub(super) const ENCODING_GZIP: i32 = 2;
pub(super) const FILTER_TAG: i32 = 1;
pub(super) const MESSAGE_FIFO: i32 = 2;
pub(super) const PERMISSION_WRITE: i32 = 3;
pub(super) const PERMISSION_READ_WRITE: i32 = 4;
pub(super) const SCHEME_IPV4: i32 = 1;
pub(super) const SCHEME_IPV6: i32 = 2;
pub(super) const SCHEME_DOMAIN_NAME: i32 = 3;

/// Declares each message, with its fields as `name: type = (what prost needs to know)`.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = $wire:tt,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub(super) struct $name {
            $(#[prost $wire] pub(super) $field: $type,)*
        }
    )*};
}

messages! {
    /// Both `google.protobuf.Duration` and `google.protobuf.Timestamp`.
    Time {
        seconds: i64 = (int64, tag = "1"),
        nanos: i32 = (int32, tag = "2"),
    }
    Status {
        code: i32 = (int32, tag = "1"),
        message: String = (string, tag = "2"),
    }
    /// Any response of which only the status matters.
    Response {
        status: Status = (message, required, tag = "1"),
    }
    Resource {
        name: String = (string, tag = "2"),
    }

    Address {
        host: String = (string, tag = "1"),
        port: i32 = (int32, tag = "2"),
    }
    Endpoints {
        scheme: i32 = (int32, tag = "1"),
        addresses: Vec<Address> = (message, repeated, tag = "2"),
    }
    Broker {
        name: String = (string, tag = "1"),
        endpoints: Option<Endpoints> = (message, optional, tag = "3"),
    }
    MessageQueue {
        topic: Resource = (message, required, tag = "1"),
        id: i32 = (int32, tag = "2"),
        permission: i32 = (int32, tag = "3"),
        broker: Broker = (message, required, tag = "4"),
        accept_message_types: Vec<i32> = (int32, repeated, tag = "5"),
    }
    QueryRouteRequest {
        topic: Resource = (message, required, tag = "1"),
        endpoints: Endpoints = (message, required, tag = "2"),
    }
    QueryRouteResponse {
        status: Status = (message, required, tag = "1"),
        message_queues: Vec<MessageQueue> = (message, repeated, tag = "2"),
    }
    QueryAssignmentRequest {
        topic: Resource = (message, required, tag = "1"),
        group: Resource = (message, required, tag = "2"),
        endpoints: Endpoints = (message, required, tag = "3"),
    }
    Assignment {
        message_queue: MessageQueue = (message, required, tag = "1"),
    }
    QueryAssignmentResponse {
        status: Status = (message, required, tag = "1"),
        assignments: Vec<Assignment> = (message, repeated, tag = "2"),
    }

    TelemetryCommand {
        status: Option<Status> = (message, optional, tag = "1"),
        settings: Option<Settings> = (message, optional, tag = "2"),
    }
    Settings {
        client_type: i32 = (int32, tag = "1"),
        backoff_policy: RetryPolicy = (message, required, tag = "3"),
        publishing: Option<Publishing> = (message, optional, tag = "5"),
        subscription: Option<Subscription> = (message, optional, tag = "6"),
    }
    RetryPolicy {
        max_attempts: i32 = (int32, tag = "1"),
    }
    Publishing {
        topics: Vec<Resource> = (message, repeated, tag = "1"),
        max_body_size: i32 = (int32, tag = "2"),
        validate_message_type: bool = (bool, tag = "3"),
    }
    Subscription {
        group: Resource = (message, required, tag = "1"),
        subscriptions: Vec<SubscriptionEntry> = (message, repeated, tag = "2"),
        fifo: bool = (bool, tag = "3"),
    }
    SubscriptionEntry {
        topic: Resource = (message, required, tag = "1"),
        expression: FilterExpression = (message, required, tag = "2"),
    }
    FilterExpression {
        kind: i32 = (int32, tag = "1"),
        expression: String = (string, tag = "2"),
    }
    NotifyClientTerminationRequest {
        group: Resource = (message, required, tag = "1"),
    }

    Message {
        topic: Resource = (message, required, tag = "1"),
        user_properties: HashMap<String, String> = (map = "string, string", tag = "2"),
        system_properties: SystemProperties = (message, required, tag = "3"),
        body: Bytes = (bytes = "bytes", tag = "4"),
    }
    SystemProperties {
        message_id: String = (string, tag = "3"),
        body_encoding: i32 = (int32, tag = "5"),
        message_type: i32 = (int32, tag = "6"),
        born_timestamp: Time = (message, required, tag = "7"),
        store_timestamp: Option<Time> = (message, optional, tag = "9"),
        receipt_handle: String = (string, tag = "12"),
        queue_id: i32 = (int32, tag = "13"),
        queue_offset: Option<i64> = (int64, optional, tag = "14"),
        message_group: String = (string, tag = "17"),
    }
    SendMessageRequest {
        messages: Vec<Message> = (message, repeated, tag = "1"),
    }
    ReceiveMessageRequest {
        group: Resource = (message, required, tag = "1"),
        message_queue: MessageQueue = (message, required, tag = "2"),
        filter_expression: FilterExpression = (message, required, tag = "3"),
        batch_size: i32 = (int32, tag = "4"),
        invisible_duration: Time = (message, required, tag = "5"),
        long_polling_timeout: Time = (message, required, tag = "7"),
    }
    ReceiveMessageResponse {
        status: Option<Status> = (message, optional, tag = "1"),
        message: Option<Message> = (message, optional, tag = "2"),
    }

    AckMessageEntry {
        message_id: String = (string, tag = "1"),
        receipt_handle: String = (string, tag = "2"),
    }
    AckMessageRequest {
        group: Resource = (message, required, tag = "1"),
        topic: Resource = (message, required, tag = "2"),
        entries: Vec<AckMessageEntry> = (message, repeated, tag = "3"),
    }
    AckMessageResultEntry {
        status: Status = (message, required, tag = "3"),
    }
    AckMessageResponse {
        status: Status = (message, required, tag = "1"),
        entries: Vec<AckMessageResultEntry> = (message, repeated, tag = "2"),
    }
    ChangeInvisibleDurationRequest {
        group: Resource = (message, required, tag = "1"),
        topic: Resource = (message, required, tag = "2"),
        receipt_handle: String = (string, tag = "3"),
        invisible_duration: Time = (message, required, tag = "4"),
        message_id: String = (string, tag = "5"),
    }
    ChangeInvisibleDurationResponse {
        status: Status = (message, required, tag = "1"),
        receipt_handle: String = (string, tag = "2"),
    }
    ForwardMessageToDeadLetterQueueRequest {
        group: Resource = (message, required, tag = "1"),
        topic: Resource = (message, required, tag = "2"),
        receipt_handle: String = (string, tag = "3"),
        message_id: String = (string, tag = "4"),
    }
}

impl Status {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let Self { code, message } = self;
        // The proxy may add a line with a link to its documentation.
        let cause = message.lines().next().unwrap_or_default();
        anyhow::ensure!(*code == code::OK, "RocketMQ answered with code {code}: {cause}");
        Ok(())
    }
}

impl From<&str> for Resource {
    fn from(name: &str) -> Self {
        Self { name: name.into() }
    }
}

impl From<std::time::Duration> for Time {
    fn from(time: std::time::Duration) -> Self {
        Self { seconds: time.as_secs() as i64, nanos: time.subsec_nanos() as i32 }
    }
}

impl Time {
    pub(super) fn as_millis(&self) -> u64 {
        let millis =
            self.seconds.saturating_mul(1000).saturating_add((self.nanos / 1_000_000).into());
        millis.try_into().unwrap_or(0)
    }
}
