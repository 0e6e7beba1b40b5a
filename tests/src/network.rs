//! The lab's LAN. Every packet between two nodes is routed by `net`, so that is the one place where
//! traffic is dropped or sent through a relay, and no node can see it done.

use std::{fmt::Write, net::Ipv4Addr, process::Command};

use anyhow::{Context, Result, ensure};
use nix::net::if_::if_nametoindex;

use crate::{
    node::{Node, SYSTEM_PATH},
    run::Run,
    state::{Link, NET, Role, State},
};

const LAN: &str = "198.51.100.0/24";
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
pub const CONTROL: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);
const FIRST_HOST: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 11);
pub const MAX_HOSTS: usize = 240;

pub fn host_address(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_HOST.to_bits() + u32::try_from(index).expect("the hosts are counted first"))
}

/// Gives a node that has just booted its `eth0`. It has no default route.
pub fn plug(node: Node) -> Result<()> {
    if node.record.role == Role::Net {
        // Packets for a node that is off vanish, with no error sent back.
        return ip(
            node,
            &format!("link set lo up\naddress add {ROUTER}/32 dev lo\nroute add blackhole {LAN}\n"),
        );
    }
    let (name, address, pid) = (node.name(), node.record.address, node.init()?.pid);
    unplug(node)?;
    ip(
        router(node)?,
        &format!(
            "link add {name} type veth peer name eth0 netns {pid}\nlink set {name} up\n\
             route add {address}/32 dev {name} src {ROUTER}\n"
        ),
    )?;
    ip(
        node,
        &format!(
            "link set lo up\naddress add {address}/24 dev eth0 noprefixroute\nlink set eth0 up\n\
             route add {ROUTER}/32 dev eth0\nroute add {LAN} via {ROUTER}\n"
        ),
    )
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
    let (device, number) = (relay_device(link), link.number);
    if has_device(router, &device)? {
        return Ok(());
    }
    ip(
        router,
        &format!(
            "tuntap add {device} mode tun multi_queue\nlink set {device} txqueuelen 10000 up\n\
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
            let nodes = state.nodes.iter().filter(|node| node.role != Role::Net && node.region == *region);
            set(nodes.map(|node| node.address))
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
    Node::new(node.store, node.state, NET)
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
