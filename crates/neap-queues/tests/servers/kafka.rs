//! What is particular to Kafka.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{self, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use neap_queues::testing::kafka::{Extras, Kafka};
use neap_queues::testing::{Port, Server};
use neap_queues::{
    Command, Kind, Message, Outcome, Record, Settings, Source, Subscription, Tls, WriteError,
    check_source, open_sink, open_source,
};
use rdkafka::Message as _;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

/// Reached only by a test that fails.
const TIMEOUT: Duration = Duration::from_secs(90);
const PASSWORD: &str = "right-secret";
/// The address of a server, for a process that is started to be killed.
const DOOMED: &str = "NEAP_TEST_DOOMED_MEMBER";

mod real_queues {
    use super::*;

    /// A server takes seconds to start, so all cases share one.
    #[tokio::test]
    async fn particulars() {
        if let Ok(url) = env::var(DOOMED) {
            return hold_a_batch_until_killed(url).await;
        }
        let directory = tempfile::tempdir().unwrap();
        let (directory, sasl, mutual) = (directory.path(), Port::reserve(), Port::reserve());
        let tls = crate::pki::write(directory);
        let server = &start_with_tls(directory, &sasl, &mutual);
        server.create_records("secure");

        // These mostly wait for timeouts, so they run side by side.
        tokio::join!(
            a_member_that_is_killed_is_replaced_in_about_ten_seconds(server),
            tls_and_sasl_work_and_a_failure_names_its_cause(&tls, &sasl, &mutual),
        );
        a_missing_topic_is_named_and_not_made(server).await;
        keys_go_where_the_java_client_puts_them(server).await;
        a_record_above_the_topics_limit_harms_no_other(server).await;
        every_codec_is_read_and_a_header_can_name_the_method(server).await;
        only_committed_transactions_are_read(server).await;
        what_is_set_aside_is_copied_if_kafka_allows(server).await;
        members_come_and_go_and_nothing_repeats(server).await;
        a_killed_server_is_noticed_and_all_goes_on_when_it_is_back(server).await;
    }
}

fn start_with_tls(directory: &Path, sasl: &Port, mutual: &Port) -> Kafka {
    let pem = |name| fs::read_to_string(directory.join(name)).unwrap();
    fs::write(directory.join("both.pem"), pem("server.key") + &pem("server.pem")).unwrap();
    let (directory, security) = (directory.display(), "org.apache.kafka.common.security");
    let scram = format!("sasl.jaas.config={security}.scram.ScramLoginModule required;");
    let plain = format!("sasl.jaas.config={security}.plain.PlainLoginModule required");
    let properties = format!(
        r#"ssl.keystore.type=PEM
        ssl.keystore.location={directory}/both.pem
        ssl.truststore.type=PEM
        ssl.truststore.location={directory}/ca.pem
        listener.name.ssl.ssl.client.auth=required
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
        listener.name.sasl_ssl.plain.{plain} user_plain="{PASSWORD}";
        listener.name.sasl_ssl.scram-sha-256.{scram}
        listener.name.sasl_ssl.scram-sha-512.{scram}"#
    );
    let [short, long] = [256, 512].map(|bits| {
        format!("--add-scram=SCRAM-SHA-{bits}=[name=scram-sha-{bits},password={PASSWORD}]")
    });
    Kafka::start(&Extras {
        listeners: &[("SASL_SSL", sasl), ("SSL", mutual)],
        properties: &properties,
        format: &[&short, &long],
    })
}

fn record(key: &str, bytes: usize) -> Record {
    Record { key: key.into(), payload: format!(r#"{{"data":"{}"}}"#, "x".repeat(bytes)).into() }
}

fn command(number: usize) -> Command {
    Command { method: "publish".into(), payload: number.to_string().into() }
}

fn send(server: &Kafka, topic: &str, numbers: std::ops::Range<usize>) {
    server.send(topic, &Vec::from_iter(numbers.map(|it| (it.to_string(), command(it)))));
}

/// Sends to partition 0.
async fn send_raw(producer: &FutureProducer, topic: &str, method: Option<&[u8]>, value: &str) {
    let mut headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("1") });
    if method.is_some() {
        headers = headers.insert(Header { key: "centrifugo-method", value: method });
    }
    let record = FutureRecord::to(topic).partition(0).key("key").payload(value).headers(headers);
    producer.send(record, TIMEOUT).await.unwrap();
}

async fn open(server: &Kafka, topic: &str) -> Box<dyn Source> {
    open_source(&server.settings(), &Subscription::new(topic, topic)).await.unwrap()
}

/// Receives a batch, which may be empty, and acknowledges it.
async fn step(source: &mut dyn Source) -> Vec<Message> {
    let batch = source.receive().await.unwrap();
    let outcome =
        |it: &Message| it.command.clone().map_or_else(Outcome::SetAside, |_| Outcome::Done);
    if !batch.is_empty() {
        source.acknowledge(&Vec::from_iter(batch.iter().map(outcome))).await.unwrap();
    }
    batch
}

async fn take(source: &mut dyn Source, count: usize) -> Vec<Result<Command, String>> {
    let (start, mut all) = (Instant::now(), Vec::new());
    while all.len() < count {
        assert!(start.elapsed() < TIMEOUT, "only {} of {count} messages came", all.len());
        all.extend(step(source).await.into_iter().map(|it| it.command));
    }
    all
}

async fn wait_for_lag(source: &mut dyn Source, expected: u64) {
    let start = Instant::now();
    while source.lag().await.unwrap() != Some(expected) {
        assert!(start.elapsed() < TIMEOUT, "the lag is {:?}", source.lag().await);
    }
}

async fn assert_opening_fails(settings: Settings, topic: &str, cause: &str) {
    let what = Subscription::new(topic, topic);
    let (sink, source, check) = tokio::join!(
        open_sink(&settings, topic),
        open_source(&settings, &what),
        check_source(&settings, &what)
    );
    let errors = [sink.unwrap_err(), source.unwrap_err(), check.unwrap_err()];
    let errors = errors.map(|error| format!("{error:#}"));
    assert!(errors.iter().all(|it| it.contains(cause) && !it.contains("secret")), "{errors:#?}");
}

async fn tls_and_sasl_work_and_a_failure_names_its_cause(files: &Tls, sasl: &Port, mutual: &Port) {
    let settings = |port: &Port, tls| {
        let plain = Settings::new(Kind::Kafka, port.address.to_string());
        // A server's first handshakes are slow.
        Settings { tls: Some(tls), timeout: Duration::from_secs(6), ..plain }
    };
    let trusting = || Tls { ca: files.ca.clone(), ..Tls::default() };
    let user = |mechanism: &str, password: &str| Settings {
        username: mechanism.into(),
        password: password.into(),
        sasl_mechanism: mechanism.into(),
        ..settings(sasl, trusting())
    };
    let accepted = [
        Settings { sasl_mechanism: String::new(), ..user("plain", PASSWORD) },
        user("scram-sha-256", PASSWORD),
        user("scram-sha-512", PASSWORD),
        settings(mutual, files.clone()),
    ];
    for (index, settings) in accepted.iter().enumerate() {
        let mut sink = open_sink(settings, "secure").await.unwrap();
        assert_eq!(sink.write(&[record("key", 1)]).await, [Ok(())]);
        let what = Subscription::new("secure", &format!("secure-{index}"));
        let mut source = open_source(settings, &what).await.unwrap();
        assert_eq!(take(&mut *source, index + 1).await.len(), index + 1);
    }

    let refused = [
        (user("plain", "wrong-secret"), "Invalid username or password"),
        (user("scram-sha-512", "wrong-secret"), "invalid credentials"),
        (settings(mutual, Tls::default()), "certificate verify failed"),
        (settings(mutual, trusting()), "alert"),
        (settings(mutual, Tls { ca: Some("absent.pem".into()), ..trusting() }), "absent"),
    ];
    let failures = refused.map(|(settings, cause)| assert_opening_fails(settings, "secure", cause));
    futures::future::join_all(failures).await;
}

async fn a_missing_topic_is_named_and_not_made(server: &Kafka) {
    assert_opening_fails(server.settings(), "missing", "the topic `missing` does not exist").await;
    assert_opening_fails(server.settings(), "^secure", "no name of a Kafka topic").await;
}

async fn keys_go_where_the_java_client_puts_them(server: &Kafka) {
    server.create_records("keyed");
    // Kafka's own tests give these hashes.
    let hashes = [("21", -973932308), ("foobar", -790332482), ("abc", 479470107)];
    let mut sink = open_sink(&server.settings(), "keyed").await.unwrap();
    sink.write(&hashes.map(|(key, _)| record(key, 1))).await;
    let stored = server.read("keyed");
    for (key, hash) in hashes {
        let stored = stored.iter().find(|it| it.key() == Some(key.as_bytes())).unwrap();
        assert_eq!(stored.partition(), (hash & i32::MAX) % 4, "{key}");
    }
}

async fn a_record_above_the_topics_limit_harms_no_other(server: &Kafka) {
    server.create_topic("small", &[("max.message.bytes", "70000")]);
    let mut records = Vec::from_iter((0..200).map(|number| record("key", 1000 + number)));
    records.insert(100, record("key", 80_000));
    let mut sink = open_sink(&server.settings(), "small").await.unwrap();
    let mut results = sink.write(&records).await;
    assert!(matches!(results.remove(100), Err(WriteError::Refused(_))));
    assert_eq!(results, vec![Ok(()); 200]);
    records.remove(100);
    assert!(server.records("small") == records);
}

async fn every_codec_is_read_and_a_header_can_name_the_method(server: &Kafka) {
    server.create_records("codecs");
    // A producer does not compress what would not shrink.
    let payload = format!(r#"{{"data":"{}"}}"#, "x".repeat(1000));
    let mut expected = Vec::new();
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let producer = server.client().set("compression.type", codec).create().unwrap();
        send_raw(&producer, "codecs", Some(codec.as_bytes()), &payload).await;
        expected.push(Ok(Command { method: codec.into(), payload: payload.clone().into() }));
    }
    let producer = server.client().create().unwrap();
    for method in [None, Some(&b""[..]), Some(b"\xff")] {
        send_raw(&producer, "codecs", method, r#"{"method":"publish","payload":1}"#).await;
    }
    let not_text = "the header `centrifugo-method` is not UTF-8";
    expected.extend([Ok(command(1)), Ok(command(1)), Err(not_text.into())]);
    assert_eq!(take(&mut *open(server, "codecs").await, 7).await, expected);
}

async fn only_committed_transactions_are_read(server: &Kafka) {
    server.create_records("atomic");
    let producer: FutureProducer = server.client().set("transactional.id", "a").create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    send_raw(&producer, "atomic", Some(b"publish"), "0").await;
    producer.abort_transaction(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    send_raw(&producer, "atomic", Some(b"publish"), "1").await;
    producer.commit_transaction(TIMEOUT).unwrap();
    let mut source = open(server, "atomic").await;
    assert_eq!(take(&mut *source, 1).await, [Ok(command(1))]);
    // The mark that ends a transaction has an offset, but nothing waits.
    assert!(step(&mut *source).await.is_empty());
    wait_for_lag(&mut *source, 0).await;
}

async fn what_is_set_aside_is_copied_if_kafka_allows(server: &Kafka) {
    // The name of the second one's topic for copies would be too long.
    let (producer, long) = (server.client().create().unwrap(), "x".repeat(245));
    for topic in ["odd", &long] {
        server.create_records(topic);
        send_raw(&producer, topic, Some(b"publish"), "0").await;
        send_raw(&producer, topic, None, "no command").await;
        let mut source = open(server, topic).await;
        take(&mut *source, 2).await;
        wait_for_lag(&mut *source, 0).await;
    }
    let [copy] = &server.read("odd.set-aside")[..] else { panic!("there must be one copy") };
    assert_eq!((copy.key(), copy.payload()), (Some(&b"key"[..]), Some(&b"no command"[..])));
    let headers = copy.headers().unwrap().iter();
    let headers = headers.map(|it| (it.key, str::from_utf8(it.value.unwrap()).unwrap()));
    let cause = Command::parse(&"no command".into()).unwrap_err();
    let place = [("neap-group", "odd"), ("neap-partition", "0"), ("neap-offset", "1")];
    assert_eq!(
        Vec::from_iter(headers),
        [&[("trace", "1"), ("neap-cause", &cause)], &place[..]].concat()
    );
}

async fn members_come_and_go_and_nothing_repeats(server: &Kafka) {
    server.create_records("handed");
    send(server, "handed", 0..20_000);
    let mut first = open(server, "handed").await;
    wait_for_lag(&mut *first, 20_000).await;
    let mut all = take(&mut *first, 1).await;
    let held = first.receive().await.unwrap();

    // While the first holds a batch, the second gets nothing.
    let mut second = open(server, "handed").await;
    for _ in 0..2 {
        assert!(second.receive().await.unwrap().is_empty());
    }
    wait_for_lag(&mut *second, 20_000 - all.len() as u64).await;
    first.acknowledge(&vec![Outcome::Done; held.len()]).await.unwrap();
    all.extend(held.into_iter().map(|it| it.command));
    let both = tokio::join!(take(&mut *first, 1), take(&mut *second, 1));
    all.extend([both.0, both.1].concat());

    let start = Instant::now();
    first.leave().await.unwrap();
    all.extend(take(&mut *second, 20_000 - all.len()).await);
    assert!(start.elapsed() < Duration::from_secs(7), "the session had to end first");
    println!("the other member had read the rest after {:?}", start.elapsed());
    let mut payloads = Vec::from_iter(all.into_iter().map(|it| it.unwrap().payload));
    payloads.sort();
    assert!(payloads.is_sorted_by(|a, b| a < b), "a message came twice");
    wait_for_lag(&mut *second, 0).await;
}

async fn hold_a_batch_until_killed(url: String) {
    let (settings, what) = (Settings::new(Kind::Kafka, url), Subscription::new("doomed", "doomed"));
    let mut source = open_source(&settings, &what).await.unwrap();
    while source.receive().await.unwrap().is_empty() {}
    eprintln!("holding");
    // This returns if the test ends without killing it.
    _ = std::io::stdin().read(&mut [0]);
}

async fn a_member_that_is_killed_is_replaced_in_about_ten_seconds(server: &Kafka) {
    server.create_records("doomed");
    send(server, "doomed", 0..100);
    let mut member = process::Command::new(env::current_exe().unwrap())
        .args(["--exact", "kafka::real_queues::particulars", "--nocapture"])
        .env(DOOMED, server.settings().url)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(member.stderr.take().unwrap()).lines().next();
    member.kill().unwrap();
    member.wait().unwrap();
    assert_eq!(line.unwrap().unwrap(), "holding");

    let start = Instant::now();
    assert_eq!(take(&mut *open(server, "doomed").await, 100).await.len(), 100);
    println!("a killed member was replaced after {:?}", start.elapsed());
    assert!((5..20).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
}

async fn a_killed_server_is_noticed_and_all_goes_on_when_it_is_back(server: &Kafka) {
    let settings = server.settings();
    server.create_records("in");
    server.create_records("out");
    send(server, "in", 0..10);
    let mut source = open(server, "in").await;
    take(&mut *source, 10).await;
    wait_for_lag(&mut *source, 0).await;
    let mut sink = open_sink(&settings, "out").await.unwrap();
    assert_eq!(sink.write(&[record("before", 1)]).await, [Ok(())]);

    server.kill();
    let (start, during) = (Instant::now(), [record("during", 1)]);
    let (written, received, ()) = tokio::join!(
        sink.write(&during),
        source.receive(),
        assert_opening_fails(server.settings(), "out", "Connection refused")
    );
    assert!(matches!(written[..], [Err(WriteError::Unavailable(_))]), "{written:?}");
    assert!(format!("{:#}", received.unwrap_err()).contains("Connection refused"));
    assert!(start.elapsed() < 2 * settings.timeout, "{:?}", start.elapsed());
    println!("a killed server was noticed after {:?}", start.elapsed());

    let start = Instant::now();
    drop(sink);
    _ = source.leave().await;
    assert!(start.elapsed() < Duration::from_secs(2), "{:?}", start.elapsed());

    server.revive();
    println!("it served again after {:?}", start.elapsed());
    let mut sink = open_sink(&settings, "out").await.unwrap();
    assert_eq!(sink.write(&[record("after", 1)]).await, [Ok(())]);
    send(server, "in", 10..11);
    assert_eq!(take(&mut *open(server, "in").await, 1).await, [Ok(command(10))]);
    println!("the source read again after {:?}", start.elapsed());
    let mut stored = server.records("out");
    stored.sort_by(|a, b| a.key.cmp(&b.key));
    assert_eq!(stored, [record("after", 1), record("before", 1)]);
}
