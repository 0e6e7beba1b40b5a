//! The traffic that a host must carry, as sample packets.

use std::net::Ipv4Addr;

use coolmesh_schema::network::{gateway, ingress_address};
use ipnet::Ipv4Net;

use crate::{
    doctor::filter::Packet,
    network::{BRIDGE, TUNNEL},
};

/// Stands for anyone on the internet.
const STRANGER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 9);
/// Stands for whichever port an app has.
const APP_PORT: u16 = 40_123;

pub struct Site {
    /// The link to other hosts, and the host's address on it.
    pub uplink: String,
    pub address: Option<Ipv4Addr>,
    /// The UDP ports that other hosts send to.
    pub ports: Vec<(&'static str, u16)>,
    /// The pool and this host's share of it, unless it runs no containers.
    pub overlay: Option<(Ipv4Net, Ipv4Net)>,
}

/// Traffic that must pass, and what to open if it does not.
pub struct Flow<'a> {
    pub name: String,
    pub packet: Packet<'a>,
    pub opening: Opening,
}

#[derive(Clone, Copy)]
pub enum Opening {
    /// All that is forwarded to or from the bridge. coold's own table still filters it.
    Bridge,
    /// What this host relays between two others.
    Relay,
    Udp(u16),
    Dns,
}

impl Site {
    pub fn flows(&self) -> Vec<Flow<'_>> {
        let port = |&(purpose, port): &(&str, u16)| Flow {
            name: format!("{purpose} ({port}/udp)"),
            packet: Packet { port, ..self.inward() },
            opening: Opening::Udp(port),
        };
        let containers = self.overlay.map(|(pool, subnet)| self.container_flows(pool, subnet));
        self.ports.iter().map(port).chain(containers.into_iter().flatten()).collect()
    }

    fn inward(&self) -> Packet<'_> {
        let (input, destination) = (&self.uplink, self.address);
        Packet { input, output: None, source: None, destination, protocol: "udp", port: 0, states: &["new"] }
    }

    fn container_flows(&self, pool: Ipv4Net, subnet: Ipv4Net) -> Vec<Flow<'_>> {
        let local = ingress_address(subnet);
        let mut flows = Vec::new();
        for protocol in ["udp", "tcp"] {
            let (source, destination) = (Some(local), Some(gateway(subnet)));
            let packet = Packet { input: BRIDGE, source, destination, protocol, port: 53, ..self.inward() };
            flows.push(Flow { name: "containers' DNS".into(), packet, opening: Opening::Dns });
        }
        let remote = pool.subnets(subnet.prefix_len()).into_iter().flatten().find(|other| *other != subnet);
        let peer = (TUNNEL, remote.map_or(STRANGER, ingress_address));
        let (container, outside) = ((BRIDGE, local), (self.uplink.as_str(), STRANGER));
        for (name, (input, source), (output, destination), port, states) in [
            ("visitors to the ingress", outside, container, 80, &["new", "dnat"][..]),
            ("traffic between hosts", peer, container, APP_PORT, &["new"]),
            ("traffic between hosts", container, peer, APP_PORT, &["new"]),
            ("traffic between containers", container, container, APP_PORT, &["new"]),
            ("containers' way out", container, outside, 443, &["new"]),
            ("containers' way out", outside, container, APP_PORT, &["established", "snat"]),
            ("traffic relayed for hosts behind NAT", peer, peer, APP_PORT, &["new"]),
        ] {
            let opening = if input == BRIDGE || output == BRIDGE { Opening::Bridge } else { Opening::Relay };
            let (output, source, destination) = (Some(output), Some(source), Some(destination));
            let packet = Packet { input, output, source, destination, protocol: "tcp", port, states };
            flows.push(Flow { name: name.into(), packet, opening });
        }
        flows
    }
}
