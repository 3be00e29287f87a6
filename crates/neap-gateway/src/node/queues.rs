//! The state of a node's writers and consumers.

use crate::api::QueueStatus;
use crate::backend::Writers;
use crate::consumers::{Consumer, ConsumerStats};

pub(super) fn status(writers: &Writers, consumers: &[Consumer]) -> Vec<QueueStatus> {
    let writers = writers.iter().map(|(topic, writer)| QueueStatus {
        topic: topic.to_string(),
        group: None,
        fault: writer.stats().fault,
        lag: None,
    });
    let consumers = consumers.iter().map(|consumer| {
        let ConsumerStats { fault, lag, .. } = consumer.stats();
        QueueStatus {
            topic: consumer.topic.to_string(),
            group: Some(consumer.group.clone()),
            fault,
            lag,
        }
    });
    writers.chain(consumers).collect()
}
