//! `cargo xtask conformance`: the Autobahn suite against the `websocket_echo` example.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use crate::build::target_dir;

const SUITE: &str = "autobahntestsuite==25.10.1";
const AGENT: &str = "neap";

/// The 301 core cases, and the 216 on compression in sections 12 and 13.
const CASES: usize = 517;
const MIN_STRICTLY_OK: usize = 504;

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let wstest = install_suite(sh)?;
    // The cases on compression send gigabytes, which a debug build of zlib is too slow for.
    cmd!(sh, "cargo build --release --locked -p neap --example websocket_echo").run()?;
    let mut server = Server::start(&target_dir(sh).join("release/examples/websocket_echo"))?;

    let reports = target_dir(sh).join("conformance");
    let spec = reports.join("spec.json");
    let settings = json!({
        "outdir": reports,
        "servers": [{ "agent": AGENT, "url": format!("ws://{}", server.address()?) }],
        "cases": ["*"],
        "exclude-cases": [],
        "exclude-agent-cases": {},
    });
    sh.remove_path(&reports)?;
    sh.write_file(&spec, settings.to_string())?;
    cmd!(sh, "{wstest} --mode fuzzingclient --spec {spec}").ignore_stdout().run()?;

    let results = Results::of(&serde_json::from_str(&sh.read_file(reports.join("index.json"))?)?)?;
    results.print();
    println!("report: {}", reports.join("index.html").display());
    results.judge()
}

/// Returns the path of `wstest`. It needs Python 2.7, which conda-forge still has.
fn install_suite(sh: &Shell) -> Result<PathBuf> {
    let home = target_dir(sh).join("autobahn");

    // The stamp is written last, so an interrupted installation is done again.
    let stamp = home.join(".installed");
    if !sh.read_file(&stamp).is_ok_and(|installed| installed == SUITE) {
        let micromamba = which::which_in("micromamba", sh.var_os("PATH"), sh.current_dir())
            .context("micromamba must be on PATH, to install the Autobahn suite")?;
        sh.remove_path(&home)?;
        cmd!(sh, "{micromamba} create -qy -p {home} -c conda-forge python=2.7 pip").run()?;
        cmd!(sh, "{home}/bin/pip install --quiet {SUITE}").run()?;
        sh.write_file(&stamp, SUITE)?;
    }
    Ok(home.join("bin/wstest"))
}

/// The server under test, which is killed when this is dropped.
struct Server(Child);

impl Server {
    fn start(program: &Path) -> Result<Self> {
        let child = Command::new(program).arg("127.0.0.1:0").stdout(Stdio::piped()).spawn();
        child.map(Self).with_context(|| format!("cannot start {}", program.display()))
    }

    fn address(&mut self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        let address = line.trim_end().strip_prefix("listening on ");
        Ok(address.context("the echo server did not start")?.to_owned())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The names of the cases, by verdict.
#[derive(Default)]
struct Results {
    ok: Vec<String>,
    non_strict: Vec<String>,
    informational: Vec<String>,
    failed: Vec<String>,
}

impl Results {
    /// Each case has one verdict on the exchange, and one on how the connection closed.
    fn of(index: &Value) -> Result<Self> {
        let mut results = Self::default();
        for (name, case) in index[AGENT].as_object().context("the suite ran no case")? {
            let cases = match (case["behavior"].as_str(), case["behaviorClose"].as_str()) {
                (Some("OK"), Some("OK")) => &mut results.ok,
                (Some("NON-STRICT"), Some("OK")) => &mut results.non_strict,
                (Some("INFORMATIONAL"), Some("OK" | "INFORMATIONAL")) => &mut results.informational,
                _ => &mut results.failed,
            };
            cases.push(name.clone());
        }
        Ok(results)
    }

    fn print(&self) {
        println!("{:>3} strictly OK", self.ok.len());
        for (verdict, cases) in [
            ("non-strict", &self.non_strict),
            ("informational", &self.informational),
            ("failed", &self.failed),
        ] {
            println!("{:>3} {verdict:<14} {}", cases.len(), cases.join(" "));
        }
    }

    fn judge(&self) -> Result<()> {
        ensure!(self.failed.is_empty(), "these cases failed: {}", self.failed.join(" "));
        let ok = self.ok.len();
        let total = ok + self.non_strict.len() + self.informational.len();
        ensure!(total == CASES, "{total} cases ran, not {CASES}");
        ensure!(ok >= MIN_STRICTLY_OK, "{ok} cases are strictly OK, fewer than {MIN_STRICTLY_OK}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    fn verdict(ok: usize, others: usize, behavior: &str, close: &str) -> Result<(), String> {
        let cases = repeat_n(("OK", "OK"), ok).chain(repeat_n((behavior, close), others));
        let cases = cases.enumerate().map(|(at, (behavior, close))| {
            (at.to_string(), json!({ "behavior": behavior, "behaviorClose": close }))
        });
        let results = Results::of(&json!({ AGENT: Value::from_iter(cases) })).unwrap();
        results.judge().map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_whole_run_with_no_failure_and_enough_strict_cases_passes() {
        assert_eq!(verdict(504, 13, "NON-STRICT", "OK"), Ok(()));
        for (verdict, cause) in [
            (verdict(503, 14, "NON-STRICT", "OK"), "503 cases are strictly OK, fewer than 504"),
            (verdict(300, 1, "FAILED", "OK"), "these cases failed: 300"),
            (verdict(300, 1, "OK", "WRONG CODE"), "these cases failed: 300"),
            (verdict(300, 0, "", ""), "300 cases ran, not 517"),
        ] {
            assert_eq!(verdict.unwrap_err(), cause);
        }
    }

    #[test]
    fn a_missing_micromamba_is_named() -> Result<()> {
        let sh = Shell::new()?;
        let empty = sh.create_temp_dir()?;
        sh.set_var("PATH", empty.path());
        sh.set_var("CARGO_TARGET_DIR", empty.path());

        let error = run(&sh).unwrap_err().to_string();
        assert!(error.starts_with("micromamba must be on PATH"), "{error}");
        Ok(())
    }
}
