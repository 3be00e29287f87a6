//! Logs the errors of an API call with its `traceparent` header, so that they can be found from the
//! backend's own trace.

use std::time::{Duration, Instant};

use neap::LogThrottle;
use neap::codec::http::Request;

/// The length of each part of the header, by the W3C's Trace Context. A later version may add parts.
const PARTS: [usize; 4] = [2, 32, 16, 2];

thread_local! {
    static THROTTLE: LogThrottle = const { LogThrottle::new(100, Duration::from_secs(1)) };
}

/// The known parts of the request's header, if those are well formed.
pub(super) fn of(request: &Request) -> Option<String> {
    parse(request.header("traceparent")?).map(String::from)
}

fn parse(header: &str) -> Option<&str> {
    let mut parts = header.split('-');
    let is_hex = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_valid =
        PARTS.iter().all(|&length| parts.next().is_some_and(|it| it.len() == length && is_hex(it)));
    is_valid.then(|| &header[..PARTS.iter().sum::<usize>() + PARTS.len() - 1])
}

pub(super) fn log_error(traceparent: &str, path: &str, error: &str) {
    if let Some(suppressed) = THROTTLE.with(|throttle| throttle.admit((), Instant::now())) {
        let [path, error] = [path, error].map(|text| &text[..text.floor_char_boundary(256)]);
        tracing::warn!(traceparent, ?path, ?error, suppressed, "an API call failed");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_the_known_parts_of_a_valid_header_are_taken(
            valid in "[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}",
            more in "(-.*)?",
            spoiled in 0..55_usize,
            other in "[^0-9a-fA-F-]",
        ) {
            let longer = format!("{valid}{more}");
            prop_assert_eq!(parse(&longer), Some(&*valid));
            let invalid = [&valid[..spoiled], &other, &valid[spoiled + 1..]].concat();
            prop_assert_eq!(parse(&invalid), None);
        }
    }
}
