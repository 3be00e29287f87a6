//! A master of a Cluster is killed, and its replica takes over.

use neap_engine::LeaveReason;
use neap_engine::testing::Cluster;

use crate::node::{Event, Node};
use crate::{NO_FAILOVER, channel_on, eventually};

/// The replicas log in as a user of their own, so that a test can cut them off.
fn cluster() -> Cluster {
    Cluster::start(
        3,
        true,
        "user copier on >secret +@all ~* &*\nmasteruser copier\nmasterauth secret",
    )
}

/// Lets the master's replica get all that it has so far, and nothing after that.
fn stop_replication(cluster: &Cluster, master: usize) {
    let offset = |node: usize, name| cluster.nodes[node].info(name).parse::<u64>().unwrap();
    let written = offset(master, "master_repl_offset");
    eventually(|| (offset(master + 3, "slave_repl_offset") >= written).then_some(()));
    cluster.nodes[master].run("ACL DELUSER copier");
}

#[test]
fn only_the_failed_masters_channels_get_new_epochs() {
    let mut cluster = cluster();
    let node = Node::start(cluster.address());
    let [lost, moved, spared] =
        [(0, "a"), (0, "b"), (1, "c")].map(|(on, it)| channel_on(&cluster, on, it));
    let tops = [&lost, &moved, &spared].map(|channel| node.publish(channel, 1).unwrap());
    [&lost, &moved, &spared].into_iter().for_each(|channel| _ = node.subscribe(channel));
    cluster.migrate(cluster.slot(&moved), 2);
    assert_eq!(node.history(&moved).unwrap().1, tops[1]);
    stop_replication(&cluster, 0);
    node.publish(&lost, 2).unwrap();
    while node.next() != Event::Publication(lost.clone(), 2) {}
    cluster.nodes[0].kill();

    // Subscribers are told although nobody publishes.
    assert!(matches!(node.next(), Event::Top(it, top) if it == lost && top.epoch != tops[0].epoch));
    assert_eq!(node.publish(&lost, 3).unwrap().offset, 1);
    assert_eq!(node.history(&moved).unwrap().1, tops[1]);
    assert_eq!(node.history(&spared).unwrap().1, tops[2]);
}

#[test]
fn a_channel_that_moves_after_its_master_lost_writes_gets_a_new_epoch() {
    let mut cluster = cluster();
    // It sees that the other masters do not have the slot, and never touches the channel.
    let (witness, publisher) = (Node::start(cluster.address()), Node::start(cluster.address()));
    let channel = &channel_on(&cluster, 0, "c");
    let before = publisher.publish(channel, 1).unwrap();
    stop_replication(&cluster, 0);
    publisher.publish(channel, 2).unwrap();
    drop(publisher);
    cluster.nodes[0].kill();
    cluster.owner(cluster.slot(channel));
    cluster.wait_until_healthy();
    cluster.migrate(cluster.slot(channel), 1);
    assert_ne!(eventually(|| witness.history(channel).ok()).1.epoch, before.epoch);
}

#[test]
fn a_channel_whose_new_master_loses_writes_just_after_the_move_gets_a_new_epoch() {
    let mut cluster = cluster();
    let (witness, publisher) = (Node::start(cluster.address()), Node::start(cluster.address()));
    let channel = &channel_on(&cluster, 0, "c");
    let before = publisher.publish(channel, 1).unwrap();
    cluster.migrate(cluster.slot(channel), 1);
    let range = format!(" {} ", cluster.slot(channel));
    let has_heard = |line: &str| line.contains("master") && format!("{line} ").contains(&range);
    let port = format!(":{}@", cluster.nodes[1].address().port());
    eventually(|| {
        let view: String = cluster.nodes[4].ask("CLUSTER NODES");
        view.lines().any(|line| line.contains(&port) && has_heard(line)).then_some(())
    });
    stop_replication(&cluster, 1);
    // The replica keeps the stamp of the first master, which is still alive.
    assert_eq!(publisher.publish(channel, 2).unwrap().epoch, before.epoch);
    drop(publisher);
    cluster.nodes[1].kill();
    assert_ne!(eventually(|| witness.history(channel).ok()).1.epoch, before.epoch);
}

#[test]
fn a_channel_that_moves_on_unused_after_its_new_master_lost_writes_gets_a_new_epoch() {
    let mut cluster = Cluster::start(3, false, NO_FAILOVER);
    let (witness, publisher) = (Node::start(cluster.address()), Node::start(cluster.address()));
    let channels = ["back", "onward", "renewed"].map(|it| channel_on(&cluster, 0, it));
    let tops = channels.each_ref().map(|channel| publisher.publish(channel, 1).unwrap());
    channels.iter().for_each(|channel| cluster.migrate(cluster.slot(channel), 1));
    // The dump has the stamps of the first master, which stays alive.
    cluster.nodes[1].run("SAVE");
    channels.iter().for_each(|it| assert_eq!(publisher.publish(it, 2).unwrap().offset, 2));
    drop(publisher);
    cluster.nodes[1].revive();
    cluster.wait_until_healthy();
    let renewed = eventually(|| witness.history(&channels[2]).ok()).1;
    let id = &cluster.nodes[1].info("master_replid")[..12];
    let is_shared = format!("HEXISTS neap:1:first-sightings:{{all}} {id}");
    eventually(|| cluster.nodes.iter().find(|it| it.attempt(&is_shared).is_ok_and(|it: bool| it)));

    channels.iter().zip([0, 2, 2]).for_each(|(it, to)| cluster.migrate(cluster.slot(it), to));
    let (late, [back, onward, kept]) = (Node::start(cluster.address()), &channels);
    assert_ne!(late.history(back).unwrap().1.epoch, tops[0].epoch);
    assert_ne!(witness.history(onward).unwrap().1.epoch, tops[1].epoch);
    assert_eq!(witness.history(kept).unwrap().1, renewed);
}

#[test]
fn joins_and_leaves_that_the_replica_never_got_are_made_again() {
    let mut cluster = cluster();
    let node = Node::start(cluster.address());
    // The roster survives, and so cannot show what is lost.
    let master = (cluster.owner(cluster.slot(&node.id.uid.to_string())) + 1) % 3;
    let room = &channel_on(&cluster, master, "room");
    let ann = node.join(room, "ann");
    stop_replication(&cluster, master);
    node.leave(room, ann, LeaveReason::ForGood);
    node.join(room, "bob");
    node.expect_presence(room, &["bob"]);
    cluster.nodes[master].kill();
    cluster.owner(cluster.slot(room));
    node.expect_presence(room, &["bob"]);
}
