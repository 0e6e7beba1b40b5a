//! The host's bridge, its tunnel to the other hosts, and the firewall between containers.
//!
//! All three live in the kernel or in a process of their own, and carry traffic while coold is away.

mod bridge;
mod conntrack;
mod firewall;
mod guard;
mod kernel;
mod knock;
pub mod links;
mod mtu;
mod netlink;
mod networks;
pub mod routes;
pub mod rules;
mod silence;
mod table;
mod upkeep;
mod wireguard;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use coolmesh_mesh::Mesh;
use coolmesh_schema::{
    enrolment::Enrolment,
    facts::WireGuardFact,
    failure::{Failure, FailureKind},
    names::ContainerName,
    primitives::{NetworkSummary, NetworksCreate, NetworksDelete, NetworksList, Output, PortMapping},
};
use ipnet::Ipv4Net;

pub use self::{
    bridge::{has_bridge, mac_text, release_bridge},
    knock::knock,
    wireguard::run_userspace,
};
use self::{
    firewall::Firewall, guard::Guard, links::Links, mtu::Underlay, netlink::Notices, networks::Networks,
    wireguard::WireGuard,
};
use crate::{discovery::Registry, dns::standby, podman::Podman, settings::Settings};

pub const PODMAN_NETWORK: &str = "coolmesh";
pub const BRIDGE: &str = "coolmesh0";
pub const TUNNEL: &str = "coolmesh-wg";

/// Where this host stands in the overlay.
#[derive(Debug, Clone, Copy)]
struct Overlay {
    pool: Ipv4Net,
    subnet: Ipv4Net,
    mesh_port: u16,
}

pub struct Network {
    pub firewall: Firewall,
    guard: Guard,
    wireguard: WireGuard,
    networks: Networks,
    underlay: Underlay,
    overlay: Overlay,
    bridge_mtu: u32,
    links: Links,
    link_changes: Notices,
    mesh: Mesh,
    folder: PathBuf,
}

impl Network {
    pub async fn start(
        folder: &Path,
        settings: &Settings,
        enrolment: &Enrolment,
        mesh: Mesh,
        podman: &Podman,
    ) -> Result<Arc<Self>> {
        let (links, link_changes) = (Links::open()?, Notices::of_links()?);
        let overlay @ Overlay { pool, subnet, .. } =
            Overlay { pool: enrolment.pool, subnet: enrolment.subnet, mesh_port: settings.mesh_port() };
        if let Some(taken) = links.routes().await?.iter().find(|it| it.is_foreign() && pool.contains(&it.to))
        {
            let taken = taken.to;
            bail!("this host already routes {taken}, which lies in the cluster's pool {pool}");
        }
        let underlay = Underlay::new(settings, enrolment, mesh.view().clone())?;
        let mtu = underlay.tunnel_mtu(&links).await?;

        // The firewall goes up before anything can be forwarded.
        let (firewall, guard) = (Firewall::open(folder, overlay, &mesh)?, Guard::open(subnet)?);
        firewall.sync().await?;
        guard.sync(&links).await?;
        kernel::prepare(folder).await?;
        let bridge_mtu =
            bridge::make(&links, podman, subnet, mtu).await.context("cannot set up the bridge")?;
        let wireguard = WireGuard::open(folder, overlay, settings, mesh.clone())?;
        wireguard.ensure_device(&links, mtu).await?;
        wireguard.sync().await?;

        Ok(Arc::new(Self {
            firewall,
            guard,
            wireguard,
            networks: Networks::open(folder, subnet, &mesh)?,
            underlay,
            overlay,
            bridge_mtu,
            links,
            link_changes,
            mesh,
            folder: folder.into(),
        }))
    }

    pub fn wireguard_fact(&self) -> WireGuardFact {
        self.wireguard.fact(false)
    }

    /// Keeps the WireGuard part of the host's row true, once that has been announced.
    pub async fn publish(self: Arc<Self>, registry: Arc<Registry>) {
        self.wireguard.publish(&registry).await;
    }

    /// Takes note that a container has started, stopped or gone. `ports` are those that it has now.
    pub async fn observe(&self, container: &ContainerName, ports: &[PortMapping]) -> Result<()> {
        let (guard, ports) =
            tokio::join!(self.guard.sync(&self.links), self.firewall.set_published(container, ports));
        // The loops of `upkeep` try again, and so may the caller, whose container is as it asked.
        guard.and(ports).map_err(|error| Failure::new(FailureKind::Unavailable, format!("{error:#}")).into())
    }

    /// Returns once the kernel reflects every fact that the view held when this was called. It may be
    /// dropped, which leaves nothing half done.
    pub async fn follow_facts(self: &Arc<Self>) -> Result<()> {
        let network = self.clone();
        tokio::spawn(async move { network.sync().await }).await?
    }

    async fn sync(&self) -> Result<()> {
        let (firewall, wireguard) = tokio::join!(self.firewall.sync(), self.wireguard.sync());
        firewall.and(wireguard)
    }

    pub async fn reconcile(&self) -> Result<Output> {
        self.repair().await?;
        Ok(Output { output: format!("firewall rules loaded: {}", self.firewall.count().await) })
    }

    pub async fn create(&self, request: &NetworksCreate) -> Result<NetworkSummary> {
        self.networks.create(&request.name.0).await
    }

    pub async fn list(&self, _: &NetworksList) -> Result<Vec<NetworkSummary>> {
        Ok(self.networks.list().await)
    }

    pub async fn delete(&self, request: &NetworksDelete) -> Result<Output> {
        self.networks.delete(&request.name.0).await.map(|()| Output::default())
    }
}

pub async fn remove(folder: &Path, podman: &Podman) -> Result<()> {
    let links = Links::open()?;
    podman.remove_network(PODMAN_NETWORK).await?;
    standby::stop(folder).await?;
    wireguard::stop_userspace(folder).await?;
    for link in [BRIDGE, TUNNEL] {
        links.delete(link).await?;
    }
    kernel::restore(folder, &links.all().await?)?;
    table::remove_all().await
}
