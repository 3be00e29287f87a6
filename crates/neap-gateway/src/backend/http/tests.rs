//! Replies as backends write them.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::replies::parse;
use crate::backend::*;

fn outcome(call: Call, result: &str) -> super::ResultFields {
    parse(call, format!(r#"{{"result":{result}}}"#).as_bytes(), false).unwrap().unwrap()
}

fn rejection(body: &str) -> Result<Rejection, String> {
    parse(Call::Connect, body.as_bytes(), false)
        .unwrap_err()
        .into_rejection()
        .map_err(|cause| cause.to_string())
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
    assert_eq!(outcome(Call::Connect, result).credentials(), expected);
}

#[test]
fn null_zero_and_a_byte_order_mark_change_nothing() {
    let body = "\u{feff}{\"error\":null,\"result\":{\"user\":\"u\",\"expire_at\":0,\"subs\":null,\"info\":null}}\r\n";
    assert_eq!(
        parse(Call::Connect, body.as_bytes(), false).unwrap().unwrap().credentials(),
        Credentials::new("u")
    );
    assert!(parse(Call::Connect, br#"{"result":null}"#, false).unwrap().is_none());
}

#[test]
fn refresh_and_publish_results_are_read() {
    assert_eq!(outcome(Call::Refresh, r#"{"expired":true,"expire_at":9}"#).extension(), None);
    let extension = Extension::default().expire_at(9).info("1").meta("2");
    assert_eq!(
        outcome(Call::Refresh, r#"{"expire_at":9,"info":1,"meta":2}"#).extension(),
        Some(extension)
    );

    let result = r#"{"data":1,"skip_history":true,"tags":{"a":"b"},"idempotency_key":"k","version":3,"version_epoch":"e"}"#;
    let approval = Approval::default().data("1").skip_history(true).idempotency_key("k");
    let approval = approval.tags([("a".into(), "b".into())].into()).version(3).version_epoch("e");
    assert_eq!(outcome(Call::Publish, result).approval(), approval);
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

#[test]
fn a_null_payload_does_not_replace_a_publication() {
    assert_eq!(outcome(Call::Publish, r#"{"data":null}"#).approval(), Approval::default());
    assert_eq!(outcome(Call::Publish, r#"{"data":[]}"#).approval().data, "[]");
}

#[test]
fn a_misspelt_expiry_extends_nothing_for_good() {
    for result in [r#"{"ExpireAt":9}"#, r#"{"expires_at":9}"#, r#"{"isExpired":true}"#] {
        let body = format!(r#"{{"result":{result}}}"#);
        let failure = parse(Call::Refresh, body.as_bytes(), false).unwrap_err();
        assert!(failure.to_string().contains("nothing expires"), "{failure}");
    }
    assert!(outcome(Call::Refresh, r#"{"expire_at":9,"expireAt":9}"#).extension().is_some());
}

#[test]
fn a_no_with_unknown_fields_stays_a_no_when_strict() {
    let refusal = parse(Call::Refresh, br#"{"error":{"code":403,"why":1}}"#, true).unwrap_err();
    assert_eq!(refusal.rejection(), Some(&Rejection::error(403, "")));
    assert!(parse(Call::Refresh, br#"{"why":1}"#, true).unwrap().is_none());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_payload_keeps_its_spelling_and_a_cut_reply_fails(
        data in r#"\[( {0,2}(-?[1-9]\.[0-9]{1,30}|"[a-zé]{0,4}\\u00e9"|\{\n\}),){0,5}0\]"#,
        cut: prop::sample::Index,
    ) {
        let body = format!(r#"{{"result":{{"data":{data}}}}}"#).into_bytes();
        prop_assert_eq!(parse(Call::Rpc, &body, true).unwrap().unwrap().data(), data);
        prop_assert!(parse(Call::Rpc, &body[..cut.index(body.len())], true).is_err());
    }
}

#[test]
fn a_message_that_could_break_the_backends_parser_is_base64() {
    use super::bodies::EventsBody;
    use crate::model::{EventKind, Subject};

    let deep = "[".repeat(200) + &"]".repeat(200);
    for (data, key) in [("[[1]]", "data"), (&deep, "b64data"), (r#""\ud800""#, "b64data")] {
        let kind = EventKind::Message { data: data.to_owned().into() };
        let events = [Event::new(&Default::default(), Subject::default(), kind)];
        let body = serde_json::to_value(EventsBody::new(&events, false)).unwrap();
        assert!(body["events"][0].get(key).is_some(), "{body}");
    }
}
