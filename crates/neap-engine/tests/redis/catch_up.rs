//! A node with many idle channels loses its link to Redis for a moment.

use std::time::Instant;

use futures::executor::block_on;
use futures::future::join_all;
use neap_engine::testing::{Proxy, Redis};

use crate::eventually;
use crate::node::{Event, Node, subscribe};

/// `NEAP_TEST_IDLE_CHANNELS=200000` with `--nocapture` prints the times at full size.
fn idle_channels() -> Vec<String> {
    let count = std::env::var("NEAP_TEST_IDLE_CHANNELS").map_or(20_000, |it| it.parse().unwrap());
    (0..count).map(|number| format!("idle{number:07}")).collect()
}

#[test]
fn a_live_channel_goes_on_while_the_idle_ones_catch_up() {
    let redis = Redis::start("");
    let proxy = Proxy::to(redis.address());
    let (publisher, node) = (Node::start(redis.address()), Node::start(proxy.address));
    let idle = idle_channels();
    for slice in idle.chunks(1000) {
        block_on(join_all(slice.iter().map(|it| subscribe(&node.engine, &node.feed, it))));
    }
    // By its name it would be the last.
    node.subscribe("live");
    publisher.publish("live", 1).unwrap();
    while node.next() != Event::Publication("live".into(), 1) {}

    proxy.cut();
    eventually(|| (!node.engine.is_reachable()).then_some(()));
    // The one that was subscribed first has been idle for longest, and is the last to be read.
    publisher.publish(&idle[0], 1).unwrap();
    publisher.publish("live", 2).unwrap();
    redis.run("CONFIG RESETSTAT");
    proxy.mend();
    eventually(|| node.engine.is_reachable().then_some(()));
    let back = Instant::now();
    for number in 2..10 {
        assert_eq!(node.next(), Event::Publication("live".into(), number));
        node.publish("live", number + 1).unwrap();
    }
    let reads = redis.info("cmdstat_hmget");
    let reads: usize = reads["calls=".len()..].split(',').next().unwrap().parse().unwrap();
    println!("8 live publications after {:?}, and {reads} reads", back.elapsed());
    assert!(reads < idle.len() / 2, "{reads} channels were read first");
    while node.next() != Event::Publication(idle[0].clone(), 1) {}
    println!("all have caught up after {:?}", back.elapsed());
}
