//! Consuming.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use neap_queues::testing::Server;
use neap_queues::{Command, Message, Outcome, Source, Subscription, check_source, open_source};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

/// Reached only by a test that fails.
const TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) fn all(server: &dyn Server, runtime: &Runtime) {
    let case = |topic| {
        let subscription = Subscription::new(topic, topic);
        server.create_commands(topic, topic);
        runtime.block_on(check_source(&server.settings(), &subscription)).unwrap();
        println!("{topic}");
        Case { server, runtime, subscription }
    };
    what_was_not_acknowledged_comes_again_as_the_same_message(&case("again"));
    a_member_that_vanishes_is_replaced(&case("vanishing"));
    what_can_never_run_is_set_aside(&case("malformed"));
    two_members_never_have_one_partition_at_once(&case("shared"));
}

struct Case<'a> {
    server: &'a dyn Server,
    runtime: &'a Runtime,
    subscription: Subscription,
}

impl Case<'_> {
    /// Each number's key is the number modulo 8.
    fn send(&self, numbers: std::ops::Range<u64>) {
        let commands = numbers.map(|number| {
            let payload = json!({"data": number}).to_string().into();
            ((number % 8).to_string(), Command { method: "publish".into(), payload })
        });
        self.server.send(&self.subscription.topic, &Vec::from_iter(commands));
    }

    fn open(&self) -> Box<dyn Source> {
        self.runtime.block_on(open_source(&self.server.settings(), &self.subscription)).unwrap()
    }

    fn next_batch(&self, source: &mut dyn Source) -> Vec<Message> {
        let start = Instant::now();
        loop {
            let batch = self.runtime.block_on(source.receive()).unwrap();
            if !batch.is_empty() {
                return batch;
            }
            assert!(start.elapsed() < TIMEOUT, "no message came");
        }
    }

    /// Acknowledges `count` messages and leaves.
    fn finish(&self, mut source: Box<dyn Source>, count: usize) -> Vec<Message> {
        let mut all = Vec::new();
        while all.len() < count {
            let batch = self.next_batch(&mut *source);
            let outcome =
                |it: &Message| it.command.clone().map_or_else(Outcome::SetAside, |_| Outcome::Done);
            self.runtime
                .block_on(source.acknowledge(&Vec::from_iter(batch.iter().map(outcome))))
                .unwrap();
            all.extend(batch);
        }
        self.runtime.block_on(source.leave()).unwrap();
        all
    }
}

fn number(message: &Message) -> u64 {
    let payload = &message.command.as_ref().unwrap().payload;
    serde_json::from_slice::<Value>(payload).unwrap()["data"].as_u64().unwrap()
}

/// The messages are those below `count`, each once, and in each key's and partition's order.
#[track_caller]
fn assert_in_order(messages: &[Message], count: u64) {
    let (mut next, mut sequences) = (Vec::from_iter(0..8), BTreeMap::new());
    for message in messages {
        let expected = &mut next[number(message) as usize % 8];
        assert_eq!(number(message), *expected);
        *expected += 8;
        assert!(sequences.insert(&message.partition, message.sequence) < Some(message.sequence));
    }
    assert_eq!(messages.len() as u64, count);
}

#[track_caller]
fn assert_repeated(first: &[Message], later: &[Message]) {
    for message in first {
        let again = later.iter().find(|it| number(it) == number(message)).unwrap();
        let place = |it: &Message| (it.partition.clone(), it.sequence, it.time);
        assert_eq!(place(again), place(message));
    }
}

fn what_was_not_acknowledged_comes_again_as_the_same_message(case: &Case) {
    case.send(0..2000);
    let mut source = case.open();
    let batch = case.next_batch(&mut *source);
    let (done, not_run) = batch.split_at(batch.len() / 2);
    let outcomes = [vec![Outcome::Done; done.len()], vec![Outcome::NotRun; not_run.len()]];
    case.runtime.block_on(source.acknowledge(&outcomes.concat())).unwrap();
    case.runtime.block_on(source.leave()).unwrap();

    let rest = case.finish(case.open(), 2000 - done.len());
    assert_repeated(not_run, &rest);
    assert_in_order(&[done, &rest].concat(), 2000);
}

fn a_member_that_vanishes_is_replaced(case: &Case) {
    case.send(0..20);
    // Its tasks end with its runtime, so nothing keeps its place in the group.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let other = Case { runtime: &runtime, subscription: case.subscription.clone(), ..*case };
    let mut source = other.open();
    let batch = other.next_batch(&mut *source);
    runtime.block_on(async { drop(source) });
    drop(runtime);
    case.send(20..40);

    let all = case.finish(case.open(), 40);
    assert_repeated(&batch, &all);
    assert_in_order(&all, 40);
}

fn what_can_never_run_is_set_aside(case: &Case) {
    let Subscription { topic, group, .. } = &case.subscription;
    case.send(0..8);
    case.server.send_malformed(topic, "0");
    case.send(8..16);
    let mut all = case.finish(case.open(), 17);
    all.retain(|it| it.command.is_ok());
    assert_in_order(&all, 16);
    let start = Instant::now();
    while case.server.count_set_aside(topic, group) != 1 {
        assert!(start.elapsed() < TIMEOUT, "it was not set aside");
    }
}

fn two_members_never_have_one_partition_at_once(case: &Case) {
    case.send(0..3000);
    let all = std::cell::RefCell::new(Vec::new());
    let member = async |mut source: Box<dyn Source>| {
        while all.borrow().len() < 3000 {
            let batch = source.receive().await.unwrap();
            // A round trip gives the other member its turn while this batch is not acknowledged.
            check_source(&case.server.settings(), &case.subscription).await.unwrap();
            all.borrow_mut().extend(batch.iter().cloned());
            if !batch.is_empty() {
                source.acknowledge(&vec![Outcome::Done; batch.len()]).await.unwrap();
            }
        }
        source.lag().await.unwrap();
        source.leave().await.unwrap();
    };
    let both = futures::future::join(member(case.open()), member(case.open()));
    case.runtime.block_on(async { tokio::time::timeout(TIMEOUT, both).await }).unwrap();
    assert_in_order(&all.borrow(), 3000);
}
