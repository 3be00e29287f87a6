//! A subscriber's filter on the tags of publications.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use neap_protocol::FilterNode;
use prost::Message;

const MAX_BYTES: usize = 8 << 10;
const MAX_NODES: usize = 64;
const MAX_DEPTH: usize = 8;

/// A filter that is valid and within the limits.
#[derive(Debug)]
pub(crate) struct Filter {
    pub(crate) tree: FilterNode,
    /// It is the same for equal filters, whose subscribers then share their results.
    pub(super) digest: [u8; 32],
}

impl Filter {
    /// The error says what is wrong, in words for the client's developer.
    pub(crate) fn new(tree: FilterNode) -> Result<Self, &'static str> {
        if count_nodes(&tree, 1)? > MAX_NODES {
            return Err("a tag filter may have 64 nodes");
        }
        let bytes = tree.encode_to_vec();
        if bytes.len() > MAX_BYTES {
            return Err("a tag filter may take 8 KiB");
        }
        let digest = digest(&SHA256, &bytes).as_ref().try_into().expect("SHA-256 has 32 bytes");
        Ok(Self { tree, digest })
    }

    pub(crate) fn matches(&self, tags: &BTreeMap<String, String>) -> bool {
        matches(&self.tree, tags)
    }
}

/// It also checks each node.
fn count_nodes(node: &FilterNode, depth: usize) -> Result<usize, &'static str> {
    if depth > MAX_DEPTH {
        return Err("a tag filter may be 8 levels deep");
    }
    match (&*node.op, node.nodes.len()) {
        ("", 0) => check_comparison(node)?,
        ("and" | "or", 1..) | ("not", 1) => {}
        _ => return Err("a tag filter's `op` must be `and` or `or` with nodes, or `not` with one"),
    }
    node.nodes.iter().try_fold(1, |sum, node| Ok(sum + count_nodes(node, depth + 1)?))
}

fn check_comparison(
    FilterNode { key, cmp, val, vals, .. }: &FilterNode,
) -> Result<(), &'static str> {
    let given = (!val.is_empty(), !vals.is_empty());
    let (is_valid, rule) = match &**cmp {
        "ex" | "nex" => (given == (false, false), "`ex` and `nex` take neither `val` nor `vals`"),
        _ if key.is_empty() => (false, "a comparison in a tag filter needs a `key`"),
        "in" | "nin" => (given == (false, true), "`in` and `nin` take `vals`, and no `val`"),
        "eq" | "neq" | "sw" | "ew" | "ct" | "gt" | "gte" | "lt" | "lte" => {
            (given == (true, false), "this comparison takes `val`, and no `vals`")
        }
        _ => (false, "a tag filter has an unknown `cmp`"),
    };
    if is_valid { Ok(()) } else { Err(rule) }
}

fn matches(node: &FilterNode, tags: &BTreeMap<String, String>) -> bool {
    let mut operands = node.nodes.iter().map(|node| matches(node, tags));
    match &*node.op {
        "and" => operands.all(|is_match| is_match),
        "or" => operands.any(|is_match| is_match),
        "not" => !operands.any(|is_match| is_match),
        _ => compare(node, tags.get(&node.key).map(String::as_str)),
    }
}

fn compare(FilterNode { cmp, val, vals, .. }: &FilterNode, tag: Option<&str>) -> bool {
    // As in Centrifugo, a missing tag compares as an empty one. `val` is never empty.
    let text = tag.unwrap_or_default();
    let is_ordered = |holds: fn(Ordering) -> bool| compare_decimals(text, val).is_some_and(holds);
    match &**cmp {
        "ex" => tag.is_some(),
        "nex" => tag.is_none(),
        "eq" => text == val,
        "neq" => text != val,
        "in" => vals.iter().any(|it| it == text),
        "nin" => vals.iter().all(|it| it != text),
        "sw" => text.starts_with(val),
        "ew" => text.ends_with(val),
        "ct" => text.contains(val),
        "gt" => is_ordered(Ordering::is_gt),
        "gte" => is_ordered(Ordering::is_ge),
        "lt" => is_ordered(Ordering::is_lt),
        "lte" => is_ordered(Ordering::is_le),
        _ => false,
    }
}

/// It compares the digits, because a float would round ids and prices.
fn compare_decimals(a: &str, b: &str) -> Option<Ordering> {
    let ((a_is_negative, a), (b_is_negative, b)) = (decimal(a)?, decimal(b)?);
    let by_size = if a_is_negative { b.cmp(&a) } else { a.cmp(&b) };
    Some(b_is_negative.cmp(&a_is_negative).then(by_size))
}

/// Whether the number is negative, and a key that sorts by its size.
fn decimal(text: &str) -> Option<(bool, (usize, &str, &str))> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    (is_digits(whole) && is_digits(fraction)).then(|| {
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let is_zero = whole.is_empty() && fraction.is_empty();
        (text.starts_with('-') && !is_zero, (whole.len(), whole, fraction))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn filter(tree: &Value) -> Result<Filter, &'static str> {
        Filter::new(serde_json::from_value(tree.clone()).unwrap())
    }

    fn leaf(cmp: &str, val: &str) -> Value {
        json!({"key": "k", "cmp": cmp, "val": val})
    }

    #[test]
    fn each_comparison_and_operator_picks_its_tags() {
        let list = |cmp| json!({"key": "k", "cmp": cmp, "vals": ["ab", "10"]});
        let both = |op| json!({"op": op, "nodes": [leaf("ex", ""), leaf("neq", "ab")]});
        // The results are for the tags "ab", "10" and "9.5", and for none.
        for (tree, expected) in [
            (leaf("eq", "ab"), "ynnn"),
            (leaf("neq", "ab"), "nyyy"),
            (leaf("ex", ""), "yyyn"),
            (leaf("nex", ""), "nnny"),
            (list("in"), "yynn"),
            (list("nin"), "nnyy"),
            (leaf("sw", "a"), "ynnn"),
            (leaf("ew", "0"), "nynn"),
            (leaf("ct", "."), "nnyn"),
            (leaf("gt", "9.5"), "nynn"),
            (leaf("gte", "9.50"), "nyyn"),
            (leaf("lt", "10"), "nnyn"),
            (leaf("lte", "10"), "nyyn"),
            (both("and"), "nyyn"),
            (both("or"), "yyyy"),
            (json!({"op": "not", "nodes": [leaf("eq", "10")]}), "ynyy"),
        ] {
            let tags = [Some("ab"), Some("10"), Some("9.5"), None];
            let tags = tags.map(|tag| tag.map(|it| ("k".into(), it.into())).into_iter().collect());
            let results =
                tags.map(|tags| if filter(&tree).unwrap().matches(&tags) { "y" } else { "n" });
            assert_eq!(results.concat(), expected, "{tree}");
        }
    }

    #[test]
    fn a_bad_or_large_filter_is_refused_with_its_cause() {
        let nested =
            |depth| (1..depth).fold(leaf("ex", ""), |it, _| json!({"op": "not", "nodes": [it]}));
        let wide = |count: usize| json!({"op": "or", "nodes": vec![leaf("ex", ""); count - 1]});
        assert!(filter(&nested(8)).is_ok() && filter(&wide(64)).is_ok());
        for (tree, cause) in [
            (nested(9), "8 levels"),
            (wide(65), "64 nodes"),
            (leaf("eq", &"x".repeat(MAX_BYTES)), "8 KiB"),
            (leaf("eq", ""), "takes `val`"),
            (leaf("like", "a"), "unknown `cmp`"),
            (json!({"op": "and"}), "with nodes"),
        ] {
            assert!(filter(&tree).unwrap_err().contains(cause), "{cause}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn short_decimals_compare_as_floats_do(numbers in prop::array::uniform2("[-+]?[019]{1,3}(\\.[019]{1,3})?")) {
            let [a, b] = numbers.each_ref().map(|text| text.parse::<f64>().unwrap());
            prop_assert_eq!(compare_decimals(&numbers[0], &numbers[1]), a.partial_cmp(&b));
        }
    }
}
