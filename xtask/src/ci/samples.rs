//! Checks that each released sample of a format is still under `crates/`, byte for byte.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::releases;

struct File {
    path: PathBuf,
    bytes: Vec<u8>,
}

pub(super) fn check(sh: &Shell) -> Result<()> {
    let listing = cmd!(sh, "git ls-files -z --cached --others --exclude-standard crates").read()?;
    let paths = listing.split_terminator('\0').filter(|path| sh.path_exists(path));
    let today = paths
        .map(|path| Ok(File { path: path.into(), bytes: sh.read_binary_file(path)? }))
        .collect::<Result<Vec<_>>>()?;

    releases::for_each(sh, |release| {
        let (commit, source) = (release.commit, release.source());
        let manual = sh.read_file(source.join("docs/developing.md"))?;
        let (mut count, mut problems) = (0, Vec::new());
        for listed in listed_samples(&manual) {
            let paths = cmd!(sh, "git ls-tree -r --name-only {commit} crates/{listed}").read()?;
            ensure!(!paths.is_empty(), "its docs/developing.md lists {listed}, which it lacks");
            for path in paths.lines() {
                let bytes = sh.read_binary_file(source.join(path))?;
                problems.extend(problem(Path::new(path), &bytes, &today));
                count += 1;
            }
        }
        ensure!(count > 0, "its docs/developing.md lists no samples");
        ensure!(problems.is_empty(), "released samples never change:\n  {}", problems.join("\n  "));
        eprintln!("all {count} samples of {commit:.7} are unchanged");
        Ok(())
    })
}

/// The files and directories in the last column of the table of formats.
fn listed_samples(manual: &str) -> impl Iterator<Item = &str> {
    let table = manual.lines().skip_while(|line| !line.starts_with("| Format |")).skip(2);
    let rows = table.take_while(|line| line.starts_with('|'));
    rows.filter_map(|row| row.rsplit('|').nth(1)).flat_map(|it| it.split('`').skip(1).step_by(2))
}

/// A sample may move or get another name, but its path may not be given to other bytes.
fn problem(path: &Path, bytes: &[u8], today: &[File]) -> Option<String> {
    if today.iter().any(|file| file.path == path && file.bytes != bytes) {
        return Some(format!("{} has changed", path.display()));
    }
    let is_kept = today.iter().any(|file| file.bytes == bytes);
    (!is_kept).then(|| format!("no file under crates/ has the bytes of {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_may_move_but_not_change() {
        let passes = |files: &[(&str, &str)]| {
            let file =
                |&(path, text): &(&str, &str)| File { path: path.into(), bytes: text.into() };
            let today: Vec<_> = files.iter().map(file).collect();
            problem(Path::new("a/v1.bin"), b"old", &today).is_none()
        };
        assert!(passes(&[("a/v1.bin", "old")]));
        assert!(passes(&[("b/first.bin", "old")]));
        assert!(!passes(&[("b/v1.bin", "new")]));
        assert!(!passes(&[("a/v1.bin", "new"), ("b/copy.bin", "old")]));
        assert!(!passes(&[]));
    }
}
