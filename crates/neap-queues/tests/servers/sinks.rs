//! Writing.

use neap_queues::testing::Server;
use neap_queues::{Record, open_sink};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub(crate) fn all(server: &dyn Server, runtime: &Runtime) {
    any_key_keeps_its_order_and_an_odd_record_harms_no_other(server, runtime);
}

fn any_key_keeps_its_order_and_an_odd_record_harms_no_other(
    server: &dyn Server,
    runtime: &Runtime,
) {
    server.create_records("written");
    let long = "k".repeat(255);
    let keys = ["chat:a b", "#jörg{1}'", &long];
    let record = |key: &str, data| Record {
        key: key.into(),
        payload: json!({"data": data}).to_string().into(),
    };
    let mut records =
        Vec::from_iter((0..300).map(|number| record(keys[number % 3], json!(number))));
    let odd = [
        record("", json!(1)),
        record("a\0b", json!("\0")),
        record("large", json!("x".repeat(9 << 20))),
    ];
    records.splice(100..100, odd);

    let results = runtime.block_on(async {
        let mut sink = open_sink(&server.settings(), "written").await.unwrap();
        sink.check().await.unwrap();
        sink.write(&records).await
    });
    assert_eq!(results.len(), records.len());
    for (index, result) in results.iter().enumerate() {
        let is_refused = matches!(result, Err(neap_queues::WriteError::Refused(_)));
        assert!(
            result.is_ok() || (is_refused && (100..103).contains(&index)),
            "{index}: {result:?}"
        );
    }
    let stored = server.records("written");
    for key in keys {
        let payloads = |all: &[Record]| {
            let of_key = all.iter().filter(|it| it.key == key);
            Vec::from_iter(of_key.map(|it| serde_json::from_slice::<Value>(&it.payload).unwrap()))
        };
        assert_eq!(payloads(&stored), payloads(&records), "{key}");
    }
}
