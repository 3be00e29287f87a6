//! The JSON encoding, against literal messages and generated ones.

use bytes::Bytes;
use neap_protocol::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn text(reply: &Reply) -> String {
    let mut output = Vec::new();
    json::encode(reply, &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

fn commands(mut input: &[u8]) -> Result<Vec<Command>, json::Error> {
    let mut commands = vec![json::decode(&mut input)?];
    while !input.is_empty() {
        commands.push(json::decode(&mut input)?);
    }
    Ok(commands)
}

fn push(data: impl Into<Bytes>) -> Reply {
    let publication = Publication::default().data(data);
    let push = Push::default().channel("r").r#pub(publication);
    Reply::default().push(push)
}

#[test]
fn a_message_holds_several_commands() {
    let input = "{\"connect\":{\"name\":\"js\",\"dict\":[1]},\"id\":1}\r\n\n\
                 {\"subscribe\":{\"channel\":\"r\",\"flag\":1,\"type\":2},\"id\":2}\n{}\n";
    let [connect, subscribe, pong] = commands(input.as_bytes()).unwrap().try_into().unwrap();
    assert_eq!((connect.id, connect.connect.unwrap().name.as_str()), (1, "js"));
    let request = subscribe.subscribe.unwrap();
    assert_eq!((subscribe.id, request.channel.as_str(), request.r#type), (2, "r", 2));
    assert_eq!(pong, Command::default());
}

#[test]
fn only_objects_are_commands() {
    for input in ["", " \n", "[]", "null", "7", "{", r#"{"id":-1}"#, r#"{"id":"1"}"#, "{}x"] {
        assert!(commands(input.as_bytes()).is_err(), "{input:?}");
    }
    assert!(commands(b"{\"send\":{\"data\":\"\xff\"}}").is_err());
}

#[test]
fn empty_fields_are_left_out_except_those_that_sdks_require() {
    assert_eq!(text(&Reply::default()), "{}");
    let reply = Reply::default()
        .presence(PresenceResult::default().presence([("c".into(), ClientInfo::default())].into()))
        .presence_stats(PresenceStatsResult::default())
        .history(HistoryResult::default())
        .subscribe(SubscribeResult::default());
    let expected = concat!(
        r#"{"subscribe":{},"presence":{"presence":{"c":{"user":"","client":""}}},"#,
        r#""presence_stats":{"num_clients":0,"num_users":0},"#,
        r#""history":{"publications":[],"epoch":"","offset":0}}"#,
    );
    assert_eq!(text(&reply), expected);
}

#[test]
fn a_payload_that_is_not_json_leaves_the_output_alone() {
    for data in [&b"1\n2"[..], b"\"a\nb\"", b"{", b"\xff", b"1}},\"id\":1"] {
        let mut output = b"{}".to_vec();
        assert!(json::encode(&push(data), &mut output).is_err(), "{data:?}");
        assert_eq!(output, b"{}");
    }
}

#[test]
fn deep_nesting_does_not_use_the_stack() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let input = format!(r#"{{"unknown":{deep},"send":{{"data":{deep}}}}}"#);
    let data = commands(input.as_bytes()).unwrap().remove(0).send.unwrap().data;
    assert!(text(&push(data)).contains(&deep));
}

#[test]
fn codes_say_whether_to_retry() {
    assert!(Error::internal().temporary && Error::too_many_requests().temporary);
    assert!(!Error::limit_exceeded().temporary);
    assert!(Disconnect::shutdown().reconnect && Disconnect::too_many_requests().reconnect);
    assert!(Disconnect::stale().is_terminal() && Disconnect::new(1009, "big").is_terminal());
}

/// JSON in spellings that a round trip through a tree would change.
fn payloads() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        "null|true|-0|1\\.50|1E\\+400|[1-9][0-9]{0,30}",
        r#""([a-zé😀 ]|\\n|\\u00e9|\\/|\\"){0,8}""#,
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        (prop::collection::vec(inner, 0..4), "[ \t\r\n]{0,3}", any::<bool>()).prop_map(
            |(items, gap, array)| match array {
                true => format!("[{gap}{}]", items.join(&format!("{gap},"))),
                false => {
                    let members: Vec<_> = items.iter().map(|v| format!("\"k\":{gap}{v}")).collect();
                    format!("{{{}{gap}}}", members.join(","))
                }
            },
        )
    })
}

fn publishes() -> impl Strategy<Value = Command> {
    (any::<u32>(), any::<String>(), payloads()).prop_map(|(id, channel, data)| {
        Command::default()
            .id(id)
            .publish(PublishRequest::default().channel(channel + "\n").data(data.replace('\n', "")))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn payloads_lose_nothing_but_newlines(payload in payloads()) {
        let input = format!(r#"{{"id":1,"publish":{{"data": {payload} }}}}"#);
        let data = commands(input.as_bytes()).unwrap().remove(0).publish.unwrap().data;
        prop_assert_eq!(&data, &payload);
        let line = payload.replace('\n', "");
        let expected = format!(r#"{{"push":{{"channel":"r","pub":{{"data":{line}}}}}}}"#);
        prop_assert_eq!(text(&push(data)), expected);
    }

    #[test]
    fn a_batch_is_one_line_per_object(batch in prop::collection::vec(publishes(), 1..5)) {
        let mut output = Vec::new();
        for command in &batch {
            json::encode(command, &mut output).unwrap();
        }
        prop_assert_eq!(output.split(|&byte| byte == b'\n').count(), batch.len());
        prop_assert_eq!(commands(&output).unwrap(), batch);
    }

    #[test]
    fn damaged_input_is_consumed_or_left_whole(
        command in publishes(),
        at in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        let mut bytes = Vec::new();
        json::encode(&command, &mut bytes).unwrap();
        let at = at.index(bytes.len());
        prop_assert!(commands(&bytes[..at]).is_err());
        bytes[at] = byte;
        let mut input = &bytes[..];
        let decoded = json::decode::<Command>(&mut input);
        prop_assert_eq!(decoded.is_ok(), input.len() < bytes.len());
    }
}
