//! Layers the defaults, `--dev`, the file and the environment, in that order.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_path_to_error::Segment;
use toml::{Table, Value};

use super::{Settings, SettingsError};
use crate::model::Call;

/// What text brings along from a web page, a chat or a word processor, and is easily overlooked.
const PASTED: [(&[&str], &str); 3] = [
    (&["\u{a0}"], "a no-break space"),
    (&["“", "”", "„", "‘", "’"], "a curly quote"),
    (&["```"], "a Markdown code fence"),
];

/// Where the settings come from. The file's keys win over the text's.
#[derive(Clone, Default)]
pub(crate) struct Source {
    pub(crate) file: Option<PathBuf>,
    pub(crate) text: String,
    pub(crate) dev: bool,
    pub(crate) embedded: Vec<Call>,
}

impl Source {
    /// Reads the file and the process's `NEAP_` variables.
    pub(crate) fn load(&self) -> Result<Settings, SettingsError> {
        let mut tree = parse(&self.text, Path::new("settings"))?.into();
        if let Some(path) = &self.file {
            let table = parse(&read(path)?, path);
            if is_for_centrifugo(path, table.as_ref().ok()) {
                let remedy = "settings are neap's own TOML; `neap-gateway import FILE` converts a file of Centrifugo's";
                return Err(SettingsError::new(path.display(), remedy));
            }
            merge(&mut tree, table?.into());
        }
        let Value::Table(table) = tree else { unreachable!("two tables merge into a table") };
        Settings::layer(table, env::vars_os(), self.dev, &self.embedded)
    }
}

/// `table` is the file's content, if that is TOML.
fn is_for_centrifugo(path: &Path, table: Option<&Table>) -> bool {
    let Some(table) = table else {
        return path.extension().is_some_and(|it| {
            ["json", "yaml", "yml"].iter().any(|known| it.eq_ignore_ascii_case(known))
        });
    };
    let has = |section, key| table.get(section).is_some_and(|it| it.get(key).is_some());
    table.contains_key("http_api") || table.contains_key("http_server") || has("client", "token")
}

impl Settings {
    /// The settings of this text alone, whatever the environment has.
    pub(crate) fn from_text(text: &str) -> Result<Self, SettingsError> {
        Self::layer(parse(text, Path::new("settings"))?, [], false, &[])
    }

    pub(super) fn layer(
        file: Table,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
        dev: bool,
        embedded: &[Call],
    ) -> Result<Self, SettingsError> {
        let mut tree = Value::try_from(Self::default()).expect("the defaults fit TOML");
        if dev {
            let table: Table = include_str!("dev.toml").parse().expect("dev.toml is TOML");
            merge(&mut tree, table.into());
        }
        merge(&mut tree, file.into());

        // Sorted, so that a variable for a whole table comes before those for its keys.
        let mut variables = BTreeMap::new();
        for (name, value) in environment.into_iter().collect::<BTreeMap<_, _>>() {
            let name = name.to_string_lossy().into_owned();
            let Some(key) = name.strip_prefix("NEAP_").map(str::to_lowercase) else { continue };
            // Kubernetes injects the likes of NEAP_SERVICE_PORT.
            if !key.contains("__") && tree.get(&key).is_none() && key != "node" {
                continue;
            }
            let path: Vec<_> = key.split("__").map(str::to_owned).collect();
            let text =
                value.into_string().map_err(|_| SettingsError::new(&name, "is not UTF-8"))?;
            *slot(&mut tree, &path).ok_or_else(|| SettingsError::new(&name, "names no key"))? =
                text.into();
            variables.insert(path, name);
        }

        let mut settings = Self { dev, embedded: embedded.into(), ..interpret(tree, &variables)? };
        if settings.node.is_empty() {
            settings.node = rustix::system::uname().nodename().to_string_lossy().into_owned();
        }
        settings.validate()?;
        settings.validate_queues()?;
        Ok(settings)
    }
}

fn read(path: &Path) -> Result<String, SettingsError> {
    let bytes = fs::read(path).map_err(|error| SettingsError::new(path.display(), error))?;
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        let place = format!("{}, line {line}", path.display());
        SettingsError::new(place, "the file has another encoding; save it as UTF-8")
    })
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

pub(super) fn parse(text: &str, path: &Path) -> Result<Table, SettingsError> {
    // The error's own `Display` quotes the line, which may hold a secret.
    text.parse().map_err(|error: toml::de::Error| {
        let line = line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
        let faulty = text.lines().nth(line - 1).unwrap_or_default();
        let pasted =
            PASTED.iter().find(|(marks, _)| marks.iter().any(|mark| faulty.contains(mark)));
        let hint = pasted.map(|(_, name)| format!(" (the line has {name})")).unwrap_or_default();
        let place = format!("{}, line {line}", path.display());
        SettingsError::new(place, format_args!("{}{hint}", error.message()))
    })
}

/// Tables merge by key, and each table of an array inherits from the first one below it.
fn merge(below: &mut Value, above: Value) {
    match (below, above) {
        (Value::Table(below), Value::Table(above)) => {
            for (key, value) in above {
                merge(below.entry(key).or_insert(false.into()), value);
            }
        }
        (Value::Array(below), Value::Array(above)) if !below.is_empty() => {
            let first = below.swap_remove(0);
            *below = vec![first; above.len()];
            below.iter_mut().zip(above).for_each(|(below, above)| merge(below, above));
        }
        (below, above) => *below = above,
    }
}

/// The value at `path`, with any tables that lead to it made on the way.
fn slot<'a>(tree: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    path.iter().try_fold(tree, |value, key| match value {
        Value::Table(table) => Some(table.entry(key).or_insert(Table::new().into())),
        Value::Array(array) => array.get_mut(key.parse::<usize>().ok()?),
        _ => None,
    })
}

/// A variable is text if its key takes text, so a key of digits stays one. Otherwise it is TOML.
fn interpret(
    mut tree: Value,
    variables: &BTreeMap<Vec<String>, String>,
) -> Result<Settings, SettingsError> {
    loop {
        let error = match serde_path_to_error::deserialize(tree.clone()) {
            Ok(settings) => return Ok(settings),
            Err(error) => error,
        };
        let path: Vec<_> = error.path().iter().map(key_of).collect();
        let variable = variables.get(&path);
        if variable.is_some()
            && let Some(value) = slot(&mut tree, &path)
            && let Some(Ok(typed)) = value.as_str().map(|text| text.trim().parse::<Value>())
        {
            *value = typed;
            continue;
        }

        let place = match variable {
            Some(name) => format!("{} (from {name})", error.path()),
            None => error.path().to_string(),
        };
        let message = error.inner().message();
        let problem = match message.rsplit_once(", expected ") {
            // serde quotes the text, which may be a secret in the wrong place.
            Some((found, expected)) if found.starts_with("invalid type: string") => {
                format!("invalid type: expected {}, not text", in_words(expected))
            }
            // A URL in the wrong place may hold a password.
            Some((found, expected))
                if found.starts_with("unknown variant") && found.contains(':') =>
            {
                format!("unknown value, expected {expected}")
            }
            Some((found, expected)) => format!("{found}, expected {}", in_words(expected)),
            None if message == "invalid socket address syntax" => {
                r#"expected an IP address and a port, such as "0.0.0.0:8000" or "[::]:8000""#.into()
            }
            None => message.to_owned(),
        };
        return Err(SettingsError::new(place, problem));
    }
}

/// serde names Rust's types, which an operator need not know.
fn in_words(expected: &str) -> &str {
    match expected {
        "usize" => "a whole number from 0",
        "u32" => "a whole number from 0 to 4294967295",
        "a boolean" => "true or false",
        "a sequence" => "a list in [brackets]",
        other => other,
    }
}

fn key_of(segment: &Segment) -> String {
    match segment {
        Segment::Seq { index } => index.to_string(),
        other => other.to_string(),
    }
}
