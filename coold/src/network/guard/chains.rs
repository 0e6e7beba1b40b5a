//! The chains of the bridge table. No I/O.

use ipnet::Ipv4Net;

use super::Bindings;
use crate::network::{bridge::mac_text, table::set};

/// A bound port sends only untagged IPv4 and ARP, under its own address and MAC.
///
/// The table sees every bridge of the host, and not every kernel can tell it which one a frame is on.
/// So a port that is not bound is stopped by what it claims and whom it talks to.
pub fn render(subnet: Ipv4Net, bindings: &Bindings) -> String {
    let (mut from_bound, mut to_bound) = (String::new(), String::new());
    if !bindings.is_empty() {
        let each = || bindings.iter().map(|(address, port)| (port, mac_text(*address), address));
        let packets = set(each().map(|(port, mac, address)| format!("{port} . {mac} . {address}")));
        let claims = set(each().map(|(port, mac, address)| format!("{port} . {mac} . {mac} . {address}")));
        let ports = set(bindings.values());
        from_bound = format!(
            "    ether type ip iif . ether saddr . ip saddr {packets} accept
    ether type arp iif . ether saddr . arp saddr ether . arp saddr ip {claims} accept
    iif {ports} drop
"
        );
        to_bound = format!("    oif {ports} iif != {ports} drop\n");
    }
    let (first, last) = (mac_text(subnet.network()), mac_text(subnet.broadcast()));
    format!(
        "  chain prerouting {{
    type filter hook prerouting priority filter; policy accept;
{from_bound}    ether saddr {first}-{last} drop
    meta protocol ip ip saddr {subnet} drop
    meta protocol arp arp saddr ip {subnet} drop
  }}
  chain forward {{
    type filter hook forward priority filter; policy accept;
{to_bound}  }}
"
    )
}
