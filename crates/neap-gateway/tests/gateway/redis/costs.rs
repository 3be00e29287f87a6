//! What one caller asks for must not cost the others their Redis.

use std::ops::Range;

use serde_json::{Value, json};

use super::server::Redis;
use super::{call, next, signed_in};
use crate::harness::{Client, Gateway, eventually};

/// A quarter of the default, so that 12 MB show what 40 MB would.
const SMALL_BUFFER: &str = "client-output-buffer-limit pubsub 8mb 0 0";

const QUIET: &str = "clients.personal_channel = false
clients.max_command_rate = 0
clients.ping_interval = '1h'
channels.default.join_leave = false
";

fn request(client: &mut Client, method: &str, params: Value) -> Value {
    client.send(json!({"id": 9, method: params}));
    next(client)
}

fn publish_large(node: &Gateway, count: usize) {
    (0..count).for_each(|_| node.publish("c", json!("x".repeat(200_000))));
}

/// How many publications were recovered, unless the recovery was refused.
fn recover(node: &Gateway, offset: u64) -> Option<usize> {
    let epoch = call(node, "history", json!({"channel": "c"}))["epoch"].take();
    let params = json!({"channel": "c", "recover": true, "epoch": epoch, "offset": offset});
    let reply = request(&mut signed_in(node, "ann", "").0, "subscribe", params)["subscribe"].take();
    (reply["recovered"] == true).then(|| reply["publications"].as_array().map_or(0, Vec::len))
}

#[test]
fn a_history_that_is_larger_than_redis_buffers_is_returned() {
    let redis = Redis::start(SMALL_BUFFER);
    let node = redis.node(QUIET);
    publish_large(&node, 60);
    let offsets = |params| -> Vec<u64> {
        let found = call(&node, "history", params)["publications"].take();
        found.as_array().unwrap().iter().map(|it| it["offset"].as_u64().unwrap()).collect()
    };
    assert_eq!(offsets(json!({"channel": "c", "limit": -1})), Vec::from_iter(1..=60));
    let newest = offsets(json!({"channel": "c", "limit": 13, "reverse": true}));
    assert_eq!(newest, Vec::from_iter((48..=60).rev()));
}

#[test]
fn a_presence_that_is_larger_than_redis_buffers_is_returned_or_refused() {
    let redis = Redis::start(SMALL_BUFFER);
    let mut node = redis.node(QUIET);
    let mut members: Vec<_> = (0..200).map(|_| signed_in(&node, "ann", "").0).collect();
    let info = "x".repeat(60_000);
    call(&node, "subscribe", json!({"user": "ann", "channel": "c", "info": info}));
    eventually(|| call(&node, "presence_stats", json!({"channel": "c"}))["num_clients"] == 200);
    next(&mut members[0]);
    let refusal = request(&mut members[0], "presence", json!({"channel": "c"}));
    assert_eq!(refusal["error"]["code"], 106);
    let count =
        || call(&node, "presence", json!({"channel": "c"}))["presence"].as_object().unwrap().len();
    assert_eq!(count(), 200);

    // A node that has redialled compares its roster, which holds every member, with Redis's.
    redis.run("CONFIG RESETSTAT");
    redis.run("CLIENT KILL TYPE pubsub");
    node.logged("connected to Redis");
    eventually(|| redis.ask::<String>("INFO commandstats").contains("cmdstat_hscan"));
    call(&node, "info", json!({}));
    assert!(redis.info("total_net_output_bytes").parse::<usize>().unwrap() < 1 << 20);
}

#[test]
fn a_recovery_that_is_too_large_is_refused_without_being_read() {
    let redis = Redis::start("");
    let node = redis.node(QUIET);
    publish_large(&node, 20);
    for offset in [0, 7, 14] {
        assert_eq!(recover(&node, offset), None);
    }
    assert!(!redis.ask::<String>("INFO commandstats").contains("cmdstat_lrange"));
    assert_eq!(recover(&node, 15), Some(5));
}

#[test]
fn recovery_allows_for_nodes_that_record_no_sizes() {
    let redis = Redis::start("");
    let node = redis.node(&format!("{QUIET}channels.default.history_size = 10"));
    // The key is hidden meanwhile, so the list is appended to and trimmed without it.
    let as_a_released_node = |work: &dyn Fn()| {
        _ = redis.attempt::<()>("RENAME neap:1:sizes:{c} hidden");
        work();
        redis.run("DEL neap:1:sizes:{c}");
        _ = redis.attempt::<()>("RENAME hidden neap:1:sizes:{c}");
    };
    publish_large(&node, 10);
    as_a_released_node(&|| (0..8).for_each(|number| node.publish("c", json!(number))));
    publish_large(&node, 1);
    assert_eq!(recover(&node, 9), Some(10));
    as_a_released_node(&|| publish_large(&node, 5));
    assert_eq!([recover(&node, 18), recover(&node, 19)], [None, Some(5)]);

    // In a new epoch, the same offsets are other publications.
    publish_large(&node, 10);
    as_a_released_node(&|| {
        redis.run("DEL neap:1:top:{c}");
        (0..34).for_each(|number| node.publish("c", json!(number)));
    });
    assert_eq!(recover(&node, 24), Some(10));
}

/// Reads the even names, and subscribes to the odd ones for a moment.
fn name_channels(client: &mut Client, numbers: Range<usize>) {
    for number in numbers {
        let params = json!({"channel": format!("new{number}")});
        let methods: &[_] =
            if number % 2 == 0 { &["history"] } else { &["subscribe", "unsubscribe"] };
        for &method in methods {
            assert!(request(client, method, params.clone())[method].is_object());
        }
    }
}

/// Ann names new channels on `node`. Only her own unused positions may go.
fn check_that_one_user_cannot_push_out_positions(node: &Gateway, elsewhere: &Gateway) {
    let [mut ann, mut bob] = ["ann", "bob"].map(|user| signed_in(node, user, "").0);
    let epoch = |client: &mut Client, channel: &str| {
        request(client, "history", json!({"channel": channel}))["history"]["epoch"].take()
    };
    let kept = ["read by bob", "read by both", "subscribed", "subscribed elsewhere", "published"];
    let mut before = vec![epoch(&mut bob, kept[0])];
    before.extend(kept[1..].iter().map(|channel| epoch(&mut ann, channel)));
    let oldest = epoch(&mut ann, "oldest");
    epoch(&mut bob, kept[1]);
    request(&mut ann, "subscribe", json!({"channel": kept[2]}));
    let _subscriber = Client::open(elsewhere).join(kept[3]);
    node.publish(kept[4], json!(1));

    name_channels(&mut ann, 0..1200);
    assert_eq!(kept.map(|channel| epoch(&mut bob, channel)), *before);
    assert_ne!(epoch(&mut bob, "oldest"), oldest);
}

#[test]
fn one_user_keeps_only_a_share_of_the_unused_positions_in_redis() {
    let redis = Redis::start("");
    check_that_one_user_cannot_push_out_positions(&redis.node(QUIET), &redis.node(QUIET));
    eventually(|| redis.ask::<Vec<String>>("KEYS neap:1:top:{new*").len() == 1000);
}

#[test]
fn one_user_keeps_only_a_share_of_the_unused_positions_in_memory() {
    let node = Gateway::start(&format!("{QUIET}engine.max_history = '256KiB'"));
    check_that_one_user_cannot_push_out_positions(&node, &node);
}

fn check_that_a_personal_channel_is_outside_its_users_share(node: &Gateway) {
    let (mut ann, _) = signed_in(node, "ann", "");
    // The second push tells the epoch.
    let pushes = ["unsubscribe", "subscribe", "unsubscribe"].map(|method| {
        call(node, method, json!({"user": "ann", "channel": "#ann"}));
        next(&mut ann)["push"][method].take()
    });
    name_channels(&mut ann, 0..1200);
    assert_eq!(call(node, "history", json!({"channel": "#ann"}))["epoch"], pushes[1]["epoch"]);
}

#[test]
fn a_personal_channel_is_outside_its_users_share_in_memory() {
    let settings =
        QUIET.replace("clients.personal_channel = false", "engine.max_history = '256KiB'");
    check_that_a_personal_channel_is_outside_its_users_share(&Gateway::start(&settings));
}

#[test]
fn a_personal_channel_is_outside_its_users_share_in_redis() {
    let (redis, settings) =
        (Redis::start(""), QUIET.replace("clients.personal_channel = false", ""));
    check_that_a_personal_channel_is_outside_its_users_share(&redis.node(&settings));
}
