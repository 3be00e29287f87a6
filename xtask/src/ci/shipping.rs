//! Checks of what users get: the packaged crates, their dependencies, and the archive.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::build::Profile;
use crate::packages::{self, Package};
use crate::{dist, installs, tools};

const METADATA: [&str; 6] =
    ["description", "keywords", "categories", "readme", "license", "rust_version"];

/// The licences of the C code that crates bring along and link in.
const VENDORED: [&str; 3] = ["/aws-lc/LICENSE", "/librdkafka/LICENSES.txt", "/mimalloc/v3/LICENSE"];

/// Checks the packaged crates without building them. `cargo xtask installs` builds them.
pub(super) fn packages(sh: &Shell) -> Result<()> {
    let problems = problems(sh)?;
    ensure!(problems.is_empty(), "the packages are not whole:\n  {}", problems.join("\n  "));
    Ok(())
}

/// Runs `cargo deny` without `advisories`, which needs the internet.
pub(super) fn dependencies(sh: &Shell) -> Result<()> {
    let deny = tools::conda_program(sh, "cargo-deny", "0.19")?;
    Ok(cmd!(sh, "{deny} --locked check --deny warnings licenses bans sources").run()?)
}

/// Makes the archive with the debug binary of the tests, installs from it, and checks its files.
pub(super) fn archive(sh: &Shell) -> Result<()> {
    let home = sh.create_temp_dir()?;
    installs::from_archive(sh, home.path(), Profile::Debug)?;
    notices(sh, home.path())?;
    links(sh, home.path())
}

/// Compares the notices with the binary itself, which holds the paths of its sources.
fn notices(sh: &Shell, home: &Path) -> Result<()> {
    let notices = sh.read_file(home.join(dist::NOTICES))?;
    let pattern = "/registry/src/[^/]*/[A-Za-z0-9_.+-]*/";
    let paths = cmd!(sh, "grep -ao {pattern} {home}/neap-gateway").env("LC_ALL", "C").read()?;
    let crates: BTreeSet<_> = paths.lines().filter_map(|path| path.rsplit('/').nth(1)).collect();
    let has_text = |name: &&str| notices.contains(&format!("\n{name}/"));
    let missing: Vec<_> = crates.iter().copied().filter(|name| !has_text(name)).collect();
    ensure!(missing.is_empty(), "the binary has crates that the notices lack: {missing:?}");
    for file in VENDORED {
        ensure!(notices.lines().any(|line| line.ends_with(file)), "the notices lack {file}");
    }
    eprintln!("{}: has all {} crates that the binary names", dist::NOTICES, crates.len());
    Ok(())
}

/// Follows each link to a file or a heading. Those to the internet are left alone.
fn links(sh: &Shell, home: &Path) -> Result<()> {
    let lychee = tools::conda_program(sh, "lychee", "0.23")?;
    let _inside = sh.push_dir(home);
    let check = cmd!(sh, "{lychee} --offline --include-fragments --no-progress **/*.md");
    check.run().context("the archive has dead links")
}

fn problems(sh: &Shell) -> Result<Vec<String>> {
    let (output, mut problems) = (sh.create_temp_dir()?, Vec::new());
    for Package { name, metadata, home } in packages::unpack(sh, output.path())? {
        for key in METADATA {
            if metadata[key].is_null() || metadata[key].as_array().is_some_and(Vec::is_empty) {
                problems.push(format!("{name} has no {key}"));
            }
        }
        // A checkout without symbolic links has a file that holds the link's path.
        for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
            if sh.read_file(home.join(licence)).ok() != Some(sh.read_file(licence)?) {
                problems.push(format!("{name} lacks the text of {licence}"));
            }
        }
        let _in_package = sh.push_dir(&home);
        let sources =
            cmd!(sh, "find src -name '*.rs' ! -name tests.rs ! -path '*/tests/*'").read()?;
        for source in sources.lines() {
            for included in includes(&sh.read_file(source)?) {
                if !is_inside(&home, &home.join(source).with_file_name(included))? {
                    problems.push(format!("{name} lacks {included}, which {source} includes"));
                }
            }
        }
    }
    Ok(problems)
}

/// The first string in each `include_str!` and `include_bytes!`, but for items that only doctests see.
fn includes(source: &str) -> impl Iterator<Item = &str> {
    let is_for_doctests = |line: &str| line.starts_with("#[cfg(") && line.contains("doctest");
    let items = source.split("\n\n").filter(move |item| !item.lines().any(is_for_doctests));
    let calls = items.flat_map(|item| {
        ["include_str!(", "include_bytes!("].into_iter().flat_map(|name| item.split(name).skip(1))
    });
    calls.filter_map(|call| call.split(')').next()?.split('"').nth(1))
}

fn is_inside(home: &Path, path: &Path) -> Result<bool> {
    let home = home.canonicalize()?;
    Ok(path.canonicalize().is_ok_and(|path| path.starts_with(home)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_metadata_a_missing_licence_and_a_file_from_outside_are_caught() -> Result<()> {
        let sh = Shell::new()?;
        let dir = sh.create_temp_dir()?;
        sh.change_dir(dir.path());
        sh.set_var("CARGO_TARGET_DIR", dir.path().join("target"));
        let manifest = "[package]\nname = 'x'\nversion = '0.1.0'\nedition = '2024'\n\
            description = 'x'\nlicense = 'MIT'\nrust-version = '1.95'\ncategories = ['x']";
        let source = "#![doc = include_str!(\"../README.md\")]\n\n\
            const PAGE: &str = include_str!(\"../../page.md\");\n\n\
            #[cfg(doctest)]\n#[doc = include_str!(\"../../guide.md\")]\nstruct Pages;";
        sh.write_file("Cargo.toml", "[workspace]\nmembers = ['x']\nresolver = '3'")?;
        sh.write_file("x/Cargo.toml", manifest)?;
        sh.write_file("x/src/lib.rs", source)?;
        for file in ["LICENSE-MIT", "LICENSE-APACHE", "page.md", "x/LICENSE-MIT", "x/README.md"] {
            sh.write_file(file, "text")?;
        }
        cmd!(sh, "cargo generate-lockfile --offline").run()?;

        let expected = [
            "x has no keywords",
            "x lacks the text of LICENSE-APACHE",
            "x lacks ../../page.md, which src/lib.rs includes",
        ];
        assert_eq!(problems(&sh)?, expected);
        Ok(())
    }
}
