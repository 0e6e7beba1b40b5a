//! What coold remembers of a container, and how it reads Podman's descriptions of one. No I/O.

use std::{collections::BTreeMap, net::Ipv4Addr};

use anyhow::Result;
use coolmesh_schema::{
    facts::{ContainerFact, ContainerState, Health},
    names::{ContainerName, Namespace},
    pki::Fingerprint,
    primitives::{ContainerSummary, ContainersCreate, HealthCheck, PortMapping, RestartPolicy},
};
use serde::{Deserialize, Serialize};

use super::{policy::Claim, spec::fingerprint};
use crate::podman::{Inspected, Listed};

/// Marks a container as coold's, and holds its [`Record`].
pub const LABEL: &str = "io.coolmesh.agent.record";

/// As a label, it is made and removed with the container.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// Of the request that made it.
    pub fingerprint: Fingerprint,
    /// On the host's network it holds one too, and does not use it.
    pub address: Ipv4Addr,
    pub has_host_network: bool,
    pub restart_policy: RestartPolicy,
    pub ports: Vec<PortMapping>,
    pub check: Option<HealthCheck>,
    /// Judged again at each start.
    pub claims: Vec<Claim>,
    pub namespace: Option<Namespace>,
    /// The caller's labels, apart from those that the image adds.
    labels: BTreeMap<String, String>,
}

impl Record {
    pub fn new(request: &ContainersCreate, address: Ipv4Addr, claims: Vec<Claim>) -> Result<Self> {
        Ok(Self {
            fingerprint: fingerprint(request)?,
            address,
            has_host_network: !request.network().is_own(),
            restart_policy: request.restart_policy,
            ports: request.ports.clone(),
            check: request.health_check.clone(),
            claims,
            namespace: request.namespace(),
            labels: request.labels.clone(),
        })
    }

    /// Nothing, if the container is not coold's.
    pub fn from_labels(labels: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(labels.get(LABEL)?).ok()
    }

    pub fn to_labels(&self) -> Result<BTreeMap<String, String>> {
        let mut labels = self.labels.clone();
        labels.insert(LABEL.into(), serde_json::to_string(self)?);
        Ok(labels)
    }

    /// Where the host finds its ports.
    pub fn probe_address(&self) -> Ipv4Addr {
        if self.has_host_network { Ipv4Addr::LOCALHOST } else { self.address }
    }
}

/// A container of coold's, as Podman described it.
pub struct Found {
    pub name: ContainerName,
    /// Unlike its name, this cannot come to mean another container.
    pub id: ContainerName,
    pub record: Record,
    pub inspected: Inspected,
}

impl Found {
    pub fn new(inspected: Inspected) -> Option<Self> {
        let record = Record::from_labels(&inspected.config.labels)?;
        Some(Self { name: inspected.name.parse().ok()?, id: inspected.id.parse().ok()?, record, inspected })
    }

    pub fn state(&self) -> ContainerState {
        state(&self.inspected.state.status)
    }

    pub fn is_running(&self) -> bool {
        self.state() == ContainerState::Running
    }

    /// Podman calls it `stopped` until it has applied the restart policy.
    pub fn is_at_rest(&self) -> bool {
        !self.is_running() && self.inspected.state.status != "stopped"
    }

    /// Its health is for the registry to fill in.
    pub fn fact(&self) -> ContainerFact {
        let Self { name, record, inspected, .. } = self;
        // Podman's time for "never" is year 1, and it zeroes the code when the container starts again.
        let has_ended =
            self.state() == ContainerState::Exited && !inspected.state.finished_at.starts_with("0001-");
        ContainerFact {
            id: inspected.id.clone(),
            name: name.clone(),
            namespace: record.namespace.clone(),
            address: record.address,
            image: inspected.image_name.clone(),
            state: self.state(),
            exit_code: has_ended.then_some(inspected.state.exit_code),
            restarts: inspected.restart_count,
            backing_off: false,
            health: Health::Unchecked,
            health_detail: None,
            labels: record.labels.clone(),
        }
    }
}

pub fn summary(container: &Listed) -> Option<ContainerSummary> {
    let record = Record::from_labels(&container.labels)?;
    let host = record.has_host_network.then(|| "host".into());
    Some(ContainerSummary {
        id: container.id.clone(),
        name: container.name()?,
        image: container.image.clone(),
        state: state(&container.state),
        networks: record.namespace.iter().map(Namespace::network_name).chain(host).collect(),
        labels: record.labels,
    })
}

fn state(status: &str) -> ContainerState {
    match status {
        "configured" | "created" | "initialized" => ContainerState::Created,
        "running" => ContainerState::Running,
        "paused" => ContainerState::Paused,
        "stopping" | "removing" => ContainerState::Stopping,
        "stopped" | "exited" => ContainerState::Exited,
        _ => ContainerState::Unknown,
    }
}
