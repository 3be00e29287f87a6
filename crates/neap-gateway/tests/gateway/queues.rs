//! The settings of queues, and a queue that is down from the start. It needs no server.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Client, Gateway, command, data, publish};

/// Nothing listens on port 1.
const DOWN: &str = "queues.mq = { kind = 'redis', url = 'redis://ann:hidden@127.0.0.1:1', password = 'hidden' }
consumers = [{ from = 'mq:commands' }]
channels.default.join_leave = false
channels.namespaces.chat = { publish_queue = 'mq:chat', allow_publish_for_client = true, allow_publish_for_anonymous = true }
";

/// The exit code, and all that was printed.
fn run(settings: &str, words: &[&str]) -> (i32, String) {
    let (mut command, _file) = command(settings);
    let output = command.args(words).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn a_queue_that_is_down_harms_only_those_who_write_to_it() {
    let mut gateway = Gateway::start(DOWN);
    let mut client = Client::open(&gateway).join("news");
    client.send(publish(3, "chat:a", json!(1)));
    let error = &client.next().unwrap()["error"];
    assert_eq!((&error["code"], &error["temporary"]), (&json!(100), &json!(true)));
    gateway.publish("news", json!(2));
    assert_eq!(data(&client.next().unwrap()), Some(&json!(2)));

    drop(client);
    gateway.signal(Signal::TERM);
    let (log, report) = (gateway.rest_of_log(), gateway.report());
    assert!(
        report.contains("consumer mq:commands") && report.contains("producer mq:chat"),
        "{report}"
    );
    assert!(!log.contains("hidden"), "{log}");
}

#[test]
fn check_says_which_server_cannot_be_reached_and_shows_no_password() {
    let settings = format!(
        "{DOWN}backend.rpc = 'http://127.0.0.1:1/'\nengine = {{ kind = 'redis', url = '127.0.0.1:1' }}"
    );
    let (code, output) = run(&settings, &["check", "--connect"]);
    for name in ["engine.url", "backend.rpc", "writing to mq:chat", "consuming from mq:commands"] {
        let line = output.lines().find(|line| line.starts_with(&format!("FAILED  {name}: ")));
        assert!(line.is_some_and(|line| line.contains("refused")), "{name} in {output}");
    }
    let (_, printed) = run(&settings, &["check"]);
    assert!(
        code == 1 && !output.contains("hidden") && !printed.contains("hidden"),
        "{output}{printed}"
    );
}

#[test]
fn a_wrong_setting_is_named() {
    let queue = "queues.mq = { kind = 'redis', url = 'a:1' }\n";
    for (settings, expected) in [
        ("backend.events_queue = 'events'", "a queue's name, a colon and a topic"),
        ("backend.events_queue = 'other:events'", "there is no table [queues.other]"),
        ("backend = { events_queue = 'mq:a', events = 'http://a/' }", "set only one of"),
        ("consumers = [{ from = 'mq:a' }, { from = 'mq:a', group = 'b' }]", "would run twice"),
        ("consumers = [{ from = 'mq:a' }]\nbackend.events_queue = 'mq:a'", "is also written to"),
        ("consumers = [{ from = 'mq:a', listen = 'b' }]", "only for PostgreSQL"),
        ("clients.concurrency = 0", "from 1 to 64"),
        #[cfg(not(feature = "kafka"))]
        ("queues.k = { kind = 'kafka', url = 'a:1' }", "--features kafka"),
    ] {
        let (code, output) = run(&format!("{queue}{settings}"), &["check"]);
        assert!(code == 2 && output.contains(expected), "{settings}: {output}");
    }
}
