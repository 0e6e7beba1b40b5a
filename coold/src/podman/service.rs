//! Podman's API service, and what this host needs said to it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit};

use super::{Podman, spec::Rlimit};
use crate::{
    data_dir,
    process::{self, Helper},
};

/// Runs `podman system service` where nothing else does.
pub struct Service {
    pub podman: Podman,
    socket: PathBuf,
    helper: Helper,
}

impl Service {
    pub fn new(socket: PathBuf, folder: &Path) -> Result<Self> {
        Ok(Self { podman: Podman::new(socket.clone())?, socket, helper: Helper::new(folder, "podman") })
    }

    pub async fn ensure(&self) -> Result<()> {
        // A socket that connects has an owner, however slow, and is not ours to replace.
        if tokio::net::UnixStream::connect(&self.socket).await.is_ok() {
            return Ok(());
        }
        tracing::info!(socket = %self.socket.display(), "no Podman answers; starting its API service");
        data_dir::make_dir(self.socket.parent().context("Podman's socket has no folder")?)?;
        let mut command = process::command("podman")?;
        command.args(global_flags());
        command.args(["system", "service", "--time=0"]).arg(format!("unix://{}", self.socket.display()));
        self.helper
            .start(&mut command, || self.podman.answers())
            .await
            .context("Podman's service did not start")
    }

    /// Stops the service only if coold started it.
    pub async fn stop(&self) -> Result<()> {
        self.helper.stop().await
    }
}

/// For a `podman` that works on the host's own store.
pub fn global_flags() -> Vec<&'static str> {
    let has_systemd = Path::new("/run/systemd/system").exists();
    let own = ["--cgroup-manager=cgroupfs", "--events-backend=file"].into_iter().filter(|_| !has_systemd);
    // Only the service's own flag counts: the API ignores a container's `oci_runtime`. And it warns of every
    // event stream that ends, which would fill its log.
    own.chain(runtime_flag()).chain(["--log-level=error"]).collect()
}

/// Settings for every container, so that Podman's defaults work here with no `containers.conf`.
#[derive(Debug, Default)]
pub struct HostQuirks {
    pub r_limits: Vec<Rlimit>,
    /// Podman's default limit on processes then fails.
    pub lacks_pids: bool,
}

impl HostQuirks {
    pub fn detect() -> Result<Self> {
        let lacks_pids =
            v2_controllers().is_some_and(|list| !list.split_whitespace().any(|name| name == "pids"));
        // Podman asks for 2^20 of each, which fails where root may not raise its limits.
        let limit = |name: &str, resource| {
            let most = getrlimit(resource)?.1.min(1 << 20);
            nix::Result::Ok(Rlimit { r#type: name.into(), soft: most, hard: most })
        };
        Ok(Self {
            r_limits: vec![
                limit("nofile", Resource::RLIMIT_NOFILE)?,
                limit("nproc", Resource::RLIMIT_NPROC)?,
            ],
            lacks_pids,
        })
    }
}

fn v2_controllers() -> Option<String> {
    std::fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").ok()
}

/// What has Podman use runc where crun cannot work.
pub fn runtime_flag() -> Option<&'static str> {
    (!crun_can_work() && process::find("runc").is_some()).then_some("--runtime=runc")
}

/// crun refuses a hybrid cgroup tree, and on v2 it insists on raising its memory-lock limit.
pub fn crun_can_work() -> bool {
    let is_hybrid = Path::new("/sys/fs/cgroup/unified/cgroup.controllers").exists();
    !is_hybrid && (v2_controllers().is_none() || may_raise_limits())
}

fn may_raise_limits() -> bool {
    const CAP_SYS_RESOURCE: u64 = 1 << 24;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    mask.is_none_or(|mask| mask & CAP_SYS_RESOURCE != 0)
}
