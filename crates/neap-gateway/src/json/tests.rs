use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Sample {
    name: String,
    count: u32,
    flag: bool,
    list: Option<Vec<String>>,
    children: Option<BTreeMap<String, Sample>>,
    #[serde(with = "neap_protocol::json::payload")]
    data: bytes::Bytes,
}

fn read(text: &str, fields: Fields) -> Result<(Sample, Vec<String>), String> {
    let mut unknown = UnknownFields::default();
    let sample = object(text.as_bytes(), fields, &mut unknown).map_err(|it| it.to_string())?;
    Ok((sample, unknown.iter().map(ToString::to_string).collect()))
}

#[test]
fn an_error_names_the_field_and_what_belongs_there() {
    let many: String = (0..=1000).map(|n| format!(r#""x{n}":1,"#)).collect();
    for (text, expected) in [
        ("[]", "expected a JSON object"),
        ("{} 1", "text follows"),
        (r#"{"flag":1}"#, "flag: invalid value: integer `1`, expected true or false"),
        (r#"{"count":"1"}"#, "count: invalid type: a string, expected a whole number from 0 to"),
        (r#"{"count":1.5}"#, "count: invalid value"),
        (r#"{"count":-1}"#, "count: invalid value"),
        (r#"{"count":4294967296}"#, "count: invalid value"),
        (r#"{"list":{"1":"a"}}"#, "list: invalid type: an object, expected a list"),
        (r#"{"list":[null]}"#, "list: invalid type: null, expected a string"),
        (r#"{"children":{"A":["x"]}}"#, "children.A: invalid type: a list, expected an object"),
        (r#"{"name":null,"NAME":"a"}"#, "duplicate field `name`"),
        (&format!(r#"{{{many}"name":""}}"#), "there are over 1000 unknown fields"),
    ] {
        let error = read(text, Fields::ALL).unwrap_err();
        assert!(error.starts_with(expected), "{text}: {error}");
    }
    let long = format!(r#"{{"children":{{"{0}":"{0}"}}}}"#, "é".repeat(9000));
    assert!(read(&long, Fields::ALL).unwrap_err().chars().count() < 300);
}

#[test]
fn the_lists_of_fields_apply_to_the_outermost_object_and_the_case_to_all() {
    let text =
        r#"{"name":"a","Flag":true,"old":1,"children":{"c":{"name":"b","Count":1,"old":1}}}"#;
    let (sample, unknown) = read(text, Fields::only(&["children"]).ignoring(&["flag"])).unwrap();
    let child = &sample.children.unwrap()["c"];
    assert_eq!((&*sample.name, sample.flag, &*child.name, child.count), ("", false, "b", 1));
    assert_eq!(unknown, [r#""name""#, r#""old""#]);
    let (_, unknown) = read(text, Fields::EXACT_CASE).unwrap();
    assert_eq!(unknown, [r#""Count""#, r#""Flag""#, r#""old""#]);
}

#[test]
fn lists_and_lines_are_read_up_to_their_limit() {
    for (count, fits) in [(MAX_ITEMS, true), (MAX_ITEMS + 1, false)] {
        let list = format!("[1{}]", ",1".repeat(count - 1));
        let list = value::<Vec<u32>>(list.as_bytes(), Fields::ALL, &mut UnknownFields::default());
        assert_eq!((list.is_ok(), split("1\n".repeat(count).as_bytes()).is_ok()), (fits, fits));
    }
}

#[test]
fn a_well_formed_text_allocates_no_more_than_with_serde_json_alone() {
    let text = br#"{"name":"chat","count":3,"list":["a"],"data":{"text":"hello"}}"#;
    let plain = allocation_counter::measure(|| drop(serde_json::from_slice::<Sample>(text)));
    let ours = allocation_counter::measure(|| {
        object::<Sample>(text, Fields::ALL, &mut UnknownFields::default()).unwrap();
    });
    assert!(plain.count_total > 0);
    assert_eq!(ours.count_total, plain.count_total);
}

/// A sample as serde_json reads it, and the same as some other encoder would write it.
fn spellings() -> impl Strategy<Value = (Value, Value)> {
    let leaf = Just((json!({}), json!([])));
    leaf.prop_recursive(3, 12, 3, |inner| {
        let children = prop::collection::btree_map("[aAé\"]{0,2}", inner, 0..3);
        let data = prop::sample::select(vec![json!(null), json!([]), json!({"Name": null})]);
        let habits = any::<[bool; 4]>();
        (".{0,3}", 0..3_u32, children, data, habits).prop_map(|(name, count, pairs, data, habits)| {
            let [upper, nulls, floats, swapped] = habits;
            let plain: Value = pairs.iter().map(|(key, it)| (key.clone(), it.0.clone())).collect();
            let odd: Value = pairs.iter().map(|(key, it)| (key.clone(), it.1.clone())).collect();
            let fields = [
                ("name", if nulls && name.is_empty() { json!(null) } else { json!(name) }),
                ("count", if floats { json!(f64::from(count)) } else { json!(count) }),
                ("flag", if nulls { json!(null) } else { json!(false) }),
                ("list", if swapped { json!({}) } else { json!([]) }),
                ("children", if swapped && pairs.is_empty() { json!([]) } else { odd }),
                ("data", data.clone()),
                ("other", json!(null)),
            ];
            let spell = |key: &str| if upper { key.to_uppercase() } else { key.into() };
            (
                json!({"name": name, "count": count, "list": [], "children": plain, "data": data}),
                fields.into_iter().map(|(key, value)| (spell(key), value)).collect(),
            )
        })
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_encoders_spelling_reads_the_same((plain, odd) in spellings()) {
        let expected: Sample = serde_json::from_str(&plain.to_string()).unwrap();
        let (text, mut unknown) = (odd.to_string(), UnknownFields::default());
        prop_assert_eq!(value::<Sample>(text.as_bytes(), Fields::ALL, &mut unknown).unwrap(), expected);
        prop_assert_eq!(unknown.iter().count(), 0);
    }

    #[test]
    fn an_edited_text_is_read_only_if_it_is_still_json(
        (_, odd) in spellings(),
        place: prop::sample::Index,
        patch in r#"[\[\]{}",:\\0a ]{0,2}"#,
    ) {
        let mut text = odd.to_string().into_bytes();
        let start = place.index(text.len());
        text.splice(start..=start, patch.bytes());
        if value::<Sample>(&text, Fields::ALL, &mut UnknownFields::default()).is_ok() {
            prop_assert!(serde_json::from_slice::<&RawValue>(&text).is_ok());
        }
    }

    #[test]
    fn an_unknown_name_is_shown_on_one_short_line(name in "x(?s:.){0,200}") {
        let (_, unknown) = read(&json!({name: 1}).to_string(), Fields::ALL).unwrap();
        let shown: String = serde_json::from_str(&unknown[0]).unwrap();
        prop_assert!(shown.chars().count() <= 65 && !unknown[0].contains(['\n', '\r', '\x1b']));
    }

    #[test]
    fn base64_is_read_in_either_alphabet_and_over_lines(bytes: Vec<u8>) {
        use base64::prelude::*;
        let lines: String = BASE64_STANDARD.encode(&bytes).chars().flat_map(|it| [it, '\n']).collect();
        for text in [lines, BASE64_URL_SAFE_NO_PAD.encode(&bytes)] {
            prop_assert_eq!(decode_base64(&text), Some(bytes.clone()));
        }
    }
}
