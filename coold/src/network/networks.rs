//! The network primitives. A network is a namespace on the one bridge, so there is only a list to keep.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Result, bail};
use coolmesh_mesh::Mesh;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::{ContainerName, Namespace},
    primitives::{NetworkName, NetworkSummary},
};
use ipnet::Ipv4Net;
use tokio::sync::Mutex;

use crate::data_dir::Stored;

const MAX_NETWORKS: usize = 10_000;

pub struct Networks {
    subnet: Ipv4Net,
    mesh: Mesh,
    created: Mutex<Stored<BTreeSet<Namespace>>>,
}

impl Networks {
    pub fn open(folder: &Path, subnet: Ipv4Net, mesh: &Mesh) -> Result<Self> {
        Ok(Self {
            subnet,
            mesh: mesh.clone(),
            created: Mutex::new(Stored::open(folder.join("networks.json"))?),
        })
    }

    pub async fn create(&self, namespace: &Namespace) -> Result<NetworkSummary> {
        let mut created = self.created.lock().await;
        if created.get().len() >= MAX_NETWORKS && !created.get().contains(namespace) {
            bail!(Failure::new(FailureKind::Invalid, format!("a host may hold {MAX_NETWORKS} networks")));
        }
        created.update(|all| all.insert(namespace.clone())).await?;
        Ok(self.summary(namespace.clone(), self.in_use().remove(namespace).unwrap_or_default()))
    }

    /// The default network, those that were created, and those that a container is in.
    pub async fn list(&self) -> Vec<NetworkSummary> {
        let mut all = self.in_use();
        for namespace in self.created.lock().await.get().iter().cloned().chain([Namespace::default()]) {
            all.entry(namespace).or_default();
        }
        all.into_iter().map(|(namespace, containers)| self.summary(namespace, containers)).collect()
    }

    pub async fn delete(&self, namespace: &Namespace) -> Result<()> {
        let name = namespace.network_name();
        if *namespace == Namespace::default() {
            bail!(Failure::new(FailureKind::Invalid, format!("{name} is the default network, and stays")));
        }
        if let Some(container) = self.in_use().get(namespace).and_then(|containers| containers.first()) {
            bail!(Failure::new(FailureKind::Conflict, format!("network {name} is in use by {container}")));
        }
        if !self.created.lock().await.update(|all| all.remove(namespace)).await? {
            bail!(Failure::new(FailureKind::NotFound, format!("network {name} not found")));
        }
        Ok(())
    }

    fn in_use(&self) -> BTreeMap<Namespace, Vec<ContainerName>> {
        let mut used = BTreeMap::<_, Vec<_>>::new();
        for container in self.mesh.view().read().containers_of(self.mesh.id()) {
            if let Some(namespace) = &container.namespace {
                used.entry(namespace.clone()).or_default().push(container.name.clone());
            }
        }
        used
    }

    fn summary(&self, namespace: Namespace, containers: Vec<ContainerName>) -> NetworkSummary {
        NetworkSummary { name: NetworkName(namespace.clone()), namespace, subnet: self.subnet, containers }
    }
}
