//! The one bridge that all of a host's containers are on.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use coolmesh_schema::network::gateway;
use ipnet::Ipv4Net;

use super::{BRIDGE, PODMAN_NETWORK, links::Links};
use crate::podman::Podman;

/// An idle pair with one end on the bridge: netavark deletes a bridge that has no port.
const KEEPER: [&str; 2] = ["coolmesh-keep0", "coolmesh-keep1"];

/// Makes Podman's network and the bridge, unless they exist. Gives the MTU that containers get, which
/// Podman fixes when its network is made.
pub(super) async fn make(links: &Links, podman: &Podman, subnet: Ipv4Net, mtu: u32) -> Result<u32> {
    let mtu = match podman.inspect_network(PODMAN_NETWORK).await? {
        Some(network) => {
            ensure!(
                network.subnets == [subnet.to_string()],
                "Podman's network {PODMAN_NETWORK} has {:?}, not {subnet}; `podman network rm` removes it",
                network.subnets
            );
            network.mtu.unwrap_or(mtu)
        }
        None => {
            // Podman refuses a subnet that is already on a link.
            links.delete(BRIDGE).await?;
            podman.create_network(PODMAN_NETWORK, BRIDGE, subnet, mtu).await?;
            mtu
        }
    };
    ensure(links, subnet, mtu).await.map(|()| mtu)
}

pub(super) async fn ensure(links: &Links, subnet: Ipv4Net, mtu: u32) -> Result<()> {
    let address = Ipv4Net::new(gateway(subnet), subnet.prefix_len())?;
    links.ensure_bridge(BRIDGE, address, mac_of(address.addr()), mtu).await?;
    super::kernel::route_loopback(BRIDGE)?;
    links.ensure_idle_port(BRIDGE, KEEPER, mtu).await
}

pub fn has_bridge() -> bool {
    nix::net::if_::if_nametoindex(BRIDGE).is_ok()
}

/// Lets the bridge go with its last container.
pub async fn release_bridge() -> Result<()> {
    Links::open()?.delete(KEEPER[0]).await
}

/// A locally administered MAC that follows from the address.
fn mac_of(address: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = address.octets();
    [2, 0, a, b, c, d]
}

pub fn mac_text(address: Ipv4Addr) -> String {
    mac_of(address).map(|byte| format!("{byte:02x}")).join(":")
}

/// The reverse of [`mac_of`].
pub(super) fn address_of(mac: &[u8]) -> Option<Ipv4Addr> {
    <[u8; 4]>::try_from(mac.strip_prefix(&[2, 0])?).ok().map(Ipv4Addr::from)
}
