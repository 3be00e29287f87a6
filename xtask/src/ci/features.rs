//! Lints each published library with no feature, and with each feature alone.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

/// These features of the gateway change none of its code. They turn on those of `neap-queues`,
/// which are linted there.
const PASSED_ON: [&str; 4] = ["kafka", "postgres", "queues", "rocketmq"];

pub(super) fn check(sh: &Shell) -> Result<()> {
    let metadata = cmd!(sh, "cargo metadata --format-version 1 --no-deps").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;

    let mut failed = Vec::new();
    for package in packages.iter().filter(|package| is_published_library(package)) {
        let name = package["name"].as_str().context("a package has no name")?;
        let features = package["features"].as_object().context("cargo lists no features")?;
        // Those that start with `__` are not for users.
        let features = features.keys().map(String::as_str).filter(|name| !name.starts_with("__"));
        let features = features.filter(|it| name != "neap-gateway" || !PASSED_ON.contains(it));
        for feature in [""].into_iter().chain(features) {
            let clippy = cmd!(sh, "cargo clippy --locked -p {name} --lib --no-default-features");
            let clippy = clippy.args(["--features", feature, "--", "-D", "warnings"]);
            eprintln!("{name} [{feature}]");
            let output = clippy.ignore_status().output()?;
            if !output.status.success() {
                eprint!("{}", String::from_utf8_lossy(&output.stderr));
                failed.push(format!("{name} [{feature}]"));
            }
        }
    }
    ensure!(failed.is_empty(), "these do not build cleanly: {}", failed.join(", "));
    Ok(())
}

fn is_published_library(package: &Value) -> bool {
    // `publish = false` reads as an empty list of registries.
    let is_private = package["publish"].as_array().is_some_and(Vec::is_empty);
    let mut targets = package["targets"].as_array().into_iter().flatten();
    !is_private && targets.any(|target| target["kind"][0] == "lib")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_that_leans_on_another_and_a_warning_without_features_are_caught() -> Result<()> {
        let sh = Shell::new()?;
        let dir = sh.create_temp_dir()?;
        sh.change_dir(dir.path());
        sh.set_var("CARGO_TARGET_DIR", dir.path().join("target"));
        sh.write_file(
            "Cargo.toml",
            "[package]\nname = 'x'\nversion = '0.1.0'\nedition = '2024'\n[features]\na = []\nb = []",
        )?;
        sh.write_file(
            "src/lib.rs",
            r#"fn helper() {}
            #[cfg(feature = "a")] pub fn a() { helper() }
            #[cfg(feature = "b")] pub fn b() { a() }"#,
        )?;
        cmd!(sh, "cargo generate-lockfile --offline").run()?;

        let error = check(&sh).unwrap_err().to_string();
        assert_eq!(error, "these do not build cleanly: x [], x [b]");
        Ok(())
    }
}
