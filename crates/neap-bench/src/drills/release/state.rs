//! Has one gateway store one of everything, and looks for all of it through the other version.

use std::os::unix::fs::symlink;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tungstenite::Message;

use super::{Versions, run_command};
use crate::drills::node::Node;
use crate::gateway::{Binary, Client};
use crate::process::WAIT_LIMIT;
use crate::redis_server::RedisServer;
use crate::sys;

const SETTINGS: &str = "threads = 2
[channels.default]
presence = true
allow_subscribe_for_client = true
allow_publish_for_client = true
[drain]
announce = '0s'
grace = '100ms'";

/// The close code that a blocked user gets.
const BLOCKED: &str = "3503";

pub(super) fn after_restart(versions: &Versions) -> Result<String> {
    with_node("", |node| restart(versions, node))
}

pub(super) fn after_upgrade(versions: &Versions) -> Result<String> {
    with_node("", |node| upgrade(versions, node))
}

pub(super) fn after_restart_on_redis(versions: &Versions) -> Result<String> {
    let redis = RedisServer::start_with(&versions.args.access)?;
    with_node(&redis.engine_settings(), |node| restart(versions, node))
}

pub(super) fn after_upgrade_on_redis(versions: &Versions) -> Result<String> {
    let redis = RedisServer::start_with(&versions.args.access)?;
    with_node(&redis.engine_settings(), |node| upgrade(versions, node))
}

/// Each version in turn has a client, whom the other must find and disconnect.
pub(super) fn side_by_side(versions: &Versions) -> Result<String> {
    for (first, second) in [(&versions.old, versions.new), (versions.new, &versions.old)] {
        let redis = RedisServer::start_with(&versions.args.access)?;
        let engine = redis.engine_settings();
        with_node(&engine, |node| {
            with_node(&engine, |peer| {
                node.start(first)?;
                peer.start(second)?;
                let mut client = store(node)?;
                let (on_node, on_peer) = (observe(node)?, observe(peer)?);
                // Only the newer version may show more.
                let agree = contains(&on_node, &on_peer) || contains(&on_peer, &on_node);
                ensure!(agree, "one node showed\n{on_node}\nand the other\n{on_peer}");

                let disconnect = json!({ "code": 4321, "reason": "a drill" });
                peer.call("disconnect", json!({ "user": "ann", "disconnect": disconnect }))?;
                let message = client.read().context("the other node's disconnect did not come")?;
                let is_closed =
                    matches!(&message, Message::Close(Some(it)) if u16::from(it.code) == 4321);
                ensure!(is_closed, "in place of the other node's disconnect came: {message}");
                Ok(())
            })
        })?;
    }
    Ok("an old and a new node show the same, and reach each other's clients".into())
}

fn with_node<T>(engine: &str, check: impl FnOnce(&mut Node) -> Result<T>) -> Result<T> {
    let mut node = Node::new("node".into(), &format!("{SETTINGS}\n{engine}"))?;
    let outcome = check(&mut node);
    let log = node.into_log();
    outcome.map_err(|error| anyhow!("{error:#}\n{log}"))
}

fn restart(versions: &Versions, node: &mut Node) -> Result<String> {
    node.start(&versions.old)?;
    drop(store(node)?);
    let stored = read(node)?;
    drain(versions.new, node)?;
    node.start(versions.new)?;
    ensure_same(&stored, &read(node)?)?;

    // An operator's machine may still have the earlier command.
    for command in [&["status"][..], &["publish", "chat", "1"]] {
        run_command(&versions.old, node.home(), command)?;
    }
    drain(&versions.old, node)?;
    Ok("history, versions, idempotency keys and blocks outlive a restart".into())
}

fn drain(command: &Binary, node: &mut Node) -> Result<()> {
    run_command(command, node.home(), &["drain", "--deadline", "20s", "--rate", "100"])?;
    let exit = node.process()?.wait_until(Instant::now() + WAIT_LIMIT)?;
    node.kill();
    ensure!(exit.is_some_and(|status| status.success()), "the drain did not end cleanly");
    Ok(())
}

/// As the manual says: the binary is replaced, and the running process starts it.
fn upgrade(versions: &Versions, node: &mut Node) -> Result<String> {
    let installed = node.home().join("neap-gateway");
    symlink(versions.old.path()?, &installed)?;
    node.start(&Binary::at(&installed))?;
    let mut client = store(node)?;
    let before = observe(node)?;

    std::fs::remove_file(&installed)?;
    symlink(versions.new.path()?, &installed)?;
    // The new command upgrades the old process, and then the old command upgrades the new one.
    let mut successor = Successor(None);
    for command in [versions.new, &versions.old] {
        successor.upgrade(command, node)?;
        ensure_same(&before, &observe(node)?)?;
        client.call("publish", json!({ "channel": "other", "data": 1 }))?;
    }
    Ok("the same, a connection and its presence outlive `neap-gateway upgrade`".into())
}

/// The id of the last process that the gateway has started. Dropping it drains that process.
struct Successor(Option<u32>);

impl Successor {
    fn upgrade(&mut self, command: &Binary, node: &Node) -> Result<()> {
        let id = run_command(command, node.home(), &["upgrade"]).and_then(|report| {
            let id =
                report.strip_prefix("process ").and_then(|it| it.split(' ').next()?.parse().ok());
            id.with_context(|| format!("`upgrade` names no process: {report}"))
        });
        // A successor whose id is unknown can only be stopped through the API.
        self.0 = Some(id.inspect_err(|_| _ = run_command(command, node.home(), &["drain"]))?);
        Ok(())
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        _ = self.0.map(sys::terminate);
    }
}

/// Returns a client that is present in `room`.
fn store(node: &Node) -> Result<Client> {
    let mut client = node.log_in("ann")?;
    client.call("subscribe", json!({ "channel": "room" }))?;
    client.call("publish", json!({ "channel": "chat", "data": { "from": "a client" } }))?;
    for request in [
        json!({ "channel": "chat", "data": [1, null], "tags": { "kind": "list" } }),
        json!({ "channel": "chat", "b64data": "/wA=" }),
        json!({ "channel": "chat", "data": 1, "idempotency_key": "once" }),
        json!({ "channel": "chat", "data": 2, "version": 7, "version_epoch": "first" }),
        json!({ "channel": "emptied", "data": 3 }),
    ] {
        node.call("publish", request)?;
    }
    node.call("history_remove", json!({ "channel": "emptied" }))?;
    node.call("disconnect", json!({ "user": "blocked", "block_for": 3600 }))?;
    Ok(client)
}

/// What the gateway shows of all that was stored. It changes nothing unless something was lost.
fn read(node: &Node) -> Result<Value> {
    let refusal = node.log_in("blocked").err().context("a blocked user has logged in")?;
    ensure!(refusal.to_string().contains(BLOCKED), "a blocked user got: {refusal}");
    let repeat = json!({ "channel": "chat", "data": 0, "idempotency_key": "once" });
    let outdated = json!({ "channel": "chat", "data": 0, "version": 6, "version_epoch": "first" });
    Ok(json!({
        "repeat": node.call("publish", repeat)?,
        "outdated": node.call("publish", outdated)?,
        "history": node.call("history", json!({ "channel": "chat", "limit": -1 }))?,
        "emptied": node.call("history", json!({ "channel": "emptied", "limit": -1 }))?,
    }))
}

/// The same, and what the gateway shows of the client.
fn observe(node: &Node) -> Result<Value> {
    let members = node.call("presence", json!({ "channel": "room" }))?;
    let connections = node.call("connections", json!({ "user": "ann" }))?;
    Ok(json!({ "stored": read(node)?, "members": members, "ann": connections }))
}

fn ensure_same(before: &Value, after: &Value) -> Result<()> {
    ensure!(contains(after, before), "the earlier gateway showed\n{before}\nand this one\n{after}");
    Ok(())
}

/// Whether the two are equal, but for fields that only `whole` has.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|it| contains(it, part)))
        }
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(it, part)| contains(it, part))
        }
        _ => whole == part,
    }
}
