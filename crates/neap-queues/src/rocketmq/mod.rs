//! RocketMQ 5, through the gRPC API of its proxy.

mod api;
mod body;
mod client;
mod group;
mod held;
mod signature;
mod sink;
mod source;

use anyhow::Result;

use crate::{Settings, Sink, Source, Subscription};

pub(crate) async fn sink(settings: &Settings, topic: &str) -> Result<Box<dyn Sink>> {
    Ok(Box::new(sink::Producer::open(settings, topic).await?))
}

pub(crate) async fn source(settings: &Settings, what: &Subscription) -> Result<Box<dyn Source>> {
    Ok(Box::new(source::Consumer::open(settings, what).await?))
}

/// The proxy tells a group's retry limit only to a consumer. A consumer gets no queue before it
/// asks for messages, so the group's members notice nothing of this one.
pub(crate) async fn check_source(settings: &Settings, what: &Subscription) -> Result<()> {
    source(settings, what).await?.leave().await
}
