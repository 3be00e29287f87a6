//! Keeps received messages from the other members until their outcomes are known.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::api::{self, AckMessageEntry};
use super::group::{INVISIBLE_TIME, Member};
use crate::Outcome;

const RENEW_INTERVAL: Duration = Duration::from_secs(3);

/// When it is dropped, its task makes all the messages visible again.
#[derive(Debug)]
pub(super) struct Held {
    outcomes: oneshot::Sender<Vec<Outcome>>,
    task: JoinHandle<Result<()>>,
}

impl Held {
    pub(super) fn new(member: Arc<Member>, messages: &[api::Message]) -> Self {
        let entries = messages.iter().map(|message| AckMessageEntry {
            message_id: message.system_properties.message_id.clone(),
            receipt_handle: message.system_properties.receipt_handle.clone(),
        });
        let (outcomes, awaited) = oneshot::channel();
        Self { outcomes, task: tokio::spawn(hold(member, entries.collect(), awaited)) }
    }

    /// The messages beyond `outcomes` count as not run.
    pub(super) async fn settle(self, outcomes: &[Outcome]) -> Result<()> {
        _ = self.outcomes.send(outcomes.to_vec());
        self.task.await?
    }
}

async fn hold(
    member: Arc<Member>,
    received: Vec<AckMessageEntry>,
    mut awaited: oneshot::Receiver<Vec<Outcome>>,
) -> Result<()> {
    let mut entries = received.clone();
    let mut outcomes = loop {
        if let Ok(outcomes) = timeout(RENEW_INTERVAL, &mut awaited).await {
            break outcomes.unwrap_or_default();
        }
        let renewed = try_join_all(entries.iter().map(|it| member.hide(it, INVISIBLE_TIME))).await;
        let handles = renewed.context("cannot keep the messages from other members")?;
        entries.iter_mut().zip(handles).for_each(|(entry, handle)| entry.receipt_handle = handle);
    };
    outcomes.resize(entries.len(), Outcome::NotRun);

    let (mut done, mut not_run) = (Vec::new(), Vec::new());
    for ((entry, first), outcome) in entries.into_iter().zip(&received).zip(outcomes) {
        if let Outcome::SetAside(_) = outcome {
            // A handle that a proxy in local mode has renewed names the wrong message to copy.
            member.set_aside(first).await.context("cannot set a message aside")?;
        }
        if outcome == Outcome::NotRun { &mut not_run } else { &mut done }.push(entry);
    }
    // This comes first, or else another member would get these messages with those that follow.
    if !done.is_empty() {
        member.acknowledge(done).await.context("cannot acknowledge messages")?;
    }
    let released = try_join_all(not_run.iter().map(|it| member.hide(it, Duration::ZERO))).await;
    released.map(drop).context("cannot give messages back")
}
