//! The released commits, which are built from git history and kept in `target/releases`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::build::{EVERYTHING, MEASURED, Profile, target_dir};

/// Today's code is checked against each of these commits. A new release is one more line.
#[rustfmt::skip]
const RELEASES: &[&str] = &[
    "a6adebca7333f0e51eeb52b2f5e7967c686c5ea3",
];

pub(crate) struct Release {
    pub(crate) commit: &'static str,
    /// Holds its source, and all that was built from it.
    pub(crate) home: PathBuf,
}

/// Runs `check` on each release, until one fails.
pub(crate) fn for_each(sh: &Shell, check: impl Fn(&Release) -> Result<()>) -> Result<()> {
    RELEASES.iter().try_for_each(|commit| {
        let release = Release::unpack(sh, commit)?;
        check(&release).with_context(|| format!("against the release {commit:.7}"))
    })
}

/// The release that the benchmarks compare with.
pub(crate) fn latest(sh: &Shell) -> Result<Release> {
    Release::unpack(sh, RELEASES.last().expect("there is a release"))
}

impl Release {
    fn unpack(sh: &Shell, commit: &'static str) -> Result<Self> {
        let lookup = cmd!(sh, "git cat-file -e {commit}").quiet().ignore_status().output()?;
        ensure!(
            lookup.status.success(),
            "the released commit {commit} is not in this checkout's git history, so nothing can be \
             checked against it; in a shallow clone, run `git fetch --unshallow`"
        );
        let release = Self { commit, home: target_dir(sh).join("releases").join(commit) };
        if !release.source().exists() {
            // The rename comes last, so an interrupted run leaves no partial source.
            let (archive, partial) =
                (release.home.join("source.tar"), release.home.join("partial"));
            sh.create_dir(&partial)?;
            cmd!(sh, "git archive --output {archive} {commit}").run()?;
            cmd!(sh, "tar -xf {archive} -C {partial}").run()?;
            sh.remove_path(archive)?;
            fs::rename(partial, release.source())?;
        }
        Ok(release)
    }

    pub(crate) fn source(&self) -> PathBuf {
        self.home.join("source")
    }

    /// Builds its `neap-gateway`, unless that has been done, and returns the path.
    pub(crate) fn gateway(&self, sh: &Shell, profile: Profile) -> Result<PathBuf> {
        // Each selection turns on the same features as today's build, so dependencies are shared.
        let (directory, selection) = match profile {
            // An example brings in the dev-dependencies' features.
            Profile::Debug => ("debug", [&EVERYTHING[..], &["--example", "echo"]].concat()),
            // An earlier `neap-bench` may lack today's features.
            Profile::Release => {
                ("release", MEASURED.into_iter().take_while(|it| *it != "--features").collect())
            }
        };
        let binary = self.home.join("target").join(directory).join("neap-gateway");
        if !binary.exists() {
            let released = self.shell(sh)?;
            cmd!(released, "cargo build {selection...} --bin neap-gateway").run()?;
        }
        Ok(binary)
    }

    /// A shell in its source, where cargo reuses the dependencies that today's code has compiled.
    pub(crate) fn shell(&self, sh: &Shell) -> Result<Shell> {
        let released = Shell::new()?;
        released.change_dir(self.source());
        released.set_var("CARGO_BUILD_BUILD_DIR", target_dir(sh));
        released.set_var("CARGO_TARGET_DIR", self.home.join("target"));
        released.set_var("CARGO_INCREMENTAL", "0");
        // Cargo would take a released crate for today's, which has the same name, version and
        // relative path. It keeps a workspace's artifacts apart by the path of this wrapper.
        let wrapper = self.home.join("rustc-wrapper");
        write_script(&wrapper, r#"exec "$@""#)?;
        released.set_var("RUSTC_WORKSPACE_WRAPPER", wrapper);
        Ok(released)
    }
}

pub(crate) fn write_script(path: &Path, line: &str) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\n{line}\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkout_that_lacks_a_release_fails_and_says_what_to_do() -> Result<()> {
        let sh = Shell::new()?;
        let empty = sh.create_temp_dir()?;
        sh.change_dir(empty.path());
        sh.set_var("GIT_DIR", empty.path());

        let error = for_each(&sh, |_| Ok(())).unwrap_err().to_string();
        assert!(error.contains(RELEASES[0]) && error.contains("--unshallow"), "{error}");
        Ok(())
    }
}
