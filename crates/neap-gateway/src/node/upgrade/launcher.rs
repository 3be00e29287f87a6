//! Starts the successor.

use std::ffi::OsString;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use crate::api::FailedUpgrade;
use crate::node::Node;
use crate::settings::Source;

/// How long a new process may run without taking over. The hand-over limits its own steps, so this
/// matters only for a program that never asks for one.
const SUCCESSOR_TIMEOUT: Duration = Duration::from_secs(90);

/// How long the hand-over may take to say why a successor has exited.
const FAILURE_REPORT_WAIT: Duration = Duration::from_millis(200);

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Blocks until a successor has taken over, and returns its id.
pub(crate) fn upgrade(node: &Node) -> Result<u32> {
    let launcher = node.upgrades.launcher.as_ref();
    (launcher.map_err(|reason| anyhow!("upgrades in place are off: {reason}")))
        .and_then(|launcher| launcher.attempt(node))
        .inspect_err(|error| {
            tracing::error!("the upgrade failed: {error:#}");
            *node.api.failed_upgrade.lock() = Some(FailedUpgrade::now(format!("{error:#}")));
        })
}

#[derive(Debug)]
pub(crate) struct Launcher {
    /// The path by which this process was started, so that a symbolic link is followed again.
    program: OsString,
    settings: Vec<OsString>,
    /// Locked for the length of an upgrade.
    busy: Mutex<()>,
}

impl Launcher {
    pub(crate) fn new(source: &Source) -> Self {
        let file = source.file.iter().flat_map(|path| ["--config".into(), path.into()]);
        Self {
            program: std::env::args_os().next().unwrap_or_default(),
            settings: file.chain(source.dev.then(|| "--dev".into())).collect(),
            busy: Mutex::default(),
        }
    }

    /// A process must not exit while its successor starts, or that would find nobody and just run.
    pub(crate) fn wait_until_idle(&self) {
        drop(self.busy.lock());
    }

    fn attempt(&self, node: &Node) -> Result<u32> {
        let _busy = self.busy.try_lock().context("another upgrade is under way")?;
        ensure!(node.shared.server.is_ready(), "the node is draining");
        tracing::info!(program = ?self.program, "upgrading");

        // A successor with bad settings would not even know where to say so.
        let mut check =
            self.start(self.command("check").stdout(Stdio::null()).stderr(Stdio::piped()))?;
        let errors = check.child.stderr.take().expect("it is piped");
        let errors = thread::spawn(|| std::io::read_to_string(errors));
        follow(&mut check, node)?;
        if !check.child.wait()?.success() {
            let errors = errors.join().ok().and_then(Result::ok).unwrap_or_default();
            bail!(
                "the new binary's `check` failed: {}",
                errors.trim().trim_start_matches("error: ")
            );
        }

        node.upgrades.failure.lock().take();
        let mut successor = self.start(self.command("serve").arg("--takeover"))?;
        follow(&mut successor, node)?;
        if let Some(id) = node.api.gate.successor() {
            // If another process came first, this child is refused or replaces that one in turn.
            successor.stays = true;
            return Ok(id);
        }
        thread::sleep(FAILURE_REPORT_WAIT);
        let status = successor.child.wait()?;
        match node.upgrades.failure.lock().take() {
            Some(cause) => bail!("{cause}"),
            None => bail!(
                "the new process ended with {status} before it asked to take over; see the log"
            ),
        }
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(name).args(&self.settings).stdin(Stdio::null());
        command
    }

    fn start(&self, command: &mut Command) -> Result<Started> {
        let child =
            command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        Ok(Started { child, stays: false })
    }
}

/// A child that is killed when this is dropped, unless it stays.
struct Started {
    child: Child,
    stays: bool,
}

impl Drop for Started {
    fn drop(&mut self) {
        if !self.stays {
            // Both fail only for one that has gone.
            _ = self.child.kill();
            _ = self.child.wait();
        }
    }
}

/// Returns when the child has exited, or any process has taken over.
fn follow(started: &mut Started, node: &Node) -> Result<()> {
    let start = Instant::now();
    while node.api.gate.successor().is_none() && started.child.try_wait()?.is_none() {
        // A commit begins a drain too, a moment before the successor is known.
        let is_stopping =
            !node.shared.server.is_ready() && node.shared.server.progress().handed_over.is_none();
        ensure!(!is_stopping, "the node is draining");
        ensure!(
            start.elapsed() < SUCCESSOR_TIMEOUT,
            "the new process did nothing for {SUCCESSOR_TIMEOUT:?}"
        );
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
