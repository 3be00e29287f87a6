//! Small runs of `neap-bench`, with debug binaries.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::build::{self, Profile};
use crate::{releases, tools};

pub(super) fn drills(sh: &Shell) -> Result<()> {
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    cmd!(sh, "{bench} drill drain --connections 400 --rate 100").run()?;
    Ok(cmd!(sh, "{bench} drill slow-reader --readers 2").run()?)
}

/// Runs the restart drill, and then again with faults that it must notice.
pub(super) fn restarts(sh: &Shell) -> Result<()> {
    tools::npm_packages(sh)?;
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let small = ["--clients", "300", "--channels", "5", "--publications", "50", "--rate", "100"];
    cmd!(sh, "{bench} drill {small...} --mode paced,single").run()?;

    let tiny = || cmd!(sh, "{bench} drill --clients 10 --channels 1 --mode single");
    ensure_checks_fail(tiny().args(["--fault", "content"]), &["payloads", "filters"])?;
    // One client of the SDK is no mix, and asks for no deltas.
    let faulty = tiny().args(["--fault", "gap", "--sdk-clients", "1"]);
    ensure_checks_fail(faulty, &["lost", "SDK", "mix", "deltas"])
}

/// The limit on the pause is wide, since debug binaries on a busy machine say nothing about it.
pub(super) fn upgrades(sh: &Shell) -> Result<()> {
    tools::npm_packages(sh)?;
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let small = "--clients 200 --publications 100 --upgrades 3 --history 1 --max-pause 5s";
    for engine in [None, Some("--redis")] {
        cmd!(sh, "{bench} drill upgrade {engine...}").args(small.split(' ')).run()?;
        let many = "--clients 4 --subscriptions 1280 --upgrades 1 --history 0 --max-pause 10s";
        cmd!(sh, "{bench} drill upgrade {engine...} --publications 20 --sdk-clients 0")
            .args(many.split(' '))
            .run()?;
    }
    Ok(())
}

/// Runs one step of each kind, and then a migration with every fault, which the drill must notice.
pub(super) fn cluster(sh: &Shell) -> Result<()> {
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let small = ["--clients", "48", "--channels", "24", "--publications", "96"];
    let steps = "restart,migrate,kill,kill-source-during,kill-target-after";
    cmd!(sh, "{bench} drill cluster {small...} --steps {steps}").run()?;

    let faulty = cmd!(sh, "{bench} drill cluster {small...} --steps migrate --fault gap,epoch");
    ensure_checks_fail(faulty, &["lost", "epochs", "recovery"])
}

/// Runs the drill and the row with every queue, and then the drill with every fault.
pub(super) fn queues(sh: &Shell) -> Result<()> {
    crate::queues::install(sh)?;
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let small = ["--clients", "16", "--writers", "4"];
    // A drill mostly waits for a group to notice a crash, so they run side by side.
    let drills = ["rocketmq", "kafka", "postgres,redis"].map(|systems| {
        let drill = cmd!(sh, "{bench} drill queues {small...} --queue {systems}");
        Command::from(drill)
            .stdout(Stdio::piped())
            .spawn()
            .map(|it| thread::spawn(|| it.wait_with_output()))
    });
    let mut have_passed = true;
    for drill in drills {
        let output = drill?.join().expect("waiting does not panic")?;
        io::stdout().write_all(&output.stdout)?;
        have_passed &= output.status.success();
    }
    ensure!(have_passed, "a drill of queues failed");
    cmd!(sh, "{bench} bench queues --quick").run()?;

    let faults = ["--queue", "redis", "--steps", "upgrade", "--fault", "gap,repeat,unstored"];
    let faulty = cmd!(sh, "{bench} drill queues {small...} {faults...}");
    ensure_checks_fail(faulty, &["lost", "repeated", "stored"])
}

/// The limit on memory is wide, since the process is still growing in so short a run. A second run
/// has every fault, and must notice each.
pub(super) fn soak(sh: &Shell) -> Result<()> {
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let small = ["--clients", "100", "--publications", "20", "--max-growth", "5000"];
    cmd!(sh, "{bench} drill soak {small...} --duration 8s --upgrades 3").run()?;

    let faults = ["--fault", "gap,memory,descriptors"];
    let faulty = cmd!(sh, "{bench} drill soak {small...} --duration 2s --upgrades 1 {faults...}");
    ensure_checks_fail(faulty, &["lost", "memory", "files"])
}

/// Shows that every row still runs and that every byte comes back. It judges no figure.
pub(super) fn bench(sh: &Shell) -> Result<()> {
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let released = releases::latest(sh)?.gateway(sh, Profile::Debug)?;
    Ok(cmd!(sh, "{bench} bench --quick --masters 3 --released {released}").run()?)
}

/// Runs a drill that has faults. Each of `checks` must fail.
fn ensure_checks_fail(drill: Cmd, checks: &[&str]) -> Result<()> {
    let output = drill.ignore_status().output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    for check in checks {
        ensure!(
            !output.status.success() && report.contains(&format!("FAILED  {check}")),
            "the drill's check `{check}` overlooked its fault:\n{report}{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    Ok(())
}
