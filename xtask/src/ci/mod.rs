//! `cargo xtask ci`: every check of the project. A new check is a function and a row in [`STEPS`].

mod chart;
mod compatibility;
mod diagnostics;
mod features;
mod go;
mod interop;
mod java;
mod javascript;
mod layering;
mod load;
mod lua;
mod modules;
mod python;
mod queues;
mod recipes;
mod redis_example;
mod rust;
mod samples;
mod semver;
mod servers;
mod shipping;
mod tls_moves;
mod valkey;

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::tools::{self, MICROMAMBA, NODE, NPM, Program};

struct Step {
    name: &'static str,
    /// Installed before the first step runs.
    needs: &'static [Program],
    run: fn(&Shell) -> Result<()>,
}

/// The quick steps come first.
const STEPS: &[Step] = &[
    Step { name: "format", needs: &[], run: rust::format },
    Step { name: "layering", needs: &[], run: layering::check },
    Step { name: "modules", needs: &[], run: modules::check },
    Step { name: "samples", needs: &[], run: samples::check },
    Step { name: "packages", needs: &[], run: shipping::packages },
    Step { name: "deny", needs: &[MICROMAMBA], run: shipping::dependencies },
    Step { name: "js-lint", needs: &[NODE, NPM], run: javascript::lint },
    Step { name: "js-types", needs: &[NODE, NPM], run: javascript::types },
    Step { name: "py-lint", needs: &[tools::PYTHON], run: python::lint },
    Step { name: "py-types", needs: &[tools::PYTHON], run: python::types },
    Step { name: "lua-lint", needs: &[tools::LUACHECK], run: lua::lint },
    Step { name: "lua-types", needs: &[MICROMAMBA], run: lua::types },
    Step { name: "go-lint", needs: &[tools::GO], run: go::lint },
    Step { name: "java", needs: &[tools::JAVA, tools::MAVEN, tools::CHECKSTYLE], run: java::check },
    Step { name: "clippy", needs: &[], run: rust::clippy },
    Step { name: "features", needs: &[], run: features::check },
    Step { name: "diagnostics", needs: &[], run: diagnostics::check },
    Step { name: "docs", needs: &[], run: rust::docs },
    Step { name: "semver", needs: &[], run: semver::check },
    Step { name: "test", needs: &[tools::REDIS], run: rust::test },
    Step { name: "valkey", needs: &[MICROMAMBA], run: valkey::test },
    Step { name: "queues", needs: &[], run: queues::test },
    Step { name: "test-release", needs: &[], run: rust::test_release },
    Step { name: "criterion", needs: &[], run: rust::criterion },
    Step {
        name: "js-clients",
        needs: &[NODE, NPM, tools::REDIS, tools::HAPROXY, tools::NGINX, tools::OPENSSL],
        run: javascript::clients,
    },
    Step {
        name: "browser",
        needs: &[
            NODE,
            NPM,
            tools::CHROMIUM,
            tools::PYTHON,
            tools::REDIS,
            tools::HAPROXY,
            tools::NGINX,
        ],
        run: javascript::browser,
    },
    Step { name: "differential", needs: &[NODE, NPM, tools::GO], run: javascript::differential },
    Step { name: "archive", needs: &[MICROMAMBA, NODE, NPM], run: shipping::archive },
    Step { name: "py-clients", needs: &[tools::PYTHON, tools::REDIS], run: python::clients },
    Step { name: "go-clients", needs: &[tools::GO], run: go::clients },
    Step { name: "java-clients", needs: &[tools::JAVA, tools::MAVEN], run: java::clients },
    Step { name: "redis-example", needs: &[tools::REDIS], run: redis_example::check },
    Step { name: "interop", needs: &[tools::HAPROXY, tools::OPENSSL], run: interop::check },
    Step {
        name: "tls-moves",
        needs: &[tools::OPENSSL, tools::GO, tools::JAVA, NODE, NPM, tools::CHROMIUM],
        run: tls_moves::check,
    },
    Step {
        name: "recipes",
        needs: &[tools::HAPROXY, tools::NGINX, tools::OPENSSL, tools::PROMTOOL, tools::SYSTEMD],
        run: recipes::check,
    },
    Step {
        name: "chart",
        needs: &[MICROMAMBA, tools::GO, tools::OPENSSL, tools::REDIS],
        run: chart::check,
    },
    Step { name: "drills", needs: &[], run: load::drills },
    Step {
        name: "restarts",
        needs: &[NODE, NPM, tools::REDIS, tools::HAPROXY],
        run: load::restarts,
    },
    Step { name: "upgrades", needs: &[NODE, NPM, tools::REDIS], run: load::upgrades },
    Step { name: "cluster", needs: &[tools::REDIS, tools::HAPROXY], run: load::cluster },
    Step {
        name: "compatibility",
        needs: &[tools::REDIS, tools::HAPROXY],
        run: compatibility::check,
    },
    Step { name: "queue-drills", needs: &[], run: load::queues },
    Step { name: "scale", needs: &[tools::REDIS], run: load::scale },
    Step { name: "soak", needs: &[], run: load::soak },
    Step { name: "bench", needs: &tools::PEERS, run: load::bench },
];

/// Runs the named steps, or all if none is named. A failure does not stop the steps after it.
pub(crate) fn run(sh: &Shell, names: &[String]) -> Result<()> {
    let steps = select(names)?;
    let start = Instant::now();
    // Most steps compile the workspace with every feature.
    let needs = steps.iter().flat_map(|step| step.needs).chain(&tools::KAFKA_BUILD);
    let needs: BTreeSet<_> = needs.copied().collect();
    tools::extend_path(sh);
    tools::install(sh, needs)?;

    let mut summary = Vec::new();
    let mut failed = Vec::new();
    for step in steps {
        eprintln!("\n==> {}", step.name);
        let step_start = Instant::now();
        let result = (step.run)(sh);
        if let Err(error) = &result {
            eprintln!("error: {error:#}");
            failed.push(step.name);
        }
        let line = summary_line(step.name, step_start, result.is_ok());
        eprintln!("<== {line}");
        summary.push(line);
    }

    summary.push(summary_line("total", start, failed.is_empty()));
    eprintln!("\n{}", summary.join("\n"));
    ensure!(failed.is_empty(), "to repeat what failed: cargo xtask ci {}", failed.join(" "));
    Ok(())
}

pub(crate) fn step_names() -> String {
    STEPS.iter().map(|step| step.name).collect::<Vec<_>>().join(", ")
}

fn select(names: &[String]) -> Result<Vec<&'static Step>> {
    for name in names {
        let is_known = STEPS.iter().any(|step| step.name == name);
        ensure!(is_known, "unknown step `{name}`; the steps are {}", step_names());
    }
    let is_wanted = |step: &&Step| names.is_empty() || names.iter().any(|name| name == step.name);
    Ok(STEPS.iter().filter(is_wanted).collect())
}

fn summary_line(name: &str, start: Instant, passed: bool) -> String {
    let outcome = if passed { "ok" } else { "FAILED" };
    format!("{name:<14}{:>7.1} s  {outcome}", start.elapsed().as_secs_f64())
}
