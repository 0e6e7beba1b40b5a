//! Ports of a server that lead to a replica on it.

use std::{fmt, net::Ipv4Addr, num::NonZeroU16, str::FromStr};

use coolmesh_schema::primitives::{PortMapping, PortProtocol};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishedPort {
    pub address: Ipv4Addr,
    pub host_port: NonZeroU16,
    pub container_port: NonZeroU16,
    pub is_udp: bool,
}

impl PublishedPort {
    pub fn mapping(&self) -> PortMapping {
        PortMapping {
            host_ip: self.address.to_string().parse().expect("an IPv4 address is a host address"),
            host_port: self.host_port,
            container_port: self.container_port,
            protocol: if self.is_udp { PortProtocol::Udp } else { PortProtocol::Tcp },
        }
    }

    /// Whether one server cannot have both.
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.host_port, self.is_udp) == (other.host_port, other.is_udp)
            && (self.address == other.address
                || self.address.is_unspecified()
                || other.address.is_unspecified())
    }
}

impl FromStr for PublishedPort {
    type Err = &'static str;

    /// With no address it is loopback, so that nothing is opened to a network unless that is written out.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
            let (rest, container_port) = ports.rsplit_once(':')?;
            let (address, host_port) = rest.rsplit_once(':').unwrap_or(("127.0.0.1", rest));
            Some(Self {
                address: address.parse().ok()?,
                host_port: host_port.parse().ok()?,
                container_port: container_port.parse().ok()?,
                is_udp: ["tcp", "udp"].iter().position(|name| protocol.eq_ignore_ascii_case(name))? == 1,
            })
        };
        read().ok_or("write each as [IPV4:]HOST_PORT:CONTAINER_PORT[/udp], with no ranges")
    }
}

impl fmt::Display for PublishedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = if self.is_udp { "/udp" } else { "" };
        write!(f, "{}:{}:{}{protocol}", self.address, self.host_port, self.container_port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(text: &str) -> PublishedPort {
        text.parse().unwrap()
    }

    #[test]
    fn a_port_is_private_unless_an_address_is_given() {
        assert_eq!(port("5432:5432").to_string(), "127.0.0.1:5432:5432");
        assert_eq!(port("0.0.0.0:53:5353/UDP").to_string(), "0.0.0.0:53:5353/udp");
        for bad in ["80", ":80:80", "0:80", "80-81:80-81", "80:80/sctp", "[::]:80:80", "web:80:80"] {
            assert!(bad.parse::<PublishedPort>().is_err(), "{bad}");
        }
    }

    #[test]
    fn two_clash_when_they_would_share_a_socket() {
        assert!(port("81:80").clashes_with(&port("0.0.0.0:81:90")));
        for other in ["82:80", "81:80/udp", "192.0.2.1:81:80"] {
            assert!(!port("81:80").clashes_with(&port(other)), "{other}");
        }
    }
}
