//! A server that a benchmark starts for itself.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use coolmesh_lab::wait;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::process;

const START_LIMIT: Duration = Duration::from_secs(120);

/// Killed when dropped, with its children.
pub struct Daemon {
    child: Child,
    log: PathBuf,
    is_stopped: bool,
}

impl Daemon {
    /// Runs the command in `folder`, where it also logs, with no settings from our environment.
    pub fn start(command: &mut Command, folder: &Path) -> Result<Self> {
        let log = folder.join("log");
        let file = File::create(&log)?;
        let given: Vec<_> = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .collect();
        command.env_clear().envs(given).current_dir(folder).process_group(0);
        let child = (command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn())
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { child, log, is_stopped: false })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Repeats `attempt` until it succeeds, but not once the daemon has ended.
    pub fn await_ready<T>(&self, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        wait::until(what, START_LIMIT, || process::is_running(self.pid()).then(&mut attempt).transpose())
            .and_then(|ready| ready.with_context(|| format!("it ended during the wait for {what}")))
            .with_context(|| self.log_tail())
    }

    /// Returns once it has ended.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        killpg(self.pid(), signal)?;
        wait::until("its end", Duration::from_secs(60), || self.child.try_wait()?.context("it runs"))?;
        self.is_stopped = true;
        Ok(())
    }

    /// For the report of a failure.
    pub fn log_tail(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        format!("its log ends:\n{}\n", lines[lines.len().saturating_sub(10)..].join("\n"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Once it has been waited for, its pid may be another's.
        if !self.is_stopped {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_daemon_that_ends_is_reported_with_its_log_and_had_only_its_own_variables() {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new("/usr/bin/env"));
        let daemon = Daemon::start(command.env("GIVEN", "1"), folder.path()).unwrap();
        let error = daemon.await_ready::<()>("an answer", || bail!("none")).unwrap_err();
        assert_eq!(format!("{error:#}"), "its log ends:\nGIVEN=1\n: it ended during the wait for an answer");
    }
}
