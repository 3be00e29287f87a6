//! Calls each route and API method of the earlier manual on both gateways, and compares the
//! statuses and the fields of the answers.

use std::collections::BTreeSet;
use std::net::TcpStream;

use anyhow::{Result, ensure};
use reqwest::blocking::RequestBuilder;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Versions, code_spans, ensure_kept};
use crate::gateway::{Client, DEV_SECRET, Gateway};
use crate::process::WAIT_LIMIT;

const PAGES: [&str; 3] = ["api.md", "gateway.md", "monitoring/README.md"];

/// With the key, these would end the process. The checks of state call them.
const ENDING: [&str; 2] = ["/admin/drain", "/admin/upgrade"];

const METHOD_NOT_FOUND: u64 = 104;
const UUID_LENGTH: usize = 36;

pub(super) fn check(versions: &Versions) -> Result<String> {
    let manual = PAGES.map(|name| versions.page(name)).into_iter().collect::<Result<String>>()?;
    let words = code_spans(&manual).filter_map(|span| span.rsplit(' ').next());
    let is_plain =
        |word: &&str| word.bytes().all(|it| it.is_ascii_lowercase() || b"/-_".contains(&it));
    let (paths, words): (BTreeSet<_>, BTreeSet<_>) =
        words.filter(is_plain).partition(|word| word.starts_with('/'));

    let (old, new) = (versions.old.start("")?, versions.new.start("")?);
    // Any word of the manual may be a method. The earlier gateway knows which are.
    let mut methods = Vec::new();
    for word in words {
        let response = old.api.post(&format!("/api/{word}")).body("{}").send()?;
        let answer: Value = response.json().unwrap_or_default();
        if answer["error"]["code"] != METHOD_NOT_FOUND {
            methods.push(word);
        }
    }
    ensure!(!methods.is_empty() && !paths.is_empty(), "the manual names no methods or no paths");
    ensure_kept(&call_methods(&old, &methods)?, &call_methods(&new, &methods)?)?;
    ensure_kept(&call_paths(&old, &paths)?, &call_paths(&new, &paths)?)?;
    Ok(format!("{} API methods and {} paths", methods.len(), paths.len()))
}

fn call_methods(gateway: &Gateway, methods: &[&str]) -> Result<BTreeSet<String>> {
    let mut facts = BTreeSet::new();
    for method in methods {
        // This gives the method a client to report. The last method may have disconnected its own.
        let stream = TcpStream::connect(gateway.listener)?;
        stream.set_read_timeout(Some(WAIT_LIMIT))?;
        let mut client = Client::open(gateway.listener, stream, 4096)?;
        client.call("subscribe", json!({ "channel": "chat" }))?;

        let path = format!("/api/{method}");
        let call = gateway.api.post(&path).json(&request_for(method));
        facts.extend(describe(&format!("POST {path}"), call)?);
    }
    Ok(facts)
}

/// A request with only the fields that the method has.
fn request_for(method: &str) -> Value {
    match method {
        "publish" => json!({ "channel": "chat", "data": 1 }),
        "broadcast" => json!({ "channels": ["chat"], "data": 1 }),
        "batch" => json!({ "commands": [{ "publish": request_for("publish") }] }),
        "history" => json!({ "channel": "chat", "limit": -1 }),
        "history_remove" | "presence" | "presence_stats" => json!({ "channel": "chat" }),
        "subscribe" | "unsubscribe" => json!({ "user": "", "channel": "news" }),
        "connections" | "disconnect" | "refresh" => json!({ "user": "" }),
        _ => json!({}),
    }
}

fn call_paths(gateway: &Gateway, paths: &BTreeSet<&str>) -> Result<BTreeSet<String>> {
    let http = reqwest::blocking::Client::builder().no_proxy().timeout(WAIT_LIMIT).build()?;
    let mut facts = BTreeSet::new();
    for path in paths {
        for verb in [Method::GET, Method::HEAD, Method::OPTIONS, Method::POST] {
            let request = |address| http.request(verb.clone(), format!("http://{address}{path}"));
            let (name, api) = (format!("{verb} {path}"), gateway.api.address);
            facts.extend(describe(&format!("{name} on a listener"), request(gateway.listener))?);
            if verb == Method::GET || verb == Method::POST {
                facts.extend(describe(&format!("{name} without the key"), request(api))?);
            }
            if !ENDING.contains(path) {
                facts.extend(describe(&name, request(api).header("X-API-Key", DEV_SECRET))?);
            }
        }
    }
    Ok(facts)
}

/// The status and the fields of an answer, if the request is served or lacks only the key.
fn describe(name: &str, request: RequestBuilder) -> Result<Vec<String>> {
    let response = request.send()?;
    let status = response.status();
    if !status.is_success() && status != StatusCode::UNAUTHORIZED {
        return Ok(Vec::new());
    }
    let mut facts = fields("body", &response.json().unwrap_or_default());
    facts.push(status.to_string());
    Ok(facts.iter().map(|fact| format!("{name}: {fact}")).collect())
}

/// The path and the type of each value in `json`. A client's id counts as any other.
fn fields(path: &str, json: &Value) -> Vec<String> {
    let kind = match json {
        Value::Object(object) => {
            let below = object.iter().flat_map(|(key, value)| {
                let key = if key.len() == UUID_LENGTH { "ID" } else { key };
                fields(&format!("{path}.{key}"), value)
            });
            return below.chain([format!("{path} as an object")]).collect();
        }
        Value::Array(items) => {
            return items.iter().flat_map(|item| fields(&format!("{path}[]"), item)).collect();
        }
        Value::Null => return Vec::new(),
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
    };
    vec![format!("{path} as {kind}")]
}
