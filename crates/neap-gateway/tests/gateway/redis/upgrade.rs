//! A node of a cluster is upgraded in place.

use neap_engine::testing::Cluster;
use rustix::process::Signal;
use serde_json::json;

use super::audit::Audit;
use super::server::{Redis, engine_at};
use super::{ROOMS, next};
use crate::harness::{Gateway, command, data};
use crate::signing::{call, member, present, signed_in, sorted};
use crate::upgrade::Site;

#[test]
fn subscribers_resume_from_their_positions_while_another_node_publishes() {
    let (redis, site) = (Redis::start(""), Site::new());
    let (other, settings) = (redis.node(""), engine_at(redis.address()));
    let (mut node, mut audit) = (site.serve(&settings), Audit::default());
    (0..4).for_each(|_| audit.subscribe(&node));
    for _ in 0..3 {
        node = std::thread::scope(|scope| {
            let replacing = scope.spawn(|| site.replace(node, &settings, 4));
            while !replacing.is_finished() {
                audit.publish(&other);
            }
            replacing.join().unwrap()
        });
        audit.expect_delivery();
    }
}

#[test]
fn the_cluster_sees_one_node_throughout_even_under_a_new_name() {
    let (redis, site) = (Redis::start(""), Site::new());
    let other = redis.node(&format!("node = 'a'\n{ROOMS}"));
    let named = |name| {
        format!(
            "{}node = '{name}'\nbackend.events_stream = 'events'\n{ROOMS}",
            engine_at(redis.address())
        )
    };
    let old = site.serve(&named("b"));
    let (mut witness, witness_id) = member(&other, "witness", "room:1");
    let (mut ann, ann_id) = member(&old, "ann", "room:1");
    while next(&mut witness)["push"]["join"]["info"]["client"] != ann_id {}

    let mut new = site.replace(old, &named("c"), 1);
    new.publish("room:1", json!(1));
    assert_eq!(data(&next(&mut witness)), Some(&json!(1)));
    assert_eq!(present(&other, "room:1").unwrap(), sorted([&ann_id, &witness_id]));
    let nodes = call(&other, "info", json!({}))["nodes"].take();
    assert_eq!(
        nodes.as_array().unwrap().iter().map(|it| &it["name"]).collect::<Vec<_>>(),
        ["a", "c"]
    );
    assert_eq!(redis.ask::<u32>("ZCARD neap:1:nodes:{all}"), 2);

    let _again = signed_in(&other, "ann", "phone");
    assert_eq!(ann.rest().1.0, 3504);
    assert_eq!(next(&mut witness)["push"]["leave"]["info"]["client"], ann_id);
    drop(ann);
    new.signal(Signal::TERM);
    new.report();
    let events = redis.events();
    assert_eq!(events.iter().map(|it| &it["type"]).collect::<Vec<_>>(), ["connect", "disconnect"]);
}

#[test]
fn a_change_of_engine_is_a_loss_that_subscribers_are_told_of() {
    let (redis, site) = (Redis::start(""), Site::new());
    let (mut node, mut audit) = (site.serve(""), Audit::default());
    audit.subscribe(&node);
    for settings in [engine_at(redis.address()), String::new()] {
        audit.publish(&node);
        node = site.replace(node, &settings, 1);
        audit.expect_loss();
    }
    audit.publish(&node);
    audit.expect_delivery();
}

#[test]
fn a_node_without_a_writable_directory_starts_and_says_that_it_cannot_be_upgraded() {
    let redis = Redis::start("");
    let (mut command, file) = command(&engine_at(redis.address()));
    command.arg("serve");
    // Not even root can make a directory inside a file.
    let (mut node, [_]) = Gateway::run_in(&file.path().join("data"), command);
    assert!(node.logged("upgrades in place are off").contains("cannot write to data_dir"));
    node.publish("news", json!(1));
    let answer = node.post("/admin/upgrade", "").header("X-API-Key", "neap-dev").send().unwrap();
    assert!(answer.text().unwrap().contains("cannot write to data_dir"));
    node.signal(Signal::TERM);
    node.report();
}

#[test]
fn no_publication_without_history_is_missed_or_repeated() {
    let (redis, cluster) =
        (Redis::start(""), Cluster::start(3, false, "cluster-node-timeout 30000"));
    for address in [redis.address(), cluster.address()] {
        let (site, settings) = (Site::new(), engine_at(address) + ROOMS);
        let (other, mut node) = (Gateway::start(&settings), site.serve(&settings));
        let (mut client, _) = member(&node, "ann", "room:1");
        let (mut published, mut received) = (0, 0);
        for _ in 0..3 {
            node = std::thread::scope(|scope| {
                let replacing = scope.spawn(|| site.replace(node, &settings, 1));
                while !replacing.is_finished() {
                    published += 1;
                    other.publish("room:1", json!(published));
                }
                replacing.join().unwrap()
            });
            while received < published {
                let Some(number) = data(&next(&mut client)).cloned() else { continue };
                received += 1;
                assert_eq!(number, received);
            }
        }
    }
}

#[test]
fn no_command_is_missed_and_none_keeps_a_connection_from_moving() {
    let (redis, site) = (Redis::start(""), Site::new());
    let settings = engine_at(redis.address()) + ROOMS;
    let (other, mut node) = (Gateway::start(&settings), site.serve(&settings));
    let (mut client, _) = signed_in(&node, "ann", "phone");
    for _ in 0..6 {
        node = std::thread::scope(|scope| {
            let replacing = scope.spawn(|| site.replace(node, &settings, 1));
            while !replacing.is_finished() {
                for method in ["subscribe", "unsubscribe"] {
                    call(&other, method, json!({"user": "ann", "channel": "c"}));
                    while next(&mut client)["push"][method].is_null() {}
                }
            }
            replacing.join().unwrap()
        });
    }
}
