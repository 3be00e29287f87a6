//! Tries each server that the settings name, and changes nothing there.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use neap_engine::NodeId;
use neap_queues::{check_source, open_sink};
use tokio::sync::mpsc;

use super::runtime::TokioThread;
use super::storage::redis_store;
use crate::backend::HttpBackend;
use crate::model::Call;
use crate::settings::{EngineKind, Settings};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Gives each server's name, and what is wrong with it if anything.
pub(crate) fn probe(settings: &Settings) -> Result<Vec<(String, Result<()>)>> {
    let runtime = TokioThread::start()?;
    let mut tries: Vec<(String, BoxFuture<'static, Result<()>>)> = Vec::new();
    if settings.engine.kind == EngineKind::Redis {
        let id = NodeId { uid: uuid::Uuid::new_v4(), name: settings.node.clone() };
        let store = redis_store(settings, id, None, mpsc::unbounded_channel().0, &runtime)?;
        tries.push((settings.engine.place().into(), async move { store.probe().await }.boxed()));
    }
    let backend = HttpBackend::new(&crate::settings::LiveSettings::new(settings.clone().into()))?;
    for (key, url) in Call::ALL.into_iter().flat_map(|call| settings.urls(call)) {
        tries.push((key, backend.probe(url).boxed()));
    }
    for topic in settings.sinks() {
        let (queue, name) = (settings.queue_of(topic), topic.name.clone());
        let opening = async move { open_sink(&queue, &name).await.map(drop) };
        tries.push((format!("writing to {topic}"), opening.boxed()));
    }
    for consumer in &settings.consumers {
        let (queue, subscription) = (settings.queue_of(&consumer.from), consumer.into());
        let checking = async move { check_source(&queue, &subscription).await };
        tries.push((format!("consuming from {}", consumer.from), checking.boxed()));
    }
    let tries = Vec::from_iter(tries.into_iter().map(|(name, attempt)| async move {
        let outcome = tokio::time::timeout(TIMEOUT, attempt).await;
        (name, outcome.ok().context("it did not answer in time").flatten())
    }));
    Ok(runtime.run(join_all(tries))?)
}
