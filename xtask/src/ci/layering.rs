//! Checks which crate may depend on which. Dev-dependencies and build dependencies are free.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

struct Layer {
    name: &'static str,
    /// The workspace crates that it may depend on directly.
    uses: &'static [&'static str],
    /// The crates that it may not reach, however indirectly.
    never: &'static [&'static str],
}

const TOKIO: &[&str] = &["tokio"];
const IO: &[&str] = &["tokio", "mio", "socket2"];

const LAYERS: &[Layer] = &[
    Layer { name: "neap-executor", uses: &[], never: IO },
    Layer { name: "neap-reactor", uses: &["neap-executor"], never: TOKIO },
    Layer { name: "neap-channel", uses: &["neap-executor"], never: IO },
    Layer { name: "neap-codec", uses: &["neap-channel"], never: IO },
    Layer {
        name: "neap",
        uses: &["neap-executor", "neap-reactor", "neap-channel", "neap-codec"],
        never: TOKIO,
    },
    Layer { name: "neap-tokio", uses: &["neap"], never: &["axum", "tonic"] },
    Layer { name: "neap-protocol", uses: &[], never: IO },
    Layer {
        name: "neap-engine",
        uses: &["neap", "neap-protocol"],
        never: &["axum", "reqwest", "toml"],
    },
    Layer { name: "neap-queues", uses: &[], never: &["toml"] },
    Layer {
        name: "neap-gateway",
        uses: &["neap", "neap-protocol", "neap-engine", "neap-queues"],
        never: &[],
    },
    Layer {
        name: "neap-bench",
        uses: &["neap", "neap-tokio", "neap-protocol", "neap-gateway", "neap-queues"],
        never: &[],
    },
    Layer {
        name: "neap-fuzz",
        uses: &["neap", "neap-channel", "neap-codec", "neap-protocol", "neap-gateway"],
        never: &[],
    },
    Layer { name: "xtask", uses: &[], never: TOKIO },
];

pub(super) fn check(sh: &Shell) -> Result<()> {
    let violations = violations(sh)?;
    ensure!(violations.is_empty(), "the layering is broken:\n  {}", violations.join("\n  "));
    Ok(())
}

fn violations(sh: &Shell) -> Result<Vec<String>> {
    let members = dependency_paths(sh, &["--workspace", "--depth", "0"])?.concat();
    let mut violations = Vec::new();
    for member in &members {
        let Some(layer) = LAYERS.iter().find(|layer| layer.name == member) else {
            violations.push(format!("{member} has no layer in {}", file!()));
            continue;
        };
        // One package at a time, as its users get it: without the features that others turn on.
        for path in dependency_paths(sh, &["--package", member])? {
            let [_, between @ .., last] = &path[..] else { continue };
            let crosses_layers =
                between.is_empty() && members.contains(last) && !layer.uses.contains(&&**last);
            if crosses_layers || layer.never.contains(&&**last) {
                violations.push(path.join(" -> "));
            }
        }
    }
    Ok(violations)
}

/// For each line of `cargo tree`, the names of the crates from the root to that line.
fn dependency_paths(sh: &Shell, selection: &[&str]) -> Result<Vec<Vec<String>>> {
    let tree = cmd!(sh, "cargo tree {selection...} --edges normal --all-features --prefix depth");
    let mut path = Vec::new();
    let mut paths = Vec::new();
    for line in tree.read()?.lines().filter(|line| !line.is_empty()) {
        // Such as `2mio v1.2.0`.
        let entry = line.trim_start_matches(|c: char| c.is_ascii_digit());
        let depth = line[..line.len() - entry.len()].parse()?;
        let (name, _) = entry.split_once(' ').with_context(|| format!("cannot read `{line}`"))?;
        path.truncate(depth);
        path.push(name.to_owned());
        paths.push(path.clone());
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a real workspace of empty crates. Those not named `neap*` stay outside it.
    fn violations_in(crates: &[(&str, &str)]) -> Vec<String> {
        let sh = Shell::new().unwrap();
        let dir = sh.create_temp_dir().unwrap();
        sh.change_dir(dir.path());
        let workspace = "[workspace]\nmembers = ['neap*']\nexclude = ['other']\nresolver = '3'";
        sh.write_file("Cargo.toml", workspace).unwrap();
        for (name, tables) in crates {
            let home = if name.starts_with("neap") { "." } else { "other" };
            let manifest = format!("[package]\nname = '{name}'\nedition = '2024'\n{tables}");
            sh.write_file(format!("{home}/{name}/Cargo.toml"), manifest).unwrap();
            sh.write_file(format!("{home}/{name}/src/lib.rs"), "").unwrap();
        }
        violations(&sh).unwrap()
    }

    #[test]
    fn allowed_arrows_and_dev_dependencies_pass() {
        let violations = violations_in(&[
            ("tokio", ""),
            ("neap-executor", "[dev-dependencies]\ntokio.path = '../other/tokio'"),
            ("neap", "[dependencies]\nneap-executor.path = '../neap-executor'"),
            (
                "neap-gateway",
                "[dependencies]\nneap.path = '../neap'\ntokio.path = '../other/tokio'",
            ),
        ]);
        assert_eq!(violations, [""; 0]);
    }

    #[test]
    fn an_arrow_against_the_layers_is_caught() {
        let violations = violations_in(&[
            ("neap-reactor", ""),
            ("neap-executor", "[dependencies]\nneap-reactor.path = '../neap-reactor'"),
        ]);
        assert_eq!(violations, ["neap-executor -> neap-reactor"]);
    }

    #[test]
    fn tokio_is_caught_behind_a_feature_and_another_crate() {
        let violations = violations_in(&[
            ("tokio", ""),
            ("hyper", "[dependencies]\ntokio.path = '../tokio'"),
            ("neap", "[dependencies]\nhyper = { path = '../other/hyper', optional = true }"),
        ]);
        assert_eq!(violations, ["neap -> hyper -> tokio"]);
    }

    #[test]
    fn a_crate_without_a_layer_is_caught() {
        let violations = violations_in(&[("neap-new", "")]);
        assert_eq!(violations, ["neap-new has no layer in xtask/src/ci/layering.rs"]);
    }
}
