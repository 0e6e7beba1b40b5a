//! Reads the TOML of settings. No error quotes a line, which may hold the token.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use toml::{Spanned, Value};

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub line: usize,
    pub key: String,
    /// As it would be given in a variable.
    pub value: String,
}

pub fn parse(text: &str) -> anyhow::Result<Vec<Entry>> {
    let line_at = |offset| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        anyhow!("line {}: {}", line_at(error.span().map_or(0, |span| span.start)), error.message())
    })?;
    let entry = |(key, value): (Spanned<String>, Value)| {
        let (line, key) = (line_at(key.span().start), key.into_inner());
        let value = match value {
            Value::String(text) => text,
            Value::Table(_) => bail!("line {line}: there are no sections, so leave out [{key}]"),
            Value::Array(_) => bail!("line {line}: {key} takes one value, not a list"),
            other => other.to_string(),
        };
        Ok(Entry { line, key, value })
    };
    table.into_iter().map(entry).collect()
}
