//! The table of the API's routes.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use neap::codec::http::Request;
use neap_engine::Refusal;

use super::context::Api;
use super::dashboard::{CSS, HTML, SCRIPT, drain_end, file, watch};
use super::reply::{JSON, Reply, Whole};
use super::request::{ApiRequest, Verb};
use super::{admin, calls, shed, trace};
use crate::model::readiness;

use Access::{Key, Open};

/// The text of one of the dashboard's files.
macro_rules! asset {
    ($name:literal) => {
        include_str!(concat!("../../assets/dashboard/", $name))
    };
}

const OPENAPI: &str = include_str!("../../assets/openapi.json");

/// `/api` and every path below it.
const CALLS: Route = post("/api", |api, request| calls::call(api, request).boxed_local());

#[rustfmt::skip]
const ROUTES: &[Route] = &[
    get("/health", Open, |_, _| at_once(Whole::new(200, JSON, "{}"))),
    get("/healthz", Open, |_, _| at_once(Whole::text(200, "ok\n"))),
    get("/readyz", Open, |api, _| at_once(readyz(api))),
    get("/metrics", Open, |api, _| metrics(api).boxed_local()),
    get("/admin/status", Key, |api, _| at_once(admin::status(api))),
    post("/admin/drain", |api, request| admin::drain(api, request).boxed_local()),
    post("/admin/shed", |api, request| shed::shed(api, request).boxed_local()),
    post("/admin/trace", |api, request| trace::trace(api, request).boxed_local()),
    post("/admin/upgrade", |api, _| at_once(admin::upgrade(api))),
    post("/admin/rebuild-selectors", |api, _| admin::rebuild_selectors(api).boxed_local()),
    get("/openapi.json", Open, |_, _| at_once(Whole::new(200, JSON, OPENAPI))),
    get("/dashboard/watch", Key, |api, _| at_once(watch(api))),
    get("/dashboard/drain-end", Key, |api, _| at_once(drain_end(api))),
    get("/", Open, |_, _| at_once(file(HTML, asset!("index.html")))),
    get("/dashboard/style.css", Open, |_, _| at_once(file(CSS, asset!("style.css")))),
    get("/dashboard/alerts.js", Open, |_, _| at_once(file(SCRIPT, asset!("alerts.js")))),
    get("/dashboard/api.js", Open, |_, _| at_once(file(SCRIPT, asset!("api.js")))),
    get("/dashboard/busiest.js", Open, |_, _| at_once(file(SCRIPT, asset!("busiest.js")))),
    get("/dashboard/channels.js", Open, |_, _| at_once(file(SCRIPT, asset!("channels.js")))),
    get("/dashboard/chart.js", Open, |_, _| at_once(file(SCRIPT, asset!("chart.js")))),
    get("/dashboard/confirm.js", Open, |_, _| at_once(file(SCRIPT, asset!("confirm.js")))),
    get("/dashboard/dom.js", Open, |_, _| at_once(file(SCRIPT, asset!("dom.js")))),
    get("/dashboard/drain.js", Open, |_, _| at_once(file(SCRIPT, asset!("drain.js")))),
    get("/dashboard/drain_form.js", Open, |_, _| at_once(file(SCRIPT, asset!("drain_form.js")))),
    get("/dashboard/follow.js", Open, |_, _| at_once(file(SCRIPT, asset!("follow.js")))),
    get("/dashboard/format.js", Open, |_, _| at_once(file(SCRIPT, asset!("format.js")))),
    get("/dashboard/header.js", Open, |_, _| at_once(file(SCRIPT, asset!("header.js")))),
    get("/dashboard/main.js", Open, |_, _| at_once(file(SCRIPT, asset!("main.js")))),
    get("/dashboard/metrics.js", Open, |_, _| at_once(file(SCRIPT, asset!("metrics.js")))),
    get("/dashboard/moderation.js", Open, |_, _| at_once(file(SCRIPT, asset!("moderation.js")))),
    get("/dashboard/nodes.js", Open, |_, _| at_once(file(SCRIPT, asset!("nodes.js")))),
    get("/dashboard/pager.js", Open, |_, _| at_once(file(SCRIPT, asset!("pager.js")))),
    get("/dashboard/payloads.js", Open, |_, _| at_once(file(SCRIPT, asset!("payloads.js")))),
    get("/dashboard/publish.js", Open, |_, _| at_once(file(SCRIPT, asset!("publish.js")))),
    get("/dashboard/queues.js", Open, |_, _| at_once(file(SCRIPT, asset!("queues.js")))),
    get("/dashboard/silent_nodes.js", Open, |_, _| at_once(file(SCRIPT, asset!("silent_nodes.js")))),
    get("/dashboard/timers.js", Open, |_, _| at_once(file(SCRIPT, asset!("timers.js")))),
    get("/dashboard/tools.js", Open, |_, _| at_once(file(SCRIPT, asset!("tools.js")))),
    get("/dashboard/trace.js", Open, |_, _| at_once(file(SCRIPT, asset!("trace.js")))),
    get("/dashboard/trace_lines.js", Open, |_, _| at_once(file(SCRIPT, asset!("trace_lines.js")))),
    get("/dashboard/upgrade.js", Open, |_, _| at_once(file(SCRIPT, asset!("upgrade.js")))),
    get("/dashboard/users.js", Open, |_, _| at_once(file(SCRIPT, asset!("users.js")))),
];

/// It runs on a loop, so it must not block.
type Run = for<'a> fn(&'a Arc<Api>, &'a ApiRequest) -> LocalBoxFuture<'a, Reply>;

#[derive(Debug)]
pub(super) struct Route {
    path: &'static str,
    pub(super) verb: Verb,
    access: Access,
    pub(super) run: Run,
}

#[derive(Debug, PartialEq, Eq)]
enum Access {
    Open,
    Key,
}

const fn get(path: &'static str, access: Access, run: Run) -> Route {
    Route { path, verb: Verb::Get, access, run }
}

/// A `POST` always needs the key, because its body is read into memory.
const fn post(path: &'static str, run: Run) -> Route {
    Route { path, verb: Verb::Post, access: Key, run }
}

fn at_once<'a>(reply: impl Into<Reply>) -> LocalBoxFuture<'a, Reply> {
    ready(reply.into()).boxed_local()
}

/// Whether `request` is for `/api` or a path below it.
pub(crate) fn is_call(request: &Request) -> bool {
    calls::method_of(&without_extra_slashes(request.path())).is_some()
}

/// The route of `request` and its path, or the refusal to answer with.
pub(super) fn find(request: &Request, has_key: bool) -> Result<(&'static Route, String), Whole> {
    let path = without_extra_slashes(request.path());
    let route = match calls::method_of(&path) {
        // No method has a slash in its name. A real call is told so in JSON.
        Some(method) if (has_key && request.method() == "POST") || !method.contains('/') => &CALLS,
        _ => ROUTES.iter().find(|route| route.path == path).ok_or_else(|| Whole::empty(404))?,
    };
    let (has_verb, allowed) = match route.verb {
        Verb::Get => (matches!(request.method(), "GET" | "HEAD"), "GET,HEAD"),
        Verb::Post => (request.method() == "POST", "POST"),
    };
    let refusal = if route.access == Key && !has_key {
        Refusal::new("an API call has no key, or a wrong one", "api.key").log(Instant::now());
        Whole::text(401, "the API key is missing or wrong\n")
    } else if has_verb {
        return Ok((route, path.into_owned()));
    } else {
        Whole::empty(405)
    };
    Err(if has_verb { refusal } else { refusal.header("allow", allowed) })
}

/// A base URL that ends in a slash gives paths such as `/api/` and `/api//publish`.
fn without_extra_slashes(path: &str) -> Cow<'_, str> {
    if !path.ends_with('/') && !path.contains("//") {
        return path.into();
    }
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    format!("/{}", segments.join("/")).into()
}

fn readyz(api: &Api) -> Whole {
    let (status, text) = readiness(&api.server);
    Whole::text(status.as_u16(), text)
}

async fn metrics(api: &Arc<Api>) -> Reply {
    let node = api.node();
    let page = api.scrapes.page(&api.runtime, move || node?.metrics()).await;
    page.map_or_else(Whole::failure, |page| Whole::new(200, prometheus::TEXT_FORMAT, page)).into()
}
