//! Decides whether a page may connect, by its `Origin` header, and tells its browser.

use std::time::Instant;

use neap::codec::http::{Request, Response};
use neap_engine::Refusal;
use wildmatch::WildMatch;

use super::routes::{Answer, refuse};

/// The most of a header that is logged. A DNS name has at most 253 bytes.
const MAX_LOGGED_BYTES: usize = 300;

const REFUSED: Refusal = Refusal::new(
    "a page's Origin is neither the Host nor listed; list it, or have the proxy pass the \
     client's Host header with its port",
    "clients.allowed_origins",
);

pub(super) fn check(request: &Request, patterns: &[String], now: Instant) -> Result<(), Answer> {
    if is_allowed(request, patterns) {
        return Ok(());
    }
    log_refusal(request, now);
    Err(refuse(403, "this origin is not allowed\n"))
}

/// Whether the request's `Origin` is absent, is the request's own host, or matches one of
/// `patterns`. A scheme's default port may be written or left out.
fn is_allowed(request: &Request, patterns: &[String]) -> bool {
    let Some(origin) = request.header("origin") else { return true };
    let (scheme, _) = origin.split_once("://").unwrap_or_default();
    let port = match &*scheme.to_ascii_lowercase() {
        "https" | "wss" => ":443",
        "http" | "ws" => ":80",
        _ => "",
    };
    let short = origin.strip_suffix(port).unwrap_or(origin);
    let has_other_port = short.rsplit_once(':').is_some_and(|(_, it)| it.parse::<u32>().is_ok());
    let long = if has_other_port { origin.to_owned() } else { format!("{short}{port}") };

    let own = request.header("host").map(|host| format!("{scheme}://{host}"));
    [short, &long].into_iter().any(|spelling| {
        own.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(spelling))
            || patterns.iter().any(|it| WildMatch::new_case_insensitive(it).matches(spelling))
    })
}

/// Lets the page at `origin`, which has been allowed, read the response.
pub(super) fn with_cors(response: Response<'static>, origin: Option<&str>) -> Response<'static> {
    let Some(origin) = origin else { return response };
    response
        .header("Access-Control-Allow-Origin", origin)
        .header("Access-Control-Allow-Credentials", "true")
        .header("Vary", "Origin")
}

fn log_refusal(request: &Request, now: Instant) {
    let [origin, host] = ["origin", "host"].map(|name| {
        let value = request.header(name).unwrap_or_default();
        &value[..value.floor_char_boundary(MAX_LOGGED_BYTES)]
    });
    // As string fields, the client's words are quoted and escaped.
    tracing::warn_span!("handshake", origin, host).in_scope(|| REFUSED.log(now));
}
