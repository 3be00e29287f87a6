//! One node with the memory engine, stopped and started again in the same `data_dir`.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use aws_lc_rs::digest::{SHA256, digest};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

/// A `data_dir` that does not exist yet.
struct Site {
    dir: PathBuf,
    _home: TempDir,
}

impl Site {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        Self { dir: home.path().join("var/neap"), _home: home }
    }

    /// One with the snapshot of a node that published once to `news`. Also returns that position.
    fn with_snapshot() -> (Self, Value) {
        let site = Self::new();
        let gateway = site.start();
        let position = send(&gateway, json!({"data": 1}));
        stop(gateway);
        (site, position)
    }

    fn start(&self) -> Gateway {
        let (command, _file) = command("");
        Gateway::launch_in::<1>(&self.dir, command).0
    }

    /// Starts a node and kills it. Returns what it logged while it started.
    fn visit(&self, settings: &str) -> String {
        let (mut command, _file) = command(settings);
        command.arg("serve").env("NEAP_DATA_DIR", &self.dir).stderr(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());
        let lines = io::BufRead::lines(io::BufReader::new(process.0.stderr.take().unwrap()));
        let lines = lines.map(Result::unwrap);
        lines.take_while(|line| !line.contains("api listening")).collect::<Vec<_>>().join("\n")
    }

    fn snapshot(&self) -> PathBuf {
        self.dir.join("snapshot")
    }

    fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.dir).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.retain(|name| name != "upgrade.sock");
        names.sort();
        names
    }
}

/// The one line of a start that fails with exit code 1.
fn refusal(data_dir: &Path, variables: &[(&str, &str)]) -> String {
    let (mut command, _file) = command("");
    command.arg("serve").env("NEAP_DATA_DIR", data_dir).envs(variables.iter().copied());
    let mut process = Process(command.stderr(Stdio::piped()).spawn().unwrap());
    let code = process.exit_code();
    let errors = io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
    assert_eq!((code, errors.lines().count()), (Some(1), 1), "{errors}");
    errors
}

fn stop(mut gateway: Gateway) {
    gateway.signal(Signal::TERM);
    gateway.report();
}

/// Publishes to `news`, and returns the position.
fn send(gateway: &Gateway, mut request: Value) -> Value {
    request["channel"] = "news".into();
    let answer: Value =
        gateway.call("publish", request.to_string()).send().unwrap().json().unwrap();
    assert!(answer["result"]["epoch"].is_string(), "{answer}");
    answer["result"].clone()
}

/// The result of subscribing to `news` from `position`.
fn recover(gateway: &Gateway, position: &Value) -> Value {
    let mut request = position.clone();
    (request["channel"], request["recover"]) = ("news".into(), true.into());
    let mut client = Client::open(gateway);
    client.send(format!(
        "{}\n{}",
        json!({"id": 1, "connect": {}}),
        json!({"id": 2, "subscribe": request})
    ));
    client.next().unwrap();
    client.next().unwrap()["subscribe"].clone()
}

fn payloads(subscribed: &Value) -> Vec<u64> {
    let publications = subscribed["publications"].as_array().into_iter().flatten();
    publications.map(|publication| publication["data"].as_u64().unwrap()).collect()
}

fn assert_new_epoch(gateway: &Gateway, position: &Value) {
    let subscribed = recover(gateway, position);
    assert_ne!(subscribed["recovered"], true, "{subscribed}");
    assert!(subscribed["epoch"].is_string() && subscribed["epoch"] != position["epoch"]);
}

#[test]
fn a_client_recovers_what_was_published_before_and_after_two_restarts() {
    let (site, first) = Site::with_snapshot();
    let gateway = site.start();
    send(&gateway, json!({"data": 2}));
    stop(gateway);
    let gateway = site.start();
    assert_eq!(send(&gateway, json!({"data": 3})), json!({"epoch": first["epoch"], "offset": 3}));
    let subscribed = recover(&gateway, &first);
    assert_eq!((&subscribed["recovered"], payloads(&subscribed)), (&json!(true), vec![2, 3]));
}

#[test]
fn a_publisher_that_retries_through_a_restart_loses_and_repeats_nothing() {
    let (site, first) = Site::with_snapshot();
    let (command, _file) = command("channels.default.history_size = 1000000");
    let (mut gateway, [_]) = Gateway::launch_in(&site.dir, command);
    let request = |n: u64| json!({"channel": "news", "data": n, "idempotency_key": n.to_string()});
    send(&gateway, request(2));
    gateway.signal(Signal::TERM);
    let unanswered = (3..).find(|&n| {
        let answer = gateway.call("publish", request(n).to_string()).send();
        let Ok(answer) = answer.and_then(|answer| answer.json::<Value>()) else { return true };
        assert!(answer["result"].is_object() || answer["error"]["code"] == 100, "{answer}");
        answer["error"].is_object()
    });
    let unanswered = unanswered.unwrap();
    gateway.report();

    let gateway = site.start();
    for n in [unanswered - 1, unanswered] {
        assert_eq!(send(&gateway, request(n))["offset"], n);
    }
    let top = recover(&gateway, &json!({"epoch": first["epoch"], "offset": unanswered - 2}));
    assert_eq!(payloads(&top), [unanswered - 1, unanswered]);
}

#[test]
fn versions_and_blocks_hold_after_a_restart() {
    let site = Site::new();
    let gateway = site.start();
    let top = send(&gateway, json!({"data": 1, "version": 5}));
    gateway.call("disconnect", r#"{"user":"ann","block_for":600}"#).send().unwrap();
    stop(gateway);

    let gateway = site.start();
    assert_eq!(send(&gateway, json!({"data": 2, "version": 4})), top);
    let admits = |user| {
        let (mut token, _file) = command("");
        let token = token.args(["token", "--user", user]).output().unwrap().stdout;
        let mut client = Client::open(&gateway);
        client.send(json!({"id": 1, "connect": {"token": str::from_utf8(&token).unwrap().trim()}}));
        client.next().is_ok_and(|reply| reply["connect"].is_object())
    };
    assert_eq!(["ann", "bob"].map(admits), [false, true]);
}

#[test]
fn a_crash_gives_new_epochs_even_if_the_node_began_from_a_snapshot() {
    let (site, first) = Site::with_snapshot();
    let gateway = site.start();
    assert_eq!(site.files(), ["lock"]);
    assert_eq!(send(&gateway, json!({"data": 2}))["epoch"], first["epoch"]);
    gateway.signal(Signal::KILL);
    drop(gateway);
    assert_new_epoch(&site.start(), &first);
}

#[test]
fn a_start_that_cannot_bind_keeps_the_snapshot() {
    let (site, first) = Site::with_snapshot();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for variable in ["NEAP_API__ADDRESS", "NEAP_LISTENERS__0__ADDRESS"] {
        assert!(refusal(&site.dir, &[(variable, &address)]).contains("cannot listen"));
    }
    assert_eq!(recover(&site.start(), &first)["recovered"], true);
}

#[test]
fn only_its_owner_can_read_the_data_dir() {
    let site = Site::new();
    let gateway = site.start();
    fs::write(site.dir.join("snapshot.new"), "left behind, and readable").unwrap();
    stop(gateway);
    assert_eq!(site.files(), ["lock", "snapshot"]);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&site.dir), mode(&site.snapshot())), (0o700, 0o600));
}

#[test]
fn a_second_node_is_kept_out_of_a_data_dir() {
    let site = Site::new();
    let _first = site.start();
    let error = refusal(&site.dir, &[]);
    assert!(error.contains("in use by another node") && error.contains("var/neap"), "{error}");
}

#[test]
fn a_data_dir_that_cannot_be_written_stops_the_start() {
    // Permissions would not hold back a test that runs as root.
    let (site, _) = Site::with_snapshot();
    fs::create_dir(site.dir.join("snapshot.new")).unwrap();
    for dir in [site.dir.clone(), site.snapshot().join("below-a-file")] {
        let error = refusal(&dir, &[]);
        assert!(error.contains(&format!("cannot write to data_dir {}", dir.display())), "{error}");
    }
}

#[test]
fn a_truncated_or_corrupt_snapshot_is_set_aside_with_a_warning() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |file| file.truncate(file.len() / 2), |file| file[41] ^= 1];
    for damage in damages {
        let (site, first) = Site::with_snapshot();
        let mut file = fs::read(site.snapshot()).unwrap();
        damage(&mut file);
        fs::write(site.snapshot(), &file).unwrap();
        let log = site.visit("");
        assert!(log.contains("WARN") && log.contains("snapshot is damaged"), "{log}");
        assert_eq!(site.files(), ["lock", "snapshot.corrupt"]);
        assert_eq!(fs::read(site.dir.join("snapshot.corrupt")).unwrap(), file);

        fs::write(site.snapshot(), &file).unwrap();
        assert_new_epoch(&site.start(), &first);
    }
}

#[test]
fn a_snapshot_of_a_newer_version_is_left_untouched_and_stops_the_start() {
    let (site, _) = Site::with_snapshot();
    let mut file = fs::read(site.snapshot()).unwrap();
    file[8] = 99;
    let check = digest(&SHA256, &file[..12]);
    file[12..16].copy_from_slice(&check.as_ref()[..4]);
    fs::write(site.snapshot(), &file).unwrap();
    let error = refusal(&site.dir, &[]);
    assert!(error.contains("var/neap/snapshot") && error.contains("newer"), "{error}");
    assert_eq!(fs::read(site.snapshot()).unwrap(), file);
}

#[test]
fn a_full_disk_is_reported_with_exit_code_1_and_leaves_no_half_snapshot() {
    let (site, first) = Site::with_snapshot();
    let (plain, _file) = command("");
    // With the signal ignored, a write past the limit fails part of the way, as on a full disk.
    let mut limited = Command::new("/bin/sh");
    limited.args(["-c", r#"trap '' XFSZ && ulimit -f 1 && exec "$@""#, "sh"]);
    limited.arg(plain.get_program()).args(plain.get_args()).env_clear();
    limited.envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
    let (mut gateway, [_]) = Gateway::launch_in(&site.dir, limited);
    send(&gateway, json!({"data": "x".repeat(10_000)}));
    gateway.signal(Signal::TERM);
    let report = gateway.exit_with(1);
    assert!(report.contains("var/neap/snapshot: File too large"), "{report}");
    assert!(gateway.logged("cannot write").contains("ERROR"));
    assert_eq!(site.files(), ["lock"]);
    assert_new_epoch(&site.start(), &first);
}

#[test]
fn an_embedded_gateway_saves_what_its_stop_hooks_publish_and_then_refuses_retryably() {
    let dir = TempDir::new().unwrap();
    let builder = crate::embedding::builder(&dir, "");
    let (handle, in_hook) = (builder.handle(), builder.handle());
    let goodbye = move || Ok(in_hook.blocking_publish("news", "2").map(drop)?);
    let gateway = builder.on_stop("goodbye", goodbye).start().unwrap();
    let first = handle.blocking_publish("news", "1").unwrap();
    assert!(gateway.drain().is_clean());
    assert!(handle.blocking_publish("news", "0").unwrap_err().is_temporary());

    let gateway = crate::embedding::builder(&dir, "").start().unwrap();
    let third = gateway.handle().blocking_publish("news", "3").unwrap();
    assert_eq!((third.epoch, third.offset), (first.epoch, 3));
}
