//! Binds each port of the bridge to one address, so that no container can pass for another.
//!
//! Podman makes a container's link, with the MAC that follows from its address, before the container
//! runs. The address is read from there once, and kept as the alias of the host's end of the link:
//! that is out of the container's reach, outlives coold, and goes with the link.

mod chains;

use std::{collections::BTreeMap, net::Ipv4Addr};

use anyhow::Result;
use coolmesh_schema::network::gateway;
use futures_util::Stream;
use ipnet::Ipv4Net;
use tokio::sync::Mutex;

use super::{
    BRIDGE, bridge,
    links::{Link, Links},
    netlink::Notices,
    table::{Family, Table},
};

const ALIAS_PREFIX: &str = "coold ";

/// The index of the port that each address is bound to.
type Bindings = BTreeMap<Ipv4Addr, u32>;

pub struct Guard {
    pub table: Table,
    subnet: Ipv4Net,
    link_changes: Notices,
    is_current: Mutex<bool>,
}

impl Guard {
    pub fn open(subnet: Ipv4Net) -> Result<Self> {
        let (table, link_changes) = (Table::open(Family::BRIDGE)?, Notices::of_links()?);
        Ok(Self { table, subnet, link_changes, is_current: Mutex::new(false) })
    }

    /// Has an item whenever [`Self::sync`] may have work.
    pub fn changes(&self) -> impl Stream<Item = ()> {
        self.link_changes.arrivals()
    }

    /// Returns once the ports that exist now are bound. It costs next to nothing if no link has changed.
    pub async fn sync(&self, links: &Links) -> Result<()> {
        let mut is_current = self.is_current.lock().await;
        *is_current &= !self.link_changes.discard();
        if !*is_current {
            self.table.load(chains::render(self.subnet, &self.bind(links).await?)).await?;
            *is_current = true;
        }
        Ok(())
    }

    async fn bind(&self, links: &Links) -> Result<Bindings> {
        let ports = links.ports_of(BRIDGE).await?;
        let mut bindings: Bindings =
            ports.iter().filter_map(|port| Some((bound(port)?, port.index))).collect();
        for port in ports.iter().filter(|port| bound(port).is_none()) {
            let claim = links.peer_mac(port).await?.and_then(|mac| bridge::address_of(&mac));
            if let Some(address) = claim.filter(|address| is_free(*address, self.subnet, &bindings)) {
                links.set_alias(port, format!("{ALIAS_PREFIX}{address}")).await?;
                bindings.insert(address, port.index);
            }
        }
        Ok(bindings)
    }
}

fn bound(port: &Link) -> Option<Ipv4Addr> {
    port.alias.strip_prefix(ALIAS_PREFIX)?.parse().ok()
}

fn is_free(address: Ipv4Addr, subnet: Ipv4Net, bindings: &Bindings) -> bool {
    subnet.contains(&address) && address != gateway(subnet) && !bindings.contains_key(&address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_port_gets_neither_a_bound_address_nor_the_gateway_nor_another_hosts() {
        let (subnet, bindings) = ("10.210.1.0/24".parse().unwrap(), [([10, 210, 1, 3].into(), 7)].into());
        let claims = [[10, 210, 1, 4], [10, 210, 1, 3], [10, 210, 1, 1], [10, 210, 2, 4]];
        assert_eq!(claims.map(|claim| is_free(claim.into(), subnet, &bindings)), [true, false, false, false]);
    }
}
