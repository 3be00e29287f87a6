//! The deployment recipes under `docs/`, each file checked by the program that is to read it.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Cmd, Shell, cmd};

use super::servers::{self, Running};
use crate::build::{self, Profile};

const RECIPES: [&str; 2] = ["docs/one-machine", "docs/cluster"];
const ALERTS: &str = "docs/monitoring/alerts.yml";
const DASHBOARD: &str = "docs/monitoring/grafana.json";

/// Takes the place of the secrets that an installation generates.
const SECRET: &str = "0123456789abcdef0123456789abcdef";

pub(super) fn check(sh: &Shell) -> Result<()> {
    let gateway = build::binaries(sh, Profile::Debug)?.join("neap-gateway");
    let directory = sh.create_temp_dir()?;
    let scratch = directory.path();
    certificate(sh, scratch)?;
    for recipe in RECIPES {
        settings(sh, &gateway, recipe)?;
        haproxy(sh, scratch, recipe)?;
        nginx(sh, scratch, recipe)?;
    }
    units(sh, &gateway, scratch)?;
    cmd!(sh, "promtool check rules --lint-fatal {ALERTS}").run()?;
    cmd!(sh, "promtool test rules docs/monitoring/alerts.test.yml").run()?;
    dashboard_queries(sh, scratch)?;
    metrics(sh, &gateway, scratch)
}

/// Returns the effective settings.
fn settings(sh: &Shell, gateway: &Path, recipe: &str) -> Result<String> {
    let check = cmd!(sh, "{gateway} check --config {recipe}/neap.toml");
    run_without_warnings(
        check.envs([("NEAP_API__KEY", SECRET), ("NEAP_AUTH__HMAC_SECRET", SECRET)]),
    )
}

/// Writes the certificate, with its key, that the proxies' recipes name.
fn certificate(sh: &Shell, scratch: &Path) -> Result<()> {
    let request = cmd!(sh, "openssl req -config /dev/null -x509 -noenc -keyout - -subj /CN=chat");
    let key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"];
    Ok(sh.write_file(scratch.join("chat.pem"), request.args(key).ignore_stderr().read()?)?)
}

fn haproxy(sh: &Shell, scratch: &Path, recipe: &str) -> Result<()> {
    let config = sh.read_file(format!("{recipe}/haproxy.cfg"))?;
    let _inside = sh.push_dir(scratch);
    sh.write_file("haproxy.cfg", config.replace("/etc/haproxy/", ""))?;
    // -dW makes a warning an error.
    cmd!(sh, "haproxy -c -dW -f haproxy.cfg").run().with_context(|| format!("in {recipe}"))
}

fn nginx(sh: &Shell, scratch: &Path, recipe: &str) -> Result<()> {
    let mut config = sh.read_file(format!("{recipe}/nginx.conf"))?;
    // Even a test opens the files and binds the ports, for which it would have to be root.
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|name| format!("{name}_temp_path {name};")).concat();
    for (old, new) in [
        ("user www-data;", String::new()),
        ("/etc/nginx/", String::new()),
        ("/var/log/nginx/", String::new()),
        ("/run/", String::new()),
        ("listen 443", format!("listen {}", servers::free_address()?)),
        ("listen [::]:443", format!("listen {}", servers::free_address()?)),
        ("\nhttp {", format!("\nhttp {{ {temporary}")),
    ] {
        config = config.replace(old, &new);
    }
    sh.write_file(scratch.join("nginx.conf"), config)?;
    let test = cmd!(sh, "nginx -t -q -e stderr -p {scratch} -c nginx.conf");
    run_without_warnings(test).map(drop).with_context(|| format!("in {recipe}"))
}

fn units(sh: &Shell, gateway: &Path, scratch: &Path) -> Result<()> {
    let recipe = RECIPES[0];
    let settings = settings(sh, gateway, recipe)?;
    let names = ["neap-gateway.socket", "neap-gateway.service"];
    for name in names {
        let unit = sh.read_file(format!("{recipe}/{name}"))?;
        for address in unit.lines().filter_map(|line| line.strip_prefix("ListenStream=")) {
            let is_named = settings.contains(&format!("address = \"{address}\""));
            ensure!(is_named, "{name} listens on {address}, which neap.toml does not name");
        }
        // The program has to exist.
        let built = format!("\"{}\"", gateway.display());
        sh.write_file(scratch.join(name), unit.replace("/usr/local/bin/neap-gateway", &built))?;
    }
    // Without that option, an unknown key is only a warning. With it, only these units' count.
    let paths = names.map(|name| scratch.join(name));
    Ok(cmd!(sh, "systemd-analyze verify --recursive-errors=no {paths...}").run()?)
}

/// Has promtool parse each query of the dashboard, as if it were a recording rule.
fn dashboard_queries(sh: &Shell, scratch: &Path) -> Result<()> {
    let dashboard: Value = serde_json::from_str(&sh.read_file(DASHBOARD)?).context(DASHBOARD)?;
    let mut rules = Vec::new();
    for panel in dashboard["panels"].as_array().context("the dashboard has no panels")? {
        for target in panel["targets"].as_array().context("a panel has no targets")? {
            let query = target["expr"].as_str().context("a target has no query")?;
            let record = format!("panel{}:query{}", panel["id"], rules.len());
            rules.push(json!({"record": record, "expr": query.replace("$__rate_interval", "1m")}));
        }
    }
    let path = scratch.join("dashboard-queries.json");
    sh.write_file(&path, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string())?;
    Ok(cmd!(sh, "promtool check rules {path}").run()?)
}

fn metrics(sh: &Shell, gateway: &Path, scratch: &Path) -> Result<()> {
    let page = scrape(sh, gateway, scratch)?;
    cmd!(sh, "promtool check metrics").stdin(&page).run()?;
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let served: BTreeSet<_> = samples.flat_map(metric_names).collect();
    for file in [ALERTS, DASHBOARD] {
        let text = sh.read_file(file)?;
        let named: BTreeSet<_> = metric_names(&text).collect();
        let missing = &named - &served;
        ensure!(!named.is_empty(), "{file} names no metric");
        ensure!(missing.is_empty(), "{file} names metrics that /metrics lacks: {missing:?}");
        eprintln!("{file}: /metrics has all {} of its metrics", named.len());
    }
    Ok(())
}

fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.filter(|word| word.starts_with("neap_"))
}

/// The `/metrics` of a gateway that has just started.
fn scrape(sh: &Shell, gateway: &Path, scratch: &Path) -> Result<String> {
    let serve = cmd!(sh, "{gateway} serve --dev")
        .envs(["NEAP_LISTENERS__0__ADDRESS", "NEAP_API__ADDRESS"].map(|key| (key, "127.0.0.1:0")))
        .env("NEAP_DATA_DIR", scratch.join("data"));
    let mut process = Running(Command::from(serve).stderr(Stdio::piped()).spawn()?);
    let log = BufReader::new(process.0.stderr.as_mut().context("no pipe")?).lines();
    let address = (log.map_while(Result::ok).inspect(|line| eprintln!("{line}")))
        .find_map(|line| Some(line.split_once("api listening on ")?.1.to_owned()))
        .context("the gateway did not start")?;

    let (status, page) = servers::get(&address, "/metrics")?;
    ensure!(status == 200, "/metrics answered {status}:\n{page}");
    Ok(page)
}

/// Returns its standard output.
fn run_without_warnings(command: Cmd) -> Result<String> {
    eprintln!("$ {command}");
    let output = command.ignore_status().output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && errors.is_empty(), "{}: {errors}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
