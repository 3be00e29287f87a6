//! While a node without the chat features runs, a new one refuses their methods and lets nobody go
//! offline.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};

use super::Versions;
use crate::drills::backend::Backend;
use crate::drills::node::Node;
use crate::process::{WAIT_LIMIT, wait_for};
use crate::redis_server::RedisServer;
use crate::sys;

const OLD_NAME: &str = "the-older-node";
const ROOM: &str = "room:1";

const NEW_SETTINGS: &str = "[status]
enabled = true
offline_after = '200ms'
[channels.namespaces.room]
presence = true
allow_subscribe_for_client = true
events = ['occupied', 'vacated']
vacated_after = '200ms'";

/// No event can show that another will not come. This is longer than the events take once the older
/// node has gone, so a node that had stopped waiting for it would be noticed.
const SILENCE: Duration = Duration::from_secs(4);

fn requests() -> [(&'static str, Value); 11] {
    let client = "8f0c6f0e-5a0b-4a3c-9d1e-2b7c4e6a8d10";
    [
        ("user_status", json!({ "users": ["bob"] })),
        ("watch_status", json!({ "user": "bob", "users": ["eve"] })),
        ("update_presence", json!({ "channel": ROOM, "user": "bob", "info": { "muted": true } })),
        ("block_user", json!({ "user": "eve" })),
        ("blocks", json!({})),
        ("unblock_user", json!({ "user": "eve" })),
        ("revoke_token", json!({ "uid": "a-token" })),
        ("invalidate_user_tokens", json!({ "user": "eve" })),
        ("publish", json!({ "channel": "#bob", "data": 1, "confirm": true })),
        ("publish", json!({ "channel": ROOM, "data": 1, "exclude_client": client })),
        ("broadcast", json!({ "channels": [ROOM], "data": 1, "exclude_client": client })),
    ]
}

pub(super) fn check(versions: &Versions) -> Result<String> {
    if versions.args.manual.join("chat.md").exists() {
        return Ok("not checked, since the earlier gateway has the chat features".into());
    }
    let (redis, backend) = (RedisServer::start_with(&versions.args.access)?, Backend::start()?);
    let shared = format!("threads = 2\ndrain.announce = '0s'\n{}", redis.engine_settings());
    let mut old = Node::new(OLD_NAME.into(), &shared)?;
    let settings = format!("{shared}\n{NEW_SETTINGS}\n{}", backend.settings());
    let mut new = Node::new("the-new-node".into(), &settings)?;
    old.start(&versions.old)?;
    new.start(versions.new)?;
    let outcome = deploy(&mut old, &new, &backend);
    outcome.map_err(|error| anyhow!("{error:#}\n{}{}", old.into_log(), new.into_log()))
}

fn deploy(old: &mut Node, new: &Node, backend: &Backend) -> Result<String> {
    for (method, request) in requests() {
        let answer = new.answer(method, &request)?;
        let error = error_in(&answer);
        let names_node = error["message"].as_str().is_some_and(|it| it.contains(OLD_NAME));
        ensure!(
            error["code"] == 100 && error["temporary"] == true && names_node,
            "beside the older node, {method} {request} was answered with {answer}"
        );
    }

    let counts = |of_user, of_room| {
        let events = backend.events();
        [events.of(of_user, "ann").len(), events.of(of_room, ROOM).len()]
    };
    let (arrivals, departures) =
        (|| counts("user_online", "occupied"), || counts("user_offline", "vacated"));
    new.log_in("ann")?.call("subscribe", json!({ "channel": ROOM }))?;
    let has_arrived = wait_for(WAIT_LIMIT, || Ok(arrivals() == [1, 1]))?;
    ensure!(has_arrived, "`user_online` and `occupied` came {:?} times", arrivals());
    let is_early = wait_for(SILENCE, || Ok(departures() != [0, 0]))?;
    ensure!(!is_early, "`user_offline` or `vacated` came while the older node ran");

    let process = old.process()?;
    sys::terminate(process.id())?;
    let exit = process.wait_until(Instant::now() + WAIT_LIMIT)?;
    ensure!(exit.is_some_and(|it| it.success()), "the older node ended with {exit:?}");
    let has_departed = wait_for(WAIT_LIMIT, || Ok(departures() == [1, 1]))?;
    ensure!(has_departed, "afterwards, `user_offline` and `vacated` came {:?} times", departures());
    for (method, request) in requests() {
        let answer = new.answer(method, &request)?;
        ensure!(error_in(&answer).is_null(), "afterwards, {method} was answered with {answer}");
    }
    Ok("the chat methods, `user_offline` and `vacated` wait until the older node has gone".into())
}

/// A broadcast may give its error for each channel.
fn error_in(answer: &Value) -> &Value {
    answer.pointer("/result/responses/0/error").unwrap_or(&answer["error"])
}
