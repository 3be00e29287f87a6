//! Finds the API key in a request's head.

use std::borrow::Cow;

use neap::codec::http::Request;
use url::form_urlencoded;

use crate::settings::Settings;

pub(super) fn is_presented(settings: &Settings, request: &Request) -> bool {
    presented(request).is_some_and(|key| settings.api.key.matches(key.as_bytes()))
}

fn presented<'a>(request: &'a Request) -> Option<Cow<'a, str>> {
    let authorization = || {
        let (scheme, key) = request.header("authorization")?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("apikey").then(|| key.trim_start())
    };
    let query = || {
        let pairs = form_urlencoded::parse(request.query()?.as_bytes());
        let mut keys = pairs.filter(|(name, _)| name == "api_key").map(|(_, key)| key);
        keys.next().filter(|_| keys.next().is_none())
    };
    request.header("x-api-key").or_else(authorization).map(Cow::from).or_else(query)
}
