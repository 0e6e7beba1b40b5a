//! The chains of the inet table. No I/O, and only addresses and numbers go in.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use coolmesh_schema::{
    network::{KNOCK_PORT, gateway, ingress_address},
    primitives::{PortMapping, PortProtocol},
};
use ipnet::Ipv4Net;

use super::grants::{Grant, Port};
use crate::network::{BRIDGE, Overlay, TUNNEL, table::set};

/// A container's address, and the host's ports that lead there.
type Published<'a> = (Ipv4Addr, &'a [PortMapping]);

/// `gone` holds the subnets of hosts that have stopped answering.
pub fn render(
    overlay: Overlay,
    grants: &[Grant],
    published: &[Published],
    gone: &BTreeSet<Ipv4Net>,
) -> String {
    [forwarding(overlay, grants, gone), own_traffic(overlay, published), translation(overlay, published)]
        .concat()
}

/// No packet between containers passes on the strength of its connection alone. Each, in either
/// direction, is judged by how the connection was opened, so taking a rule away cuts it.
fn forwarding(Overlay { pool, subnet, .. }: Overlay, grants: &[Grant], gone: &BTreeSet<Ipv4Net>) -> String {
    let mut allowed = allowed(grants, subnet);
    // Only the ingress's: an application's own connections may outlast a short partition.
    if !gone.is_empty() {
        let (ingress, gone) = (ingress_address(subnet), set(gone));
        allowed.insert_str(
            0,
            &format!("    ip saddr {ingress} ip daddr {gone} meta l4proto tcp reject with tcp reset\n"),
        );
    }
    format!(
        r#"  chain allowed {{
{allowed}  }}
  chain to_containers {{
    ct state related accept
    ct direction reply ct original ip daddr != {pool} accept comment "replies from outside"
    ct status dnat ct original ip daddr != {pool} accept comment "published ports"
    jump allowed
    ct state established meta l4proto tcp reject with tcp reset
    drop
  }}
  chain clamp {{
    iifname "{BRIDGE}" oifname "{BRIDGE}" return
    tcp option maxseg size set rt mtu
  }}
  chain forward {{
    type filter hook forward priority filter - 10; policy accept;
    iifname != {{ "{BRIDGE}", "{TUNNEL}" }} ip saddr {pool} drop
    iifname != {{ "{BRIDGE}", "{TUNNEL}" }} oifname != {{ "{BRIDGE}", "{TUNNEL}" }} return
    meta nfproto ipv6 drop
    ct original ip daddr 127.0.0.0/8 drop comment "a port that is published on loopback"
    iifname "{BRIDGE}" ip saddr != {subnet} drop
    tcp flags & (syn | rst) == syn jump clamp
    iifname "{TUNNEL}" oifname "{TUNNEL}" accept comment "between hosts behind NAT, which both filter it"
    iifname "{TUNNEL}" ip daddr != {subnet} drop
    oifname {{ "{BRIDGE}", "{TUNNEL}" }} goto to_containers
    ip daddr {pool} drop comment "the tunnel is gone"
  }}
"#
    )
}

/// Most grants become pairs in one set for each port. A packet then costs a few look-ups however many
/// rules there are, and the kernel, whose time to load grows with the square of the sets, gets few.
fn allowed(grants: &[Grant], subnet: Ipv4Net) -> String {
    let rule = |port: Port, ends: String| {
        let port = match port {
            Port::Any => String::new(),
            Port::Tcp(port) => format!("meta l4proto tcp ct original proto-dst {port} "),
            Port::Udp(port) => format!("meta l4proto udp ct original proto-dst {port} "),
        };
        format!("    {port}ct original ip saddr {ends} accept\n")
    };
    let (mut by_port, mut wide) = (BTreeMap::<_, BTreeSet<_>>::new(), String::new());
    for grant @ Grant { sources, destinations, port } in grants {
        match grant.pairs(subnet) {
            Some(pairs) => by_port.entry(*port).or_default().extend(pairs),
            None => {
                wide += &rule(*port, format!("{} ct original ip daddr {}", set(sources), set(destinations)))
            }
        }
    }
    let narrow = by_port.into_iter().map(|(port, pairs)| {
        rule(
            port,
            format!(
                ". ct original ip daddr {}",
                set(pairs.iter().map(|(from, to)| format!("{from} . {to}")))
            ),
        )
    });
    narrow.chain([wide]).collect()
}

fn own_traffic(Overlay { subnet, mesh_port, .. }: Overlay, published: &[Published]) -> String {
    let (gateway, host_bits) = (gateway(subnet), subnet.hostmask());
    // Podman holds a published port on IPv6 too and never answers there. A reset sends clients to IPv4.
    let resets: String = (published.iter().flat_map(|(_, ports)| *ports))
        .filter(|port| port.protocol == PortProtocol::Tcp && port.host_ip.address().is_unspecified())
        .map(|port| format!("    meta nfproto ipv6 tcp dport {} reject with tcp reset\n", port.host_port))
        .collect();
    format!(
        r#"  chain to_host {{
    iifname "{BRIDGE}" ip saddr != {subnet} drop
    ct direction reply accept
    ct state related accept
    icmp type echo-request accept
    iifname "{BRIDGE}" ip daddr {gateway} meta l4proto {{ tcp, udp }} th dport 53 accept
    iifname "{TUNNEL}" ip daddr {gateway} tcp dport {KNOCK_PORT} reject with tcp reset
    iifname "{TUNNEL}" ip daddr {gateway} ip saddr & {host_bits} == 0.0.0.1 udp dport {mesh_port} accept comment "other gateways"
    drop
  }}
  chain input {{
    type filter hook input priority filter - 10; policy accept;
    iifname {{ "{BRIDGE}", "{TUNNEL}" }} goto to_host
    iifname != "lo" ip daddr {gateway} drop
{resets}  }}
  chain output {{
    type filter hook output priority filter - 10; policy accept;
    oifname "{TUNNEL}" icmp type redirect drop comment "relayed hosts have no shorter way"
  }}
"#
    )
}

/// Netavark makes the same translations, but once they are flushed only tearing down each container's
/// network brings them back. These come first.
fn translation(Overlay { pool, subnet, .. }: Overlay, published: &[Published]) -> String {
    let redirections: String = (published.iter())
        .flat_map(|(address, ports)| ports.iter().map(|port| redirect(port, *address)))
        .collect();
    format!(
        r#"  chain published {{
{redirections}  }}
  chain arriving {{
    type nat hook prerouting priority -110; policy accept;
    fib daddr type local jump published
  }}
  chain from_host {{
    type nat hook output priority -110; policy accept;
    fib daddr type local jump published
  }}
  chain leaving {{
    type nat hook postrouting priority 90; policy accept;
    ip saddr {pool} ip daddr {pool} snat ip to ip saddr comment "ahead of netavark's masquerade"
    ip saddr {subnet} oifname != "{BRIDGE}" masquerade
    ip saddr 127.0.0.0/8 oifname "{BRIDGE}" masquerade
  }}
"#
    )
}

fn redirect(port: &PortMapping, to: Ipv4Addr) -> String {
    let PortMapping { host_ip, host_port, container_port, protocol } = port;
    let at = Some(host_ip.address()).filter(|address| !address.is_unspecified());
    let at = at.map(|address| format!("ip daddr {address} ")).unwrap_or_default();
    let protocol = if *protocol == PortProtocol::Tcp { "tcp" } else { "udp" };
    format!("    {at}{protocol} dport {host_port} dnat ip to {to}:{container_port}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(sources: &[&str], destinations: &[&str], port: Port) -> Grant {
        let nets = |all: &[&str]| all.iter().map(|net| net.parse().unwrap()).collect();
        Grant { sources: nets(sources), destinations: nets(destinations), port }
    }

    #[test]
    fn grants_between_containers_share_a_set_of_the_pairs_that_cross_this_host() {
        let grants = [
            grant(&["10.0.1.2/32", "10.0.2.2/32"], &["10.0.2.3/32"], Port::Tcp(80)),
            grant(&["0.0.0.0/0"], &["10.0.1.2/32"], Port::Udp(53)),
            grant(&["10.0.2.2/32"], &["10.0.1.3/32"], Port::Tcp(80)),
        ];
        assert_eq!(
            allowed(&grants, "10.0.1.0/24".parse().unwrap()).replace("ct original ", ""),
            "    meta l4proto tcp proto-dst 80 ip saddr . ip daddr { 10.0.1.2 . 10.0.2.3, 10.0.2.2 . 10.0.1.3 } accept
    meta l4proto udp proto-dst 53 ip saddr { 0.0.0.0/0 } ip daddr { 10.0.1.2/32 } accept\n"
        );
    }
}
