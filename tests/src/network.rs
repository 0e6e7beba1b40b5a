//! The lab's LAN. Every packet between two nodes is routed by `net`, so that is the one place where
//! traffic is dropped or sent through a relay, and no node can see it done. A host behind NAT
//! hangs off a router of its own, which is on the LAN in its place.

use std::{fmt::Write, net::Ipv4Addr, process::Command};

use anyhow::{Context, Result, ensure};
use nix::net::if_::if_nametoindex;

use crate::{
    node::{Node, SYSTEM_PATH},
    run::Run,
    state::{Link, NodeRecord, Role, State},
};

const LAN: &str = "198.51.100.0/24";
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
const FIRST_CONTROL: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);
pub const MAX_CONTROLS: usize = 8;
pub const DATABASE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 10);
const FIRST_HOST: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 11);
pub const MAX_HOSTS: usize = 240;
/// Each host behind NAT has a /24 of these.
const PRIVATE: &str = "192.168.0.0/16";
const ETHERNET_MTU: u16 = 1500;

/// With random ports, no two such routers can be punched through.
const NAT_RULES: &str = "table ip nat {
    chain hide { type nat hook postrouting priority srcnat; oifname eth0 masquerade fully-random; }
    chain shut { type filter hook input priority filter; iifname eth0 drop; }
    chain pass {
        type filter hook forward priority filter
        ct state invalid drop
        iifname eth0 ct state != { established, related } drop
    }
}
";

pub fn host_address(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_HOST.to_bits() + u32::try_from(index).expect("the hosts are counted first"))
}

pub fn control_address(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_CONTROL.to_bits() + u32::try_from(index).expect("the nodes are counted first"))
}

pub fn private_address(index: usize) -> Ipv4Addr {
    Ipv4Addr::new(192, 168, u8::try_from(index + 1).expect("the hosts are counted first"), 2)
}

/// Gives a node that has just booted its `eth0`. It has no default route.
pub fn plug(node: Node) -> Result<()> {
    // Packets for a node that is off vanish in its router's blackhole, with no error sent back.
    if node.record.role == Role::Net {
        return ip(
            node,
            &format!("link set lo up\naddress add {ROUTER}/32 dev lo\nroute add blackhole {LAN}\n"),
        );
    }
    let (name, address, pid, mtu) = (node.name(), node.record.address, node.init()?.pid, mtu(node));
    let (gateway, lead_there) = if node.record.nat.is_some() {
        let gateway = Ipv4Addr::from_bits(address.to_bits() - 1);
        (gateway, format!("address add {gateway}/24 dev {name}"))
    } else {
        (ROUTER, format!("route add {address}/32 dev {name} src {ROUTER}"))
    };
    unplug(node)?;
    ip(
        router(node)?,
        &format!(
            "link add {name} mtu {mtu} type veth peer name eth0 mtu {mtu} netns {pid}\nlink set {name} up\n\
             {lead_there}\n"
        ),
    )?;
    ip(
        node,
        &format!(
            "link set lo up\naddress add {address}/24 dev eth0 noprefixroute\nlink set eth0 up\n\
             route add {gateway}/32 dev eth0\nroute add {LAN} via {gateway}\n"
        ),
    )?;
    if node.record.role == Role::Nat {
        ip(node, &format!("route add blackhole {PRIVATE}\n"))?;
        tool(node, "nft", &["-f", "-"], NAT_RULES)?;
    }
    Ok(())
}

fn mtu(node: Node) -> u16 {
    node.state.mtu.unwrap_or(ETHERNET_MTU)
}

/// Pulls a node's cable.
pub fn unplug(node: Node) -> Result<()> {
    let router = router(node)?;
    let deleted = ip(router, &format!("link delete {}\n", node.name()));
    // The link goes by itself some time after its node has died.
    if has_device(router, node.name())? { deleted } else { Ok(()) }
}

fn has_device(node: Node, device: &str) -> Result<bool> {
    node.in_network(|| Ok(if_nametoindex(device).is_ok()))
}

/// Brings the router in line with the state's cuts and links, in one step.
pub fn apply(router: Node) -> Result<()> {
    tool(router, "nft", &["-f", "-"], &ruleset(router.state))
}

/// Makes the device whose packets a link's relay reads and writes back, unless it exists.
pub fn add_relay_device(router: Node, link: &Link) -> Result<()> {
    let (device, number, mtu) = (relay_device(link), link.number, mtu(router));
    if has_device(router, &device)? {
        return Ok(());
    }
    ip(
        router,
        &format!(
            "tuntap add {device} mode tun multi_queue\nlink set {device} mtu {mtu} txqueuelen 10000 up\n\
             route add default dev {device} table {number}\nrule add fwmark {number} table {number}\n"
        ),
    )
}

pub fn relay_device(link: &Link) -> String {
    format!("relay{}", link.number)
}

fn ruleset(state: &State) -> String {
    let mut steer = String::new();
    for link in &state.links {
        let sides = link.regions.iter().map(|region| {
            let nodes = state.nodes.iter().filter(|node| !node.role.is_router() && node.region == *region);
            set(nodes.map(NodeRecord::lan_address))
        });
        if let [Some(one), Some(other)] = &sides.collect::<Vec<_>>()[..] {
            for (from, to) in [(one, other), (other, one)] {
                let _ = writeln!(steer, "ip saddr {from} ip daddr {to} meta mark set {}", link.number);
            }
        }
    }
    let mut part = String::new();
    for side in state.cuts.iter().filter_map(|cut| set(cut.iter().copied())) {
        let _ = writeln!(
            part,
            "ip saddr {side} ip daddr != {side} drop\nip saddr != {side} ip daddr {side} drop"
        );
    }
    format!(
        "table ip lab\ndelete table ip lab\ntable ip lab {{\n\
         chain steer {{\ntype filter hook prerouting priority mangle\niifname \"relay*\" accept\n{steer}}}\n\
         chain part {{\ntype filter hook forward priority filter\n{part}}}\n}}\n"
    )
}

fn set(addresses: impl Iterator<Item = Ipv4Addr>) -> Option<String> {
    let addresses: Vec<_> = addresses.map(|address| address.to_string()).collect();
    (!addresses.is_empty()).then(|| format!("{{ {} }}", addresses.join(", ")))
}

fn router(node: Node) -> Result<Node> {
    Node::new(node.store, node.state, node.record.router())
}

fn ip(node: Node, lines: &str) -> Result<()> {
    tool(node, "ip", &["-batch", "-"], lines)
}

fn tool(node: Node, program: &str, arguments: &[&str], input: &str) -> Result<()> {
    // `in_network` would run it in the machine's own namespace.
    ensure!(node.is_isolated(), "a mesh-only lab has no network of its own");
    node.in_network(|| Command::new(program).env("PATH", SYSTEM_PATH).args(arguments).feed(input).map(drop))
        .with_context(|| format!("cannot set up the network of {}", node.name()))
}
