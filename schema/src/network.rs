//! The addresses, ports and names that every layer agrees on.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// The DNS zone that coold answers for.
pub const ZONE: &str = "coolify.internal";

/// Flux's gRPC listener (TCP).
pub const FLUX_PORT: u16 = 6443;
/// The control plane's enrolment listener (TCP).
pub const ENROLMENT_PORT: u16 = 6444;
/// The mesh's QUIC listener (UDP).
pub const MESH_PORT: u16 = 8787;
/// WireGuard (UDP).
pub const WIREGUARD_PORT: u16 = 51820;
/// A gateway resets connections to this TCP port, which shows that its host is up though its agent is away.
pub const KNOCK_PORT: u16 = 9;

/// With the value `true` on the ingress container, lets it resolve every name and reach its host's subnet.
pub const OPEN_INGRESS_LABEL: &str = "io.coolmesh.ingress.open";

/// The bridge's own address, where DNS listens: the subnet's first.
pub fn gateway(subnet: Ipv4Net) -> Ipv4Addr {
    nth(subnet, 1)
}

/// The ingress container's address: the subnet's second.
pub fn ingress_address(subnet: Ipv4Net) -> Ipv4Addr {
    nth(subnet, 2)
}

/// The addresses that are left for other containers.
pub fn container_addresses(subnet: Ipv4Net) -> impl Iterator<Item = Ipv4Addr> {
    subnet.hosts().skip(2)
}

fn nth(subnet: Ipv4Net, n: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits().saturating_add(n))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containers_get_neither_the_gateway_nor_the_ingress_address() {
        let subnet = "10.210.3.0/24".parse().unwrap();
        assert_eq!(gateway(subnet), Ipv4Addr::new(10, 210, 3, 1));
        assert_eq!(ingress_address(subnet), Ipv4Addr::new(10, 210, 3, 2));
        assert_eq!(container_addresses(subnet).next(), Some(Ipv4Addr::new(10, 210, 3, 3)));
        assert_eq!(container_addresses(subnet).last(), Some(Ipv4Addr::new(10, 210, 3, 254)));
    }
}
