//! Processes, known by more than a pid that the kernel may give out again.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::wait;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    /// In clock ticks since the machine booted; the same in every pid namespace.
    started: u64,
}

impl Process {
    /// Reads a `/proc/<pid>/stat`, or a saved copy of one. A process that has ended is absent.
    pub fn from_stat(path: &Path) -> Option<Self> {
        Self::parse(&fs::read_to_string(path).ok()?)
    }

    pub fn of(pid: i32) -> Option<Self> {
        Self::from_stat(Path::new(&format!("/proc/{pid}/stat")))
    }

    fn parse(stat: &str) -> Option<Self> {
        let pid = stat.split_once(' ')?.0.parse().ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // A leader shows as a zombie while its other threads still hold the files and sockets.
        let ended = matches!(fields[0], "Z" | "X") && fields.get(17)?.parse::<u32>().ok()? <= 1;
        (!ended).then_some(Self { pid, started: fields.get(19)?.parse().ok()? })
    }

    pub fn is_running(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    pub fn path(self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.pid).into()
    }

    /// Finds, among our own pids, the process that `init`'s namespace knows as this one.
    pub fn seen_from_outside(self, init: Self) -> Option<Self> {
        let namespace = fs::read_link(init.path("ns/pid")).ok()?;
        let pids =
            fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter_map(Self::of).find(|candidate| {
            candidate.started == self.started
                && fs::read_link(candidate.path("ns/pid")).is_ok_and(|link| link == namespace)
                && candidate.innermost_pid() == Some(self.pid)
        })
    }

    fn innermost_pid(self) -> Option<i32> {
        let status = fs::read_to_string(self.path("status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace().last()?.parse().ok()
    }

    pub fn has_open(self, dir: &Path) -> bool {
        let files = fs::read_dir(self.path("fd")).into_iter().flatten().flatten();
        files.filter_map(|file| fs::read_link(file.path()).ok()).any(|target| target.starts_with(dir))
    }

    /// Sends the signal, and returns once the process has ended.
    pub fn end(self, signal: Signal) -> Result<()> {
        if self.is_running() {
            match kill(Pid::from_raw(self.pid), signal) {
                Ok(()) | Err(Errno::ESRCH) => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot signal process {}", self.pid));
                }
            }
        }
        wait::until(&format!("process {} to end", self.pid), Duration::from_secs(60), || {
            ensure!(!self.is_running(), "it still runs after {signal}");
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(state: char, threads: u32) -> String {
        format!("42 (a) b (c) {state} 1 42 42 0 -1 4194560 9 0 0 0 0 0 0 0 20 0 {threads} 0 777 1000 10\n")
    }

    #[test]
    fn a_process_has_ended_when_its_last_thread_has() {
        let process = Some(Process { pid: 42, started: 777 });
        assert_eq!(Process::parse(&stat('S', 1)), process);
        assert_eq!(Process::parse(&stat('Z', 3)), process);
        assert_eq!(Process::parse(&stat('Z', 1)), None);
        assert_eq!(Process::parse(""), None);
    }

    #[test]
    fn a_reused_pid_is_another_process() {
        let this = Process::of(std::process::id().cast_signed()).unwrap();
        assert!(this.is_running());
        assert!(!Process { started: this.started + 1, ..this }.is_running());
    }
}
