//! Compares the names, types and labels of the two gateways' metrics.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{Versions, code_spans, ensure_kept};
use crate::gateway::Binary;

/// The values of these labels are not promised.
const FREE_LABELS: [&str; 2] = ["le", "version"];

pub(super) fn check(versions: &Versions) -> Result<String> {
    let old = facts(&versions.old)?;
    // A metric that a new process does not show yet would otherwise go unchecked.
    let page = versions.page("monitoring/README.md")?;
    let table = page.lines().skip_while(|line| !line.starts_with("| Name |"));
    let cells = table.map_while(|row| row.strip_prefix('|')?.split('|').next());
    let names: Vec<_> = cells.flat_map(code_spans).filter_map(|it| it.split('{').next()).collect();
    ensure!(!names.is_empty(), "the manual lists no metrics");
    for name in &names {
        let is_shown = old.iter().any(|fact| fact.starts_with(&format!("TYPE neap_{name} ")));
        ensure!(is_shown, "the earlier gateway does not show neap_{name}, which its manual lists");
    }
    ensure_kept(&old, &facts(versions.new)?)?;
    Ok(format!("{} names, with their types and labels", names.len()))
}

fn facts(binary: &Binary) -> Result<BTreeSet<String>> {
    let gateway = binary.start("threads = 1")?;
    let mut facts = BTreeSet::new();
    for line in gateway.api.metrics()?.lines() {
        if let Some(comment) = line.strip_prefix("# ") {
            facts.extend(comment.starts_with("TYPE ").then(|| comment.to_owned()));
        } else if let Some((name, rest)) = line.split_once('{') {
            let labels = rest.split('}').next().unwrap_or_default().split(',');
            facts.extend(labels.map(|label| match label.split_once('=') {
                Some((key, _)) if FREE_LABELS.contains(&key) => format!("{name}{{{key}}}"),
                _ => format!("{name}{{{label}}}"),
            }));
        }
    }
    Ok(facts)
}
