//! Gives each setting of the earlier manual to both gateways, and compares what `check` prints.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use toml::{Table, Value};

use super::{Versions, output};
use crate::gateway::Binary;

/// The smallest valid settings file.
const MINIMAL: &str = "api.key = 'a key'\nauth.hmac_secret = 'a secret'";

/// Settings that some others require. `check` connects to nothing.
const PREREQUISITES: &str = "engine.kind = 'redis'
    backend.subscribe = 'http://127.0.0.1/'
    backend.sub_refresh = 'http://127.0.0.1/'
    backend.publish = 'http://127.0.0.1/'";

#[derive(Debug, PartialEq)]
struct Setting {
    /// As in `listeners.0.address`.
    path: String,
    /// The manual's value first, then others that may be valid.
    values: Vec<Value>,
}

/// One run of `check`.
#[derive(Default)]
struct Case {
    file: String,
    variable: Option<(String, String)>,
    is_dev: bool,
}

pub(super) fn check(versions: &Versions) -> Result<String> {
    let home = TempDir::new()?;
    write_key_files(home.path())?;
    let mut problems = BTreeSet::new();
    // Returns whether the old gateway accepts the case. If so, the new one has to agree.
    let mut compare = |case: &Case, what: &str| {
        let Ok(old) = case.effective(&versions.old, home.path()) else { return false };
        match case.effective(versions.new, home.path()) {
            Ok(new) => problems.extend((&old - &new).iter().map(|it| format!("no longer {it}"))),
            Err(error) => _ = problems.insert(format!("{what} is refused: {error}")),
        }
        true
    };
    ensure!(compare(&Case { is_dev: true, ..Case::default() }, "--dev"), "--dev is not valid");

    let (settings, mut count) = (documented(&versions.page("settings.md")?), 0);
    ensure!(!settings.is_empty(), "settings.md shows no settings");
    for Setting { path, values } in &settings {
        let mut accepted = None;
        for value in values {
            for base in [MINIMAL.into(), format!("{MINIMAL}\n{PREREQUISITES}")] {
                if compare(&Case { file: file(&base, path, value), ..Case::default() }, path) {
                    (accepted, count) = (Some((base, value)), count + 1);
                    break;
                }
            }
        }
        let (file, value) =
            accepted.with_context(|| format!("the earlier gateway takes no value for {path}"))?;
        let name = format!("NEAP_{}", path.replace('.', "__").to_uppercase());
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let case = Case { file, variable: Some((name.clone(), text)), is_dev: false };
        ensure!(compare(&case, &name), "the earlier gateway does not take {name}");
    }
    ensure!(problems.is_empty(), "{}", Vec::from_iter(problems).join("\n    "));
    Ok(format!("{} keys with {count} values, and each key as a variable", settings.len()))
}

impl Case {
    /// The effective settings, each as `path = value`.
    fn effective(&self, binary: &Binary, home: &Path) -> Result<BTreeSet<String>> {
        fs::write(home.join("neap.toml"), &self.file)?;
        let mut command = binary.command(home)?;
        command.args(["check", "--config", "neap.toml"]).args(self.is_dev.then_some("--dev"));
        let printed: Table = output(command.envs(self.variable.clone()))?.parse()?;
        Ok(printed.iter().flat_map(|(key, value)| flatten(key, value)).collect())
    }
}

fn flatten(path: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Table(table) => {
            table.iter().flat_map(|(key, it)| flatten(&format!("{path}.{key}"), it)).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().flat_map(|item| flatten(path, item)).collect()
        }
        _ => vec![format!("{path} = {value}")],
    }
}

/// The settings file that has `value` at `path`, and `base` for the rest.
fn file(base: &str, path: &str, value: &Value) -> String {
    let others = base.lines().filter(|line| !line.trim().starts_with(&format!("{path} ")));
    let line = match path.split_once(".0.") {
        Some((list, key)) => format!("{list} = [{{ {key} = {value} }}]"),
        None => format!("{path} = {value}"),
    };
    others.chain([&*line]).collect::<Vec<_>>().join("\n")
}

/// The keys in the page's TOML blocks, with those that are commented out.
fn documented(page: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    for block in page.split("```toml").skip(1).filter_map(|rest| rest.split("```").next()) {
        let mut table = String::new();
        for line in block.lines().map(|line| line.trim_start_matches("# ")) {
            if let Some((name, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
                table = name.strip_prefix('[').map_or(format!("{name}."), |it| format!("{it}.0."));
            } else if let Some((key, value)) = line.parse::<Table>().into_iter().flatten().next() {
                let comment = line.split_once(" # ").map_or("", |(_, comment)| comment);
                let values = variations(value, comment);
                if table == "channels.default." {
                    let path = format!("channels.namespaces.room.{key}");
                    settings.push(Setting { path, values: values.clone() });
                }
                settings.push(Setting { path: format!("{table}{key}"), values });
            }
        }
    }
    settings
}

/// A value that is not the default shows that a key is read, and not merely allowed.
fn variations(value: Value, comment: &str) -> Vec<Value> {
    let quoted = comment.split('"').skip(1).step_by(2).map(Value::from);
    let others = match &value {
        Value::Boolean(flag) => vec![Value::from(!flag)],
        Value::Integer(number) => vec![Value::from(number + 1)],
        // A leading digit keeps a duration or a size valid.
        Value::String(text) => quoted.chain([format!("1{text}").into()]).collect(),
        Value::Array(_) => quoted.map(|item| vec![item].into()).collect(),
        _ => Vec::new(),
    };
    [vec![value], others].concat()
}

/// Writes the files that the manual's examples name.
fn write_key_files(home: &Path) -> Result<()> {
    let made = rcgen::generate_simple_self_signed(["localhost".into()])?;
    for name in ["cert.pem", "ca.pem", "client.pem", "public.pem"] {
        fs::write(home.join(name), made.cert.pem())?;
    }
    for name in ["key.pem", "client.key"] {
        fs::write(home.join(name), made.signing_key.serialize_pem())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_from_the_manual_with_their_tables_and_other_values() {
        let page = "x = 1\n```toml\nthreads = 0\n[[listeners]] # each\n\
                    # transport = \"websocket\"  # or \"tcp\"\n```\ny = 2";
        let setting = |path: &str, values| Setting { path: path.into(), values };
        let transports = ["websocket", "tcp", "1websocket"].map(Value::from);
        assert_eq!(
            documented(page),
            [
                setting("threads", vec![0.into(), 1.into()]),
                setting("listeners.0.transport", transports.into())
            ]
        );
    }
}
