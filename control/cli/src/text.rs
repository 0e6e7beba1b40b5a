//! Text for a terminal. What containers and servers say goes through here, so it cannot move the
//! cursor, change colours or reorder a line.

use std::fmt::Write;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Busy,
    Bad,
}

/// Whether a stream shows tones.
#[derive(Debug, Clone, Copy)]
pub struct Palette {
    pub colour: bool,
}

impl Palette {
    /// `text` as one harmless line, in its tone.
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let code = match tone {
            Tone::Strong if self.colour => 1,
            Tone::Faint if self.colour => 2,
            Tone::Bad if self.colour => 31,
            Tone::Good if self.colour => 32,
            Tone::Busy if self.colour => 33,
            _ => return line(text),
        };
        format!("\x1b[{code}m{}\x1b[0m", line(text))
    }

    /// Rows in aligned columns, under `headings` if there are any.
    pub fn table(self, headings: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> String {
        let headings = headings.iter().map(|heading| Cell::new(Tone::Faint, heading)).collect();
        let rows: Vec<Vec<Cell>> = [headings].into_iter().chain(rows).filter(|row| !row.is_empty()).collect();
        let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
        let widths: Vec<usize> = (0..columns)
            .map(|column| rows.iter().filter_map(|row| row.get(column)).map(Cell::width).max().unwrap_or(0))
            .collect();
        let lines = rows.iter().map(|row| {
            let cells = row.iter().zip(&widths);
            let padded = cells.map(|(cell, width)| {
                self.paint(cell.tone, &cell.text) + &" ".repeat(width - cell.width() + 2)
            });
            padded.collect::<String>().trim_end().to_owned()
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Labelled values, a pair a line.
    pub fn fields<'a>(self, fields: impl IntoIterator<Item = (&'a str, Cell)>) -> String {
        self.table(&[], fields.into_iter().map(|(label, value)| vec![Cell::new(Tone::Faint, label), value]))
    }
}

pub struct Cell {
    tone: Tone,
    text: String,
}

impl Cell {
    pub fn new(tone: Tone, text: impl ToString) -> Self {
        match line(&text.to_string()) {
            text if text.is_empty() => Self { tone: Tone::Faint, text: "-".into() },
            text => Self { tone, text },
        }
    }

    pub fn plain(text: impl ToString) -> Self {
        Self::new(Tone::Plain, text)
    }

    pub fn maybe(text: Option<impl ToString>) -> Self {
        Self::plain(text.map(|text| text.to_string()).unwrap_or_default())
    }

    fn width(&self) -> usize {
        self.text.chars().count()
    }
}

/// `text` with every control character spelled out.
pub fn line(text: &str) -> String {
    escape(text, |_| false)
}

/// The same, but keeping its lines and tabs.
pub fn lines(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), |c| matches!(c, '\n' | '\t'))
}

/// JSON whose strings are as harmless, and read back the same: serde escapes only below U+0020.
pub fn json(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, c| {
        if c > ' ' && drives_terminal(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
        safe
    })
}

fn escape(text: &str, keep: impl Fn(char) -> bool) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, c| {
        if drives_terminal(c) && !keep(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
        safe
    })
}

fn drives_terminal(c: char) -> bool {
    // The ranges are the line separators and the bidirectional overrides and isolates.
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// An error with its causes, each once: some libraries' errors quote their own source.
pub fn causes(error: &anyhow::Error) -> String {
    let mut causes: Vec<_> = error.chain().map(ToString::to_string).collect();
    causes.dedup_by(|cause, outer| outer.ends_with(cause.as_str()));
    causes.join(": ")
}

/// "1 server", "2 servers".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `word` as a shell reads it back, for commands that people will paste.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\r\u{9b}\u{202e}\x07\n日本";

    #[test]
    fn control_characters_are_spelled_out_and_the_rest_is_kept() {
        assert_eq!(line(HOSTILE), r"a\u{1b}[2J\r\u{9b}\u{202e}\u{7}\n日本");
        assert_eq!(lines("a\tb\r\nc\x1b"), "a\tb\nc\\u{1b}");
    }

    #[test]
    fn json_is_harmless_and_reads_back_the_same() {
        let safe = json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!safe.contains(drives_terminal), "{safe:?}");
        assert_eq!(serde_json::from_str::<String>(&safe).unwrap(), HOSTILE);
    }

    #[test]
    fn a_table_aligns_and_a_cell_cannot_break_its_row() {
        let rows = [vec![Cell::plain("a\nb"), Cell::plain("")], vec![Cell::plain("é"), Cell::plain(2)]];
        assert_eq!(Palette { colour: false }.table(&["N", "V"], rows), "N     V\na\\nb  -\né     2");
    }

    #[test]
    fn a_cause_that_its_error_quotes_is_given_once() {
        let error = anyhow::anyhow!("refused").context("no connection: refused").context("cannot open it");
        assert_eq!(causes(&error), "cannot open it: no connection: refused");
    }

    #[test]
    fn a_word_is_quoted_only_when_a_shell_would_change_it() {
        assert_eq!(shell_word("/var/lib/coolmesh"), "/var/lib/coolmesh");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }
}
