//! Keeps a build from inner networks, by a table in the build's own network namespace. It judges packets,
//! so no redirect, submodule or answer of DNS gets past it, and no step has the capability to change it.

use std::net::Ipv4Addr;

use coolmesh_schema::egress::{Egress, INNER};
use ipnet::IpNet;

/// In the work folder.
pub const FILE: &str = "egress.nft";

pub fn table(egress: &Egress, resolver: Ipv4Addr) -> String {
    let rules = |networks: &[IpNet], verdict: &str| {
        let family = |network: &IpNet| if matches!(network, IpNet::V4(_)) { "ip" } else { "ip6" };
        networks
            .iter()
            .map(|it| format!("{} daddr {} {verdict}\n", family(it), it.trunc()))
            .collect::<String>()
    };
    // The loopback is the build's own.
    format!(
        "table inet egress {{\nchain output {{\ntype filter hook output priority filter\noif lo accept\n\
         ip daddr {resolver} meta l4proto {{ tcp, udp }} th dport 53 accept\n{}{}}}\n}}\n",
        rules(&egress.allowed, "accept"),
        rules(&INNER, "reject"),
    )
}
