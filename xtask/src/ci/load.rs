//! Small runs of `neap-bench`, with debug binaries.

use std::io::{self, Write};
use std::process::{Command, Output};
use std::thread;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::build::{self, Profile};
use crate::{releases, tools};

pub(super) fn drills(sh: &Shell) -> Result<()> {
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    cmd!(sh, "{bench} drill drain --connections 400 --rate 100").run()?;
    cmd!(sh, "{bench} drill slow-reader --readers 2").run()?;
    status(sh)?;
    services(sh)?;
    pace(sh)
}

fn services(sh: &Shell) -> Result<()> {
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let drill = || cmd!(sh, "{bench} drill services --connections 200");
    drill().run()?;
    ensure_checks_fail(drill().args(["--servers", "axum", "--fault"]), &["requests", "exit"])
}

/// Runs the drills of `drain.cluster_rate` and of `shed`, and each again without what it checks.
fn pace(sh: &Shell) -> Result<()> {
    tools::install(sh, [tools::REDIS, tools::HAPROXY])?;
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let together = || cmd!(sh, "{bench} drill cluster-rate --connections 100 --rate 100");
    together().run()?;
    ensure_checks_fail(together().arg("--fault"), &["peak"])?;
    let shed =
        |passes| cmd!(sh, "{bench} drill shed --clients 150 --publications 20 --passes {passes}");
    let outputs = side_by_side(["1", "0"].map(shed))?;
    ensure_all_passed(&outputs[..1])?;
    ensure_failed(&outputs[1], &["balance"])
}

/// Runs the status drill, and beside it one run for each fault, which the drill must notice.
fn status(sh: &Shell) -> Result<()> {
    const FAULTS: [(&str, &[&str]); 4] = [
        ("--steps restart --fault late", &["offline", "vacated", "pushes"]),
        ("--steps kill --fault return", &["offline", "statuses", "watchers"]),
        ("--steps confirm --fault pong", &["healthy", "silent"]),
        ("--steps kill --fault repeat", &["online", "occupied", "resent"]),
    ];
    tools::install(sh, [tools::REDIS])?;
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let small = "--users 48 --offline-after 3s --vacated-after 3s --confirm-within 3s";
    let drill = |options: &str| {
        cmd!(sh, "{bench} drill status").args(small.split(' ')).args(options.split(' '))
    };
    // A drill mostly waits for timers, so they run side by side.
    let sound = ["--steps confirm,restart", "--steps kill"];
    let outputs = side_by_side(sound.into_iter().chain(FAULTS.map(|it| it.0)).map(drill))?;
    let (sound, faulty) = outputs.split_at(sound.len());
    ensure_all_passed(sound)?;
    faulty.iter().zip(FAULTS).try_for_each(|(output, (_, checks))| ensure_failed(output, checks))
}

/// Runs the restart drill, and then again with faults that it must notice.
pub(super) fn restarts(sh: &Shell) -> Result<()> {
    tools::npm_packages(sh)?;
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let small = ["--clients", "300", "--channels", "5", "--publications", "50", "--rate", "100"];
    cmd!(sh, "{bench} drill {small...} --mode paced,single").run()?;

    tools::provide_centrifugo(sh)?;
    let peer = "--clients 10 --channels 1 --sdk-clients 0 --mode centrifugo,centrifugo-single";
    cmd!(sh, "{bench} drill").args(peer.split(' ')).run()?;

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
        cmd!(sh, "{bench} drill upgrade {engine...} --tls --sdk-clients 0")
            .args(small.split(' '))
            .run()?;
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
    let drills = ["rocketmq", "kafka", "postgres,redis"]
        .map(|systems| cmd!(sh, "{bench} drill queues {small...} --queue {systems}"));
    ensure_all_passed(&side_by_side(drills)?)?;
    cmd!(sh, "{bench} bench queues --quick").run()?;

    let faults = ["--queue", "redis", "--steps", "upgrade", "--fault", "gap,repeat,unstored"];
    let faulty = cmd!(sh, "{bench} drill queues {small...} {faults...}");
    ensure_checks_fail(faulty, &["lost", "repeated", "stored"])
}

/// Runs the scale drill, and beside it a run with a gap, which the drill must notice.
pub(super) fn scale(sh: &Shell) -> Result<()> {
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let small = "--clients 60 --nodes 3 --publications 60 --phase 1s";
    let drill =
        |fault: Option<&str>| cmd!(sh, "{bench} drill scale {fault...}").args(small.split(' '));
    let outputs = side_by_side([None, Some("--fault")].map(drill))?;
    ensure_all_passed(&outputs[..1])?;
    ensure_failed(&outputs[1], &["personal", "room"])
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
    tools::provide_peers(sh)?;
    let released = releases::latest(sh)?.gateway(sh, Profile::Debug)?;
    Ok(cmd!(sh, "{bench} bench --quick --masters 3 --released {released}").run()?)
}

/// Runs the drills at the same time, and waits for all of them.
fn side_by_side<'a>(drills: impl IntoIterator<Item = Cmd<'a>>) -> io::Result<Vec<Output>> {
    thread::scope(|scope| {
        let start = |drill: Cmd| {
            eprintln!("$ {drill}");
            let mut command = Command::from(drill);
            scope.spawn(move || command.output())
        };
        let running: Vec<_> = drills.into_iter().map(start).collect();
        running.into_iter().map(|it| it.join().expect("waiting does not panic")).collect()
    })
}

/// Prints what each drill has printed.
fn ensure_all_passed(outputs: &[Output]) -> Result<()> {
    for output in outputs {
        io::stdout().write_all(&output.stdout)?;
        io::stderr().write_all(&output.stderr)?;
    }
    ensure!(outputs.iter().all(|it| it.status.success()), "a drill failed, as shown above");
    Ok(())
}

/// Runs a drill that has faults. Each of `checks` must fail.
fn ensure_checks_fail(drill: Cmd, checks: &[&str]) -> Result<()> {
    ensure_failed(&drill.ignore_status().output()?, checks)
}

fn ensure_failed(output: &Output, checks: &[&str]) -> Result<()> {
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
