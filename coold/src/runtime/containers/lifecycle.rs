//! Starting, stopping and removing a container.

use std::time::Duration;

use anyhow::{Context, Result};
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::ContainerName,
    primitives::{ContainersDelete, ContainersRestart, ContainersStop, RestartPolicy, Written},
};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::{Containers, ports};
use crate::{
    runtime::{leases::Resume, record::Found},
    wait::Turn,
};

const DEFAULT_GRACE_SECONDS: u32 = 10;
const HALT_LIMIT: Duration = Duration::from_secs(60);
const HALT_PAUSE: Duration = Duration::from_millis(10);
const RESUMED_AT_ONCE: usize = 4;

impl Containers {
    pub async fn start(&self, id: &ContainerName) -> Result<Written> {
        let (found, _turns) = self.take_turn(id).await?;
        self.conclude(&found.name, self.run(&found, None).await).await
    }

    pub async fn restart(&self, request: &ContainersRestart) -> Result<Written> {
        let (found, _turns) = self.take_turn(&request.id).await?;
        self.conclude(&found.name, self.run(&found, Some(grace(request.timeout_seconds))).await).await
    }

    pub async fn stop(&self, request: &ContainersStop) -> Result<Written> {
        let (found, _turns) = self.take_turn(&request.id).await?;
        let name = &found.name;
        self.crashes.lock().end_rest(name);
        self.leases.lock().await.update(|leases| leases.note_stop(name, found.record.restart_policy)).await?;
        self.conclude(name, self.halt(&found, grace(request.timeout_seconds)).await).await
    }

    pub async fn delete(&self, request: &ContainersDelete) -> Result<Written> {
        let (found, _turns) = self.take_turn(&request.id).await?;
        if found.is_running() && !request.force {
            let message = format!("container {} is running: stop it, or use force", found.name);
            return Err(Failure::new(FailureKind::Conflict, message).into());
        }
        self.crashes.lock().end_rest(&found.name);
        self.conclude(&found.name, self.podman.remove_container(&found.id, request.force).await).await
    }

    /// Starts what a reboot stopped. Podman's restart policies do not reach that far.
    pub(in crate::runtime) async fn resume(&self, has_rebooted: bool) {
        let names = self.leases.lock().await.get().to_resume(has_rebooted);
        let resume = |name: ContainerName| async move {
            let is_running = self.swept.lock().await.get(&name).is_some_and(|glance| glance.is_running());
            if !is_running && let Err(error) = self.start(&name).await {
                tracing::warn!(container = %name, "cannot resume a container: {error:#}");
            }
        };
        stream::iter(names).for_each_concurrent(RESUMED_AT_ONCE, resume).await;
    }

    /// Leaves the container running, after a stop with this grace if there is one.
    pub(super) async fn run(&self, found: &Found, stop_first: Option<u32>) -> Result<()> {
        self.crashes.lock().end_rest(&found.name);
        let is_due = stop_first.is_some() || !found.is_running();
        if is_due {
            // The settings may have changed since it was made, and so may where its paths lead.
            self.gate.admit(&found.record.claims).await?;
        }
        // Noted first, so that no power cut can come between the start and the note.
        let before = self.set_resume(&found.name, Resume::once_started(found.record.restart_policy)).await?;
        if let Some(grace) = stop_first {
            self.halt(found, grace).await?;
        }
        let started = if is_due { self.launch(found).await } else { Ok(()) };
        if started.is_err() {
            self.set_resume(&found.name, before).await?;
        }
        started.with_context(|| format!("cannot start container {}", found.name))
    }

    async fn launch(&self, found: &Found) -> Result<()> {
        if let Err(taken) = ports::await_free(&found.record.ports).await {
            // Its restart policy may have got there first.
            return if self.require(&found.id).await?.is_running() { Ok(()) } else { Err(taken.into()) };
        }
        let mut uses = Vec::new();
        for volume in found.inspected.volumes() {
            uses.push(self.volumes.uses.take(volume).await);
        }
        let started = self.podman.start_container(&found.id).await;
        if started.is_err() {
            ports::reclaim(&self.podman, &found.record.ports).await;
        }
        started
    }

    /// Podman 4.3 ignores a stop that falls between an exit and the restart that follows it.
    pub(super) async fn halt(&self, found: &Found, grace: u32) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(grace.into()) + HALT_LIMIT;
        loop {
            self.podman.stop_container(&found.id, grace).await?;
            if found.record.restart_policy == RestartPolicy::No || self.require(&found.id).await?.is_at_rest()
            {
                return Ok(());
            }
            if Instant::now() > deadline {
                let message = format!("container {} keeps restarting: delete it with force", found.name);
                return Err(Failure::new(FailureKind::Timeout, message).into());
            }
            sleep(HALT_PAUSE).await;
        }
    }

    pub(super) async fn set_resume(&self, name: &ContainerName, resume: Resume) -> Result<Resume> {
        self.leases.lock().await.update(|leases| leases.set_resume(name, resume)).await
    }

    /// Even a change that failed may have done something, so the facts are refreshed either way.
    pub(super) async fn conclude(&self, name: &ContainerName, outcome: Result<()>) -> Result<Written> {
        let position = self.settle(name).await;
        outcome?;
        Ok(Written { output: String::new(), position: position? })
    }

    pub(super) async fn take_turn(&self, id: &ContainerName) -> Result<(Found, [Option<Turn>; 2])> {
        let by_id = self.changes.take(id).await;
        let found = self.require(id).await?;
        if found.name == *id {
            return Ok((found, [Some(by_id), None]));
        }
        let by_name = self.changes.take(&found.name).await;
        // It may have changed during that wait.
        Ok((self.require(id).await?, [Some(by_id), Some(by_name)]))
    }
}

fn grace(seconds: u32) -> u32 {
    if seconds == 0 { DEFAULT_GRACE_SECONDS } else { seconds }
}
