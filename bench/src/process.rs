//! What a process uses, as `/proc` tells it.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use nix::unistd::Pid;

/// The unit of CPU time in `/proc`, which Linux fixes whatever its own tick is.
const TICK: Duration = Duration::from_millis(10);

pub fn is_running(pid: Pid) -> bool {
    Stat::of(pid).is_ok()
}

pub fn resident_mib(pid: Pid) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
    Ok(kib.with_context(|| format!("process {pid} has ended"))?.parse::<f64>()? / 1024.0)
}

/// In user and kernel mode, over all threads.
pub fn cpu_time(pid: Pid) -> Result<Duration> {
    Ok(Stat::of(pid)?.own_time)
}

pub fn cpu_time_with_ended_children(pid: Pid) -> Result<Duration> {
    Stat::of(pid).map(|stat| stat.own_time + stat.childrens_time)
}

/// Those that run now, each with its program's name and subcommand, such as `podman system service`.
pub fn children(parent: Pid) -> Result<Vec<(String, Pid)>> {
    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let pids = pids.map(Pid::from_raw).filter(|&pid| Stat::of(pid).is_ok_and(|stat| stat.parent == parent));
    let named = |pid| {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let mut words = line.split('\0');
        let program = words.next()?.rsplit('/').next()?;
        let verbs = words.filter(|word| word.starts_with(char::is_alphabetic)).take(2);
        Some(([program].into_iter().chain(verbs).collect::<Vec<_>>().join(" "), pid))
    };
    Ok(pids.filter_map(named).collect())
}

#[derive(Debug, PartialEq)]
struct Stat {
    parent: Pid,
    own_time: Duration,
    /// Of those that have ended and been waited for.
    childrens_time: Duration,
}

impl Stat {
    fn of(pid: Pid) -> Result<Self> {
        let text = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        Self::parse(&text).with_context(|| format!("process {pid} has ended"))
    }

    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let time = |index: usize| Some(TICK * fields.get(index)?.parse::<u32>().ok()?);
        let stat = Self {
            parent: Pid::from_raw(fields.get(1)?.parse().ok()?),
            own_time: time(11)? + time(12)?,
            childrens_time: time(13)? + time(14)?,
        };
        (fields[0] != "Z").then_some(stat)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_user_and_kernel_time_of_a_process_that_runs() {
        let stat = |state| format!("42 (a) b) {state} 1 42 42 0 -1 4194560 9 0 0 0 150 25 7 7 20 0 4 0 777");
        let (own_time, childrens_time) = (Duration::from_millis(1750), Duration::from_millis(140));
        assert_eq!(
            Stat::parse(&stat('S')),
            Some(Stat { parent: Pid::from_raw(1), own_time, childrens_time })
        );
        assert_eq!(Stat::parse(&stat('Z')), None);
    }
}
