//! Keeps a consumer in its group: it receives, acknowledges, and connects again after a fault.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use neap::Backoff;
use neap_queues::{Outcome, Settings, Source, Subscription, open_source};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::batch::Runner;

const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);
const LAG_INTERVAL: Duration = Duration::from_secs(2);

/// Bounds each call to a source, so that a server which hangs counts as one that is down.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) struct Member {
    pub(super) queue: Settings,
    pub(super) subscription: Subscription,
    pub(super) runner: Runner,
}

impl Member {
    /// Ends when `stopping` is set. It fails if the last acknowledgement or the leave does.
    pub(super) async fn run(self: Arc<Self>, stopping: watch::Receiver<bool>) -> Result<()> {
        let mut backoff = Backoff::new(MIN_PAUSE, MAX_PAUSE);
        loop {
            let opening = self.in_time(open_source(&self.queue, &self.subscription));
            let Some(opened) = unless_stopped(&stopping, opening).await else { return Ok(()) };
            let outcome = match opened {
                Ok(mut source) => {
                    let consumed = self.consume(&mut *source, &stopping, &mut backoff).await;
                    consumed.and(self.in_time(source.leave()).await)
                }
                Err(error) => Err(error),
            };
            if *stopping.borrow() {
                return outcome;
            }
            self.runner.note_fault(outcome.err().map(|error| format!("{error:#}")));
            unless_stopped(&stopping, sleep(backoff.next_delay())).await;
        }
    }

    async fn consume(
        &self,
        source: &mut dyn Source,
        stopping: &watch::Receiver<bool>,
        backoff: &mut Backoff,
    ) -> Result<()> {
        let mut lag_due = Instant::now();
        while let Some(messages) = unless_stopped(stopping, self.in_time(source.receive())).await {
            let messages = messages?;
            let outcomes = self.runner.run(&messages, stopping).await;
            if !outcomes.is_empty() {
                self.in_time(source.acknowledge(&outcomes)).await?;
            }
            if outcomes.contains(&Outcome::NotRun) && !*stopping.borrow() {
                bail!("a batch could not be finished in time");
            }
            self.runner.note_fault(None);
            backoff.reset();
            if Instant::now() >= lag_due
                && let Some(lag) = unless_stopped(stopping, self.in_time(source.lag())).await
            {
                self.runner.stats.lock().lag = lag?;
                lag_due = Instant::now() + LAG_INTERVAL;
            }
        }
        Ok(())
    }

    async fn in_time<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(CALL_TIMEOUT.max(self.queue.timeout), call)
            .await
            .context("it did not answer in time")?
    }
}

async fn unless_stopped<T>(
    stopping: &watch::Receiver<bool>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut stopping = stopping.clone();
    tokio::select! {
        biased;
        _ = stopping.wait_for(|&is_set| is_set) => None,
        output = work => Some(output),
    }
}
