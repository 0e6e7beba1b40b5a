//! The container primitives.
//!
//! Changes to one container take turns in the order that they arrive, and always run to their end,
//! so a create whose caller gave up cannot land after the delete that followed it. Containers that
//! coold did not make do not exist here.

mod crashes;
mod create;
mod exec;
mod facts;
mod files;
mod health;
mod lifecycle;
pub(super) mod ports;
mod session;
mod usage;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::Result;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::ContainerName,
    primitives::{ContainerSummary, ContainersLogs, Output},
};
use tokio::sync::Mutex;

use self::{crashes::Crashes, facts::Glance, files::Files};
use super::{
    gate::Gate,
    leases::Leases,
    logs,
    record::{self, Found},
    spec::Site,
    volumes::Volumes,
};
use crate::{
    call::Call,
    data_dir::Stored,
    discovery::Registry,
    network::Network,
    podman::{Inspected, Listed, Podman, optional},
    wait::Turns,
};

/// The shortest part of an id that stands for a container.
const SHORT_ID: usize = 12;

pub struct Containers {
    podman: Podman,
    registry: Arc<Registry>,
    network: Arc<Network>,
    volumes: Arc<Volumes>,
    gate: Arc<Gate>,
    site: Site,
    files: Files,
    leases: Mutex<Stored<Leases>>,
    changes: Turns<ContainerName>,
    /// Keeps an older look at a container from being published after a newer one.
    looks: Turns<ContainerName>,
    /// Each container as the last sweep left it.
    swept: Mutex<BTreeMap<ContainerName, Glance>>,
    crashes: parking_lot::Mutex<Crashes>,
}

impl Containers {
    pub fn open(
        folder: &Path,
        podman: Podman,
        registry: Arc<Registry>,
        network: Arc<Network>,
        volumes: Arc<Volumes>,
        gate: Arc<Gate>,
        site: Site,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            podman,
            registry,
            network,
            volumes,
            gate,
            site,
            files: Files::new(folder.join("files")),
            leases: Mutex::new(Stored::open(folder.join("leases.json"))?),
            changes: Turns::default(),
            looks: Turns::default(),
            swept: Mutex::default(),
            crashes: parking_lot::Mutex::default(),
        }))
    }

    pub async fn inspect(&self, id: &ContainerName) -> Result<serde_json::Value> {
        self.podman.inspect_container(&self.require(id).await?.id).await
    }

    pub async fn list(&self) -> Result<Vec<ContainerSummary>> {
        Ok(self.listed().await?.iter().filter_map(record::summary).collect())
    }

    pub async fn logs(&self, request: &ContainersLogs, call: &Call) -> Result<Output> {
        require_stream(call, request.follow, "follow")?;
        let Found { inspected, .. } = self.require(&request.id).await?;
        logs::read(inspected.log_file(), inspected.state.conmon_pid, request, call).await
    }

    /// Where containers find DNS.
    pub(super) fn gateway(&self) -> std::net::Ipv4Addr {
        coolmesh_schema::network::gateway(self.site.subnet)
    }

    pub(super) async fn find(&self, id: &ContainerName) -> Result<Option<Found>> {
        let inspected = optional(self.podman.inspect_container::<Inspected>(id).await)?;
        // Podman takes any prefix of an id, so a missing `db` could otherwise mean container db41….
        Ok(inspected
            .filter(|it| it.name == id.as_str() || id.as_str().len() >= SHORT_ID)
            .and_then(Found::new))
    }

    async fn find_named(&self, name: &ContainerName) -> Result<Option<Found>> {
        Ok(self.find(name).await?.filter(|found| found.name == *name))
    }

    async fn require(&self, id: &ContainerName) -> Result<Found> {
        let missing = || Failure::new(FailureKind::NotFound, format!("container {id} not found")).into();
        self.find(id).await?.ok_or_else(missing)
    }

    async fn require_running(&self, id: &ContainerName) -> Result<Found> {
        let found = self.require(id).await?;
        if !found.is_running() {
            return Err(Failure::new(FailureKind::Conflict, format!("container {id} is not running")).into());
        }
        Ok(found)
    }

    async fn listed(&self) -> Result<Vec<Listed>> {
        self.podman.containers_labelled(record::LABEL).await
    }
}

pub(super) fn require_stream(call: &Call, is_needed: bool, field: &str) -> Result<(), Failure> {
    if is_needed && !call.is_streamed() {
        return Err(Failure::new(FailureKind::Invalid, format!("{field}: this needs a streamed call")));
    }
    Ok(())
}
