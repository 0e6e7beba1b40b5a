//! Ends a program that was run in a container, with all that it started.
//!
//! Podman 4.3 has no call for that, later ones signal only the first process, and none tells the pid
//! of a health check. So the processes are found here, from the monitor that each run has.

use std::{
    collections::BTreeSet,
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use coolmesh_schema::names::ContainerName;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::podman::ExecId;

const END_LIMIT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(10);

struct Member {
    pid: i32,
    parent: i32,
    session: i32,
}

/// Which of the programs in a container.
pub enum Run {
    Exec(ExecId),
    HealthCheck,
}

impl Run {
    fn is_monitored_by(&self, pid: i32) -> bool {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let has = |wanted: &str| words.split(|&byte| byte == 0).any(|word| word == wanted.as_bytes());
        match self {
            Self::Exec(id) => has(id.as_str()),
            // Any other exec is recorded by Podman, and so has a command that tidies up after it.
            Self::HealthCheck => has("--exec-attach") && !has("--exit-command"),
        }
    }
}

/// `container` is the whole id.
pub async fn end(container: &ContainerName, run: Run) -> Result<()> {
    let cgroup = format!("libpod-{container}");
    tokio::task::spawn_blocking(move || kill_all(&cgroup, &run)).await?
}

fn kill_all(cgroup: &str, run: &Run) -> Result<()> {
    let (deadline, mut all) = (Instant::now() + END_LIMIT, members(cgroup));
    // The runtime gives each run a session of its own.
    let mut sessions = all.iter().filter(|it| run.is_monitored_by(it.parent)).map(|it| it.session).collect();
    loop {
        widen(&mut sessions, &all);
        let family = all.iter().filter(|it| sessions.contains(&it.session));
        // One that has just ended cannot be signalled, and need not be.
        if family.filter(|it| kill(Pid::from_raw(it.pid), Signal::SIGKILL).is_ok()).count() == 0 {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "the command, or one of its children, will not end");
        thread::sleep(PAUSE);
        all = members(cgroup);
    }
}

/// Only the container's own processes, so that none of the host's can ever be signalled.
fn members(cgroup: &str) -> Vec<Member> {
    let member = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        fs::read_to_string(entry.path().join("cgroup")).ok().filter(|groups| groups.contains(cgroup))?;
        parse(pid, &String::from_utf8_lossy(&fs::read(entry.path().join("stat")).ok()?))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(member).collect()
}

/// Nothing for a zombie.
fn parse(pid: i32, stat: &str) -> Option<Member> {
    // The program's name, in brackets, may hold anything.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().take(4).collect();
    let [state, parent, _group, session] = fields[..] else { return None };
    (state != "Z").then_some(Member { pid, parent: parent.parse().ok()?, session: session.parse().ok()? })
}

/// Adds the sessions that descendants have made for themselves.
fn widen(sessions: &mut BTreeSet<i32>, all: &[Member]) {
    loop {
        let inside: BTreeSet<_> =
            all.iter().filter(|it| sessions.contains(&it.session)).map(|it| it.pid).collect();
        let before = sessions.len();
        sessions.extend(all.iter().filter(|it| inside.contains(&it.parent)).map(|it| it.session));
        if sessions.len() == before {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_takes_in_its_descendants_sessions_and_no_other() {
        let stats = [
            (10, "10 (init) S 5 10 10 0"),
            (20, "20 (sh) S 6 20 20 0"),
            (21, "21 (an) S 20 (orphan) S 10 21 20 0"),
            (23, "23 (setsid again) S 22 23 23 0"),
            (22, "22 (setsid) S 21 22 22 0"),
            (24, "24 (ended) Z 20 24 24 0"),
            (30, "30 (another exec) S 7 30 30 0"),
        ];
        let all: Vec<_> = stats.into_iter().filter_map(|(pid, stat)| parse(pid, stat)).collect();
        let mut sessions = [20].into();
        widen(&mut sessions, &all);
        assert_eq!(sessions, [20, 22, 23].into());
    }
}
