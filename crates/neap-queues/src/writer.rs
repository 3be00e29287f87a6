//! Collects the records of many callers into batches for one sink, and keeps that sink open.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Record, Settings, Sink, WriteError, open_sink};

/// The most that the records of one writer take while they wait. Further ones fail at once.
pub const MAX_WAITING_BYTES: usize = 32 << 20;

/// What a waiting record takes besides its key and its payload.
const RECORD_BYTES: usize = 256;
const MAX_BATCH: usize = 1000;

const TOO_SLOW: &str = "it did not answer in time";

/// The pause between two attempts to connect, in which writes fail at once.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How often an idle writer finds out whether its queue is still there.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Writes to one topic, in the order of the calls. Any thread may use it, also without a runtime.
#[derive(Debug)]
pub struct Writer {
    requests: mpsc::UnboundedSender<Request>,
    room: Arc<Semaphore>,
    stats: Arc<Mutex<WriterStats>>,
    timeout: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WriterStats {
    /// Why the queue cannot be written to. It is `None` while all is well.
    pub fault: Option<String>,
    pub waiting_bytes: usize,
    pub written: u64,
    pub failed: u64,
}

#[derive(Debug)]
struct Request {
    record: Record,
    deadline: Instant,
    reply: Option<oneshot::Sender<Result<(), WriteError>>>,
    _room: OwnedSemaphorePermit,
}

type Open = Box<dyn Fn() -> BoxFuture<'static, anyhow::Result<Box<dyn Sink>>> + Send>;

impl Writer {
    /// Also returns the writer's task, which ends when the writer is dropped. `name` is for the log.
    pub fn new(name: &str, settings: &Settings, topic: &str) -> (Self, BoxFuture<'static, ()>) {
        let place = Arc::new((settings.clone(), topic.to_owned()));
        let open = move || -> BoxFuture<'static, _> {
            let place = Arc::clone(&place);
            Box::pin(async move { open_sink(&place.0, &place.1).await })
        };
        Self::with_sink(name, settings.timeout, Box::new(open))
    }

    fn with_sink(name: &str, timeout: Duration, open: Open) -> (Self, BoxFuture<'static, ()>) {
        let (requests, received) = mpsc::unbounded_channel();
        let fault = Some("not connected yet".into());
        let stats = Arc::new(Mutex::new(WriterStats { fault, ..WriterStats::default() }));
        let task = Task { name: name.into(), open, timeout, received, stats: Arc::clone(&stats) };
        let room = Arc::new(Semaphore::new(MAX_WAITING_BYTES));
        (Self { requests, room, stats, timeout }, Box::pin(task.run()))
    }

    /// Queues the record at once. The future ends within the timeout, and dropping it undoes nothing.
    pub fn write(&self, record: Record) -> impl Future<Output = Result<(), WriteError>> + use<> {
        let bytes = (record.key.len() + record.payload.len() + RECORD_BYTES).min(MAX_WAITING_BYTES);
        let (reply, replied) = oneshot::channel();
        if let Ok(_room) = Arc::clone(&self.room).try_acquire_many_owned(bytes as u32) {
            let deadline = Instant::now() + self.timeout;
            _ = self.requests.send(Request { record, deadline, reply: Some(reply), _room });
        } else {
            self.stats.lock().failed += 1;
            _ = reply.send(Err(unavailable("too many writes wait for the queue")));
        }
        async { replied.await.unwrap_or_else(|_| Err(unavailable("the writer has stopped"))) }
    }

    /// Returns when every earlier write has ended, either way.
    pub async fn flush(&self) {
        _ = self.room.acquire_many(MAX_WAITING_BYTES as u32).await;
    }

    pub fn waiting_bytes(&self) -> usize {
        MAX_WAITING_BYTES - self.room.available_permits()
    }

    pub fn stats(&self) -> WriterStats {
        WriterStats { waiting_bytes: self.waiting_bytes(), ..self.stats.lock().clone() }
    }
}

fn unavailable(cause: &str) -> WriteError {
    WriteError::Unavailable(cause.into())
}

struct Task {
    name: String,
    open: Open,
    timeout: Duration,
    received: mpsc::UnboundedReceiver<Request>,
    stats: Arc<Mutex<WriterStats>>,
}

impl Task {
    async fn run(mut self) {
        let mut logged = None;
        while !self.received.is_closed() {
            let fault = match within(Instant::now() + self.timeout, (self.open)()).await {
                Ok(sink) => {
                    self.stats.lock().fault = None;
                    logged.take().inspect(|_| tracing::info!(queue = self.name, "can write again"));
                    let Some(fault) = self.serve(sink).await else { return };
                    fault
                }
                Err(fault) => fault,
            };
            if logged.as_ref() != Some(&fault) {
                tracing::warn!(queue = self.name, cause = fault, "cannot write to a queue");
            }
            self.stats.lock().fault = Some(fault.clone());
            self.refuse_until(Instant::now() + RETRY_INTERVAL, &fault).await;
            logged = Some(fault);
        }
    }

    /// Returns the fault that ended the sink, or `None` once the writer is gone.
    async fn serve(&mut self, mut sink: Box<dyn Sink>) -> Option<String> {
        let mut batch = Vec::new();
        loop {
            let receiving = self.received.recv_many(&mut batch, MAX_BATCH);
            let outcome = match timeout(CHECK_INTERVAL, receiving).await {
                Ok(0) => return None,
                Ok(_) => self.write(&mut *sink, &mut batch).await,
                Err(_) => within(Instant::now() + self.timeout, sink.check()).await,
            };
            if let Err(fault) = outcome {
                return Some(fault);
            }
        }
    }

    /// Answers every request of `batch`, and leaves it empty.
    async fn write(&mut self, sink: &mut dyn Sink, batch: &mut Vec<Request>) -> Result<(), String> {
        let records = Vec::from_iter(batch.iter().map(|request| request.record.clone()));
        let mut writing =
            pin!(within(Instant::now() + self.timeout, async { Ok(sink.write(&records).await) }));
        // The requests have waited for different times, and each is answered by its own deadline.
        let mut waiting = batch.iter_mut();
        let written = loop {
            let Some(request) = waiting.next() else { break writing.await };
            match timeout_at(request.deadline, &mut writing).await {
                Ok(written) => break written,
                Err(_) => self.answer(request, Err(unavailable(TOO_SLOW))),
            }
        };
        let results = written.unwrap_or_else(|fault| vec![Err(unavailable(&fault)); batch.len()]);
        let fault = results.iter().find_map(|result| match result {
            Err(WriteError::Unavailable(fault)) => Some(fault.clone()),
            _ => None,
        });
        batch
            .drain(..)
            .zip(results)
            .for_each(|(mut request, result)| self.answer(&mut request, result));
        fault.map_or(Ok(()), Err)
    }

    async fn refuse_until(&mut self, end: Instant, fault: &str) {
        while let Ok(Some(mut request)) = timeout_at(end, self.received.recv()).await {
            self.answer(&mut request, Err(unavailable(fault)));
            // A steady stream of requests would otherwise keep the timeout from being seen.
            if Instant::now() >= end {
                break;
            }
        }
    }

    fn answer(&self, request: &mut Request, result: Result<(), WriteError>) {
        let Some(reply) = request.reply.take() else { return };
        let mut stats = self.stats.lock();
        *if result.is_ok() { &mut stats.written } else { &mut stats.failed } += 1;
        _ = reply.send(result);
    }
}

async fn within<T>(
    deadline: Instant,
    work: impl Future<Output = anyhow::Result<T>>,
) -> Result<T, String> {
    let result = timeout_at(deadline, work).await.map_err(|_| TOO_SLOW)?;
    result.map_err(|error| format!("{error:#}"))
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use futures::FutureExt;
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// A queue that takes this long over every call.
    #[derive(Debug)]
    struct Slow(Duration);

    #[async_trait]
    impl Sink for Slow {
        async fn write(&mut self, records: &[Record]) -> Vec<Result<(), WriteError>> {
            sleep(self.0).await;
            vec![Ok(()); records.len()]
        }

        async fn check(&mut self) -> anyhow::Result<()> {
            Ok(())
        }
    }

    const TIMEOUT: Duration = Duration::from_secs(3);

    fn writer(latency: Duration) -> Writer {
        let open = move || async move { Ok(Box::new(Slow(latency)) as _) }.boxed();
        let (writer, task) = Writer::with_sink("mq:a", TIMEOUT, Box::new(open));
        tokio::spawn(task);
        writer
    }

    #[tokio::test(start_paused = true)]
    async fn a_frozen_queue_holds_bounded_memory_and_no_write_beyond_its_timeout() {
        let writer = writer(Duration::from_hours(1));
        let record = Record { key: "k".into(), payload: vec![b'1'; 1 << 20].into() };
        for _ in 0..3 {
            let start = Instant::now();
            let mut writes = Vec::from_iter((0..40).map(|_| writer.write(record.clone()).boxed()));
            assert!(
                (MAX_WAITING_BYTES - (2 << 20)..=MAX_WAITING_BYTES)
                    .contains(&writer.waiting_bytes())
            );
            assert!(writes.pop().unwrap().now_or_never().unwrap().is_err());
            assert!(
                join_all(writes).await.iter().all(Result::is_err) && start.elapsed() <= TIMEOUT
            );
            writer.flush().await;
            assert!(writer.stats().fault.is_some() && writer.waiting_bytes() == 0);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_queue_fails_only_the_writes_that_have_waited_too_long() {
        let (writer, record) =
            (writer(Duration::from_secs(2)), Record { key: "k".into(), payload: "1".into() });
        let after = async |millis| {
            sleep(Duration::from_millis(millis)).await;
            writer.write(record.clone()).await.is_ok()
        };
        assert_eq!(join_all([0, 100, 1900].map(after)).await, [true, false, true]);
        assert_eq!(writer.stats().fault, None);
    }
}
