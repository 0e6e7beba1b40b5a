//! The container primitives.
//!
//! Changes to one container take turns in the order that they arrive, and always run to their end,
//! so a create whose caller gave up cannot land after the delete that followed it. Containers that
//! coold did not make do not exist here.

use std::{path::Path, sync::Arc, time::SystemTime};

use anyhow::{Context, Result};
use coolmesh_schema::{
    facts::{ContainerFact, ContainerState, Position},
    failure::{Failure, FailureKind},
    names::ContainerName,
    primitives::{
        ContainerSummary, ContainersCreate, ContainersDelete, ContainersLogs, ContainersStop, Created,
        Output, Written,
    },
};
use tokio::sync::Mutex;

use super::{
    images,
    leases::Leases,
    spec::{self, Record, Site},
};
use crate::{
    data_dir::Stored,
    discovery::{Observed, Registry},
    network::Network,
    podman::{HostQuirks, Inspected, Mount, Podman, optional},
    wait::{Turn, Turns},
};

const DEFAULT_GRACE_SECONDS: u32 = 10;

pub struct Containers {
    pub(super) podman: Podman,
    registry: Arc<Registry>,
    network: Arc<Network>,
    site: Site,
    quirks: HostQuirks,
    leases: Mutex<Stored<Leases>>,
    changes: Turns<ContainerName>,
    /// Keeps an older look at a container from being published after a newer one.
    looks: Turns<ContainerName>,
}

/// A container of coold's, as Podman described it.
pub struct Found {
    pub name: ContainerName,
    pub record: Record,
    pub inspected: Inspected,
}

impl Found {
    pub fn is_running(&self) -> bool {
        spec::state(&self.inspected.state.status) == ContainerState::Running
    }
}

impl Containers {
    pub fn open(
        folder: &Path,
        podman: Podman,
        registry: Arc<Registry>,
        network: Arc<Network>,
        site: Site,
    ) -> Result<Arc<Self>> {
        let leases = Mutex::new(Stored::open(folder.join("leases.json"))?);
        let quirks = HostQuirks::detect()?;
        Ok(Arc::new(Self {
            podman,
            registry,
            network,
            site,
            quirks,
            leases,
            changes: Turns::default(),
            looks: Turns::default(),
        }))
    }

    pub async fn create(&self, request: &ContainersCreate) -> Result<Created> {
        self.create_with(request, Vec::new()).await
    }

    /// Host paths are for coold's own containers alone.
    pub(super) async fn create_with(
        &self,
        request: &ContainersCreate,
        mounts: Vec<Mount>,
    ) -> Result<Created> {
        let name = &request.name;
        let _turn = self.changes.take(name).await;
        let made = match self.find(name).await?.filter(|found| found.name == *name) {
            Some(found) if found.record.fingerprint == spec::fingerprint(request)? => Ok(found.inspected.id),
            Some(_) => {
                let message = format!("container {name} already exists, with other settings");
                Err(Failure::new(FailureKind::Conflict, message).into())
            }
            None => self.make(request, mounts).await,
        };
        self.settle(name).await?;
        Ok(Created { id: made? })
    }

    async fn make(&self, request: &ContainersCreate, mounts: Vec<Mount>) -> Result<String> {
        let image = self.podman.inspect_image(&request.image).await?;
        let image = image.ok_or_else(|| images::absent(&request.image))?.config;
        let words =
            image.entrypoint.iter().flatten().chain(&request.command).chain(image.cmd.iter().flatten());
        let first_word = words.map(String::as_str).next();
        let acquire = |leases: &mut Leases| leases.acquire(&request.name, self.site.subnet, unix_now());
        let address = self.leases.lock().await.update(acquire).await??;
        let spec = self.site.spec(request, address, first_word, mounts)?;
        let made = self.podman.create_container(&spec, &self.quirks).await;
        made.with_context(|| format!("cannot create container {}", request.name))
    }

    pub async fn start(&self, id: &ContainerName) -> Result<Written> {
        let (Found { name, record, .. }, _turns) = self.take_turn(id).await?;
        self.leases.lock().await.update(|leases| leases.set_resume(&name, record.persistent)).await?;
        let started = self.podman.start_container(&name).await;
        self.conclude(&name, started.with_context(|| format!("cannot start container {name}"))).await
    }

    pub async fn stop(&self, request: &ContainersStop) -> Result<Written> {
        let (Found { name, .. }, _turns) = self.take_turn(&request.id).await?;
        self.leases.lock().await.update(|leases| leases.set_resume(&name, false)).await?;
        let grace =
            if request.timeout_seconds == 0 { DEFAULT_GRACE_SECONDS } else { request.timeout_seconds };
        self.conclude(&name, self.podman.stop_container(&name, grace).await).await
    }

    pub async fn delete(&self, request: &ContainersDelete) -> Result<Written> {
        let (found, _turns) = self.take_turn(&request.id).await?;
        if found.is_running() && !request.force {
            let message = format!("container {} is running: stop it, or use force", found.name);
            return Err(Failure::new(FailureKind::Conflict, message).into());
        }
        self.conclude(&found.name, self.podman.remove_container(&found.name, request.force).await).await
    }

    pub async fn inspect(&self, id: &ContainerName) -> Result<serde_json::Value> {
        self.podman.inspect_container(&self.require(id).await?.name).await
    }

    pub async fn list(&self) -> Result<Vec<ContainerSummary>> {
        Ok(self
            .podman
            .containers_labelled(spec::LABEL)
            .await?
            .into_iter()
            .filter_map(spec::summary)
            .collect())
    }

    pub async fn logs(&self, request: &ContainersLogs, _: &crate::call::Call) -> Result<Output> {
        let request = ContainersLogs { id: self.require(&request.id).await?.name, ..request.clone() };
        Ok(Output { output: self.podman.container_logs(&request).await? })
    }

    /// Starts what a reboot stopped. Podman's restart policies do not reach that far.
    pub(super) async fn resume(&self) {
        let names = self.leases.lock().await.get().to_resume();
        for name in names {
            if let Err(error) = self.start(&name).await {
                tracing::warn!(container = %name, "cannot resume a container: {error:#}");
            }
        }
    }

    /// Publishes a container's present state, or its absence.
    pub(super) async fn refresh(&self, name: &ContainerName) -> Result<()> {
        match self.changes.try_take(name) {
            Some(_turn) => self.settle(name).await.map(drop),
            // A create under way has a lease and no container yet, so the lease is not ours to judge.
            None => self.look(name).await.map(drop),
        }
    }

    pub(super) async fn refresh_all(&self) -> Result<()> {
        let mut names = self.registry.known_containers().await;
        names.extend(self.leases.lock().await.get().holders().cloned());
        names.extend(self.list().await?.into_iter().map(|container| container.name));
        let mut outcome = Ok(());
        for name in &names {
            outcome = outcome.and(self.refresh(name).await);
        }
        outcome
    }

    /// Even a change that failed may have done something, so the facts are refreshed either way.
    async fn conclude(&self, name: &ContainerName, outcome: Result<()>) -> Result<Written> {
        let position = self.settle(name).await;
        outcome?;
        Ok(Written { output: String::new(), position: position? })
    }

    /// Brings the facts and the leases into line with Podman. The caller has the container's turn.
    pub(super) async fn settle(&self, name: &ContainerName) -> Result<Position> {
        let (position, address) = self.look(name).await?;
        let record = |leases: &mut Leases| match address {
            Some(address) => leases.hold(name, address),
            None => leases.release(name, unix_now()),
        };
        self.leases.lock().await.update(record).await?;
        Ok(position)
    }

    async fn look(&self, name: &ContainerName) -> Result<(Position, Option<std::net::Ipv4Addr>)> {
        let _look = self.looks.take(name).await;
        let found = self.find(name).await?.filter(|found| found.name == *name);
        let ports = found.iter().filter(|it| it.is_running()).flat_map(|it| it.record.wildcard_ports.clone());
        self.network.firewall.set_published(name, ports.collect()).await?;
        let mut seen = found.and_then(|found| spec::observed(found.inspected));
        if let Some(Observed { fact, .. }) = &mut seen
            && fact.restarts > 0
            && fact.exit_code.is_none()
        {
            fact.exit_code = self.last_exit_code(fact).await;
        }
        let address = seen.as_ref().map(|seen| seen.fact.address);
        Ok((self.registry.observe(name, seen).await?, address))
    }

    /// Searching Podman's events is slow, so it is done once for each restart.
    async fn last_exit_code(&self, fact: &ContainerFact) -> Option<i32> {
        match self.registry.published(fact).and_then(|row| row.exit_code) {
            Some(known) => Some(known),
            None => self.podman.last_exit_code(&fact.id).await.ok().flatten(),
        }
    }

    async fn take_turn(&self, id: &ContainerName) -> Result<(Found, [Option<Turn>; 2])> {
        let by_id = self.changes.take(id).await;
        let found = self.require(id).await?;
        let by_name = if found.name == *id { None } else { Some(self.changes.take(&found.name).await) };
        Ok((found, [Some(by_id), by_name]))
    }

    async fn require(&self, id: &ContainerName) -> Result<Found> {
        let missing = || Failure::new(FailureKind::NotFound, format!("container {id} not found")).into();
        self.find(id).await?.ok_or_else(missing)
    }

    pub(super) async fn find(&self, id: &ContainerName) -> Result<Option<Found>> {
        let inspected = optional(self.podman.inspect_container::<Inspected>(id).await)?;
        // Podman takes any prefix of an id, so a missing `db` could otherwise mean container db41….
        let exact = inspected.filter(|it| it.name == id.as_str() || id.as_str().len() >= 12);
        Ok(exact.and_then(|it| {
            Some(Found { name: it.name.parse().ok()?, record: Record::of(&it)?, inspected: it })
        }))
    }
}

fn unix_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Containers {
    pub async fn restart(&self, _: &coolmesh_schema::primitives::ContainersRestart) -> Result<Written> {
        anyhow::bail!("unwritten")
    }

    pub async fn exec(
        &self,
        _: &coolmesh_schema::primitives::ContainersExec,
        _: &crate::call::Call,
    ) -> Result<coolmesh_schema::primitives::Executed> {
        anyhow::bail!("unwritten")
    }

    pub async fn check_health(
        &self,
        _: &coolmesh_schema::primitives::ContainersHealthcheckRun,
        _: &crate::call::Call,
    ) -> Result<coolmesh_schema::primitives::Checked> {
        anyhow::bail!("unwritten")
    }

    pub async fn usage(
        &self,
        _: &coolmesh_schema::primitives::HostContainers,
    ) -> Result<Vec<coolmesh_schema::primitives::ContainerUsage>> {
        anyhow::bail!("unwritten")
    }
}
