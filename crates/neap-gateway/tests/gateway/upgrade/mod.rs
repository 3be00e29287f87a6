//! Upgrades in place, with the real binary.

mod api;
mod broadcasts;
mod failures;
mod launching;
mod moving;
mod single_connection;
mod tls;
mod views;

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Client, Gateway, command, data};

/// A `data_dir`, and the processes that own it one after the other.
pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Takes over, or starts normally if nothing runs.
    pub(crate) fn serve(&self, settings: &str) -> Gateway {
        self.serve_on::<1>(settings).0
    }

    fn serve_on<const N: usize>(&self, settings: &str) -> (Gateway, [SocketAddr; N]) {
        let (mut command, _file) = command(settings);
        command.args(["serve", "--takeover"]);
        Gateway::run_in(self.0.path(), command)
    }

    /// Returns once the old process has exited, having moved `connections`.
    #[track_caller]
    pub(crate) fn replace(&self, mut old: Gateway, settings: &str, connections: usize) -> Gateway {
        let new = self.serve(settings);
        assert_eq!((new.address, new.api), (old.address, old.api));
        let report = old.report();
        assert!(report.starts_with(&format!("handed over {connections} connections")), "{report}");
        new
    }

    /// The errors of a takeover that must fail.
    fn refusal(&self, settings: &str, code: i32) -> String {
        let (mut command, _file) = command(settings);
        let output =
            command.env("NEAP_DATA_DIR", self.0.path()).args(["serve", "--takeover"]).output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The binary as a deploy would call it: through a link, and with a file that stays.
    fn installed(&self, settings: &str) -> Command {
        fs::write(self.path("neap.toml"), settings).unwrap();
        let _ =
            std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_neap-gateway"), self.path("gateway"));
        let mut installed = Command::new(self.path("gateway"));
        installed
            .env_clear()
            .envs(command("").0.get_envs().filter_map(|(key, it)| Some((key, it?))));
        installed.arg("--dev").arg("--config").arg(self.path("neap.toml"));
        installed
    }
}

/// A publication to `channel` is the next thing that `client` gets.
#[track_caller]
fn assert_served(gateway: &Gateway, client: &mut Client, channel: &str) {
    let number = json!(fastrand::u32(..));
    gateway.publish(channel, number.clone());
    let next: Value = client.next().unwrap();
    assert_eq!(data(&next), Some(&number), "{next}");
}
