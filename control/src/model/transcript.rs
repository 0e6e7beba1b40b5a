//! The output of a build or a command, made fit to store: whole lines, with secrets hidden, up to a limit.

use std::collections::VecDeque;

use coolmesh_schema::stream::{Data, Item};

use super::Redactor;

const MAX_BYTES: usize = 4 << 20;
/// Longer than any one secret, so that a cut finds them all in what it keeps.
const MAX_LINE_BYTES: usize = 256 << 10;
const SHOWN_LINE_BYTES: usize = 4 << 10;
const PIECE_BYTES: usize = 8 << 10;
const TAIL_BYTES: usize = 16 << 10;

pub struct Transcript<'a> {
    redactor: &'a Redactor,
    /// Of standard output and of standard error.
    partial: [Vec<u8>; 2],
    pieces: Vec<String>,
    bytes: usize,
    tail: VecDeque<String>,
    tail_bytes: usize,
}

impl<'a> Transcript<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        Self {
            redactor,
            partial: Default::default(),
            pieces: Vec::new(),
            bytes: 0,
            tail: VecDeque::new(),
            tail_bytes: 0,
        }
    }

    pub fn push(&mut self, item: Item) {
        let (output, bytes) = match item {
            Item::Stdout(Data(bytes)) => (0, bytes),
            Item::Stderr(Data(bytes)) => (1, bytes),
            Item::Progress(line) => return self.add(&line),
            Item::Page(_) => return,
        };
        for byte in bytes {
            match byte {
                b'\n' | b'\r' => self.end_line(output),
                _ if self.partial[output].len() < MAX_LINE_BYTES => self.partial[output].push(byte),
                _ => {}
            }
        }
    }

    /// The output has ended, perhaps in the middle of a line.
    pub fn finish(&mut self) {
        self.end_line(0);
        self.end_line(1);
    }

    pub fn has_news(&self) -> bool {
        !self.pieces.is_empty()
    }

    /// The lines since the last call, a few kilobytes to each string.
    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.pieces)
    }

    /// The last lines, even of an output that was past the limit.
    pub fn tail(&self, lines: usize) -> String {
        Vec::from_iter(self.tail.iter().skip(self.tail.len().saturating_sub(lines)).cloned()).join("\n")
    }

    fn end_line(&mut self, output: usize) {
        let line = std::mem::take(&mut self.partial[output]);
        if !line.is_empty() {
            self.add(&String::from_utf8_lossy(&line));
        }
    }

    fn add(&mut self, line: &str) {
        // Colours go first, as one may stand in the middle of a secret.
        let mut line = self.redactor.redact(&without_colours(line));
        line.truncate(line.floor_char_boundary(SHOWN_LINE_BYTES));
        match self.pieces.last_mut() {
            _ if self.bytes > MAX_BYTES => {}
            Some(piece) if piece.len() + line.len() < PIECE_BYTES => piece.extend(["\n", &line]),
            _ => self.pieces.push(line.clone()),
        }
        let before = self.bytes;
        self.bytes += line.len() + 1;
        if (before..self.bytes).contains(&MAX_BYTES) {
            self.pieces.push(format!("The output is over {} MiB, and the rest is left out", MAX_BYTES >> 20));
        }
        self.tail_bytes += line.len() + 1;
        self.tail.push_back(line);
        while self.tail_bytes > TAIL_BYTES {
            self.tail_bytes -= self.tail.pop_front().map_or(0, |line| line.len() + 1);
        }
    }
}

fn without_colours(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let after_code = |part: &str| {
        part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, text)| text).to_owned()
    };
    parts.map(after_code).fold(first.to_owned(), |text, part| text + &part)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn out(text: &str) -> Item {
        Item::Stdout(Data(text.into()))
    }

    #[test]
    fn a_secret_is_hidden_however_the_output_is_cut_or_coloured() {
        let redactor = Redactor::new(["canary"]);
        let mut transcript = Transcript::new(&redactor);
        for item in [out("a can"), Item::Stderr(Data("b\r\n".into())), out("ary\n\x1b[31mcan\x1b[0mary")] {
            transcript.push(item);
        }
        assert_eq!(transcript.take(), ["b\na <hidden>"]);
        transcript.finish();
        assert_eq!(transcript.take(), ["<hidden>"]);
    }

    #[test]
    fn an_endless_output_is_cut_once_and_keeps_its_end() {
        let redactor = Redactor::default();
        let mut transcript = Transcript::new(&redactor);
        (0..5000).for_each(|n| transcript.push(Item::Progress(format!("{n:1000}"))));
        let pieces = transcript.take();
        assert!(
            pieces.concat().len() < MAX_BYTES + PIECE_BYTES && pieces.last().unwrap().contains("left out")
        );
        assert_eq!(transcript.tail(1).trim(), "4999");
    }
}
