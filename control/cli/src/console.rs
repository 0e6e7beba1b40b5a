//! Standard output carries a command's result, and standard error its progress.

use std::{
    cell::RefCell,
    io::{self, BufRead, IsTerminal, Read, Write},
};

use coolmesh_control::types::Message;
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use serde::Serialize;

use crate::text::{self, Cell, Palette, Tone};

/// The longest line that is read from standard input.
const MAX_LINE_BYTES: u64 = 4096;

/// The command failed, and its result already says so.
#[derive(Debug, thiserror::Error)]
#[error("the command failed")]
pub struct AlreadyReported;

/// A program that the command ran has ended with this status, which becomes the command's.
#[derive(Debug, thiserror::Error)]
#[error("it exited with status {0}")]
pub struct Exit(pub u8);

/// One of the standard streams.
pub struct Stream<T: ?Sized> {
    io: RefCell<Box<T>>,
    terminal: bool,
}

impl<T: ?Sized> Stream<T> {
    pub fn new(io: Box<T>, terminal: bool) -> Self {
        Self { io: RefCell::new(io), terminal }
    }
}

pub struct Console {
    pub(crate) json: bool,
    colour: bool,
    stdin: Stream<dyn BufRead>,
    stdout: Stream<dyn Write>,
    stderr: Stream<dyn Write>,
    lost: RefCell<Option<io::Error>>,
}

impl Console {
    pub fn new(stdin: Stream<dyn BufRead>, stdout: Stream<dyn Write>, stderr: Stream<dyn Write>) -> Self {
        Self { json: false, colour: false, stdin, stdout, stderr, lost: RefCell::default() }
    }

    pub(crate) fn of_process() -> Self {
        let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let console = Self::new(
            Stream::new(Box::new(io::BufReader::new(io::stdin())), io::stdin().is_terminal()),
            Stream::new(Box::new(io::stdout()), io::stdout().is_terminal()),
            Stream::new(Box::new(io::stderr()), io::stderr().is_terminal()),
        );
        Self { colour, ..console }
    }

    /// Prints `value` with `--json`, and otherwise what `for_people` makes.
    pub(crate) fn result(&self, value: &impl Serialize, for_people: impl FnOnce(Palette) -> String) {
        if self.json {
            self.print_json(value);
        } else {
            self.print(&for_people(Palette { colour: self.colour && self.stdout.terminal }));
        }
    }

    pub(crate) fn list<T: Serialize>(&self, items: &[T], headings: &[&str], row: impl Fn(&T) -> Vec<Cell>) {
        self.result(&items, |palette| {
            if items.is_empty() { "None.".into() } else { palette.table(headings, items.iter().map(row)) }
        });
    }

    /// For an answer that has only the API's own words.
    pub(crate) fn message(&self, answer: &Message) {
        self.result(answer, |_| text::line(&answer.message));
    }

    pub(crate) fn print_json(&self, value: &impl Serialize) {
        let write = if self.stdout.terminal { serde_json::to_string_pretty } else { serde_json::to_string };
        match write(value) {
            Ok(json) => self.print(&text::json(&json)),
            Err(error) => *self.lost.borrow_mut() = Some(error.into()),
        }
    }

    /// Prints `text` as it is, with a line end, unless it is empty.
    pub(crate) fn print(&self, text: &str) {
        if !text.is_empty() {
            self.pass(format!("{text}\n").as_bytes(), false);
        }
    }

    /// Writes bytes as they are, and says whether there is any point in writing more.
    pub(crate) fn pass(&self, bytes: &[u8], to_stderr: bool) -> bool {
        let mut stream = if to_stderr { &self.stderr } else { &self.stdout }.io.borrow_mut();
        let Err(error) = stream.write_all(bytes).and_then(|()| stream.flush()) else { return true };
        // A reader such as `head` may leave when it has seen enough.
        if error.kind() != io::ErrorKind::BrokenPipe {
            *self.lost.borrow_mut() = Some(error);
        }
        false
    }

    /// Why some of the result was not written.
    pub(crate) fn lost_output(&self) -> Option<io::Error> {
        self.lost.take()
    }

    pub(crate) fn stdout_is_terminal(&self) -> bool {
        self.stdout.terminal
    }

    /// The palette for [`Self::progress`].
    pub(crate) fn palette(&self) -> Palette {
        Palette { colour: self.colour && self.stderr.terminal }
    }

    /// Prints `text` as it is. Work goes on whether or not anybody is watching.
    pub(crate) fn progress(&self, text: &str) {
        let _ = self.stderr.io.borrow_mut().write_all(format!("{text}\n").as_bytes());
    }

    pub(crate) fn done(&self, what: &str) {
        self.marked(Tone::Good, "✓", what);
    }

    pub(crate) fn note(&self, what: &str) {
        self.marked(Tone::Busy, "note:", what);
    }

    pub(crate) fn error(&self, what: &str) {
        self.marked(Tone::Bad, "error:", what);
    }

    fn marked(&self, tone: Tone, mark: &str, what: &str) {
        // Further lines are indented, so that none can pass for a message of ours.
        let what = text::lines(what.trim_end()).replace('\n', "\n  ");
        self.progress(&format!("{} {what}", self.palette().paint(tone, mark)));
    }

    pub(crate) fn is_interactive(&self) -> bool {
        self.stdin.terminal && self.stderr.terminal
    }

    /// Reads a line, and first shows `prompt` if a person is there to see it.
    pub(crate) fn ask(&self, prompt: &str) -> io::Result<String> {
        if self.is_interactive() {
            self.stderr.io.borrow_mut().write_all(prompt.as_bytes())?;
        }
        let mut line = String::new();
        self.stdin.io.borrow_mut().as_mut().take(MAX_LINE_BYTES).read_line(&mut line)?;
        if line.len() as u64 == MAX_LINE_BYTES {
            return Err(io::Error::other(format!("the line is not under {MAX_LINE_BYTES} bytes")));
        }
        Ok(line)
    }

    /// The same, but what is typed is not shown. Only the line's end is dropped.
    pub(crate) fn ask_secret(&self, prompt: &str) -> io::Result<String> {
        let shown = self.is_interactive().then(|| tcgetattr(io::stdin())).transpose()?;
        if let Some(mut hidden) = shown.clone() {
            hidden.local_flags = (hidden.local_flags - LocalFlags::ECHO) | LocalFlags::ECHONL;
            tcsetattr(io::stdin(), SetArg::TCSANOW, &hidden)?;
        }
        let line = self.ask(prompt);
        shown.map(|shown| tcsetattr(io::stdin(), SetArg::TCSANOW, &shown)).transpose()?;
        Ok(line?.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
    }
}
