//! The agent's own log: to standard error, and into a ring that `coold.logs` reads.

mod journal;
mod rotation;

use std::{io, sync::Arc};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

pub use self::journal::Journal;
use self::rotation::Stderr;
use crate::{
    data_dir::DataDir,
    settings::{LogFormat, Settings},
};

pub fn start(dir: &DataDir, settings: &Settings) -> Journal {
    let (journal, level) = (Journal::default(), settings.log_level());
    let sink = Arc::new(Sink { journal: journal.clone(), stderr: Stderr::new(dir).into() });
    let layer = match settings.log_format.unwrap_or_default() {
        LogFormat::Text => fmt::layer().with_writer(sink).boxed(),
        LogFormat::Json => {
            fmt::layer().json().flatten_event(true).with_span_list(false).with_writer(sink).boxed()
        }
    };
    // Below `warn`, other crates log frames and headers, which hold secrets.
    let targets =
        Targets::new().with_target("coolmesh", level).with_default(LevelFilter::WARN.min(level.into()));
    tracing_subscriber::registry().with(layer).with(targets).init();
    journal
}

struct Sink {
    journal: Journal,
    stderr: Mutex<Stderr>,
}

/// Each write is one whole event.
impl io::Write for &Sink {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = one_line(event);
        self.stderr.lock().write(&line);
        self.journal.push(line);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// So that text which an event quotes cannot pass for another event.
fn one_line(event: &[u8]) -> String {
    String::from_utf8_lossy(event).trim_end().replace('\n', "\\n").replace('\r', "\\r") + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_event_is_one_line() {
        assert_eq!(super::one_line(b"WARN a\r\nINFO b\n"), "WARN a\\r\\nINFO b\n");
    }
}
