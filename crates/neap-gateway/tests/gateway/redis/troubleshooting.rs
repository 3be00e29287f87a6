//! Traces and the busiest channels, asked of one node about another.

use neap_engine::testing::Redis;
use serde_json::{Value, json};

use crate::harness::{Client, Gateway};
use crate::troubleshooting::{Trace, enter};

#[test]
fn one_node_shows_what_happens_on_another() {
    let redis = Redis::start("");
    let [near, far] = ["near", "far"].map(|node| {
        Gateway::start(&format!(
            "node = '{node}'\nengine.kind = 'redis'\nengine.url = 'redis://{}'",
            redis.address()
        ))
    });
    let mut trace = Trace::start(&near, "--user ann --json");
    let mut ann = Client::open(&far);
    enter(&mut ann, json!({"sub": "ann"}), "news");
    near.publish("news", 1.into());

    let line: Value = serde_json::from_str(&trace.line_with("delivery")).unwrap();
    assert_eq!([&line["node"], &line["channel"]], ["far", "news"]);
    let busiest: Value = near.call("busiest_channels", "{}").send().unwrap().json().unwrap();
    assert_eq!(
        ["publications", "deliveries"].map(|list| &busiest["result"][list][0]["channel"]),
        ["news"; 2]
    );
}
