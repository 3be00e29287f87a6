//! Kafka, through librdkafka.
//!
//! Most of its calls block, and so does dropping a client. They all run on threads of their own.

mod client;
mod config;
mod group;
mod member;
mod message;
mod set_aside;
mod sink;
mod source;
mod threads;

use anyhow::Result;

use self::group::Group;
use self::sink::KafkaSink;
use self::source::KafkaSource;
use crate::{Settings, Sink, Source, Subscription};

pub(crate) async fn sink(settings: &Settings, topic: &str) -> Result<Box<dyn Sink>> {
    Ok(Box::new(KafkaSink::open(settings, topic).await?))
}

pub(crate) async fn source(settings: &Settings, what: &Subscription) -> Result<Box<dyn Source>> {
    Ok(Box::new(KafkaSource::open(settings, what).await?))
}

pub(crate) async fn check_source(settings: &Settings, what: &Subscription) -> Result<()> {
    let (settings, what) = (settings.clone(), what.clone());
    threads::run(move || Group::open(&settings, &what).map(drop)).await
}
