//! Variables from flags and from `.env` files. Nothing is expanded: a `$` is a `$`.
//!
//! No error quotes what it refuses, which may be a secret.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, bail};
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

fn is_key(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

fn parse(text: &str, inherit: Inherit) -> anyhow::Result<Variables> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut variables, mut rest) = (Variables::new(), &*text);
    loop {
        // Files that were joined end to end have a byte-order mark at each start.
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if rest.is_empty() {
            return Ok(variables);
        }
        let start = text.len() - rest.len();
        let entry = entry(&mut rest, inherit)
            .with_context(|| format!("line {}", text[..start].matches('\n').count() + 1));
        variables.extend(entry?.map(|(key, value)| (key.into(), value.into())));
    }
}

/// Takes a variable or a comment off the start of `rest`.
fn entry<'a>(rest: &mut &'a str, inherit: Inherit) -> anyhow::Result<Option<(&'a str, String)>> {
    let whole = *rest;
    let line = take_line(rest);
    if line.starts_with('#') {
        return Ok(None);
    }
    let (key, value) =
        line.split_once('=').map_or((uncommented(line), None), |(key, value)| (key, Some(value)));
    let key = key
        .strip_prefix("export")
        .filter(|key| key.starts_with([' ', '\t']) && !key.trim().is_empty())
        .unwrap_or(key)
        .trim();
    let Some(value) = value else { return Ok(Some((key, inherited(key, inherit)?))) };
    if !is_key(key) {
        bail!("a key is letters, digits, '_', '.' or '-'; a value of several lines needs quotes");
    }
    let Some(quote) = value.trim_start().chars().next().filter(|c| "\"'`".contains(*c)) else {
        return Ok(Some((key, uncommented(value).trim().into())));
    };
    *rest = &whole[line.len() - value.trim_start().len() + 1..];
    let value = quoted(rest, quote)
        .with_context(|| format!("the quote that starts {key}'s value is never closed"))?;
    let after = take_line(rest).trim();
    if !after.is_empty() && !after.starts_with('#') {
        bail!(
            "{key}'s value goes on after its closing quote; a {quote} inside it needs other quotes around it"
        );
    }
    Ok(Some((key, value)))
}

fn take_line<'a>(rest: &mut &'a str) -> &'a str {
    let line;
    (line, *rest) = rest.split_once('\n').unwrap_or((rest, ""));
    line
}

/// A `#` inside a word is part of it.
fn uncommented(text: &str) -> &str {
    let comment = text.match_indices('#').find(|(index, _)| text[..*index].ends_with([' ', '\t']));
    comment.map_or(text, |(index, _)| &text[..index])
}

/// Takes the text up to the closing quote. Only double quotes have escapes.
fn quoted(rest: &mut &str, quote: char) -> Option<String> {
    let (mut value, mut chars) = (String::new(), rest.chars());
    loop {
        match chars.next()? {
            c if c == quote => break,
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                c @ ('"' | '\\' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
    *rest = chars.as_str();
    Some(value)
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
