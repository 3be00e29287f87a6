//! Replies as backends write them.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::replies::parse;
use crate::backend::*;

fn outcome(result: &str) -> super::Outcome {
    parse(format!(r#"{{"result":{result}}}"#).as_bytes()).unwrap().unwrap()
}

fn rejection(body: &str) -> Result<Rejection, String> {
    parse(body.as_bytes()).unwrap_err().into_rejection().map_err(|cause| cause.to_string())
}

#[test]
fn a_connect_result_fills_the_credentials() {
    let result = r#"{"user":42,"device":"phone","expire_at":1900000000.5,"info":{"n": 1.50},
        "data":1,"b64data":"AP8=","meta":[ ],"channels":["a","b"],"more":true,
        "subs":{"b":{"b64info":"aGk","expire_at":7,"override":{"presence":{"value":true},"join_leave":{}}}}}"#;
    let overrides = Overrides::default().presence(true).join_leave(false);
    let expected = Credentials::new("42")
        .device("phone")
        .expire_at(1_900_000_000)
        .info(r#"{"n": 1.50}"#)
        .data(vec![0, 255])
        .meta("[ ]")
        .subscribe("a", Grant::default())
        .subscribe("b", Grant::default().info("hi").expire_at(7).overrides(overrides));
    assert_eq!(outcome(result).credentials(), expected);
}

#[test]
fn null_zero_and_a_byte_order_mark_change_nothing() {
    let body = "\u{feff}{\"error\":null,\"result\":{\"user\":\"u\",\"expire_at\":0,\"subs\":null,\"info\":null}}\r\n";
    assert_eq!(parse(body.as_bytes()).unwrap().unwrap().credentials(), Credentials::new("u"));
    assert!(parse(br#"{"result":null}"#).unwrap().is_none());
}

#[test]
fn refresh_and_publish_results_are_read() {
    assert_eq!(outcome(r#"{"expired":true,"expire_at":9}"#).extension(), None);
    let extension = Extension::default().expire_at(9).info("1").meta("2");
    assert_eq!(outcome(r#"{"expire_at":9,"info":1,"meta":2}"#).extension(), Some(extension));

    let result = r#"{"data":1,"skip_history":true,"tags":{"a":"b"},"idempotency_key":"k","version":3,"version_epoch":"e"}"#;
    let approval = Approval::default().data("1").skip_history(true).idempotency_key("k");
    let approval = approval.tags([("a".into(), "b".into())].into()).version(3).version_epoch("e");
    assert_eq!(outcome(result).approval(), approval);
}

#[test]
fn a_disconnect_comes_before_an_error_and_that_before_a_result() {
    let both = r#"{"result":1,"error":{"code":403,"message":"no"}"#;
    assert_eq!(rejection(&format!("{both}}}")), Ok(Rejection::error(403, "no")));
    let all = format!(r#"{both},"disconnect":{{"code":4501}}}}"#);
    assert_eq!(rejection(&all), Ok(Rejection::disconnect(4501, "disconnected")));
    assert_eq!(rejection(r#"{"error":{"code":100}}"#), Ok(Rejection::error(100, "")));
}

#[test]
fn a_bad_reply_is_a_failure_that_names_its_cause() {
    for (body, cause) in [
        ("", "expected a JSON object"),
        ("<html>", "expected a JSON object"),
        ("[]", "expected a JSON object"),
        ("{} {}", "text follows"),
        (r#"{"result":false}"#, "expected an object"),
        (r#"{"result":{"b64data":"?"}}"#, "b64data: expected base64"),
        (r#"{"result":{"user":{}}}"#, "user: expected a string"),
        (r#"{"result":{},"error":{}}"#, "no code"),
        (r#"{"disconnect":{"code":70000}}"#, "70000"),
    ] {
        let problem = rejection(body).unwrap_err();
        assert!(problem.contains(cause), "{body}: {problem}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_payload_keeps_its_spelling_and_a_cut_reply_fails(
        data in r#"\[( {0,2}(-?[1-9]\.[0-9]{1,30}|"[a-zé]{0,4}\\u00e9"|\{\n\}),){0,5}0\]"#,
        cut: prop::sample::Index,
    ) {
        let body = format!(r#"{{"result":{{"data":{data}}}}}"#).into_bytes();
        prop_assert_eq!(parse(&body).unwrap().unwrap().data(), data);
        prop_assert!(parse(&body[..cut.index(body.len())]).is_err());
    }
}

#[test]
fn a_message_that_could_break_the_backends_parser_is_base64() {
    use super::bodies::EventsBody;
    use crate::events::{EventKind, Subject};

    let deep = "[".repeat(200) + &"]".repeat(200);
    for (data, key) in [("[[1]]", "data"), (&deep, "b64data"), (r#""\ud800""#, "b64data")] {
        let kind = EventKind::Message { data: data.to_owned().into() };
        let events = [Event::new("node", Subject::default(), kind)];
        let body = serde_json::to_value(EventsBody::new(&events, false)).unwrap();
        assert!(body["events"][0].get(key).is_some(), "{body}");
    }
}
