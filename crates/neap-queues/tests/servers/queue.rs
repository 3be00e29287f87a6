//! What the tests of Redis and PostgreSQL share: a server with the topics `commands` and `records`,
//! and blocking calls to its sinks and sources.

use std::time::{Duration, Instant};

use neap_queues::testing::{self, Server};
use neap_queues::{
    Command, Kind, Message, Outcome, Record, Settings, Source, Subscription, WriteError,
    check_source, open_sink, open_source,
};
use tokio::runtime::Runtime;

/// Reached only by a test that fails.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

/// Every password in the tests contains it, and no error may.
pub(crate) const SECRET: &str = "s3cret";

pub(crate) struct Queue {
    pub(crate) server: Box<dyn Server>,
    pub(crate) runtime: Runtime,
    pub(crate) settings: Settings,
    pub(crate) subscription: Subscription,
}

impl Queue {
    pub(crate) fn start(kind: Kind) -> Self {
        let server = testing::start(kind);
        server.create_commands("commands", "group");
        server.create_records("records");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let subscription = Subscription::new("commands", "group");
        Self { settings: server.settings(), server, runtime, subscription }
    }

    /// Sends each payload as a command, all to one partition.
    pub(crate) fn send(&self, payloads: impl IntoIterator<Item = impl ToString>) {
        let command =
            |payload: String| Command { method: "publish".into(), payload: payload.into() };
        let commands = payloads.into_iter().map(|it| (String::new(), command(it.to_string())));
        self.server.send(&self.subscription.topic, &Vec::from_iter(commands));
    }

    pub(crate) fn open(&self) -> Box<dyn Source> {
        self.runtime.block_on(open_source(&self.settings, &self.subscription)).unwrap()
    }

    pub(crate) fn next_batch(&self, source: &mut dyn Source) -> Vec<Message> {
        let start = Instant::now();
        loop {
            let batch = self.runtime.block_on(source.receive()).unwrap();
            if !batch.is_empty() {
                return batch;
            }
            assert!(start.elapsed() < TIMEOUT, "no message came");
        }
    }

    /// Receives a batch and acknowledges it as done.
    pub(crate) fn run_batch(&self, source: &mut dyn Source) -> Vec<Message> {
        let batch = self.next_batch(source);
        self.runtime.block_on(source.acknowledge(&vec![Outcome::Done; batch.len()])).unwrap();
        batch
    }

    pub(crate) fn write(&self, records: &[Record]) -> Vec<Result<(), WriteError>> {
        let mut sink = self.runtime.block_on(open_sink(&self.settings, "records")).unwrap();
        self.runtime.block_on(sink.write(records))
    }

    /// Uses every operation of a sink and a source.
    #[track_caller]
    pub(crate) fn assert_works(&self) {
        assert_eq!(self.write(&[record("key", "{}")]), [Ok(())]);
        self.runtime.block_on(check_source(&self.settings, &self.subscription)).unwrap();
        let mut source = self.open();
        assert!(self.runtime.block_on(source.receive()).unwrap().is_empty());
        self.send([1]);
        assert_eq!(numbers(&self.next_batch(&mut *source)), [1]);
        self.runtime.block_on(source.acknowledge(&[Outcome::SetAside("why".into())])).unwrap();
        assert_eq!(self.runtime.block_on(source.lag()).unwrap(), Some(0));
        self.runtime.block_on(source.leave()).unwrap();
    }

    #[track_caller]
    pub(crate) fn assert_no_sink(&self, cause: &str) {
        assert_fails(self.runtime.block_on(open_sink(&self.settings, "records")), cause);
    }

    #[track_caller]
    pub(crate) fn assert_no_source(&self, cause: &str) {
        let Self { runtime, settings, subscription, .. } = self;
        assert_fails(runtime.block_on(check_source(settings, subscription)), cause);
        assert_fails(runtime.block_on(open_source(settings, subscription)), cause);
    }

    #[track_caller]
    pub(crate) fn assert_nothing_opens(&self, cause: &str) {
        self.assert_no_sink(cause);
        self.assert_no_source(cause);
    }
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(result: anyhow::Result<T>, cause: &str) {
    let error = format!("{:#}", result.unwrap_err());
    assert!(error.contains(cause) && !error.contains(SECRET), "{error}");
}

pub(crate) fn record(key: &str, payload: &str) -> Record {
    Record { key: key.into(), payload: payload.to_owned().into() }
}

pub(crate) fn numbers(batch: &[Message]) -> Vec<u64> {
    let number = |it: &Message| serde_json::from_slice(&it.command.as_ref().unwrap().payload);
    batch.iter().map(|it| number(it).unwrap()).collect()
}

pub(crate) fn places(batch: &[Message]) -> Vec<(String, u128, u64)> {
    batch.iter().map(|it| (it.partition.to_string(), it.sequence, it.time)).collect()
}

pub(crate) fn a_killed_server_fails_calls_at_once_and_keeps_what_it_had(kind: Kind) {
    let queue = Queue::start(kind);
    let Queue { server, runtime, settings, .. } = &queue;
    let mut sink = runtime.block_on(open_sink(settings, "records")).unwrap();
    assert_eq!(runtime.block_on(sink.write(&[record("before", "{}")])), [Ok(())]);
    let (mut busy, mut idle) = (queue.open(), queue.open());
    queue.send([1]);
    queue.run_batch(&mut *busy);
    queue.send([2, 3]);
    let unfinished = queue.next_batch(&mut *busy);

    server.kill();
    let start = Instant::now();
    let written = runtime.block_on(sink.write(&[record("lost", "{}")]));
    assert!(matches!(written[..], [Err(WriteError::Unavailable(_))]), "{written:?}");
    runtime.block_on(sink.check()).unwrap_err();
    runtime.block_on(idle.receive()).unwrap_err();
    runtime.block_on(busy.acknowledge(&[Outcome::Done, Outcome::Done])).unwrap_err();
    _ = runtime.block_on(busy.leave());
    queue.assert_nothing_opens("refused");
    assert!(start.elapsed() < settings.timeout);

    server.revive();
    assert_eq!(queue.write(&[record("after", "{}")]), [Ok(())]);
    assert_eq!(server.records("records"), [record("before", "{}"), record("after", "{}")]);
    let again = queue.run_batch(&mut *queue.open());
    assert_eq!((numbers(&again), places(&again)), (vec![2, 3], places(&unfinished)));
}

pub(crate) fn large_messages_come_in_smaller_batches(kind: Kind) {
    let queue = Queue::start(kind);
    let payloads = Vec::from_iter((0..20).map(|it| format!("\"{it}{}\"", "x".repeat(1 << 20))));
    queue.send(&payloads);
    let (mut source, mut received) = (queue.open(), Vec::new());
    while received.len() < payloads.len() {
        let batch = queue.run_batch(&mut *source);
        assert!(batch.len() <= 8, "{}", batch.len());
        received.extend(batch);
    }
    assert!(received.is_sorted_by(|one, next| one.sequence < next.sequence));
    assert!(received.into_iter().map(|it| it.command.unwrap().payload).eq(payloads));
}

pub(crate) fn the_bare_client_does_the_work_that_it_times(kind: Kind) {
    let queue = Queue::start(kind);
    let records = Vec::from_iter((0..25).map(|it| record("key", &it.to_string())));
    queue.server.time_writing("records", &records, 10);
    assert_eq!(queue.server.records("records"), records);
    queue.send(0..1502);
    queue.server.time_reading("commands", "group", 1500);
    assert_eq!(numbers(&queue.next_batch(&mut *queue.open())), [1500, 1501]);
}
