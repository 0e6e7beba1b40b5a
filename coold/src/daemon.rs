//! The agent as a process: one to a data folder, started and stopped from the command line.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io::Write,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

use crate::{
    data_dir::{self, DataDir, Entry},
    local, process,
    settings::Settings,
    wait,
};

const UNIT: &str = "coold.service";
const START_LIMIT: Duration = Duration::from_secs(120);

/// The right to be the folder's agent. The kernel takes it back when the process ends.
pub struct Claim {
    _locked: File,
}

pub async fn claim(dir: &DataDir) -> Result<Claim> {
    let path = dir.path(Entry::Pid);
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(&path);
    let mut file = file.with_context(|| format!("cannot open {}", path.display()))?;
    // `running` holds the lock for an instant in order to test it.
    if !wait::until(Duration::from_secs(1), async || file.try_lock().is_ok()).await {
        bail!("coold is already running in {}", dir.root().display());
    }
    file.set_len(0)?;
    writeln!(file, "{}", std::process::id())?;
    Ok(Claim { _locked: file })
}

pub fn is_claimed(dir: &DataDir) -> bool {
    File::open(dir.path(Entry::Pid))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Whether systemd has our unit, and that would run the very same agent.
fn is_unit(dir: &DataDir, settings: &Settings) -> bool {
    let has_unit = ["/usr/lib/systemd/system", "/lib/systemd/system", "/etc/systemd/system"]
        .iter()
        .any(|it| Path::new(it).join(UNIT).exists());
    has_unit
        && Path::new("/run/systemd/system").exists()
        && dir.root() == Path::new(DataDir::DEFAULT)
        && Settings::default().over_saved(dir).is_ok_and(|saved| saved == *settings)
}

/// Where to read it.
pub fn log(dir: &DataDir, settings: &Settings) -> String {
    if is_unit(dir, settings) {
        "`journalctl -u coold`".into()
    } else {
        dir.path(Entry::Log).display().to_string()
    }
}

/// Starts the agent in the background unless it runs, and waits until it answers.
pub async fn start(dir: &DataDir, settings: &Settings) -> Result<()> {
    let client = local::Client::new(dir)?;
    let is_unit = is_unit(dir, settings);
    if is_unit {
        let started = Command::new("systemctl").args(["start", "--no-block", UNIT]).status().await;
        ensure!(started.context("cannot run systemctl")?.success(), "systemd did not start {UNIT}");
    }
    if is_unit || is_claimed(dir) {
        let ready = wait::until(START_LIMIT, || client.is_ready()).await;
        ensure!(ready, "coold does not answer; its log is {}", log(dir, settings));
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--data-dir").arg(dir.root()).arg("run").args(settings.beyond_saved(dir)?.to_flags()?);
    let log = dir.path(Entry::Log);
    let mut child = process::detach(&mut command, &log)?;
    process::await_ready(&mut child, &log, || client.is_ready()).await.context("coold did not start")
}

/// Ends the agent, if it runs. Containers, the overlay and the firewall stay as they are.
pub async fn stop(dir: &DataDir) -> Result<()> {
    if !is_claimed(dir) {
        return Ok(());
    }
    let pid = data_dir::read(&dir.path(Entry::Pid))?.and_then(|text| text.trim().parse().ok());
    if let Some(agent) = pid.and_then(process::Process::of) {
        agent.stop().await?;
    }
    // The lock is let go with the last thread, a moment after the first.
    ensure!(wait::until(Duration::from_secs(10), async || !is_claimed(dir)).await, "coold did not stop");
    Ok(())
}
