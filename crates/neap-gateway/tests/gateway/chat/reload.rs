//! What SIGHUP does to namespaces, limits and the log.

use std::fs;

use super::*;
use crate::harness::{command, eventually};
use crate::mock::Mock;
use crate::signing::present;

#[test]
fn a_reload_applies_namespaces_and_limits_and_keeps_what_is_subscribed() {
    let (sink, proxy) = (EventSink::start(), Mock::start());
    let common = format!("{}clients.ping_interval = '1h'\n", sink.setting);
    let (command, file) =
        command(&format!("{common}[channels.namespaces.room]\n[channels.namespaces.old]"));
    let (mut node, [_]) = Gateway::launch(command);
    let mut ann = connect(&node, json!({"sub": "ann", "channels": ["room:1", "old:1"]}));
    assert_eq!(subscribe(&mut ann, "new:1"), Err(102));
    let digest =
        |node: &Gateway| call(node, "info", json!({}))["nodes"][0]["settings_digest"].take();
    let before = digest(&node);

    let url = proxy.urls("subscribe").replace("backend.subscribe", "subscribe_proxy_url");
    let fresh = format!(
        "{common}clients.max_connections_per_user = 1\n[channels.namespaces.room]\npresence = true\nevents = ['occupied']\n\
         [channels.namespaces.new]\nsubscribe_proxy_enabled = true\n{url}"
    );
    fs::write(&file, &fresh).unwrap();
    assert!(node.reload().contains("reloaded"));
    assert_ne!(digest(&node), before);
    eventually(|| present(&node, "room:1").unwrap().len() == 1);
    while !sink.events().iter().any(|it| it["type"] == "occupied" && it["channel"] == "room:1") {}
    assert_eq!(try_connect(&node, json!({"sub": "ann"})).err(), Some(3504));
    ann.send(json!({"id": 2, "subscribe": {"channel": "new:1"}}));
    proxy.expect("subscribe").allow(json!({}));
    assert!(ann.next().unwrap()["subscribe"].is_object());
    assert_eq!(subscribe(&mut ann, "old:2"), Err(102));

    let queue = "publish_queue = 'mq:in'\n[queues.mq]\nkind = 'redis'\nurl = '127.0.0.1:1'";
    let write = |option| fs::write(&file, format!("{common}[channels.namespaces.other]\n{option}"));
    write("publish_rate = -1").unwrap();
    let outcome = node.reload();
    assert!(outcome.contains("changed nothing") && outcome.contains("publish_rate"), "{outcome}");
    write(queue).unwrap();
    node.signal(rustix::process::Signal::HUP);
    assert!(node.logged("stay as they are").contains("publish_queue"));
    node.logged("reloaded certificates");
    assert_eq!(subscribe(&mut ann, "other:1"), Err(102));
    node.publish("room:1", json!(1));
    assert_eq!(push(&mut ann)["channel"], "room:1");
}

#[test]
fn a_reload_changes_the_log_level() {
    let (command, file) = command("");
    let (mut node, [_]) = Gateway::launch(command);
    fs::write(&file, "log_level = 'warn'\nclients.max_channels = 5").unwrap();
    node.signal(rustix::process::Signal::HUP);
    assert!(node.logged("need a restart").ends_with(": clients.max_channels"));
    node.signal(rustix::process::Signal::TERM);
    assert_eq!(node.rest_of_log(), "");
}
