//! This machine's address, from the kernel's tables. No packet is sent.

use std::net::Ipv4Addr;

use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags, sys::socket::SockaddrStorage};

/// Links that lead to containers, not to other hosts.
const CONTAINER_LINKS: [&str; 6] = ["coolmesh", "podman", "cni", "docker", "br-", "veth"];

#[derive(Debug)]
struct Interface {
    name: String,
    address: Ipv4Addr,
    mask: Ipv4Addr,
}

/// The address on the default route, else the first that is not loopback, else loopback.
pub fn own_address() -> Ipv4Addr {
    choose(&std::fs::read_to_string("/proc/net/route").unwrap_or_default(), &interfaces())
}

pub fn is_own(address: Ipv4Addr) -> bool {
    address.is_loopback() || interfaces().iter().any(|interface| interface.address == address)
}

fn interfaces() -> Vec<Interface> {
    let ipv4 = |address: Option<SockaddrStorage>| Some(address?.as_sockaddr_in()?.ip());
    (getifaddrs().into_iter().flatten())
        .filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(|entry| {
            Some(Interface {
                address: ipv4(entry.address)?,
                mask: ipv4(entry.netmask)?,
                name: entry.interface_name,
            })
        })
        .collect()
}

fn choose(routes: &str, interfaces: &[Interface]) -> Ipv4Addr {
    let usable =
        || interfaces.iter().filter(|each| !each.address.is_loopback() && !each.address.is_link_local());
    let on_default_route = default_route(routes).and_then(|(link, gateway)| {
        let on_link = || usable().filter(|each| each.name == link);
        on_link().find(|each| each.address & each.mask == gateway & each.mask).or_else(|| on_link().next())
    });
    on_default_route
        .or_else(|| usable().find(|each| !CONTAINER_LINKS.iter().any(|prefix| each.name.starts_with(prefix))))
        .map_or(Ipv4Addr::LOCALHOST, |interface| interface.address)
}

/// The link and gateway of the cheapest default route in `/proc/net/route`.
fn default_route(routes: &str) -> Option<(&str, Ipv4Addr)> {
    let defaults = routes.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [link, "00000000", gateway, _, _, _, metric, "00000000", ..] => {
            let gateway = u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes();
            Some((metric.parse::<u32>().ok()?, link, gateway.into()))
        }
        _ => None,
    });
    defaults.min().map(|(_, link, gateway)| (link, gateway))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(routes: &[(&str, [u8; 4], u32)], interfaces: &[(&str, &str)]) -> String {
        let routes = routes.iter().map(|(link, gateway, metric)| {
            let gateway = u32::from_ne_bytes(*gateway);
            format!("{link}\t00000000\t{gateway:08X}\t0003\t0\t0\t{metric}\t00000000\t0\t0\t0\n")
        });
        let interfaces = interfaces.iter().map(|(name, address)| Interface {
            name: (*name).into(),
            address: address.parse().unwrap(),
            mask: Ipv4Addr::new(255, 255, 255, 0),
        });
        choose(&routes.collect::<String>(), &interfaces.collect::<Vec<_>>()).to_string()
    }

    #[test]
    fn the_cheapest_default_route_wins_with_the_address_beside_its_gateway() {
        let interfaces = [("wlan0", "203.0.113.5"), ("eth0", "198.51.100.5"), ("eth0", "192.0.2.5")];
        let routes = [("wlan0", [203, 0, 113, 1], 600), ("eth0", [192, 0, 2, 1], 100)];
        assert_eq!(chosen(&routes, &interfaces), "192.0.2.5");
    }

    #[test]
    fn with_no_default_route_a_real_link_wins_and_else_loopback() {
        let interfaces = [("lo", "127.0.0.1"), ("coolmesh0", "10.210.0.1"), ("eth0", "192.0.2.5")];
        assert_eq!(chosen(&[], &interfaces), "192.0.2.5");
        assert_eq!(chosen(&[], &interfaces[..2]), "127.0.0.1");
    }
}
