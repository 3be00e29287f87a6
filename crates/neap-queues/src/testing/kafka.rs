//! A Kafka broker that is its own controller. `NEAP_TEST_KAFKA` holds its class path.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::process::{self, Child, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use bytes::Bytes;
use futures::executor::block_on;
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tempfile::TempDir;

use super::{PARTITIONS, Port, Server};
use crate::{Command, Kind, Record, Settings};

/// Reached only by a test that fails.
const TIMEOUT: Duration = Duration::from_secs(90);
const POLL_TIME: Duration = Duration::from_millis(100);

pub(super) fn start() -> Box<dyn Server> {
    Box::new(Kafka::start(&Extras::default()))
}

/// What a test adds to the plain server.
#[derive(Debug, Default)]
pub struct Extras<'a> {
    /// Each is named `SSL` or `SASL_SSL`.
    pub listeners: &'a [(&'a str, &'a Port)],
    /// Lines for `server.properties`.
    pub properties: &'a str,
    /// Arguments for `kafka-storage.sh format`.
    pub format: &'a [&'a str],
}

pub struct Kafka {
    process: Mutex<Option<Child>>,
    directory: TempDir,
    port: Port,
    _controller: Port,
    /// It is kept, since a new one takes a while to get its id.
    backend: OnceLock<FutureProducer>,
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka").field("port", &self.port).finish_non_exhaustive()
    }
}

impl Kafka {
    pub fn start(extras: &Extras<'_>) -> Self {
        let (directory, port, controller) =
            (TempDir::new().unwrap(), Port::reserve(), Port::reserve());
        let listeners = [("PLAINTEXT", &port)].into_iter().chain(extras.listeners.iter().copied());
        let listeners =
            Vec::from_iter(listeners.map(|(name, it)| format!("{name}://{}", it.address)));
        let (listeners, voter, more) = (listeners.join(","), controller.address, extras.properties);
        let properties = format!(
            "process.roles=broker,controller
            node.id=1
            log.dirs=data
            listeners={listeners},CONTROLLER://{voter}
            advertised.listeners={listeners}
            controller.listener.names=CONTROLLER
            listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
            controller.quorum.voters=1@{voter}
            auto.create.topics.enable=false
            group.initial.rebalance.delay.ms=0
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor=1
            transaction.state.log.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            log.cleaner.dedupe.buffer.size=2097152
            # A broker that was killed can register again only when its session has ended.
            broker.session.timeout.ms=4000
            broker.heartbeat.interval.ms=200
            {more}"
        );
        fs::write(directory.path().join("server.properties"), properties).unwrap();
        let (process, backend) = Default::default();
        let server = Self { process, directory, port, _controller: controller, backend };

        let mut format = server.java("kafka.tools.StorageTool");
        format.args([
            "format",
            "--config",
            "server.properties",
            "--cluster-id",
            "neapneapneapneapneapAA",
        ]);
        assert!(format.args(extras.format).status().unwrap().success(), "{}", server.log());
        server.revive();
        server
    }

    /// The properties with which a backend or an operator connects.
    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.port.address.to_string())
            .set("reconnect.backoff.max.ms", "200");
        config
    }

    pub fn create_topic(&self, topic: &str, properties: &[(&str, &str)]) {
        let admin: AdminClient<_> = self.client().create().unwrap();
        let mut new = NewTopic::new(topic, PARTITIONS as i32, TopicReplication::Fixed(1));
        new.config = properties.to_vec();
        let options = AdminOptions::new().operation_timeout(Some(TIMEOUT));
        block_on(admin.create_topics([&new], &options)).unwrap().remove(0).unwrap();
        let client = admin.inner();
        self.wait_until(|| {
            (0..PARTITIONS as i32)
                .all(|it| client.fetch_watermarks(topic, it, POLL_TIME * 10).is_ok())
        });
    }

    /// All that a topic holds, which is nothing if it does not exist.
    pub fn read(&self, topic: &str) -> Vec<OwnedMessage> {
        let mut config = self.client();
        config.set("group.id", "operator").set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        let consumer: BaseConsumer = config.create().unwrap();
        let mut list = TopicPartitionList::new();
        for it in consumer.fetch_metadata(Some(topic), TIMEOUT).unwrap().topics()[0].partitions() {
            list.add_partition_offset(topic, it.id(), Offset::Beginning).unwrap();
        }
        consumer.assign(&list).unwrap();
        let (mut all, mut ended) = (Vec::new(), BTreeSet::new());
        while ended.len() < list.count() {
            match consumer.poll(TIMEOUT).expect("the topic's end did not come") {
                Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
                record => all.push(record.unwrap().detach()),
            }
        }
        all
    }

    fn java(&self, class: &str) -> process::Command {
        let class_path = env::var("NEAP_TEST_KAFKA").expect("NEAP_TEST_KAFKA must be a class path");
        let log = File::options().create(true).append(true).open(self.directory.path().join("log"));
        let (log, mut java) = (log.unwrap(), process::Command::new("java"));
        java.args(["-Xms256m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"])
            .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
            .args(["-XX:-UsePerfData", "-Djava.io.tmpdir=.", "-cp", class_path.trim(), class])
            .current_dir(&self.directory)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        java
    }

    fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    fn wait_until(&self, is_ready: impl Fn() -> bool) {
        let start = Instant::now();
        while !is_ready() {
            let status = self.process.lock().as_mut().and_then(|it| it.try_wait().unwrap());
            assert!(status.is_none() && start.elapsed() < TIMEOUT, "{status:?}: {}", self.log());
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn new_producer(&self, linger: &str) -> FutureProducer {
        let mut config = self.client();
        config.set("enable.idempotence", "true").set("acks", "all").set("linger.ms", linger);
        config.set("partitioner", "murmur2_random");
        config.set("message.timeout.ms", TIMEOUT.as_millis().to_string()).create().unwrap()
    }

    fn append(&self, topic: &str, records: &[Record]) {
        produce(self.backend.get_or_init(|| self.new_producer("1")), topic, records, 10_000);
    }
}

fn produce(producer: &FutureProducer, topic: &str, records: &[Record], in_flight: usize) {
    let mut deliveries = VecDeque::new();
    let wait = |delivery: DeliveryFuture| _ = block_on(delivery).unwrap().unwrap();
    for Record { key, payload } in records {
        if deliveries.len() == in_flight {
            wait(deliveries.pop_front().unwrap());
        }
        let record = FutureRecord::to(topic).key(key).payload(&payload[..]);
        deliveries.push_back(producer.send_result(record).map_err(|it| it.0).unwrap());
    }
    deliveries.into_iter().for_each(wait);
}

impl Server for Kafka {
    fn settings(&self) -> Settings {
        Settings::new(Kind::Kafka, self.port.address.to_string())
    }

    fn create_commands(&self, topic: &str, _: &str) {
        self.create_topic(topic, &[]);
    }

    fn create_records(&self, topic: &str) {
        self.create_topic(topic, &[]);
    }

    fn send(&self, topic: &str, commands: &[(String, Command)]) {
        let records = commands.iter().map(|(key, Command { method, payload })| {
            let start = format!(r#"{{"method":{},"payload":"#, serde_json::json!(method));
            Record { key: key.clone(), payload: [start.as_bytes(), payload, b"}"].concat().into() }
        });
        self.append(topic, &Vec::from_iter(records));
    }

    fn send_malformed(&self, topic: &str, key: &str) {
        self.append(topic, &[Record { key: key.into(), payload: "no command".into() }]);
    }

    fn records(&self, topic: &str) -> Vec<Record> {
        Vec::from_iter(self.read(topic).iter().map(|it| Record {
            key: String::from_utf8(it.key().unwrap_or_default().into()).unwrap(),
            payload: Bytes::copy_from_slice(it.payload().unwrap()),
        }))
    }

    fn count_set_aside(&self, topic: &str, group: &str) -> usize {
        let is_of_group = |record: &&OwnedMessage| {
            let mut headers = record.headers().unwrap().iter();
            headers.any(|it| it.key == "neap-group" && it.value == Some(group.as_bytes()))
        };
        self.read(&format!("{topic}.set-aside")).iter().filter(is_of_group).count()
    }

    fn kill(&self) {
        if let Some(mut process) = self.process.lock().take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    fn revive(&self) {
        self.kill();
        let process = self.java("kafka.Kafka").arg("server.properties").spawn().unwrap();
        *self.process.lock() = Some(process);
        let consumer: BaseConsumer = self.client().set("group.id", "operator").create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition("any", 0);
        self.wait_until(|| {
            let Ok(metadata) = consumer.fetch_metadata(None, POLL_TIME * 10) else { return false };
            let mut partitions = metadata.topics().iter().flat_map(|it| it.partitions());
            // The first question to a coordinator makes the topic in which it keeps offsets.
            partitions.all(|it| it.leader() >= 0)
                && consumer.committed_offsets(list.clone(), POLL_TIME * 10).is_ok()
        });
    }

    fn time_reading(&self, topic: &str, group: &str, count: usize) -> Duration {
        let mut config = self.client();
        config.set("group.id", group).set("auto.offset.reset", "earliest");
        // The default lets the client idle for a second whenever its queue has been full.
        config.set("fetch.queue.backoff.ms", "5").set("fetch.wait.max.ms", "100");
        let start = Instant::now();
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.subscribe(&[topic]).unwrap();
        let (mut left, mut last) = (count, start);
        while left > 0 {
            match consumer.poll(POLL_TIME) {
                Some(record) => {
                    std::hint::black_box(record.unwrap().payload());
                    left -= 1;
                    if left % 1000 == 0 {
                        last = Instant::now();
                    }
                }
                None => assert!(last.elapsed() < TIMEOUT, "{left} commands did not come"),
            }
        }
        match consumer.commit_consumer_state(CommitMode::Sync) {
            Ok(()) | Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)) => start.elapsed(),
            Err(error) => panic!("{error}"),
        }
    }

    fn time_writing(&self, topic: &str, records: &[Record], in_flight: usize) -> Duration {
        let producer = self.new_producer(if in_flight == 1 { "0" } else { "0.2" });
        producer.client().fetch_metadata(Some(topic), TIMEOUT).unwrap();
        let start = Instant::now();
        produce(&producer, topic, records, in_flight);
        start.elapsed()
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        self.kill();
    }
}
