//! Nodes that send clients away: down to the cluster's mean, and at the cluster's pace.

use std::time::{Duration, Instant};

use neap_engine::testing::Redis;
use rustix::process::Signal;

use crate::admin::cli;
use crate::harness::{Client, Gateway};

fn start(redis: &Redis, settings: &str, clients: usize) -> (Gateway, Vec<Client>) {
    let engine = format!("engine.kind = 'redis'\nengine.url = 'redis://{}'", redis.address());
    let gateway = Gateway::start(&format!("{engine}\n{settings}"));
    let clients = (0..clients).map(|_| Client::open(&gateway).join("a")).collect();
    (gateway, clients)
}

#[test]
fn shed_without_a_number_goes_down_to_the_mean() {
    let (redis, settings) = (Redis::start(""), "drain.grace = '200ms'\ndrain.settle = '200ms'");
    let [(full, mut clients), _nearly_empty, _empty] =
        [8, 1, 0].map(|count| start(&redis, settings, count));
    let output = cli(&full, "shed").output().unwrap();
    assert!(
        output.status.success() && output.stdout.starts_with(b"shedding from 8 connections to 3\n"),
        "{output:?}"
    );
    full.publish("a", 1.into());
    let told =
        clients.iter_mut().filter_map(|it| it.next().err()).filter(|(code, _)| *code == 3001);
    assert_eq!(told.count(), 5);
}

/// The first count makes a target of 4. At a notice a second and with an hour to settle, only a
/// later count can end the command in time.
#[test]
fn shedding_to_the_mean_ends_when_more_clients_turn_up_elsewhere() {
    let (redis, settings) =
        (Redis::start(""), "drain.rate = 1\ndrain.settle = '1h'\ndrain.deadline = '2h'");
    let [(mut full, _clients), (other, _)] = [8, 0].map(|count| start(&redis, settings, count));
    let mut shed = cli(&full, "shed").spawn().unwrap();
    full.logged("asked to shed");
    let _arrived: Vec<_> = (0..16).map(|_| Client::open(&other).join("a")).collect();
    full.logged("shedding has ended");
    assert!(shed.wait().unwrap().success());
}

/// Either node alone would be done in half the time.
#[test]
fn nodes_that_drain_together_share_the_clusters_rate() {
    let redis = Redis::start("");
    let nodes =
        [(); 2].map(|()| start(&redis, "drain.cluster_rate = 20\ndrain.deadline = '1h'", 15));
    let began = Instant::now();
    nodes.iter().for_each(|(gateway, _)| gateway.signal(Signal::TERM));
    for (_gateway, clients) in nodes {
        clients.into_iter().for_each(|mut client| assert_eq!(client.rest().1.0, 3001));
    }
    assert!(began.elapsed() > Duration::from_millis(1_300), "{:?}", began.elapsed());
}

#[test]
fn without_redis_a_node_drains_at_its_own_rate() {
    let redis = Redis::start("");
    let (mut gateway, clients) =
        start(&redis, "drain.cluster_rate = 1\ndrain.deadline = '1h'", 100);
    drop(redis);
    gateway.signal(Signal::TERM);
    gateway.logged("at its own rate");
    // At the cluster's rate this would outlast a client's patience.
    clients.into_iter().rev().for_each(|mut client| assert_eq!(client.rest().1.0, 3001));
}
