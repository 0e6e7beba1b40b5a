//! The log's format, and what is let into it.

use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt::{self, MakeWriter},
    prelude::*,
};

use crate::settings::{LogFormat, Settings};

/// For the whole process, so only once.
pub fn start_log(settings: &Settings, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let level = settings.log_level;
    // Below `warn`, other crates log frames and headers, which hold secrets.
    let targets = Targets::new().with_target("coolmesh", level).with_default(level.min(LevelFilter::WARN));
    let lines = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = match settings.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(targets).init();
}
