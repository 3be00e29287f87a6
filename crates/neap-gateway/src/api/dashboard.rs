//! The dashboard. Its files hold no data and need no key: the page asks for it, and calls the API.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Router, middleware};
use futures::stream;
use http::header;
use neap::Phase;

use super::context::Api;
use super::key;
use super::status::DrainStatus;

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, content type and text of each.
const FILES: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("../../assets/dashboard/index.html")),
    ("/dashboard/style.css", CSS, include_str!("../../assets/dashboard/style.css")),
    ("/dashboard/api.js", SCRIPT, include_str!("../../assets/dashboard/api.js")),
    ("/dashboard/chart.js", SCRIPT, include_str!("../../assets/dashboard/chart.js")),
    ("/dashboard/dom.js", SCRIPT, include_str!("../../assets/dashboard/dom.js")),
    ("/dashboard/drain.js", SCRIPT, include_str!("../../assets/dashboard/drain.js")),
    ("/dashboard/format.js", SCRIPT, include_str!("../../assets/dashboard/format.js")),
    ("/dashboard/main.js", SCRIPT, include_str!("../../assets/dashboard/main.js")),
    ("/dashboard/metrics.js", SCRIPT, include_str!("../../assets/dashboard/metrics.js")),
    ("/dashboard/nodes.js", SCRIPT, include_str!("../../assets/dashboard/nodes.js")),
    ("/dashboard/tools.js", SCRIPT, include_str!("../../assets/dashboard/tools.js")),
];

/// The page holds the API key. So it runs only these files, talks only to this address, cannot
/// turn text into markup, and cannot be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) fn routes(api: Arc<Api>) -> Router<Arc<Api>> {
    let with_key = Router::new()
        .route("/dashboard/drain-end", get(drain_end))
        .route_layer(middleware::from_fn_with_state(api, key::require));
    FILES.iter().fold(with_key, |router, &(path, content_type, text)| {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // The files change with the binary.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, text)))
    })
}

/// Sends the headers at once, and the body when a drain reaches its last phase. A poll would miss
/// that phase, and a browser may drop the last line of a followed drain, whose body breaks off.
async fn drain_end(State(api): State<Arc<Api>>) -> impl IntoResponse {
    let end = stream::once(async move {
        api.server.reached(Phase::StopDependencies).await;
        serde_json::to_vec(&DrainStatus::from(api.server.progress()))
    });
    ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(end))
}
