//! Compares the commands and flags that the two gateways list in their help.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Versions, ensure_kept, output};
use crate::gateway::Binary;

pub(super) fn check(versions: &Versions) -> Result<String> {
    let old = facts(&versions.old, &[])?;
    ensure_kept(&old, &facts(versions.new, &[])?)?;
    Ok(format!("{} usages, flags, defaults and choices", old.len()))
}

/// Describes a command and all those below it.
fn facts(binary: &Binary, command: &[&str]) -> Result<BTreeSet<String>> {
    let help = output(binary.command(&std::env::temp_dir())?.args(command).arg("-h"))?;
    let name = [&["neap-gateway"], command].concat().join(" ");
    let mut found: BTreeSet<_> = parse(&help).iter().map(|it| format!("{name}: {it}")).collect();

    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let entries = list.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    for below in entries.filter_map(|line| line.split_whitespace().next()) {
        if below != "help" {
            found.extend(facts(binary, &[command, &[below]].concat())?);
        }
    }
    Ok(found)
}

/// What a script can rely on in one page of clap's help. Descriptions and placeholders may change.
fn parse(help: &str) -> Vec<String> {
    let mut facts = Vec::new();
    // A description that is wrapped goes on in a line that is indented further than any flag.
    for line in help.replace("\n        ", " ").lines() {
        if let Some(usage) = line.strip_prefix("Usage: ") {
            let required = usage.split(' ').filter(|word| word.starts_with(['-', '<']));
            let required = required.map(|word| if word.starts_with('<') { "VALUE" } else { word });
            facts.push(format!("requires [{}]", Vec::from_iter(required).join(" ")));
        }
        if !line.starts_with(' ') || !line.trim_start().starts_with(['-', '<', '[']) {
            continue;
        }
        let (names, description) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
        let value = if names.contains('<') { " VALUE" } else { "" };
        let flags = names.split([' ', ',']).filter(|word| word.starts_with('-'));
        let flags: Vec<_> = flags.map(|flag| format!("{flag}{value}")).collect();
        let subject = flags.last().map_or("an argument", String::as_str);
        let description = Vec::from_iter(description.split_whitespace()).join(" ");
        for label in ["default", "possible values"] {
            let listed = description.split_once(&format!("[{label}: "));
            let listed = listed.and_then(|(_, rest)| rest.split(']').next());
            let items = listed.into_iter().flat_map(|list| list.split(", "));
            facts.extend(items.map(|item| format!("{subject}, {label}: {item}")));
        }
        facts.extend(flags);
    }
    facts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_defaults_and_choices_are_read_from_wrapped_help() {
        let help = "Usage: x [OPTIONS] --user <ID>\n\nArguments:\n  <SHELL>  One [possible values: \
                    bash,\n           zsh]\n\nOptions:\n      --ttl <TIME>  Not --this \
                    [default: 1h]\n  -h, --help        Print help";
        let expected = [
            "requires [--user VALUE]",
            "an argument, possible values: bash",
            "an argument, possible values: zsh",
            "--ttl VALUE, default: 1h",
            "--ttl VALUE",
            "-h",
            "--help",
        ];
        assert_eq!(parse(help), expected);
    }
}
