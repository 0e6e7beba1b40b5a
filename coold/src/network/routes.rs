//! The host's IPv4 routes, and the link by which it is reached.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::Ipv4Net;

use super::{BRIDGE, TUNNEL};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    pub to: Ipv4Net,
    pub link: String,
}

impl Route {
    /// Whether coold did not make it.
    pub fn is_foreign(&self) -> bool {
        ![BRIDGE, TUNNEL].contains(&self.link.as_str())
    }
}

fn main_table() -> Vec<Route> {
    let route = |row: &str| {
        let cells: Vec<_> = row.split_whitespace().collect();
        // The kernel prints an address as a number, in the machine's byte order.
        let address =
            |index: usize| Some(u32::from_str_radix(cells.get(index)?, 16).ok()?.to_ne_bytes().into());
        Some(Route { to: Ipv4Net::with_netmask(address(1)?, address(7)?).ok()?, link: cells[0].into() })
    };
    String::from_utf8_lossy(&fs::read("/proc/net/route").unwrap_or_default())
        .lines()
        .filter_map(route)
        .collect()
}

/// The link that has the advertised address, or else that of the widest route, and its address.
pub fn uplink(advertised: Option<IpAddr>) -> (String, Option<Ipv4Addr>) {
    let routes = main_table();
    let all = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let links: Vec<_> =
        all.filter_map(|it| Some((it.interface_name, it.address?.as_sockaddr_in()?.ip()))).collect();
    let foreign = routes.iter().filter(|route| route.is_foreign());
    let widest = foreign.min_by_key(|route| route.to.prefix_len()).map(|route| &route.link);
    let found = links.iter().find(|(_, address)| advertised == Some((*address).into()));
    let found = found.or_else(|| links.iter().find(|(name, _)| Some(name) == widest));
    found.map_or_else(Default::default, |(name, address)| (name.clone(), Some(*address)))
}
