//! Ports of a container that are opened on its host.

use std::{net::Ipv4Addr, num::NonZeroU16};

use serde::{Deserialize, Serialize};

use crate::checked_string;

checked_string!(
    /// A host's IPv4 address, or empty for all of them.
    HostIp,
    "host address",
    "give an IPv4 address, or nothing for all",
    |text| text.is_empty() || text.parse::<Ipv4Addr>().is_ok()
);

impl HostIp {
    pub fn address(&self) -> Ipv4Addr {
        self.as_str().parse().unwrap_or(Ipv4Addr::UNSPECIFIED)
    }

    fn loopback() -> Self {
        Self("127.0.0.1".into())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortMapping {
    /// Left out, only the host itself can reach the port.
    #[serde(default = "HostIp::loopback")]
    pub host_ip: HostIp,
    pub host_port: NonZeroU16,
    pub container_port: NonZeroU16,
    #[serde(default)]
    pub protocol: PortProtocol,
}

impl PortMapping {
    pub(super) fn collides_with(&self, other: &Self) -> bool {
        let (one, another) = (self.host_ip.address(), other.host_ip.address());
        (self.host_port, self.protocol) == (other.host_port, other.protocol)
            && (one == another || one.is_unspecified() || another.is_unspecified())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortProtocol {
    #[default]
    #[serde(alias = "")]
    Tcp,
    Udp,
}
