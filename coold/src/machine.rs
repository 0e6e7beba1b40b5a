//! The machine as a whole: what it is, and how much of it is in use.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use coolmesh_mesh::Mesh;
use coolmesh_schema::{
    VERSION,
    enrolment::Enrolment,
    facts::Resources,
    failure::{Failure, FailureKind},
    names::FenceScope,
    primitives::{HostDescription, HostUsage, Sample},
};
use nix::sys::statvfs::statvfs;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
use tokio::sync::watch;

use crate::{
    discovery::Registry,
    history::{self, Ledger},
    runtime::Runtime,
    wait::within,
};

const CPU_SAMPLE: Duration = Duration::from_millis(250);
const PUBLISH_INTERVAL: Duration = Duration::from_secs(30);
/// Podman may hang, and the rest of the answer is worth having without it.
const PODMAN_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Machine {
    pub mesh: Mesh,
    pub runtime: Option<Arc<Runtime>>,
    pub data_dir: PathBuf,
    pub enrolment: watch::Receiver<Enrolment>,
    pub history: Arc<parking_lot::Mutex<Ledger>>,
}

impl Machine {
    pub async fn describe(&self, fences: BTreeMap<FenceScope, u64>) -> Result<HostDescription> {
        let id = self.mesh.id().clone();
        let fact =
            self.mesh.view().read().host(&id).cloned().context("this host has not published itself")?;
        let podman_version = match &self.runtime {
            Some(runtime) => within(PODMAN_LIMIT, runtime.podman_version()).await.ok(),
            None => None,
        };
        let system = sample()?;
        Ok(HostDescription {
            id,
            name: fact.name,
            region: fact.region,
            subnet: fact.subnet,
            mesh_address: fact.mesh_address,
            version: VERSION.into(),
            podman_version,
            hostname: System::host_name().unwrap_or_default(),
            os: System::long_os_version().unwrap_or_default(),
            kernel: System::kernel_version().unwrap_or_default(),
            architecture: architecture().into(),
            cpus: system.cpus().len().try_into()?,
            memory_bytes: system.total_memory(),
            unix_time_ms: unix_time().as_millis().try_into()?,
            fences,
            flux: self.enrolment.borrow().flux.clone(),
        })
    }

    pub fn require_control_plane(&self) -> Result<(), Failure> {
        let none = || Failure::new(FailureKind::Conflict, "this host has no control plane to ask");
        self.enrolment.borrow().listeners.first().map(drop).ok_or_else(none)
    }

    pub async fn usage(&self) -> Result<HostUsage> {
        let (disk_bytes, disk_available_bytes) = self.disk().await?;
        let mut system = sample()?;
        tokio::time::sleep(CPU_SAMPLE).await;
        system.refresh_specifics(measures());
        let load = System::load_average()?;
        Ok(HostUsage {
            uptime_seconds: System::uptime()?,
            cpu_percent: system.global_cpu_usage(),
            load: [load.one, load.five, load.fifteen],
            memory_bytes: system.total_memory(),
            memory_available_bytes: system.available_memory(),
            swap_bytes: system.total_swap(),
            swap_free_bytes: system.free_swap(),
            disk_bytes,
            disk_available_bytes,
        })
    }

    /// Samples the host and its containers at every step of the history.
    pub fn record(self) -> Result<impl Future<Output = ()>> {
        let mut system = sample()?;
        Ok(async move {
            tokio::time::sleep(CPU_SAMPLE).await;
            loop {
                let at = unix_time().as_secs() / history::STEP_SECONDS * history::STEP_SECONDS;
                system.refresh_specifics(measures());
                let now = resources(&system, self.disk().await.unwrap_or_default());
                let host = Sample {
                    at,
                    cpu_millis: now.cpu_millis - now.cpu_idle_millis,
                    memory_bytes: now.memory_bytes.saturating_sub(now.memory_available_bytes),
                    disk_bytes: now.disk_bytes.saturating_sub(now.disk_available_bytes),
                };
                let containers = match &self.runtime {
                    Some(runtime) => within(PODMAN_LIMIT, runtime.containers.readings()).await,
                    None => Ok(Vec::new()),
                };
                self.history.lock().add(host, containers.unwrap_or_default());
                let next = Duration::from_secs(at + history::STEP_SECONDS);
                // A little past the step, so that the clock cannot show the last one again.
                tokio::time::sleep(next.saturating_sub(unix_time()) + CPU_SAMPLE).await;
            }
        })
    }

    async fn disk(&self) -> Result<(u64, u64)> {
        match &self.runtime {
            Some(runtime) => disk(&within(PODMAN_LIMIT, runtime.storage_path()).await?),
            None => disk(&self.data_dir),
        }
    }
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Keeps the resources in this host's row near the truth.
pub fn publish_resources(registry: Arc<Registry>, runtime: Arc<Runtime>) -> Result<impl Future<Output = ()>> {
    let mut system = sample()?;
    Ok(async move {
        let (mut published, mut storage, mut pause) = (None, None, CPU_SAMPLE);
        loop {
            tokio::time::sleep(std::mem::replace(&mut pause, PUBLISH_INTERVAL)).await;
            system.refresh_specifics(measures());
            if storage.is_none() {
                storage = within(PODMAN_LIMIT, runtime.storage_path()).await.ok();
            }
            let now =
                resources(&system, storage.as_deref().and_then(|path| disk(path).ok()).unwrap_or_default());
            if published.as_ref().is_none_or(|before| has_moved(before, &now)) {
                published = Some(now.clone());
                registry.amend_host(|host| host.resources = Some(now)).await;
            }
        }
    })
}

fn measures() -> RefreshKind {
    RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing().with_usage())
        .with_memory(MemoryRefreshKind::everything())
}

fn sample() -> Result<System> {
    System::new_with_specifics(measures()).context("cannot measure this machine")
}

/// Its size, and how much of that is free.
fn disk(path: &Path) -> Result<(u64, u64)> {
    let disk = statvfs(path).with_context(|| format!("cannot measure {}", path.display()))?;
    Ok((disk.blocks() * disk.fragment_size(), disk.blocks_available() * disk.fragment_size()))
}

fn resources(system: &System, (disk_bytes, disk_available_bytes): (u64, u64)) -> Resources {
    let cpu_millis = system.cpus().len() as u32 * 1000;
    Resources {
        architecture: architecture().into(),
        cpu_millis,
        cpu_idle_millis: (cpu_millis as f32 * (1.0 - system.global_cpu_usage() / 100.0)) as u32,
        memory_bytes: system.total_memory(),
        memory_available_bytes: system.available_memory(),
        disk_bytes,
        disk_available_bytes,
    }
}

fn has_moved(before: &Resources, now: &Resources) -> bool {
    (before.cpu_millis, before.memory_bytes) != (now.cpu_millis, now.memory_bytes)
        || before.cpu_idle_millis.abs_diff(now.cpu_idle_millis) >= now.cpu_millis / 20
        || before.memory_available_bytes.abs_diff(now.memory_available_bytes) >= now.memory_bytes / 20
        || before.disk_available_bytes.abs_diff(now.disk_available_bytes) > now.disk_bytes / 50
}

/// As images name it.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_drift_is_not_published() {
        let with = |cpu_idle_millis, memory_available_bytes| Resources {
            architecture: "amd64".into(),
            cpu_millis: 2000,
            cpu_idle_millis,
            memory_bytes: 1000,
            memory_available_bytes,
            disk_bytes: 1000,
            disk_available_bytes: 500,
        };
        let moved =
            [with(1099, 451), with(900, 500), with(1000, 550)].map(|now| has_moved(&with(1000, 500), &now));
        assert_eq!(moved, [false, true, true]);
        assert!(has_moved(&with(1000, 500), &Resources { disk_available_bytes: 470, ..with(1000, 500) }));
    }
}
