//! A streamed call: items as they come, and then its outcome.

use std::{
    io::{BufRead, BufReader, Read},
    os::unix::net::UnixStream,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use coolmesh_schema::{envelope::StreamLine, stream::Item};
use serde_json::Value;

use super::{Answer, Flux, request_path};
use crate::http::{MAX_REPLY_BYTES, Reply};

/// Dropping it hangs up.
#[derive(Debug)]
pub struct Streamed {
    pub request_id: String,
    /// How long each method may wait for what it reads.
    pub patience: Duration,
    flux: Flux,
    reader: BufReader<UnixStream>,
    /// The start of a line, if a deadline came in the middle of one.
    line: Vec<u8>,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    progress: Vec<String>,
    /// Both outputs, since the last match of `await_output`.
    unmatched: Vec<u8>,
    answer: Option<Answer>,
}

/// All of a streamed call, but for the pages of a watch.
#[derive(Debug)]
pub struct Transcript {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub progress: Vec<String>,
    pub answer: Answer,
}

impl Streamed {
    pub(super) fn open(flux: Flux, request_id: String, stream: UnixStream) -> Result<Self> {
        let mut reader = BufReader::with_capacity(64 << 10, stream);
        let head = Reply::read_head(&mut reader).context("Flux gave no answer")?;
        let is_stream = head.header("Content-Type") == Some("application/x-ndjson");
        let answer = if is_stream { None } else { Some(head.read_body(&mut reader)?.into()) };
        Ok(Self {
            request_id,
            patience: Duration::from_secs(60),
            flux,
            reader,
            line: Vec::new(),
            stdout: Vec::new(),
            stderr: Vec::new(),
            progress: Vec::new(),
            unmatched: Vec::new(),
            answer,
        })
    }

    /// `None` once the outcome has come.
    pub fn next_item(&mut self) -> Result<Option<Item>> {
        self.read_and_keep(self.deadline())
    }

    /// The same, but left out of the transcript: for a stream that is too long to keep.
    pub fn skim(&mut self) -> Result<Option<Item>> {
        self.read(self.deadline())
    }

    /// Reads until the output holds `text`, and gives it from the last match up to the end of this one.
    pub fn await_output(&mut self, text: &str) -> Result<String> {
        let (deadline, mut start) = (self.deadline(), 0);
        loop {
            let mut ends = start + text.len()..=self.unmatched.len();
            if let Some(end) = ends.find(|&end| self.unmatched[..end].ends_with(text.as_bytes())) {
                return Ok(String::from_utf8_lossy(self.unmatched.drain(..end).as_slice()).into_owned());
            }
            start = self.unmatched.len().saturating_sub(text.len());
            let cause = match self.read_and_keep(deadline) {
                Ok(Some(_)) => continue,
                Ok(None) => format!("the call ended with {:?}", self.answer),
                Err(error) => format!("{error:#}"),
            };
            let last = String::from_utf8_lossy(&self.unmatched[self.unmatched.len().saturating_sub(2000)..]);
            bail!("no {text:?} after {last:?}: {cause}");
        }
    }

    /// Sends one input, such as `{"stdin": "ls\n"}` or `"eof"`; Flux must take it.
    pub fn send(&self, input: Value) -> Result<()> {
        let answer = self.flux.request("POST", &(request_path(&self.request_id) + "/input"), Some(&input))?;
        ensure!(answer.status == 204, "Flux refused an input: {answer:?}");
        Ok(())
    }

    /// Reads to the end.
    pub fn finish(mut self) -> Result<Transcript> {
        let deadline = self.deadline();
        while self.read_and_keep(deadline)?.is_some() {}
        let Self { stdout, stderr, progress, answer, .. } = self;
        Ok(Transcript { stdout, stderr, progress, answer: answer.expect("only the outcome ends the items") })
    }

    pub fn hang_up(self) {}

    fn deadline(&self) -> Instant {
        Instant::now() + self.patience
    }

    fn read_and_keep(&mut self, deadline: Instant) -> Result<Option<Item>> {
        let item = self.read(deadline)?;
        let (output, data) = match &item {
            Some(Item::Stdout(data)) => (&mut self.stdout, data),
            Some(Item::Stderr(data)) => (&mut self.stderr, data),
            Some(Item::Progress(text)) => {
                self.progress.push(text.clone());
                return Ok(item);
            }
            _ => return Ok(item),
        };
        ensure!((output.len() as u64) < MAX_REPLY_BYTES, "the output is too long to keep; skim it");
        output.extend_from_slice(&data.0);
        self.unmatched.extend_from_slice(&data.0);
        Ok(item)
    }

    fn read(&mut self, deadline: Instant) -> Result<Option<Item>> {
        if self.answer.is_some() {
            return Ok(None);
        }
        let late = || format!("waited {:?} on the stream of {}", self.patience, self.request_id);
        let left = deadline.saturating_duration_since(Instant::now());
        ensure!(!left.is_zero(), late());
        self.reader.get_ref().set_read_timeout(Some(left))?;
        (&mut self.reader).take(MAX_REPLY_BYTES).read_until(b'\n', &mut self.line).with_context(late)?;
        let line = std::mem::take(&mut self.line);
        ensure!(line.ends_with(b"\n"), "the stream of {} closed with no outcome", self.request_id);
        if let StreamLine::Item(item) = StreamLine::parse(&line).context("a line of the stream is damaged")? {
            return Ok(Some(item));
        }
        self.answer = Some(Answer { status: 200, body: serde_json::from_slice(&line)? });
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn open(lines: &str) -> (Streamed, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        write!(theirs, "HTTP/1.0 200 OK\r\ncontent-type: application/x-ndjson\r\n\r\n{lines}").unwrap();
        (Streamed::open(Flux::new("unused".into()), "r".into(), ours).unwrap(), theirs)
    }

    #[test]
    fn output_is_matched_across_items_and_a_line_outlasts_a_deadline() {
        let (mut call, mut flux) =
            open("{\"item\":{\"stdout\":\"one t\"}}\n{\"item\":{\"stderr\":\"wo three\"}}\n{\"sta");
        assert_eq!(call.await_output("two").unwrap(), "one two");
        let patience = std::mem::replace(&mut call.patience, Duration::from_millis(20));
        let error = call.await_output("two").unwrap_err().to_string();
        assert!(error.starts_with("no \"two\" after \" three\": waited 20ms"), "{error}");

        call.patience = patience;
        flux.write_all(b"tus\":\"ok\",\"request_id\":\"r\",\"data\":7}\n").unwrap();
        let all = call.finish().unwrap();
        assert_eq!((&*all.stdout, &*all.stderr), (&b"one t"[..], &b"wo three"[..]));
        assert_eq!(all.answer.data().unwrap(), 7);
    }

    #[test]
    fn a_stream_that_closes_with_no_outcome_is_an_error() {
        let (call, flux) = open("{\"item\":{\"progress\":\"half\"}}\n");
        drop(flux);
        assert!(call.finish().unwrap_err().to_string().contains("no outcome"));
    }
}
