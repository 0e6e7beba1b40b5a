//! The log of every Flux in this process, at its most talkative.

use std::{io, sync::Once};

use parking_lot::Mutex;
use serde_json::Value;

use super::Files;

static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        TEXT.lock().write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn capture(files: &Files) {
    static STARTED: Once = Once::new();
    let settings = files.settings(&["--log-level=trace", "--log-format=json"]);
    STARTED.call_once(|| coolmesh_flux::start_log(&settings, || Writer));
}

/// The lines so far that hold `text`.
pub fn logged(text: &str) -> Vec<Value> {
    let all = String::from_utf8(TEXT.lock().clone()).unwrap();
    all.lines().filter(|line| line.contains(text)).map(|line| serde_json::from_str(line).unwrap()).collect()
}
