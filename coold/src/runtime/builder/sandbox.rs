//! The helper process that runs one program of a build.
//!
//! The program has a container's network, and mounts and processes of its own. It is their first process,
//! so when the helper is killed, or coold is, the kernel ends all that it started and drops all its mounts.

use std::{
    fs::{self, File},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
    sys::{prctl::set_pdeathsig, signal::Signal},
    unistd::{Gid, Uid, setgid, setgroups, setuid},
};
use serde::{Deserialize, Serialize};

use crate::process;

/// What lasts for one program. The two that follow lie in it.
pub const SCRATCH: &str = "/run/coolmesh-build";
pub const WORK: &str = "/run/coolmesh-build/work";
pub const CACHE: &str = "/run/coolmesh-build/cache";
/// In the work folder.
pub const RESOLV_CONF: &str = "resolv.conf";
/// Podman's locks, and its runtimes' state, which a second Podman must not share with the host's.
const PRIVATE: [&str; 4] = ["/dev/shm", "/run/runc", "/run/crun", SCRATCH];
const NO_PATH: Option<&str> = None;

#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// The pid of a container.
    pub network_of: i32,
    pub work: PathBuf,
    pub cache: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum User {
    Root,
    /// For whatever reads the source and needs no more.
    Nobody,
}

impl User {
    pub fn id(self) -> u32 {
        if self == Self::Root { 0 } else { 65534 }
    }
}

/// The command that runs `program` there. Killing it kills the program.
pub fn command(place: &Place, user: User, program: &str, args: &[String]) -> Result<tokio::process::Command> {
    let program =
        process::find(program).with_context(|| format!("{program} is not installed on this host"))?;
    let mut command = process::own_helper("build");
    command.arg(serde_json::to_string(&(place, user))?).arg(program).args(args).kill_on_drop(true);
    Ok(command)
}

/// Ends with the program's status.
pub fn run(orders: &str, command: &[String]) -> Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    let (place, user): (Place, User) = serde_json::from_str(orders)?;
    enter(&place).context("cannot make the build's sandbox")?;
    let (program, args) = command.split_first().context("no program was given")?;
    let mut child = Command::new(program);
    child.args(args).current_dir(WORK);
    #[allow(unsafe_code, reason = "only a process in the new namespace can mount its /proc")]
    // SAFETY: this process has one thread, so the child may do anything before it execs.
    unsafe {
        child.pre_exec(move || Ok(become_first(user)?));
    }
    let status = child.status().with_context(|| format!("cannot run {program}"))?;
    std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

fn enter(place: &Place) -> Result<()> {
    setns(File::open(format!("/proc/{}/ns/net", place.network_of))?, CloneFlags::CLONE_NEWNET)?;
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID)?;
    mount(NO_PATH, "/", NO_PATH, MsFlags::MS_REC | MsFlags::MS_SLAVE, NO_PATH)?;
    for folder in PRIVATE {
        fs::create_dir_all(folder)?;
        mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::MS_NODEV, Some("mode=755"))?;
    }
    let bind = |source: &Path, target: &str| mount(Some(source), target, NO_PATH, MsFlags::MS_BIND, NO_PATH);
    for (source, target) in [(&place.work, WORK), (&place.cache, CACHE)] {
        fs::create_dir(target)?;
        bind(source, target)?;
    }
    // The host's own may name a resolver on its loopback.
    bind(&place.work.join(RESOLV_CONF), "/etc/resolv.conf").context("/etc/resolv.conf")
}

fn become_first(user: User) -> nix::Result<()> {
    mount(Some("proc"), "/proc", Some("proc"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, NO_PATH)?;
    if user == User::Nobody {
        setgroups(&[])?;
        setgid(Gid::from_raw(user.id()))?;
        setuid(Uid::from_raw(user.id()))?;
    }
    // Last, because a change of user clears it.
    set_pdeathsig(Signal::SIGKILL)
}
