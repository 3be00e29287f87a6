//! The licence texts of all that is linked into the gateway.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::build::MEASURED;

/// What the archive calls the file that [`of_rust`] finds.
pub(super) const RUST: &str = "THIRD-PARTY-NOTICES-rust.html";

const NAMES: [&str; 6] = ["LICENSE", "LICENCE", "UNLICENSE", "COPYING", "COPYRIGHT", "NOTICE"];

const INTRODUCTION: &str = "\
neap-gateway is built from the crates below, some of which bring C code along. Their licence files
follow the list, each text once, under the paths that have it. Some of the texts are alternatives,
and some cover code that this build leaves out.";

struct Dependency {
    /// Its name and version, as in `bytes-1.0.0`.
    name: String,
    /// Its entry in `cargo metadata`.
    metadata: Value,
    /// The text of each licence file, by its path inside the crate.
    files: BTreeMap<String, String>,
}

impl Dependency {
    /// The files that are about the crate itself, and not about code that it brings along.
    fn own_files(&self) -> impl Iterator<Item = (&String, &String)> {
        self.files.iter().filter(|(path, _)| !path.contains('/'))
    }
}

/// The notices of the standard library, which come with the compiler.
pub(super) fn of_rust(sh: &Shell) -> Result<PathBuf> {
    let sysroot = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?);
    Ok(sysroot.join("share/doc/rust/COPYRIGHT-library.html"))
}

pub(super) fn of_dependencies(sh: &Shell, host: &str) -> Result<String> {
    write(&dependencies(sh, host)?)
}

fn dependencies(sh: &Shell, host: &str) -> Result<Vec<Dependency>> {
    let linked = linked_crates(sh)?;
    let all = cmd!(sh, "cargo metadata --format-version 1 --locked --all-features");
    let all: Value = serde_json::from_str(&all.args(["--filter-platform", host]).read()?)?;

    let mut dependencies = Vec::new();
    for metadata in all["packages"].as_array().context("cargo lists no packages")? {
        let field = |key| metadata[key].as_str().unwrap_or_default();
        let name = format!("{}-{}", field("name"), field("version"));
        // The workspace's own crates have no source.
        if linked.contains(&name) && !metadata["source"].is_null() {
            let home = Path::new(field("manifest_path")).with_file_name("");
            let files = licence_files(sh, &home)?;
            dependencies.push(Dependency { name, metadata: metadata.clone(), files });
        }
    }
    Ok(dependencies)
}

/// Selects what the release build selects, since the other package's features apply here too.
fn linked_crates(sh: &Shell) -> Result<BTreeSet<String>> {
    let selection = MEASURED.iter().filter(|&&flag| flag != "--release");
    let options = ["--edges=normal,no-proc-macro", "--prefix=none", "--no-dedupe"];
    let trees = cmd!(sh, "cargo tree {selection...} {options...}").read()?;
    let tree = trees.split("\n\n").find(|tree| tree.starts_with("neap-gateway "));
    let lines = tree.context("cargo shows no tree for the gateway")?.lines();
    let crates = lines.filter_map(|line| {
        let (name, rest) = line.split_once(" v")?;
        Some(format!("{name}-{}", rest.split(' ').next()?))
    });
    Ok(crates.collect())
}

fn licence_files(sh: &Shell, home: &Path) -> Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    for path in cmd!(sh, "find {home} -type f -printf '%P\\n'").read()?.lines() {
        let is_named = |part: &str| NAMES.iter().any(|name| part.to_uppercase().starts_with(name));
        // A directory such as LICENSES/ counts too.
        if path.split('/').any(is_named) && !path.ends_with(".rs") {
            let text = String::from_utf8_lossy(&fs::read(home.join(path))?).replace("\r\n", "\n");
            files.insert(path.to_owned(), text.trim_matches('\n').to_owned());
        }
    }
    Ok(files)
}

fn write(dependencies: &[Dependency]) -> Result<String> {
    let mut notices = format!("{INTRODUCTION}\nRust's standard library has its own in {RUST}.\n\n");
    let mut paths_by_text = BTreeMap::<&str, BTreeSet<String>>::new();
    for dependency @ Dependency { name, metadata, files } in dependencies {
        let licence = metadata["license"].as_str().unwrap_or("see its files");
        notices += &format!("{name}: {licence}\n");
        for (path, text) in files {
            paths_by_text.entry(text).or_default().insert(format!("{name}/{path}"));
        }
        if dependency.own_files().next().is_none() {
            let sibling = sibling(dependency, dependencies)?;
            for (path, text) in sibling.own_files() {
                let path = format!("{name}/{path}, as in {} of the same repository", sibling.name);
                paths_by_text.entry(text).or_default().insert(path);
            }
        }
    }

    let mut sections: Vec<_> = paths_by_text.into_iter().map(|(text, it)| (it, text)).collect();
    sections.sort();
    for (paths, text) in sections {
        let (rule, paths) = ("=".repeat(100), Vec::from_iter(paths).join("\n"));
        notices += &format!("\n{rule}\n{paths}\n{rule}\n\n{text}\n");
    }
    Ok(notices)
}

/// Some projects pack their licence with only one of their crates.
fn sibling<'a>(bare: &Dependency, all: &'a [Dependency]) -> Result<&'a Dependency> {
    let problem = || format!("{} has no licence file, nor a sibling with one", bare.name);
    ensure!(!bare.metadata["repository"].is_null(), problem());
    let is_sibling = |other: &&Dependency| {
        ["repository", "license"].iter().all(|key| other.metadata[key] == bare.metadata[key])
    };
    all.iter().filter(is_sibling).find(|it| it.own_files().next().is_some()).with_context(problem)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn dependency(name: &str, repository: &str, path: &str, text: &str) -> Dependency {
        let metadata = json!({"repository": repository, "license": "MIT"});
        Dependency { name: name.into(), metadata, files: [(path.into(), text.into())].into() }
    }

    #[test]
    fn a_crate_without_a_licence_file_needs_a_sibling_with_one() -> Result<()> {
        let bare = || dependency("a-sys", "a", "c/LICENSE", "the C code's");
        let notices = write(&[dependency("a", "a", "LICENSE", "the project's"), bare()])?;
        assert!(notices.contains("\na-sys/LICENSE, as in a of the same repository\n"));
        assert_eq!(notices.matches("the project's").count(), 1);
        assert!(notices.contains("the C code's"));

        let error = write(&[dependency("b", "b", "LICENSE", "another's"), bare()]).unwrap_err();
        assert_eq!(error.to_string(), "a-sys has no licence file, nor a sibling with one");
        Ok(())
    }
}
