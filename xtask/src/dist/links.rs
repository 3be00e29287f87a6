//! The manual's links to source files, which the archive does not hold.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

/// Turns each such link in the pages under `home` into its text and the file's path.
///
/// A link that is dead in the checkout too stays, for `cargo xtask ci archive` to find.
pub(super) fn replace_those_to_the_source(sh: &Shell, home: &Path) -> Result<()> {
    let checkout = sh.current_dir();
    let _inside = sh.push_dir(home);
    for page in cmd!(sh, "find . -name '*.md'").read()?.lines() {
        let left_out = |target: &str| {
            let path = Path::new(page).with_file_name(target.split('#').next()?);
            let is_left_out = checkout.join(&path).exists() && !home.join(&path).exists();
            is_left_out.then(|| without_dots(&path))
        };
        sh.write_file(page, replace(&sh.read_file(page)?, left_out))?;
    }
    Ok(())
}

/// `left_out` gives the path to show for a target that the archive lacks.
fn replace(page: &str, left_out: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = page.split("](");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let link = piece.split_once(')').and_then(|(target, rest)| Some((left_out(target)?, rest)));
        if let (Some((path, rest)), Some(start)) = (link, result.rfind('[')) {
            result.remove(start);
            result += &format!(" (`{path}` in the source){rest}");
        } else {
            result += &format!("]({piece}");
        }
    }
    result
}

fn without_dots(path: &Path) -> String {
    let mut names = Vec::new();
    for name in path.iter().filter(|name| *name != ".") {
        if name == ".." {
            names.pop();
        } else {
            names.push(name.to_string_lossy());
        }
    }
    names.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_link_to_a_file_that_was_left_out_becomes_text() -> Result<()> {
        let sh = Shell::new()?;
        let (checkout, home) = (sh.create_temp_dir()?, sh.create_temp_dir()?);
        sh.change_dir(checkout.path());
        let kept = "[itself](a.md#top), [a heading](#top) and [a dead one](b.md)";
        let page = format!("{kept}, but [the\nserver](../src/echo.rs#L1).");
        sh.write_file("src/echo.rs", "")?;
        sh.write_file("docs/a.md", &page)?;
        sh.write_file(home.path().join("docs/a.md"), &page)?;

        replace_those_to_the_source(&sh, home.path())?;
        let expected = format!("{kept}, but the\nserver (`src/echo.rs` in the source).");
        assert_eq!(sh.read_file(home.path().join("docs/a.md"))?, expected);
        Ok(())
    }
}
