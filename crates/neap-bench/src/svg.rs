//! What the pictures share.

use std::path::Path;

use anyhow::{Context, Result};

/// A picture has no background, so its colours are mid-tones that show on light and dark pages.
pub(crate) const NEUTRAL_COLOR: &str = "#767f8a";

pub(crate) fn document(width: f64, height: f64, title: &str, parts: &[String]) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='{NEUTRAL_COLOR}'>\n\
         <title>{title}</title>\n{}\n</svg>\n",
        parts.join("\n")
    )
}

pub(crate) fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{words}</text>")
}

pub(crate) fn save(path: &Path, picture: &str) -> Result<()> {
    let directory = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    directory
        .and_then(|()| std::fs::write(path, picture))
        .with_context(|| format!("cannot write {}", path.display()))?;
    println!("\nThe picture is in {}", path.display());
    Ok(())
}
