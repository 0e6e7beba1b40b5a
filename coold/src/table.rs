//! Columns for a terminal.

use serde_json::Value;

/// A state, as JSON spells it.
pub fn word(state: &impl serde::Serialize) -> String {
    serde_json::to_value(state).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}

pub fn render(header: &[impl AsRef<str>], rows: &[Vec<Value>]) -> String {
    let header = header.iter().map(|name| printable(name.as_ref())).collect();
    let lines: Vec<Vec<String>> =
        std::iter::once(header).chain(rows.iter().map(|row| row.iter().map(cell).collect())).collect();
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    let pad = |line: &Vec<String>| {
        let padded: String =
            line.iter().zip(&widths).map(|(text, &width)| format!("{text:width$}  ")).collect();
        padded.trim_end().to_owned()
    };
    lines.iter().map(pad).collect::<Vec<_>>().join("\n")
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => printable(text),
        other => other.to_string(),
    }
}

/// Another host wrote this text, and must not be able to drive the terminal with it.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn columns_line_up_and_escapes_are_defused() {
        let rows = [vec![json!("web\u{1b}[2J"), json!(80)], vec![json!(null), json!(5432)]];
        assert_eq!(render(&["name", "port"], &rows), "name     port\nweb\u{fffd}[2J  80\n-        5432");
    }
}
