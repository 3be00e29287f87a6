//! The running process starts its own successor.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Site, assert_served};
use crate::harness::{Client, Gateway, command};

/// A successor, which is no child of the test's. It is killed when this is dropped.
struct Successor(Pid);

impl Drop for Successor {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

fn successor(id: &str) -> Successor {
    Successor(Pid::from_raw(id.trim().parse().unwrap()).unwrap())
}

/// The exit code and the output of `neap-gateway upgrade`.
fn upgrade(gateway: &Gateway) -> (i32, String) {
    let (mut command, _file) = command("");
    let output =
        command.env("NEAP_API__ADDRESS", gateway.api.to_string()).arg("upgrade").output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn the_command_and_the_signal_upgrade_and_systemd_is_told() {
    let site = Site::new();
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let main_process = || loop {
        let mut buffer = [0; 100];
        let length = systemd.recv(&mut buffer).unwrap();
        if let Some(id) = buffer[..length].strip_prefix(b"MAINPID=") {
            break successor(str::from_utf8(id).unwrap());
        }
    };
    let mut installed = site.installed("node = 'first'");
    installed.env("NOTIFY_SOCKET", site.path("notify"));
    let (mut gateway, [_]) = Gateway::launch_in(site.0.path(), installed);
    let mut client = Client::open(&gateway).join("a");

    fs::write(site.path("neap.toml"), "node = 'second'").unwrap();
    let (answer, second) = (upgrade(&gateway), main_process());
    assert_eq!(
        answer,
        (0, format!("process {} has taken over 1 connections\n", second.0.as_raw_pid()))
    );
    assert_eq!(gateway.exit_code(), Some(0));
    assert_served(&gateway, &mut client, "a");
    let info: Value = gateway.call("info", "").send().unwrap().json().unwrap();
    assert_eq!(info["result"]["nodes"][0]["name"], "second");

    kill_process(second.0, Signal::USR2).unwrap();
    let third = main_process();
    assert_ne!(third.0, second.0);
    gateway.forget_connections();
    assert_served(&gateway, &mut client, "a");
}

#[test]
fn the_command_says_why_it_failed() {
    let site = Site::new();
    let (gateway, [_]) = Gateway::launch_in(site.0.path(), site.installed(""));
    let mut client = Client::open(&gateway).join("a");
    let mut assert_fails = |cause: &str| {
        let (code, output) = upgrade(&gateway);
        assert!(code == 1 && output.contains(cause), "{output}");
        assert_served(&gateway, &mut client, "a");
    };

    fs::write(site.path("neap.toml"), "drain.rate = 'fast'").unwrap();
    assert_fails("drain.rate");
    fs::write(
        site.path("neap.toml"),
        format!("listeners = [{{}}, {{ address = '{}' }}]", gateway.api),
    )
    .unwrap();
    assert_fails("cannot listen on");
    fs::remove_file(site.path("gateway")).unwrap();
    assert_fails("cannot run");
    fs::write(site.path("gateway"), "#!/bin/sh\ntest $1 = check").unwrap();
    fs::set_permissions(site.path("gateway"), fs::Permissions::from_mode(0o700)).unwrap();
    assert_fails("before it asked to take over");
}
