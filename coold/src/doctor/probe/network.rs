//! The host's routes and packet filters.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use ipnet::Ipv4Net;

use super::{read, sockets};
use crate::{
    doctor::{
        filter::{Table, Tool, iptables, nftables},
        judge::routes::Route,
    },
    process,
};

pub fn has_link(name: &str) -> bool {
    nix::net::if_::if_nametoindex(name).is_ok()
}

/// Those of the main table.
pub fn routes() -> Vec<Route> {
    let route = |row: &str| {
        let cells: Vec<_> = row.split_whitespace().collect();
        let address = |index: usize| match sockets::address(cells.get(index)?)? {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        };
        Some(Route { to: Ipv4Net::with_netmask(address(1)?, address(7)?).ok()?, link: cells[0].into() })
    };
    read("/proc/net/route").lines().filter_map(route).collect()
}

/// The link that has the advertised address, or else that of the widest route, and its address.
pub fn uplink(advertised: Option<IpAddr>, routes: &[Route]) -> (String, Option<Ipv4Addr>) {
    let all = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let links: Vec<_> =
        all.filter_map(|it| Some((it.interface_name, it.address?.as_sockaddr_in()?.ip()))).collect();
    let foreign = routes.iter().filter(|route| route.is_foreign());
    let widest = foreign.min_by_key(|route| route.to.prefix_len()).map(|route| &route.link);
    let found = links.iter().find(|(_, address)| advertised == Some((*address).into()));
    let found = found.or_else(|| links.iter().find(|(name, _)| Some(name) == widest));
    found.map_or_else(Default::default, |(name, address)| (name.clone(), Some(*address)))
}

/// Every table that may drop IPv4, but coold's own.
pub async fn tables() -> Result<Vec<Table>> {
    let listing = process::run("nft", &["--json", "list", "ruleset"], "").await?;
    let mut tables = nftables::parse(&listing).context("nft's listing cannot be read")?;
    tables.retain(|it| !matches!(&it.tool, Tool::Nft { table, .. } if table.starts_with("coold")));

    // nft cannot show the matches of iptables' extensions, so iptables reads its own chains if it can.
    let shared = Tool::Nft { family: "ip".into(), table: "filter".into() };
    if let Some(by_nft) = tables.iter_mut().find(|table| table.tool == shared)
        && let Ok(by_iptables) = saved("iptables-nft").await
    {
        by_nft.entries.retain(|entry| by_iptables.entries.iter().all(|other| other.chain != entry.chain));
        tables.push(by_iptables);
    }
    if read("/proc/net/ip_tables_names").lines().any(|name| name == "filter") {
        tables.push(saved("iptables-legacy").await?);
    }
    Ok(tables)
}

async fn saved(program: &'static str) -> Result<Table> {
    Ok(iptables::parse(program, &process::run(&format!("{program}-save"), &["-t", "filter"], "").await?))
}
