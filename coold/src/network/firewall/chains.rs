//! The chains of the inet table. No I/O, and only addresses and numbers go in.

use std::net::Ipv4Addr;

use coolmesh_schema::{
    network::{KNOCK_PORT, gateway},
    primitives::{PortMapping, PortProtocol},
};

use super::grants::Grant;
use crate::network::{BRIDGE, Overlay, TUNNEL, table::set};

/// A container's address, and the host's ports that lead there.
type Published<'a> = (Ipv4Addr, &'a [PortMapping]);

pub fn render(overlay: Overlay, grants: &[Grant], published: &[Published]) -> String {
    [forwarding(overlay, grants), own_traffic(overlay, published), translation(overlay, published)].concat()
}

/// No packet between containers passes on the strength of its connection alone. Each, in either
/// direction, is judged by how the connection was opened, so taking a rule away cuts it.
fn forwarding(Overlay { pool, subnet }: Overlay, grants: &[Grant]) -> String {
    let allowed: String = grants.iter().map(allow).collect();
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

fn allow(Grant { sources, destinations, port }: &Grant) -> String {
    let port =
        port.map(|(protocol, port)| format!(" meta l4proto {} ct original proto-dst {port}", name(protocol)));
    let (sources, destinations, port) = (set(sources), set(destinations), port.unwrap_or_default());
    format!("    ct original ip saddr {sources} ct original ip daddr {destinations}{port} accept\n")
}

fn own_traffic(Overlay { subnet, .. }: Overlay, published: &[Published]) -> String {
    let gateway = gateway(subnet);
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
fn translation(Overlay { pool, subnet }: Overlay, published: &[Published]) -> String {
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
    format!("    {at}{} dport {host_port} dnat ip to {to}:{container_port}\n", name(*protocol))
}

fn name(protocol: PortProtocol) -> &'static str {
    match protocol {
        PortProtocol::Tcp => "tcp",
        PortProtocol::Udp => "udp",
    }
}
