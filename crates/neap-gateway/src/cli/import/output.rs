//! The settings file that is being written.

use std::fmt;

use toml::Value;

/// Each table's header and lines, in the order of their first use.
#[derive(Default)]
pub(super) struct Output(Vec<(String, Vec<String>)>);

impl Output {
    /// `table` is a header with its brackets, or empty for the top, which must be used first.
    pub(super) fn set(&mut self, table: &str, key: &str, value: impl Into<Value>) {
        self.lines(table).push(format!("{key} = {}", value.into()));
    }

    pub(super) fn set_some(&mut self, table: &str, key: &str, value: Option<impl Into<Value>>) {
        value.into_iter().for_each(|value| self.set(table, key, value));
    }

    pub(super) fn comment(&mut self, table: &str, text: &'static str) {
        self.lines(table).push(format!("# {text}"));
    }

    fn lines(&mut self, table: &str) -> &mut Vec<String> {
        let index = self.0.iter().position(|(known, _)| known == table).unwrap_or_else(|| {
            self.0.push((table.into(), Vec::new()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (header, lines) in &self.0 {
            if !header.is_empty() {
                writeln!(f, "\n{header}")?;
            }
            lines.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        }
        Ok(())
    }
}
