//! Which URL a call goes to, and what its HTTP status means.

use http::StatusCode;
use serde_json::json;

use crate::harness::{Client, Gateway};
use crate::mock::Mock;

#[test]
fn a_namespace_and_an_rpc_prefix_have_their_own_urls() {
    let (general, own) = (Mock::start(), Mock::start());
    let settings = [
        general.urls("subscribe"),
        own.urls("subscribe")
            .replace("backend.subscribe", "channels.namespaces.own.subscribe_proxy_url"),
        own.urls("rpc").replace("backend.rpc", "backend.rpc_prefixes.billing"),
        "channels.namespaces.own.subscribe_proxy_enabled = true\n".into(),
        "channels.namespaces.other.subscribe_proxy_enabled = true\nbackend.timeout = '1m'".into(),
    ];
    let gateway = Gateway::start(&settings.concat());
    let mut client = Client::open(&gateway).join("news");
    for (command, mock, call) in [
        (json!({"id": 3, "subscribe": {"channel": "own:a"}}), &own, "subscribe"),
        (json!({"id": 4, "subscribe": {"channel": "other:a"}}), &general, "subscribe"),
        (json!({"id": 5, "rpc": {"method": "billing:pay"}}), &own, "rpc"),
    ] {
        client.send(command);
        mock.expect(call).allow(json!({}));
        assert!(client.next().unwrap()[call].is_object());
    }
    client.send(json!({"id": 6, "rpc": {"method": "billing"}}));
    assert_eq!(client.next().unwrap()["error"]["code"], 104);
}

#[test]
fn a_status_gives_the_code_of_the_first_rule_for_its_call() {
    let rules = "backend.timeout = '1m'
    backend.on_status = [
        { status = 401, calls = ['rpc'], error = { code = 400, message = 'no' } },
        { status = 401, disconnect = { code = 4501, reason = 'unauthorized' } },
        { status = 429, error = { code = 429, message = 'later', temporary = true } },
    ]";
    let mock = Mock::start();
    let gateway = Gateway::start(&(mock.urls("connect") + rules));
    for (status, expected) in
        [(401, Err(4501)), (429, Ok(json!([429, true]))), (403, Ok(json!([100, true])))]
    {
        let mut client = Client::open(&gateway);
        client.send(json!({"id": 1, "connect": {}}));
        mock.expect("connect").respond(StatusCode::from_u16(status).unwrap());
        let error = client.next().map(|it| json!([it["error"]["code"], it["error"]["temporary"]]));
        assert_eq!(error.map_err(|(code, _)| code), expected);
    }
}
