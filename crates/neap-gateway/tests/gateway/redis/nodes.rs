//! What is done on one node holds on the others.

use serde_json::{Value, json};

use super::server::{Redis, engine_at};
use super::{ROOMS, attempt, call, log_in, member, next, present, signed_in, sorted};
use crate::harness::{Client, Gateway, data, eventually};

#[test]
fn of_two_connections_of_a_device_the_one_accepted_later_stays() {
    let redis = Redis::start("");
    let [a, b] = [redis.node(""), redis.node("")];
    let mut earliest = Client::open(&a);
    let (mut replaced, _) = signed_in(&a, "ann", "phone");
    let (other_device, _) = signed_in(&a, "ann", "pad");
    let (latest, _) = signed_in(&b, "ann", "phone");
    assert_eq!(replaced.rest().1.0, 3504);
    assert_eq!(log_in(&mut earliest, "ann", "phone"), Err(3504));
    a.publish("#ann", json!(1));
    for mut client in [other_device, latest] {
        assert_eq!(data(&next(&mut client)), Some(&json!(1)));
    }
}

#[test]
fn with_a_single_connection_a_users_latest_stays_on_any_node() {
    let redis = Redis::start("");
    let [a, b] = ["clients.single_connection = true"; 2].map(|it| redis.node(it));
    let (mut replaced, _) = signed_in(&a, "ann", "phone");
    let (mut latest, _) = signed_in(&b, "ann", "");
    assert_eq!(replaced.rest().1.0, 3504);
    call(&a, "disconnect", json!({"user": "ann", "device": "phone", "block_for": 600}));
    assert_eq!(log_in(&mut Client::open(&a), "ann", "phone"), Err(3503));
    a.publish("#ann", json!(1));
    assert_eq!(data(&next(&mut latest)), Some(&json!(1)));
}

#[test]
fn a_kick_holds_on_every_node_and_for_its_device_alone() {
    let redis = Redis::start("");
    let [a, b] = [redis.node(""), redis.node("")];
    // Braces end a hash tag, and must not let one user's keys pass for another's.
    let (mut kicked, _) = signed_in(&b, "an}n", "phone");
    call(&a, "disconnect", json!({"user": "an}n", "device": "phone", "block_for": 600}));
    let (_, (code, _)) = kicked.rest();
    for node in [&a, &b] {
        assert_eq!(log_in(&mut Client::open(node), "an}n", "phone"), Err(code.into()));
        signed_in(node, "an}n", "pad");
        signed_in(node, "an", "n}phone");
    }
    call(&a, "disconnect", json!({"user": "an}n", "block_for": 1}));
    eventually(|| log_in(&mut Client::open(&b), "an}n", "pad").is_ok());
}

#[test]
fn orders_reach_the_connections_of_another_node() {
    let redis = Redis::start("");
    let [a, b] = [redis.node(""), redis.node("")];
    let (mut client, _) = signed_in(&b, "ann", "phone");
    let (mut spared, spared_id) = signed_in(&b, "ann", "pad");
    let order =
        json!({"user": "ann", "device": "phone", "channel": "a b{1}%", "data": {"hello": 1}});
    call(&a, "subscribe", order);
    assert_eq!(next(&mut client)["push"]["subscribe"]["data"], json!({"hello": 1}));
    a.publish("a b{1}%", json!(1));
    assert_eq!(next(&mut client)["push"]["channel"], "a b{1}%");
    call(&a, "unsubscribe", json!({"user": "ann", "channel": "a b{1}%"}));
    assert_eq!(next(&mut client)["push"]["unsubscribe"]["code"], 2000);

    let farewell = json!({"code": 4001, "reason": "bye"});
    call(
        &a,
        "disconnect",
        json!({"user": "ann", "whitelist": [spared_id], "disconnect": farewell}),
    );
    assert_eq!(client.rest(), (vec![], (4001, "bye".into())));
    call(&a, "refresh", json!({"user": "ann", "expired": true}));
    assert_eq!(spared.rest().1.0, 3005);
}

#[test]
fn history_idempotency_and_versions_are_shared() {
    let redis = Redis::start("");
    let [a, b] = [(); 2].map(|()| redis.node("channels.default.history_size = 3"));
    let mut client = Client::open(&b).join("c");
    let first = call(&a, "publish", json!({"channel": "c", "data": 1, "idempotency_key": "k"}));
    let again = json!({"channels": ["c", "d"], "data": 0, "idempotency_key": "k"});
    assert_eq!(call(&b, "broadcast", again)["responses"][0]["result"], first);
    call(&a, "publish", json!({"channel": "c", "data": 2, "version": u64::MAX - 1}));
    call(&b, "publish", json!({"channel": "c", "data": 0, "version": 9}));
    call(&b, "publish", json!({"channel": "c", "data": 3, "version": u64::MAX}));
    call(&a, "publish", json!({"channel": "c", "data": 4, "skip_history": true}));
    attempt(&a, "batch", json!({"commands": [{"publish": {"channel": "c", "data": 5}}]}));
    for expected in 1..=5 {
        assert_eq!(data(&next(&mut client)), Some(&json!(expected)));
    }

    let read = |mut request: Value| -> Vec<Value> {
        request["channel"] = "c".into();
        let found = call(&b, "history", request)["publications"].take();
        found.as_array().into_iter().flatten().map(|it| it["data"].clone()).collect()
    };
    let since = json!({"epoch": first["epoch"], "offset": 3});
    assert_eq!(read(json!({"limit": -1})), [2, 3, 5]);
    assert_eq!(read(json!({"limit": 2, "reverse": true})), [5, 3]);
    assert_eq!(read(json!({"limit": 9, "since": since})), [5]);
    assert_eq!(read(json!({"limit": 9, "since": since, "reverse": true})), [2]);
    call(&a, "history_remove", json!({"channel": "c"}));
    assert_eq!(read(json!({"limit": -1})), [0; 0]);
    assert_eq!(call(&b, "history", json!({"channel": "c"}))["offset"], 4);
}

#[test]
fn presence_channels_and_info_cover_all_nodes() {
    let redis = Redis::start("");
    let [a, b] = ["a", "b"].map(|name| redis.node(&format!("node = '{name}'\n{ROOMS}")));
    let members = [member(&a, "ann", "room:1"), member(&b, "bob", "room:1")];
    let _elsewhere = member(&b, "cyd", "hall");
    assert_eq!(present(&a, "room:1").unwrap(), sorted(members.iter().map(|(_, id)| id)));
    let stats = call(&b, "presence_stats", json!({"channel": "room:1"}));
    assert_eq!(stats, json!({"num_clients": 2, "num_users": 2}));
    let channels = call(&a, "channels", json!({"pattern": "room:*"}));
    assert_eq!(channels["channels"], json!({"room:1": {"num_clients": 2}}));
    let nodes = call(&b, "info", json!({}))["nodes"].take();
    let counts = nodes.as_array().unwrap().iter().map(|it| json!([it["name"], it["num_clients"]]));
    assert_eq!(counts.collect::<Value>(), json!([["a", 1], ["b", 2]]));
}

#[test]
fn a_users_connections_are_found_on_all_nodes() {
    let redis = Redis::start("");
    let [a, b] = ["a", "b"].map(|name| redis.node(&format!("node = '{name}'")));
    let [(_phone, phone), (_pad, pad)] =
        [signed_in(&a, "ann", "phone"), signed_in(&b, "ann", "pad")];
    let _other = signed_in(&b, "bob", "pad");
    let found = call(&a, "connections", json!({"user": "ann"}))["connections"].take();
    assert_eq!(found.as_object().unwrap().len(), 2);
    assert_eq!([&found[phone]["node"], &found[&pad]["node"]], ["a", "b"]);
    let epoch = call(&a, "history", json!({"channel": "#ann"}))["epoch"].take();
    assert_eq!(found[pad]["state"], json!({"channels": {"#ann": {"epoch": epoch, "offset": 0}}}));
}

#[test]
fn only_nodes_are_waited_for() {
    let redis = Redis::start("");
    let node = redis.node("");
    let client = redis::Client::open(format!("redis://{}", redis.address())).unwrap();
    let mut connection = client.get_connection().unwrap();
    let mut watcher = connection.as_pubsub();
    watcher.psubscribe("*").unwrap();
    // As the connection of a host that has vanished does.
    watcher.subscribe(redis.ask::<Vec<String>>("PUBSUB CHANNELS")).unwrap();
    // A node that waited for them would take its whole patience, every time.
    eventually(|| {
        let asked = std::time::Instant::now();
        call(&node, "info", json!({}));
        asked.elapsed().as_secs() < 2
    });
}

#[test]
fn a_node_subscribes_only_to_the_channels_that_its_clients_need() {
    let redis = Redis::start("");
    let [a, b] = [redis.node(""), redis.node("")];
    let listeners = || redis.ask::<(String, u32)>("PUBSUB NUMSUB neap:1:db0:channel:c").1;
    a.publish("c", json!(1));
    assert_eq!(listeners(), 0);
    let on_a = [(); 3].map(|()| Client::open(&a).join("c"));
    assert_eq!(listeners(), 1);
    let on_b = Client::open(&b).join("c");
    assert_eq!(listeners(), 2);
    drop(on_a);
    eventually(|| listeners() == 1);
    drop(on_b);
    eventually(|| listeners() == 0);
    assert_eq!(redis.ask::<u32>("PUBSUB NUMPAT"), 0);
}

#[test]
fn another_prefix_or_database_is_another_cluster() {
    let redis = Redis::start("");
    let node = redis.node("");
    let mut client = Client::open(&node).join("c");
    let in_database_1 = Gateway::start(&engine_at(format!("{}/1", redis.address())));
    for stranger in [redis.node("engine.prefix = 'other'"), in_database_1] {
        assert_eq!(call(&stranger, "publish", json!({"channel": "c", "data": 0}))["offset"], 1);
        assert_eq!(call(&stranger, "info", json!({}))["nodes"].as_array().unwrap().len(), 1);
    }
    node.publish("c", json!(1));
    assert_eq!(next(&mut client)["push"]["pub"], json!({"data": 1, "offset": 1}));
}

#[test]
fn events_go_to_a_stream_in_order_and_outlast_an_outage() {
    let mut redis = Redis::start("");
    let mut node = redis.node(&format!("node = 'a'\nbackend.events_stream = 'events'\n{ROOMS}"));
    let (mut client, id) = signed_in(&node, "ann", "phone");
    eventually(|| redis.events().len() == 1);
    redis.run("SAVE");
    redis.kill();
    node.logged("lost Redis");
    client.send(json!({"send": {"data": {"n": 1}}}));
    client.send(json!({"id": 2, "presence": {"channel": "room:1"}}));
    next(&mut client);
    redis.revive();
    node.logged("connected to Redis");
    node.signal(rustix::process::Signal::TERM);
    client.rest();
    drop(client);
    node.report();

    let mut events = redis.events();
    // A batch whose acknowledgement was lost comes again.
    events.dedup();
    let types: Vec<_> = events.iter().map(|event| &event["type"]).collect();
    assert_eq!(types, ["connect", "message", "disconnect"]);
    assert!(events.iter().all(|event| event["client"] == id && event["node"] == "a"));
    assert_eq!((&events[1]["data"], &events[2]["code"]), (&json!({"n": 1}), &json!(3001)));
}

#[test]
fn any_node_passes_a_post_on_and_an_older_one_keeps_streams_out() {
    use crate::harness::eventually;
    use crate::streams::Stream;

    let redis = Redis::start("");
    let (a, b) = (redis.node(""), redis.node(""));
    let mut stream = Stream::open(&a, "http_stream");
    stream.assert_served_through(b.address);

    let older = "00000000-0000-0000-0000-000000000001older";
    redis.run(&format!("ZADD neap:1:nodes:{{all}} 99999999999999 {older}"));
    eventually(|| Stream::request(&a, "sse").status() == 503);
    redis.run(&format!("ZREM neap:1:nodes:{{all}} {older}"));
    eventually(|| Stream::request(&a, "sse").status() == 200);
}
