//! A node is handed over to a new process while another node sends it all kinds of messages.

use std::net::SocketAddr;

use bytes::Bytes;
use futures::executor::block_on;
use neap_engine::testing::{Cluster, Redis};
use neap_engine::{FinalState, LeaveReason, Position, ResumedClients};

use crate::NO_FAILOVER;
use crate::node::{Event, Node, command, publish};

/// On a Cluster of three masters, each master has one of them.
const CHANNELS: [&str; 3] = ["a", "b", "c"];

fn on_both_kinds(test: fn(SocketAddr)) {
    test(Redis::start("").address());
    test(Cluster::start(3, false, NO_FAILOVER).address());
}

fn successor_of(old: &Node, address: SocketAddr) -> Node {
    let state = old.runtime.block_on(old.engine.initial_state()).unwrap();
    Node::connect(address, old.id.clone(), Some(state.redis))
}

fn pause(old: &Node) -> FinalState {
    old.runtime.block_on(old.engine.pause()).unwrap()
}

fn commit(old: &Node, new: &Node, state: FinalState, channels: &[(&str, Option<Position>)]) {
    let mut clients = ResumedClients::default();
    channels.iter().for_each(|&(name, at)| clients.subscriber(&new.feed, &name.into(), at));
    let resuming = new.engine.resume(state, clients).unwrap();
    old.engine.commit_hand_over();
    new.runtime.block_on(new.engine.start(Some(resuming))).unwrap();
}

/// Sends what no history keeps, and returns what a subscriber must get.
fn send_unstored(sender: &Node, channel: &str, number: u64) -> [Event; 3] {
    let user = format!("user{number}");
    block_on(publish(&sender.engine, channel, number, false)).unwrap();
    sender.leave(channel, sender.join(channel, &user), LeaveReason::ForGood);
    sender.expect_presence(channel, &[]);
    let name = || channel.to_owned();
    [
        Event::Publication(name(), number),
        Event::Join(name(), user.clone()),
        Event::Leave(name(), user),
    ]
}

/// Compares each channel's order, since there is none between channels.
#[track_caller]
fn assert_gets(node: &Node, mut expected: Vec<Event>) {
    let channel = |event: &Event| match event {
        Event::Publication(it, _) | Event::Top(it, _) | Event::Command(it, _) => it.clone(),
        Event::Join(it, _) | Event::Leave(it, _) => it.clone(),
    };
    let mut got: Vec<_> = expected.iter().map(|_| node.next()).collect();
    got.sort_by_key(channel);
    expected.sort_by_key(channel);
    assert_eq!(got, expected);
}

fn send_to_all(sender: &Node, number: u64) -> Vec<Event> {
    CHANNELS.iter().flat_map(|channel| send_unstored(sender, channel, number)).collect()
}

#[test]
fn each_message_goes_to_exactly_one_of_the_two_processes() {
    on_both_kinds(|address| {
        let (other, old) = (Node::start(address), Node::start(address));
        old.listen("a");
        let new = successor_of(&old, address);
        // The successor has not been told of these two yet.
        CHANNELS[1..].iter().for_each(|channel| old.listen(channel));
        let before = send_to_all(&other, 1);
        let state = pause(&old);
        assert_gets(&old, before);

        let during = send_to_all(&other, 2);
        let sender = other.engine.clone();
        let commanding = other.runtime.spawn(async move { command(&sender, "ann").await });
        assert!(matches!(other.next(), Event::Command(..)));
        commit(&old, &new, state, &CHANNELS.map(|channel| (channel, None)));
        assert_gets(&new, during);
        assert!(matches!(new.next(), Event::Command(..)));
        assert_eq!(block_on(commanding).unwrap(), Ok(()));
        assert_gets(&new, send_to_all(&other, 3));
        assert_eq!(old.events.try_recv().ok(), None);
    });
}

#[test]
fn a_predecessor_delivers_what_came_after_the_cut_if_the_upgrade_fails() {
    on_both_kinds(|address| {
        let (other, old) = (Node::start(address), Node::start(address));
        CHANNELS.iter().for_each(|channel| old.listen(channel));
        for number in [1, 2] {
            let new = successor_of(&old, address);
            pause(&old);
            let during = send_to_all(&other, number);
            assert_eq!(old.events.try_recv().ok(), None);
            drop(new);
            old.engine.cancel_hand_over();
            assert_gets(&old, during);
        }
    });
}

#[test]
fn a_successor_catches_up_from_history_if_its_predecessor_makes_no_cut() {
    on_both_kinds(|address| {
        let (other, old) = (Node::start(address), Node::start(address));
        let top = old.subscribe("a");
        // A released predecessor leaves both states empty.
        let new = Node::connect(address, old.id.clone(), Some(Bytes::new()));
        let state = FinalState { redis: Bytes::new(), ..pause(&old) };
        other.publish("a", 1).unwrap();
        commit(&old, &new, state, &[("a", Some(top))]);
        new.publish("a", 2).unwrap();
        assert_gets(&new, [1, 2].map(|number| Event::Publication("a".into(), number)).into());
    });
}

#[test]
fn a_successor_reads_no_history_after_a_clean_cut() {
    let redis = Redis::start("");
    let (other, old) = (Node::start(redis.address()), Node::start(redis.address()));
    let channels = CHANNELS.map(|channel| (channel, Some(old.subscribe(channel))));
    let new = successor_of(&old, redis.address());
    let state = pause(&old);
    other.publish("a", 1).unwrap();
    redis.run("CONFIG RESETSTAT");
    commit(&old, &new, state, &channels);
    // A command waits for the channels that are catching up.
    block_on(command(&other.engine, "ann")).unwrap();
    assert_eq!(new.next(), Event::Publication("a".into(), 1));
    assert_eq!(redis.info("cmdstat_subscribe"), "");
    // Logging the command takes one, and so would each read of a position.
    assert!(redis.info("cmdstat_hmget").starts_with("calls=1,"));
}
