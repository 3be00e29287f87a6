//! Slots move between masters, and no master fails.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use neap_engine::LoginResult;
use neap_engine::testing::{Cluster, Redis};
use uuid::Uuid;

use crate::node::{Event, Node, command, publish};
use crate::{NO_FAILOVER, channel_on, eventually};

fn refusals(master: &Redis, code: &str) -> String {
    master.info(&format!("errorstat_{code}"))
}

#[test]
fn a_busy_channel_keeps_its_epoch_and_order_while_it_moves_back_and_forth() {
    let cluster = Cluster::start(3, false, NO_FAILOVER);
    let [publisher, subscriber] = [(); 2].map(|()| Node::start(cluster.address()));
    let channel = &channel_on(&cluster, 0, "c");
    let (epoch, slot) = (subscriber.subscribe(channel).epoch, cluster.slot(channel));
    let (engine, is_over) = (&publisher.engine, AtomicBool::new(false));
    let published = thread::scope(|scope| {
        let publishing = scope.spawn(|| {
            let mut last = 0;
            while !is_over.load(Relaxed) {
                // They are queued at once, so that some wait behind those that are redirected.
                let burst =
                    (last + 1..=last + 20).map(|number| publish(engine, channel, number, true));
                for position in block_on(join_all(burst)) {
                    last += 1;
                    assert_eq!(
                        position.unwrap().map(|it| (it.epoch, it.offset)),
                        Some((epoch, last))
                    );
                }
            }
            last
        });
        let top = || subscriber.history(channel).unwrap().1.offset;
        for to in [1, 2, 0, 2, 1, 0] {
            cluster.migrate(slot, to);
            let moved_at = top();
            eventually(|| (top() > moved_at || publishing.is_finished()).then_some(()));
        }
        is_over.store(true, Relaxed);
        publishing.join().unwrap()
    });
    for number in 1..=published {
        assert_eq!(subscriber.next(), Event::Publication(channel.clone(), number));
    }
}

#[test]
fn a_half_moved_channel_waits_and_is_not_taken_for_a_new_one() {
    let cluster = Cluster::start(2, false, NO_FAILOVER);
    let (node, channel) = (Node::start(cluster.address()), &channel_on(&cluster, 0, "c"));
    let (neighbour, slot) = (channel_on(&cluster, 0, "d"), cluster.slot(channel));
    let first = node.publish(channel, 1).unwrap();
    cluster.open_slot(slot, 0, 1);
    assert_eq!(cluster.move_keys(slot, 0, 1, 1), 1);
    let engine = &node.engine;
    let second = thread::scope(|scope| {
        let waiting = scope.spawn(|| block_on(publish(engine, channel, 2, true)));
        eventually(|| (!refusals(&cluster.nodes[0], "TRYAGAIN").is_empty()).then_some(()));
        node.publish(&neighbour, 1).unwrap();
        assert_ne!(cluster.move_keys(slot, 0, 1, 9), 0);
        eventually(|| (!refusals(&cluster.nodes[0], "ASK").is_empty()).then_some(()));
        cluster.assign_slot(slot, 1);
        waiting.join().unwrap().unwrap().unwrap()
    });
    assert_eq!((second.epoch, second.offset), (first.epoch, 2));
    assert_eq!(node.history(channel).unwrap().0, [1, 2]);
}

#[test]
fn an_operation_with_one_key_follows_ask_while_its_slot_is_open() {
    let cluster = Cluster::start(2, false, NO_FAILOVER);
    let (node, user) = (Node::start(cluster.address()), &channel_on(&cluster, 0, "u"));
    cluster.open_slot(cluster.slot(user), 0, 1);
    block_on(node.engine.call(|it| it.users.block(user, "", Duration::from_secs(600)))).unwrap();
    cluster.assign_slot(cluster.slot(user), 1);
    assert_eq!(node.login(user, Uuid::new_v4()), Ok(LoginResult::Blocked));
}

#[test]
fn an_idle_channel_keeps_its_epoch_on_a_new_master_even_for_a_node_that_starts_later() {
    let mut cluster = Cluster::start(2, false, NO_FAILOVER);
    let (early, channel) = (Node::start(cluster.address()), &channel_on(&cluster, 0, "c"));
    let top = early.publish(channel, 1).unwrap();
    let added = cluster.add_master();
    let key = format!("EXISTS neap:1:sightings:{{{}}}", cluster.nodes[added].info("master_replid"));
    eventually(|| {
        cluster.nodes.iter().find(|master| master.attempt(&key).is_ok_and(|it: bool| it))
    });
    drop(early);
    cluster.migrate(cluster.slot(channel), added);
    assert_eq!(Node::start(cluster.address()).history(channel), Ok((vec![1], top)));
}

#[test]
fn commands_and_presence_go_on_when_the_shared_slot_and_a_roster_move() {
    let cluster = Cluster::start(2, false, NO_FAILOVER);
    let [a, b] = [(); 2].map(|()| Node::start(cluster.address()));
    b.join("room", "ann");
    for tag in ["all", "room", &b.id.uid.to_string()] {
        cluster.migrate(cluster.slot(tag), 1 - cluster.owner(cluster.slot(tag)));
    }
    block_on(command(&a.engine, "ann")).unwrap();
    assert!(matches!(b.next(), Event::Command(user, _) if user == "ann"));
    b.join("room", "bob");
    a.expect_presence("room", &["ann", "bob"]);
}

#[test]
fn an_older_copy_of_a_history_is_not_read_as_the_present_one() {
    let cluster = Cluster::start(1, false, NO_FAILOVER);
    let (node, master) = (Node::start(cluster.address()), &cluster.nodes[0]);
    node.publish("c", 1).unwrap();
    master.run("COPY neap:1:log:{c} stale{c}");
    node.publish("c", 2).unwrap();
    master.run("RENAME stale{c} neap:1:log:{c}");
    node.publish("c", 3).unwrap();
    assert_eq!(node.history("c").unwrap().0, [3]);
}
