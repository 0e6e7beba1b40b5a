//! Variables from flags and from `.env` files. Nothing is expanded: a `$` is a `$`.
//!
//! No error quotes what it refuses, which may be a secret.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, anyhow, bail};
use coolmesh_control::compose::dotenv::{self, Entry, is_key};
use coolmesh_schema::secret::Secret;

use crate::files;

pub type Variables = BTreeMap<String, Secret>;
/// Gives the value for a key that has none.
pub type Inherit<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The files in order, and then the flags, each over what came before.
pub fn gather(paths: &[PathBuf], settings: &[String], inherit: Inherit) -> anyhow::Result<Variables> {
    let mut variables = Variables::new();
    for path in paths {
        variables
            .extend(parse(&files::read_text(path)?, inherit).with_context(|| path.display().to_string())?);
    }
    for setting in settings {
        let (key, value) = match setting.split_once('=') {
            Some((key, value)) if !key.is_empty() => (key, value.to_owned()),
            _ => (&**setting, inherited(setting, inherit)?),
        };
        variables.insert(key.into(), value.into());
    }
    Ok(variables)
}

fn inherited(key: &str, inherit: Inherit) -> anyhow::Result<String> {
    let is_surely_a_key =
        key.bytes().all(|b| matches!(b, b'A'..=b'Z' | b'0'..=b'9' | b'_')) && (1..=40).contains(&key.len());
    match Some(key).filter(|key| is_key(key)).and_then(inherit) {
        Some(value) => Ok(value),
        None if is_surely_a_key => bail!("{key} has no value, and is not set in this command's environment"),
        None => bail!("give KEY=VALUE, or the name of a variable that is set"),
    }
}

fn parse(text: &str, inherit: Inherit) -> anyhow::Result<Variables> {
    let entries = dotenv::parse(text).map_err(|(line, problem)| anyhow!("line {line}: {problem}"))?;
    let variable = |Entry { line, key, value }| {
        let value = value.map_or_else(|| inherited(&key, inherit), |text| Ok(text.plain));
        Ok((key, value.with_context(|| format!("line {line}"))?.into()))
    };
    entries.into_iter().map(variable).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const INHERIT: Inherit = &|key| (key == "SET").then(|| "inherited".into());

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let file = r#"# settings
PLAIN=pw$rest#1 # why
export  SPACED = a b
EMPTY=
NOTHING= # to be filled in
SINGLE='{"a":"x\ny"} # ${KEPT}'
DOUBLE = "tab\t\"q\" \$5 C:\dir" # note
PEM="-----BEGIN-----

# 日本
-----END-----"
export=word
SET
EMPTY2=''"#;
        let expected = json!({
            "PLAIN": "pw$rest#1", "SPACED": "a b", "EMPTY": "", "NOTHING": "", "EMPTY2": "", "export": "word",
            "SINGLE": r#"{"a":"x\ny"} # ${KEPT}"#, "DOUBLE": "tab\t\"q\" $5 C:\\dir", "SET": "inherited",
            "PEM": "-----BEGIN-----\n\n# 日本\n-----END-----",
        });
        for text in
            [file.into(), format!("\u{feff}{}\r\n\r\n", file.replace('\n', "\r\n")), file.replace('\n', "\r")]
        {
            assert_eq!(json!(parse(&text, INHERIT).unwrap()), expected);
        }
    }

    #[test]
    fn a_fault_names_its_line_and_shows_no_value() {
        for (file, cause) in [
            ("A=1\n\nB=\"canary\nC=2", "line 3: the quote that starts B's value is never closed"),
            ("A=\"{\"canary\":1}\"", "line 1: A's value goes on after its closing quote"),
            ("A=-----BEGIN\ncanary+/x==", "line 2: a key is letters"),
            ("canary", "line 1: give KEY=VALUE"),
            ("UNSET", "line 1: UNSET has no value"),
        ] {
            let error = format!("{:#}", parse(file, INHERIT).unwrap_err());
            assert!(error.starts_with(cause) && !error.contains("canary"), "{error}");
        }
    }
}
