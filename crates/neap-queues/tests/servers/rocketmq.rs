//! What is particular to RocketMQ.

use std::time::{Duration, Instant};

use neap_queues::testing::Server;
use neap_queues::testing::rocketmq::{Options, Rocketmq};
use neap_queues::{
    Command, Message, Outcome, Record, Settings, Source, Subscription, Tls, WriteError,
    check_source, open_sink, open_source,
};
use serde_json::json;

use crate::pki;

/// Reached only by a test that fails.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Less than the time after which a message comes again anyway, and than the settings' timeout.
const PROMPTLY: Duration = Duration::from_secs(5);
const PASSWORD: &str = "a long secret";

/// A server takes seconds to start, so the cases share two.
mod real_queues {
    use super::*;

    #[tokio::test]
    async fn with_a_proxy_in_cluster_mode() {
        let server = Rocketmq::start(&Options::default());
        let case = Case { settings: server.settings(), server };
        case.a_topic_or_a_group_that_does_not_fit_is_refused().await;
        case.a_message_outlasts_many_members_and_comes_again_at_once().await;
        case.large_compressed_commands_come_in_small_batches().await;
        case.a_topic_with_one_queue_is_written_in_order().await;
        case.the_bare_client_does_the_work_that_it_times().await;
        case.a_group_that_was_reset_begins_at_the_oldest_message().await;
        case.a_killed_server_is_noticed_and_has_lost_nothing().await;
    }

    #[tokio::test]
    async fn with_a_proxy_in_local_mode_that_has_tls_and_a_user() {
        let [own, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (tls, stranger) = (pki::write(own.path()), pki::write(other.path()));
        let server = Rocketmq::start(&Options {
            local_mode: true,
            max_group_bytes: Some(16),
            identity: Some((own.path().join("server.pem"), own.path().join("server.key"))),
            user: Some(("neap".into(), PASSWORD.into())),
        });
        let (username, password) = ("neap".into(), PASSWORD.into());
        let settings = Settings { username, password, tls: Some(tls), ..server.settings() };
        let case = Case { server, settings: settings.clone() };

        let what = case.create("guarded");
        let changed = || settings.clone();
        for (settings, cause) in [
            (Settings { tls: Some(stranger), ..changed() }, "certificate"),
            (Settings { tls: Some(Tls::default()), ..changed() }, "certificate"),
            (Settings { password: format!("not {PASSWORD}"), ..changed() }, "signature"),
            (Settings { username: "nobody".into(), ..changed() }, "nobody is not found"),
            (Settings { username: "".into(), password: "".into(), ..changed() }, "username"),
        ] {
            case.assert_names(open_sink(&settings, "guarded").await.unwrap_err(), cause);
            case.assert_names(check_source(&settings, &what).await.unwrap_err(), cause);
        }
        let mut sink = open_sink(&settings, "guarded").await.unwrap();
        assert_eq!(sink.write(&[record(1)]).await, [Ok(())]);
        assert_eq!(case.server.records("guarded"), [record(1)]);

        case.a_refused_record_harms_no_other_of_its_batch().await;
        case.a_slow_member_keeps_its_messages().await;
    }
}

struct Case {
    server: Rocketmq,
    settings: Settings,
}

fn record(number: usize) -> Record {
    Record { key: "key".into(), payload: json!({"data": number}).to_string().into() }
}

fn command(data: &str) -> (String, Command) {
    let payload = json!({"data": data}).to_string().into();
    ("key".into(), Command { method: "publish".into(), payload })
}

fn commands(batch: Vec<Message>) -> Vec<(String, Command)> {
    batch.into_iter().map(|it| ("key".into(), it.command.unwrap())).collect()
}

async fn next_batch(source: &mut dyn Source, within: Duration) -> Vec<Message> {
    let start = Instant::now();
    loop {
        let batch = source.receive().await.unwrap();
        assert!(start.elapsed() < within, "no message came in time");
        if !batch.is_empty() {
            return batch;
        }
    }
}

impl Case {
    fn create(&self, name: &str) -> Subscription {
        self.server.create_commands(name, name);
        Subscription::new(name, name)
    }

    async fn open(&self, what: &Subscription) -> Box<dyn Source> {
        open_source(&self.settings, what).await.unwrap()
    }

    #[track_caller]
    fn assert_names(&self, error: impl std::fmt::Display, cause: &str) {
        let text = format!("{error:#}");
        assert!(text.contains(cause), "{text}");
        assert!(!text.contains(&self.settings.url) && !text.contains(PASSWORD), "{text}");
    }

    async fn a_topic_or_a_group_that_does_not_fit_is_refused(&self) {
        self.create("fitting");
        self.server.admin("updateTopic -c DefaultCluster -t normal -a +message.type=NORMAL");
        self.server.admin("updateTopic -c DefaultCluster -t closed -p 4 -a +message.type=FIFO");
        for (topic, cause) in [
            ("missing", "`missing` does not exist"),
            ("normal", "not of the type FIFO"),
            ("closed", "no queue that may be written to"),
            ("a b", "illegal characters"),
        ] {
            self.assert_names(open_sink(&self.settings, topic).await.unwrap_err(), cause);
        }

        self.server.admin("updateSubGroup -c DefaultCluster -g unordered -r 1000000000");
        self.server.admin("updateSubGroup -c DefaultCluster -g few -o true");
        self.server.admin("updateSubGroup -c DefaultCluster -g most -o true -r 2147483647");
        for (topic, group, cause) in [
            ("missing", "fitting", "`missing` does not exist"),
            ("fitting", "missing", "`missing` does not exist"),
            ("fitting", "unordered", "not orderly; create it with `mqadmin updateSubGroup"),
            ("fitting", "few", "retry limit"),
            ("fitting", "most", "retry limit"),
        ] {
            let what = Subscription::new(topic, group);
            self.assert_names(check_source(&self.settings, &what).await.unwrap_err(), cause);
            self.assert_names(open_source(&self.settings, &what).await.unwrap_err(), cause);
        }
    }

    /// A group with RocketMQ's default settings would give up after 17 members.
    async fn a_message_outlasts_many_members_and_comes_again_at_once(&self) {
        let (what, sent) = (self.create("outlasting"), [command("1")]);
        self.server.send("outlasting", &sent);
        for round in 0..20 {
            let mut source = self.open(&what).await;
            assert_eq!(commands(next_batch(&mut *source, PROMPTLY).await), sent);
            if round % 2 == 0 {
                source.acknowledge(&[Outcome::NotRun]).await.unwrap();
            }
            source.leave().await.unwrap();
        }

        // The broker still has the poll of this member when the message is sent.
        let what = self.create("idle");
        let mut source = self.open(&what).await;
        assert!(source.receive().await.unwrap().is_empty());
        source.leave().await.unwrap();
        self.server.send("idle", &sent);
        assert_eq!(commands(next_batch(&mut *self.open(&what).await, PROMPTLY).await), sent);
    }

    async fn large_compressed_commands_come_in_small_batches(&self) {
        let what = self.create("large");
        let sent = ["a", "b", "c", "d", "e"].map(|letter| command(&letter.repeat(3 << 20)));
        self.server.send("large", &sent);
        let (mut source, mut all) = (self.open(&what).await, Vec::new());
        while all.len() < sent.len() {
            let batch = next_batch(&mut *source, PROMPTLY).await;
            assert!(batch.len() <= 2, "{} commands of 3 MiB came at once", batch.len());
            source.acknowledge(&vec![Outcome::Done; batch.len()]).await.unwrap();
            all.extend(commands(batch));
        }
        assert!(all == sent);
    }

    /// Returns the records that were refused, and checks that the topic holds the others.
    async fn write_to_one_queue(&self, mut records: Vec<Record>) -> Vec<Record> {
        self.server.admin("updateTopic -c DefaultCluster -t one -r 1 -w 1 -a +message.type=FIFO");
        let mut sink = open_sink(&self.settings, "one").await.unwrap();
        let mut results = sink.write(&records).await.into_iter();
        let is_refused = |_: &mut Record| match results.next().unwrap() {
            Err(WriteError::Unavailable(cause)) => panic!("{cause}"),
            result => result.is_err(),
        };
        let refused = records.extract_if(.., is_refused).collect();
        assert!(self.server.records("one") == records);
        refused
    }

    /// Records with different keys keep their order only if they go in batches.
    async fn a_topic_with_one_queue_is_written_in_order(&self) {
        let sized = |bytes| Record { payload: vec![b'1'; bytes].into(), ..record(0) };
        let keyed = |number| Record { key: format!("key {}", number % 7), ..record(number) };
        let mut records = Vec::from_iter((0..1000).map(keyed));
        records.splice(500..500, [3 << 20, 4 << 20, (4 << 20) + 1].map(sized));
        assert!(self.write_to_one_queue(records).await == [sized((4 << 20) + 1)]);
    }

    async fn a_refused_record_harms_no_other_of_its_batch(&self) {
        let odd = Record { key: "too long for this proxy".into(), ..record(0) };
        let records = vec![record(1), record(2), odd.clone(), record(3)];
        assert_eq!(self.write_to_one_queue(records).await, [odd]);
    }

    async fn the_bare_client_does_the_work_that_it_times(&self) {
        let what = self.create("timed");
        self.server.send("timed", &Vec::from_iter((0..66).map(|it| command(&it.to_string()))));
        self.server.time_reading("timed", "timed", 64);
        let rest = next_batch(&mut *self.open(&what).await, TIMEOUT).await;
        assert_eq!(commands(rest), [command("64"), command("65")]);

        self.server.create_records("bare");
        self.server.time_writing("bare", &Vec::from_iter((0..25).map(record)), 10);
        assert_eq!(self.server.records("bare").len(), 25);
    }

    async fn a_group_that_was_reset_begins_at_the_oldest_message(&self) {
        // The broker then treats every topic like one whose first message has left the memory.
        self.server
            .admin("updateBrokerConfig -c DefaultCluster -k initPopOffsetByCheckMsgInMem -v false");
        let sent = [command("1"), command("2"), command("3")];
        self.server.create_records("old");
        self.server.send("old", &sent);
        let what = self.create("old");
        assert_eq!(commands(next_batch(&mut *self.open(&what).await, TIMEOUT).await), sent);
    }

    async fn a_killed_server_is_noticed_and_has_lost_nothing(&self) {
        let (what, sent) = (self.create("killed"), [command("1")]);
        self.server.create_records("kept");
        let mut sink = open_sink(&self.settings, "kept").await.unwrap();
        assert_eq!(sink.write(&[record(1)]).await, [Ok(())]);
        self.server.send("killed", &sent);
        let (mut busy, mut idle) = (self.open(&what).await, self.open(&what).await);
        let first = next_batch(&mut *busy, TIMEOUT).await.remove(0);
        assert!(idle.receive().await.unwrap().is_empty());

        self.server.kill();
        let start = Instant::now();
        self.assert_names(idle.receive().await.unwrap_err(), "RocketMQ's proxy");
        self.assert_names(
            busy.acknowledge(&[Outcome::Done]).await.unwrap_err(),
            "RocketMQ's proxy",
        );
        for result in sink.write(&[record(2), record(3)]).await {
            let Err(WriteError::Unavailable(cause)) = result else { panic!("{result:?}") };
            self.assert_names(cause, "RocketMQ's proxy");
        }
        self.assert_names(sink.check().await.unwrap_err(), "refused");
        self.assert_names(open_sink(&self.settings, "kept").await.unwrap_err(), "refused");
        self.assert_names(open_source(&self.settings, &what).await.unwrap_err(), "refused");
        _ = (busy.leave().await, idle.leave().await);
        assert!(start.elapsed() < PROMPTLY);

        let later = [command("2")];
        std::thread::scope(|scope| {
            scope.spawn(|| self.server.send("killed", &later));
            self.server.revive();
        });
        let mut sink = open_sink(&self.settings, "kept").await.unwrap();
        assert_eq!(sink.write(&[record(4)]).await, [Ok(())]);
        assert_eq!(self.server.records("kept"), [record(1), record(4)]);
        assert_eq!(self.server.records("killed").len(), 2);
        let batch = next_batch(&mut *self.open(&what).await, TIMEOUT).await;
        let place = |it: &Message| (it.partition.clone(), it.sequence, it.time);
        assert_eq!(place(&batch[0]), place(&first));
        assert!(first.partition.starts_with("broker-a/"), "{}", first.partition);
        assert_eq!(commands(batch), [sent, later].concat());
    }

    async fn a_slow_member_keeps_its_messages(&self) {
        let what = self.create("slow");
        self.server.send("slow", &[command("1")]);
        self.server.send_malformed("slow", "key");
        self.server.send("slow", &[command("2")]);
        assert_eq!(self.server.records("slow").len(), 3);
        let (mut slow, mut other) = (self.open(&what).await, self.open(&what).await);
        assert_eq!(next_batch(&mut *slow, TIMEOUT).await.len(), 3);
        // Without renewals, the messages would be visible again after ten seconds.
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(12) {
            assert!(other.receive().await.unwrap().is_empty());
        }
        let outcomes = [Outcome::Done, Outcome::SetAside("no command".into()), Outcome::NotRun];
        slow.acknowledge(&outcomes).await.unwrap();
        assert_eq!(commands(next_batch(&mut *other, PROMPTLY).await), [command("2")]);
        let set_aside = self.server.records("%DLQ%slow");
        assert_eq!(Vec::from_iter(set_aside.iter().map(|it| &it.payload)), ["no command"]);
    }
}
