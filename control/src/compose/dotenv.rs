//! The syntax of `.env` files. No error quotes what it refuses, which may be a secret.

pub struct Entry {
    pub line: usize,
    pub key: String,
    /// Absent for a key that stands alone.
    pub value: Option<Text>,
}

#[derive(Default)]
pub struct Text {
    pub plain: String,
    /// For Compose, which expands a `$` that is neither escaped nor in single quotes.
    pub template: String,
}

pub fn is_key(text: &str) -> bool {
    coolmesh_schema::names::is_word(text)
}

/// An error comes with its line.
pub fn parse(text: &str) -> Result<Vec<Entry>, (usize, String)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut entries, mut rest, mut counted, mut line) = (Vec::new(), &*text, 0, 1);
    loop {
        // Files that were joined end to end have a byte-order mark at each start.
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if rest.is_empty() {
            return Ok(entries);
        }
        let start = text.len() - rest.len();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
        let entry = entry(&mut rest).map_err(|problem| (line, problem))?;
        entries.extend(entry.map(|(key, value)| Entry { line, key: key.into(), value }));
    }
}

/// Takes a variable or a comment off the start of `rest`.
fn entry<'a>(rest: &mut &'a str) -> Result<Option<(&'a str, Option<Text>)>, String> {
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
    if !is_key(key) {
        return Err("a key is letters, digits, '_', '.' or '-'; a value of several lines needs quotes".into());
    }
    let Some(value) = value else { return Ok(Some((key, None))) };
    let Some(quote) = value.trim_start().chars().next().filter(|c| "\"'`".contains(*c)) else {
        let value = uncommented(value).trim();
        return Ok(Some((key, Some(Text { plain: value.into(), template: value.into() }))));
    };
    *rest = &whole[line.len() - value.trim_start().len() + 1..];
    let value =
        quoted(rest, quote).ok_or_else(|| format!("the quote that starts {key}'s value is never closed"))?;
    let after = take_line(rest).trim();
    if !after.is_empty() && !after.starts_with('#') {
        return Err(format!(
            "{key}'s value goes on after its closing quote; a {quote} inside it needs other quotes around it"
        ));
    }
    Ok(Some((key, Some(value))))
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
fn quoted(rest: &mut &str, quote: char) -> Option<Text> {
    let (mut text, mut chars) = (Text::default(), rest.chars());
    let mut push = |c, is_literal| {
        text.plain.push(c);
        text.template.extend(std::iter::repeat_n(c, if c == '$' && is_literal { 2 } else { 1 }));
    };
    loop {
        match chars.next()? {
            c if c == quote => break,
            '\\' if quote == '"' => match chars.next()? {
                'n' => push('\n', true),
                'r' => push('\r', true),
                't' => push('\t', true),
                c @ ('"' | '\\' | '$') => push(c, true),
                c => ['\\', c].into_iter().for_each(|c| push(c, true)),
            },
            c => push(c, quote != '"'),
        }
    }
    *rest = chars.as_str();
    Some(text)
}
