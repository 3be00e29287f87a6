//! The dashboard. Its files hold no data and need no key: the page asks for it, and calls the API.

use std::sync::Arc;
use std::time::Duration;

use super::context::Api;
use super::reply::{Repeated, Reply, Whole, to_json};
use super::status::{DrainStatus, Status};

pub(super) const HTML: &str = "text/html; charset=utf-8";
pub(super) const CSS: &str = "text/css; charset=utf-8";
pub(super) const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The page holds the API key. So it runs only these files, talks only to this address, cannot
/// turn text into markup, and cannot be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub(super) fn file(content_type: &'static str, text: &'static str) -> Whole {
    Whole::new(200, content_type, text)
        .header("content-security-policy", POLICY)
        .header("x-content-type-options", "nosniff")
        // The files change with the binary.
        .header("cache-control", "no-cache")
}

/// Sends the headers at once, and the body when a drain's last client has gone. A poll would miss
/// that moment, and a browser may drop the last line of a followed drain, whose body breaks off.
pub(super) fn drain_end(api: &Api) -> Reply {
    let server = api.server.clone();
    Reply::AtDrainEnd(Box::new(move || to_json(&DrainStatus::from(server.progress()))))
}

/// Repeats this process's status until its last client has gone, even after it has handed over.
pub(super) fn watch(api: &Arc<Api>) -> Reply {
    let (watcher, api) = (api.outcome.watch(&api.server), Arc::clone(api));
    Reply::Repeated(Repeated::json(WATCH_INTERVAL, move || {
        let _counted = &watcher;
        Status::of(&api)
    }))
}
