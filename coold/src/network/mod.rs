//! The host's bridge, its tunnel to the other hosts, and the firewall between containers.
//!
//! All three live in the kernel or in a process of their own, and carry traffic while coold is away.

mod firewall;
mod kernel;
mod links;
mod wireguard;

use std::{net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use coolmesh_mesh::Mesh;
use coolmesh_schema::{
    enrolment::Enrolment,
    facts::WireGuardFact,
    names::ContainerName,
    network::gateway,
    primitives::{PortMapping, PortProtocol},
};
use ipnet::Ipv4Net;
use tokio::time::MissedTickBehavior;

use self::{firewall::Firewall, links::Links, wireguard::WireGuard};
use crate::{podman::Podman, settings::Settings};

pub const PODMAN_NETWORK: &str = "coolmesh";
pub const BRIDGE: &str = "coolmesh0";
pub const TUNNEL: &str = "coolmesh-wg";
/// An idle pair with one end on the bridge: netavark deletes a bridge that has no port.
const KEEPER: [&str; 2] = ["coolmesh-keep0", "coolmesh-keep1"];

/// What WireGuard adds to a packet over IPv6, the worse case.
const TUNNEL_OVERHEAD: u32 = 80;
const ETHERNET_MTU: u32 = 1500;
/// How often what something else may have undone is put back.
const REPAIR_INTERVAL: Duration = Duration::from_secs(10);

/// What a process that outlives the agent is for.
#[derive(clap::Subcommand)]
pub enum Role {
    /// Be the WireGuard device, where the kernel has none
    Wireguard,
}

impl Role {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Wireguard => wireguard::run_userspace(),
        }
    }
}

/// Where this host stands in the overlay.
#[derive(Debug, Clone, Copy)]
struct Overlay {
    pool: Ipv4Net,
    subnet: Ipv4Net,
    mtu: u32,
}

pub struct Network {
    pub firewall: Firewall,
    wireguard: WireGuard,
    links: Links,
    mesh: Mesh,
}

impl Network {
    pub async fn start(
        folder: &Path,
        settings: &Settings,
        enrolment: &Enrolment,
        mesh: Mesh,
        podman: &Podman,
    ) -> Result<Arc<Self>> {
        let links = Links::open()?;
        let own = settings.mesh_address()?.ip();
        let mtu = links.mtu_at(own).await?.unwrap_or(ETHERNET_MTU).min(ETHERNET_MTU) - TUNNEL_OVERHEAD;
        let overlay = Overlay { pool: enrolment.pool, subnet: enrolment.subnet, mtu };
        if let Some(taken) = links.route_within(overlay.pool, &[BRIDGE, TUNNEL]).await? {
            anyhow::bail!(
                "this host already routes {taken}, which lies in the cluster's pool {}",
                overlay.pool
            );
        }

        // The firewall goes up before anything can be forwarded.
        let firewall = Firewall::open(folder, overlay, mesh.view().clone())?;
        firewall.sync().await?;
        kernel::prepare(folder).await?;
        make_bridge(&links, podman, overlay).await.context("cannot set up the bridge")?;
        let endpoint = (own, settings.wireguard_port()).into();
        let wireguard = WireGuard::open(folder, overlay, endpoint, mesh.clone())?;
        wireguard.ensure_device(&links).await?;

        let network = Arc::new(Self { firewall, wireguard, links, mesh });
        network.follow_facts().await?;
        Ok(network)
    }

    pub fn wireguard_fact(&self) -> WireGuardFact {
        self.wireguard.fact()
    }

    /// Takes note that a container has started, stopped or gone. `ports` are those that it has now.
    pub async fn observe(&self, container: &ContainerName, ports: &[PortMapping]) -> Result<()> {
        let is_wildcard = |port: &&PortMapping| {
            port.protocol == PortProtocol::Tcp && matches!(port.host_ip.as_str(), "" | "0.0.0.0")
        };
        let wildcards = ports.iter().filter(is_wildcard).map(|port| port.host_port.get());
        self.firewall.set_published(container, wildcards.collect()).await
    }

    /// Returns once the kernel reflects every fact that the view held when this was called.
    pub async fn follow_facts(&self) -> Result<()> {
        let (firewall, wireguard) = tokio::join!(self.firewall.sync(), self.wireguard.sync());
        firewall.and(wireguard)
    }

    pub async fn keep_up(self: Arc<Self>) {
        let mut changed = self.mesh.view().changed();
        let mut repairs = tokio::time::interval(REPAIR_INTERVAL);
        repairs.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let outcome = tokio::select! {
                Ok(()) = changed.changed() => self.follow_facts().await,
                _ = repairs.tick() => self.repair().await,
            };
            if let Err(error) = outcome {
                tracing::warn!("cannot update the network: {error:#}");
            }
        }
    }

    async fn repair(&self) -> Result<()> {
        let (firewall, device) =
            tokio::join!(self.firewall.reapply(), self.wireguard.ensure_device(&self.links));
        firewall.and(device).and(self.wireguard.sync().await)
    }
}

async fn make_bridge(links: &Links, podman: &Podman, overlay: Overlay) -> Result<()> {
    match podman.network_subnets(PODMAN_NETWORK).await? {
        Some(subnets) => ensure!(
            subnets == [overlay.subnet.to_string()],
            "Podman's network {PODMAN_NETWORK} has {subnets:?}, not {}; `podman network rm` removes it",
            overlay.subnet
        ),
        None => {
            // Podman refuses a subnet that is already on a link.
            links.delete(BRIDGE).await?;
            podman.create_network(PODMAN_NETWORK, BRIDGE, overlay.subnet, overlay.mtu).await?;
        }
    }
    let address = Ipv4Net::new(gateway(overlay.subnet), overlay.subnet.prefix_len())?;
    links.ensure_bridge(BRIDGE, address, mac_of(address.addr()), overlay.mtu).await?;
    links.ensure_idle_port(BRIDGE, KEEPER, overlay.mtu).await
}

/// A locally administered MAC that follows from the address.
pub fn mac_of(address: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = address.octets();
    [2, 0, a, b, c, d]
}

pub fn has_bridge() -> bool {
    nix::net::if_::if_nametoindex(BRIDGE).is_ok()
}

/// Lets the bridge go with its last container.
pub async fn release_bridge() -> Result<()> {
    Links::open()?.delete(KEEPER[0]).await
}

pub async fn remove(folder: &Path, podman: &Podman) -> Result<()> {
    let links = Links::open()?;
    podman.remove_network(PODMAN_NETWORK).await?;
    wireguard::stop_userspace(folder).await?;
    for link in [BRIDGE, TUNNEL] {
        links.delete(link).await?;
    }
    kernel::restore(folder, links.has_container_bridge().await?)?;
    firewall::remove_table().await
}

impl Network {
    pub async fn create(
        &self,
        _: &coolmesh_schema::primitives::NetworksCreate,
    ) -> Result<coolmesh_schema::primitives::NetworkSummary> {
        anyhow::bail!("unwritten")
    }

    pub async fn list(
        &self,
        _: &coolmesh_schema::primitives::NetworksList,
    ) -> Result<Vec<coolmesh_schema::primitives::NetworkSummary>> {
        anyhow::bail!("unwritten")
    }

    pub async fn delete(
        &self,
        _: &coolmesh_schema::primitives::NetworksDelete,
    ) -> Result<coolmesh_schema::primitives::Output> {
        anyhow::bail!("unwritten")
    }

    pub async fn reconcile(&self) -> Result<coolmesh_schema::primitives::Output> {
        anyhow::bail!("unwritten")
    }
}
