//! The `flux` program: its settings, its signals and its exit code.

use std::{env, io::Write, process::ExitCode, time::Duration};

use clap::CommandFactory;
use coolmesh_ops::{manual, trace};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Flux, Given, Settings, start_log};

/// Every host that dials has a key read for it, and all dial at once after a restart.
const BLOCKING_THREADS: usize = 8;
/// How long a write to disk may hold up the exit.
const LAST_WRITE: Duration = Duration::from_secs(1);

pub fn main() -> ExitCode {
    if let Some(code) = manual::write_if_asked(Settings::command) {
        return code;
    }
    let settings = match configure() {
        Ok(Some(settings)) => settings,
        Ok(None) => return ExitCode::SUCCESS,
        Err(error) => match error.downcast::<clap::Error>() {
            Ok(usage) => usage.exit(),
            Err(error) => {
                eprintln!("error: {error:#}");
                return ExitCode::from(2);
            }
        },
    };
    start_log(&settings, std::io::stderr);
    if let Err(error) = run(&settings) {
        tracing::error!("{error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// `None` if they were only to be printed.
fn configure() -> anyhow::Result<Option<Settings>> {
    let given = Given::gather(&Vec::from_iter(env::args_os().skip(1)), |name| env::var_os(name))?;
    let settings = given.settings()?;
    if !settings.print_config {
        return Ok(Some(settings));
    }
    settings.check()?;
    std::io::stdout().write_all(given.to_toml().as_bytes())?;
    Ok(None)
}

fn run(settings: &Settings) -> anyhow::Result<()> {
    let _spans = trace::start("flux")?;
    // Each host holds a descriptor, and the usual soft limit is 1024.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, hard, hard) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let served = runtime.block_on(serve_until_signalled(settings));
    runtime.shutdown_timeout(LAST_WRITE);
    served
}

async fn serve_until_signalled(settings: &Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signalled = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    Flux::bind(settings).await?.serve(signalled).await;
    Ok(())
}
