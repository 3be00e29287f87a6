//! The Protobuf encoding, against literal bytes and generated messages.

use std::fmt::Debug;

use bytes::Bytes;
use neap_protocol::*;
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn encode(items: &[impl Item]) -> Vec<u8> {
    let mut output = Vec::new();
    for item in items {
        Encoding::Protobuf.encode(item, &mut output).unwrap();
    }
    output
}

fn decode<T: Item>(mut input: &[u8]) -> Result<Vec<T>, DecodeError> {
    let mut items = vec![Encoding::Protobuf.decode(&mut input)?];
    while !input.is_empty() {
        items.push(Encoding::Protobuf.decode(&mut input)?);
    }
    Ok(items)
}

/// Checks both directions. The meaning is given in JSON, which names the fields.
#[track_caller]
fn means<T: Item + PartialEq + Debug>(bytes: &str, meaning: &str) {
    let item = [json::decode::<T>(&mut meaning.as_bytes()).unwrap()];
    assert_eq!(decode::<T>(&hex(bytes)).unwrap(), item);
    assert_eq!(encode(&item), hex(bytes));
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn prefixed(body: &[u8]) -> Vec<u8> {
    [&varint(body.len() as u64), body].concat()
}

#[test]
fn commands_are_the_bytes_that_sdks_send() {
    means::<Command>("00", "{}");
    means::<Command>(
        "0f 0801 220b 0a0174 2206707974686f6e",
        r#"{"id":1,"connect":{"token":"t","name":"python"}}"#,
    );
    means::<Command>(
        "16 0802 2212 1a0c 0a0175 1207 1801 320165 3806 22026a73",
        r#"{"id":2,"connect":{"subs":{"u":{"recover":true,"epoch":"e","offset":6}},"name":"js"}}"#,
    );
}

#[test]
fn replies_are_the_bytes_that_sdks_expect() {
    means::<Reply>("00", "{}");
    means::<Reply>(
        "0b 0801 2a07 0a0163 3819 4001",
        r#"{"id":1,"connect":{"client":"c","ping":25,"pong":true}}"#,
    );
    means::<Reply>(
        "0a 2208 5a06 08b917 120173",
        r#"{"push":{"disconnect":{"code":3001,"reason":"s"}}}"#,
    );
}

#[test]
fn an_empty_result_is_still_present() {
    means::<Reply>("04 0803 4200", r#"{"id":3,"publish":{}}"#);
}

#[test]
fn a_negative_limit_takes_ten_bytes() {
    means::<Command>("0d 520b 38ffffffffffffffffff01", r#"{"history":{"limit":-1}}"#);
}

#[test]
fn malformed_messages_are_errors() {
    for (bytes, flaw) in [
        ("", "no command"),
        ("80", "half a length"),
        ("ffffffffffffffff7f", "a length that no memory holds"),
        ("ffffffffffffffffffff01", "a length beyond 64 bits"),
        ("02 0001", "field number 0"),
        ("01 0f", "wire type 7"),
        ("02 2001", "a number in place of a request"),
        ("05 2203 0a01ff", "a token that is not UTF-8"),
        ("02 2202 0a00", "a request that is longer than its command"),
    ] {
        assert!(decode::<Command>(&hex(bytes)).is_err(), "{flaw}");
    }
}

#[test]
fn deep_nesting_does_not_use_the_stack() {
    // Unknown field 3, as groups within groups.
    let groups = [vec![0x1b; 100_000], vec![0x1c; 100_000]].concat();
    assert!(decode::<Command>(&prefixed(&groups)).is_err());
}

fn payloads() -> impl Strategy<Value = Bytes> {
    // The longer ones need a length of two bytes.
    vec(any::<u8>(), 0..200).prop_map(Bytes::from)
}

fn subscribes() -> impl Strategy<Value = SubscribeRequest> {
    (any::<(String, bool, u64, i64)>(), payloads()).prop_map(
        |((channel, recover, offset, flag), data)| {
            SubscribeRequest::default()
                .channel(channel)
                .recover(recover)
                .offset(offset)
                .flag(flag)
                .data(data)
        },
    )
}

fn commands() -> impl Strategy<Value = Command> {
    let connects = (any::<String>(), btree_map(".{0,4}", subscribes(), 0..3))
        .prop_map(|(token, subs)| ConnectRequest::default().token(token).subs(subs));
    let publishes = (any::<String>(), payloads())
        .prop_map(|(channel, data)| PublishRequest::default().channel(channel).data(data));
    (any::<u32>(), option::of(connects), option::of(subscribes()), option::of(publishes)).prop_map(
        |(id, connect, subscribe, publish)| {
            Command::default().id(id).connect(connect).subscribe(subscribe).publish(publish)
        },
    )
}

fn pushes() -> impl Strategy<Value = Reply> {
    (any::<(String, u64)>(), payloads(), btree_map(".{0,4}", ".{0,4}", 0..3)).prop_map(
        |((channel, offset), data, tags)| {
            let r#pub =
                Some(Publication::default().data(data).offset(offset).tags(tags).info(None));
            Reply::default().push(Push::default().channel(channel).r#pub(r#pub))
        },
    )
}

/// Fields of each wire type, with numbers that neither a command nor its requests use.
fn unknown_fields() -> impl Strategy<Value = Vec<u8>> {
    let values = prop_oneof![
        any::<u64>().prop_map(|value| (0, varint(value))),
        vec(any::<u8>(), 8).prop_map(|bytes| (1, bytes)),
        payloads().prop_map(|bytes| (2, prefixed(&bytes))),
        vec(any::<u8>(), 4).prop_map(|bytes| (5, bytes)),
    ];
    let field = (prop_oneof![16..20_u64, 20..1_u64 << 29], values)
        .prop_map(|(number, (wire_type, value))| [varint(number << 3 | wire_type), value].concat());
    vec(field, 1..4).prop_map(|fields| fields.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_batch_comes_back_as_it_was(commands in vec(commands(), 1..4), pushes in vec(pushes(), 1..4)) {
        prop_assert_eq!(decode::<Command>(&encode(&commands)).unwrap(), commands);
        prop_assert_eq!(decode::<Reply>(&encode(&pushes)).unwrap(), pushes);
    }

    #[test]
    fn a_truncated_command_is_left_whole(command in commands()) {
        let bytes = encode(&[command]);
        for length in 0..bytes.len() {
            let mut input = &bytes[..length];
            prop_assert!(Encoding::Protobuf.decode::<Command>(&mut input).is_err());
            prop_assert_eq!(input.len(), length);
        }
    }

    #[test]
    fn damaged_or_random_input_is_consumed_or_left_whole(
        command in commands(),
        at in any::<prop::sample::Index>(),
        byte in any::<u8>(),
        noise in payloads(),
    ) {
        let mut damaged = encode(&[command]);
        *at.get_mut(&mut damaged) = byte;
        for bytes in [damaged, prefixed(&noise), noise.into()] {
            let mut input = &bytes[..];
            let decoded = Encoding::Protobuf.decode::<Command>(&mut input);
            prop_assert_eq!(decoded.is_ok(), input.len() < bytes.len());
        }
    }

    #[test]
    fn unknown_fields_are_skipped(outer in unknown_fields(), inner in unknown_fields()) {
        let subscribe = prefixed(&[&inner[..], &hex("0a0172"), &inner].concat());
        let command = [&outer[..], &hex("0802 2a"), &subscribe, &outer].concat();
        let plain = decode::<Command>(&hex("07 0802 2a03 0a0172")).unwrap();
        prop_assert_eq!(decode::<Command>(&prefixed(&command)).unwrap(), plain);
    }
}
