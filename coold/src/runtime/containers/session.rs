//! Ends a program that was run in a container, with all that it started.
//!
//! Podman 4.3 has no call for that, and later ones signal only the first process.

use std::{collections::BTreeSet, fs, time::Duration};

use anyhow::{Result, ensure};
use coolmesh_schema::names::ContainerName;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::task::spawn_blocking;

use crate::wait;

const END_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
struct Member {
    pid: i32,
    parent: i32,
    session: i32,
}

/// The runtime makes each such program the `leader` of a session. `container` is the whole id.
pub async fn end(container: &ContainerName, leader: i32) -> Result<()> {
    let cgroup = format!("libpod-{container}");
    let is_over = || {
        let cgroup = cgroup.clone();
        async move { spawn_blocking(move || kill_family(&cgroup, leader)).await.is_ok_and(|found| found == 0) }
    };
    ensure!(wait::until(END_LIMIT, is_over).await, "process {leader} or one of its children will not end");
    Ok(())
}

/// Gives how many were alive.
fn kill_family(cgroup: &str, leader: i32) -> usize {
    let family = family(leader, &members(cgroup));
    // One that has just ended cannot be signalled, and need not be.
    family.into_iter().filter(|&pid| kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok()).count()
}

/// Only the container's own processes, so that a stale pid can never lead to one of the host's.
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

/// The leader's session, and all descendants, which may have made sessions of their own.
fn family(leader: i32, all: &[Member]) -> BTreeSet<i32> {
    let is_founder = |it: &&Member| leader > 1 && (it.pid == leader || it.session == leader);
    let mut family: BTreeSet<_> = all.iter().filter(is_founder).map(|it| it.pid).collect();
    while let Some(child) = all.iter().find(|it| family.contains(&it.parent) && !family.contains(&it.pid)) {
        family.insert(child.pid);
    }
    family
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_the_session_and_its_descendants() {
        let stats = [
            (10, "10 (init) S 5 10 10 0"),
            (11, "11 (server) S 10 11 10 0"),
            (20, "20 (sh) S 6 20 20 0"),
            (21, "21 (an) S 1 (orphan) S 10 21 20 0"),
            (23, "23 (its child) S 22 22 22 0"),
            (22, "22 (setsid) S 20 22 22 0"),
            (24, "24 (ended) Z 20 20 20 0"),
            (30, "30 (another exec) S 7 30 0 0"),
        ];
        let all: Vec<_> = stats.into_iter().filter_map(|(pid, stat)| parse(pid, stat)).collect();
        assert_eq!(family(20, &all), [20, 21, 22, 23].into());
        assert_eq!(family(0, &all), [].into());
    }
}
