//! Checks of what users get: the packaged crates, their dependencies, and the archive.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build::Profile;
use crate::packages::{self, Package};
use crate::{installs, tools};

const METADATA: [&str; 6] =
    ["description", "keywords", "categories", "readme", "license", "rust_version"];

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

/// Makes the archive with the debug binary of the tests, and installs from it.
pub(super) fn archive(sh: &Shell) -> Result<()> {
    installs::from_archive(sh, sh.create_temp_dir()?.path(), Profile::Debug)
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
