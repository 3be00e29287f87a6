//! Checks the public API of each released crate.
//!
//! cargo-semver-checks would compile the dependencies anew for each crate and version. It is given
//! rustdoc's JSON instead, which one `cargo doc` makes for a whole workspace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::build::{EVERYTHING, target_dir};
use crate::releases::{self, Release, write_script};

const TOOL: &str = "cargo-semver-checks";
/// It must be able to read the rustdoc JSON of the toolchain in `rust-toolchain.toml`.
const VERSION: &str = "0.51.0";

/// The options with which cargo-semver-checks itself runs rustdoc.
const RUSTDOC_FLAGS: &str = "-Z unstable-options --output-format=json --document-private-items \
                             --document-hidden-items --cap-lints=allow";

pub(super) fn check(sh: &Shell) -> Result<()> {
    releases::for_each(sh, |release| {
        let (tool, released) = (install(sh)?, release.shell(sh)?);
        let (old_docs, new_docs) = (released_docs(&released, release)?, document(sh)?);
        let today = published_crates(sh)?;
        let mut problems = Vec::new();
        for old in published_crates(&released)? {
            let name = old["name"].as_str().context("a package has no name")?;
            let Some(new) = today.iter().find(|new| new["name"] == name) else {
                problems.push(format!("{name} is no longer published"));
                continue;
            };
            eprintln!("{name}");
            let file = format!("{}.json", name.replace('-', "_"));
            let (old_json, new_json) = (old_docs.join(&file), new_docs.join(&file));
            // Without a release type, a higher version number would excuse a break.
            let lints = cmd!(sh, "{tool} semver-checks --release-type minor --baseline-rustdoc")
                .arg(&old_json)
                .arg("--current-rustdoc")
                .arg(&new_json);
            if lints.quiet().run().is_err() {
                problems.push(format!("{name} fails {TOOL}, as shown above"));
            }

            // The tool sees no features in rustdoc's JSON, nor what comes from another crate.
            let lost_features = &features(&old) - &features(new);
            let lost_paths = &public_paths(sh, &old_json)? - &public_paths(sh, &new_json)?;
            let lost = lost_features.into_iter().chain(lost_paths);
            problems.extend(lost.map(|item| format!("{name} has lost {item}")));
        }
        ensure!(problems.is_empty(), "the API is broken:\n  {}", problems.join("\n  "));
        Ok(())
    })
}

/// Finds the pinned version on `PATH` or in `target/`, or installs it there.
fn install(sh: &Shell) -> Result<PathBuf> {
    let home = target_dir(sh).join(TOOL);
    let installed = home.join("bin").join(TOOL);
    let is_pinned = |program: &PathBuf| {
        let version = cmd!(sh, "{program} --version").read();
        version.is_ok_and(|it| it == format!("{TOOL} {VERSION}"))
    };
    let on_path = which::which_in(TOOL, sh.var_os("PATH"), sh.current_dir());
    if let Some(program) = on_path.into_iter().chain([installed.clone()]).find(is_pinned) {
        return Ok(program);
    }
    // Its own debug profile optimises the dependencies, which takes far longer than it saves here.
    let profile = [
        "--config=profile.dev.debug=false",
        r#"--config=profile.dev.package."*".opt-level=0"#,
        r#"--config=profile.dev.package."*".debug-assertions=false"#,
    ];
    cmd!(sh, "cargo install --debug --locked --force {profile...} --root {home} {TOOL}@{VERSION}")
        .env("CARGO_INCREMENTAL", "0")
        .run()?;
    Ok(installed)
}

/// The tool compares only JSON of one format, so a new toolchain makes it again.
fn released_docs(released: &Shell, release: &Release) -> Result<PathBuf> {
    let (stamp, rustdoc) = (release.home.join("documented"), cmd!(released, "rustdoc -V").read()?);
    if !released.read_file(&stamp).is_ok_and(|documented| documented == rustdoc) {
        document(released)?;
        released.write_file(stamp, rustdoc)?;
    }
    Ok(target_dir(released).join("doc"))
}

/// Writes the JSON of each library in the shell's workspace, and returns their directory.
fn document(sh: &Shell) -> Result<PathBuf> {
    // Only rustdoc may see this variable. Build scripts watch it, and would all run again.
    let rustdoc = sh.create_dir(target_dir(sh))?.join("rustdoc-unstable");
    write_script(&rustdoc, r#"RUSTC_BOOTSTRAP=1 exec rustdoc "$@""#)?;
    let doc = cmd!(sh, "cargo doc {EVERYTHING...} --no-deps --lib");
    doc.env("RUSTDOC", rustdoc).env("RUSTDOCFLAGS", RUSTDOC_FLAGS).run()?;
    Ok(target_dir(sh).join("doc"))
}

/// The published crates' entries in `cargo metadata`.
fn published_crates(sh: &Shell) -> Result<Vec<Value>> {
    let metadata = cmd!(sh, "cargo metadata --format-version 1 --no-deps").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let members = metadata["packages"].as_array().context("cargo lists no packages")?;
    // `publish = false` reads as an empty list of registries.
    Ok(members.iter().filter(|member| member["publish"].is_null()).cloned().collect())
}

/// Describes each feature of a package, and each other feature that it turns on.
fn features(package: &Value) -> BTreeSet<String> {
    let features = &package["features"];
    let mut found = BTreeSet::new();
    // Those that start with `__` are not for users.
    for (name, enabled) in features.as_object().into_iter().flatten() {
        if !name.starts_with("__") {
            found.insert(format!("the feature `{name}`"));
            let enabled = enabled.as_array().into_iter().flatten().filter_map(Value::as_str);
            let own = enabled.filter(|other| features.get(other).is_some());
            found.extend(own.map(|other| format!("`{other}` as part of the feature `{name}`")));
        }
    }
    found
}

/// The path of everything that a crate's public modules define or re-export.
fn public_paths(sh: &Shell, json: &Path) -> Result<BTreeSet<String>> {
    let docs: Value = serde_json::from_str(&sh.read_file(json)?)?;
    let mut paths = BTreeSet::new();
    collect_paths(&docs["index"], &docs["root"], "crate", &mut paths);
    ensure!(!paths.is_empty(), "{} shows nothing public", json.display());
    Ok(paths)
}

fn collect_paths(index: &Value, module: &Value, prefix: &str, paths: &mut BTreeSet<String>) {
    let ids = index[module.to_string()]["inner"]["module"]["items"].as_array();
    for id in ids.into_iter().flatten() {
        let item = &index[id.to_string()];
        if item["visibility"] != "public" || item["attrs"].to_string().contains("doc(hidden)") {
            continue;
        }
        let import = &item["inner"]["use"];
        let (name, target) =
            if import.is_null() { (&item["name"], id) } else { (&import["name"], &import["id"]) };
        let Some(name) = name.as_str() else { continue };
        if import["is_glob"] == true && index.get(target.to_string()).is_some() {
            collect_paths(index, target, prefix, paths);
        } else {
            let path = format!("{prefix}::{name}");
            collect_paths(index, target, &path, paths);
            paths.insert(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_and_what_other_crates_lend_are_part_of_the_api() -> Result<()> {
        let sh = Shell::new()?;
        let dir = sh.create_temp_dir()?;
        sh.change_dir(dir.path());
        sh.set_var("CARGO_TARGET_DIR", dir.path().join("target"));
        sh.write_file(
            "Cargo.toml",
            "[package]\nname = 'x'\nversion = '0.1.0'\nedition = '2024'
            [features]\ndefault = ['a']\na = []\n__private = []",
        )?;
        sh.write_file(
            "src/lib.rs",
            "pub mod open { pub use std::time::Duration as Span; }
            mod closed { pub struct Shown; }
            pub use closed::*;
            #[doc(hidden)] pub use std::time::Instant;",
        )?;
        cmd!(sh, "cargo generate-lockfile --offline").run()?;

        let paths = public_paths(&sh, &document(&sh)?.join("x.json"))?;
        assert_eq!(Vec::from_iter(paths), ["crate::Shown", "crate::open", "crate::open::Span"]);
        assert_eq!(
            Vec::from_iter(features(&published_crates(&sh)?[0])),
            ["`a` as part of the feature `default`", "the feature `a`", "the feature `default`"]
        );
        Ok(())
    }
}
