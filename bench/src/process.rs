//! Starting peers' processes, and reading what any process uses.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

/// The unit of CPU time in `/proc`, which Linux fixes whatever its own tick is.
const TICK: Duration = Duration::from_millis(10);

/// Killed when dropped, with its children.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Runs the command in `folder`, where it also logs, with no settings from our environment.
    pub fn start(command: &mut Command, folder: &Path) -> Result<Self> {
        let log = folder.join("log");
        let file = File::create(&log)?;
        command.env_clear().current_dir(folder).process_group(0);
        let child = (command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn())
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { child, log })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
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
        let _ = killpg(self.pid(), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

pub fn resident_mib(pid: Pid) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
    Ok(kib.with_context(|| format!("process {pid} has ended"))?.parse::<f64>()? / 1024.0)
}

/// In user and kernel mode, over all threads.
pub fn cpu_time(pid: Pid) -> Result<Duration> {
    parse_cpu_time(&fs::read_to_string(format!("/proc/{pid}/stat"))?)
        .with_context(|| format!("process {pid} has ended"))
}

fn parse_cpu_time(stat: &str) -> Option<Duration> {
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let ticks = |index: usize| fields.get(index)?.parse::<u32>().ok();
    (fields[0] != "Z").then_some(TICK * (ticks(11)? + ticks(12)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_user_and_kernel_time_of_a_process_that_runs() {
        let stat = |state| format!("42 (a) b) {state} 1 42 42 0 -1 4194560 9 0 0 0 150 25 7 7 20 0 4 0 777");
        assert_eq!(parse_cpu_time(&stat('S')), Some(Duration::from_millis(1750)));
        assert_eq!(parse_cpu_time(&stat('Z')), None);
    }
}
