//! The replicated tables. A row is written only by the host that it describes, and holds no secret.
//!
//! A row's body is the JSON of one of these types. Readers ignore fields that they do not know, so a
//! new field must have a default.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    names::{ContainerName, EndpointId, HostId, Namespace, Region, ServiceName},
    network::OPEN_INGRESS_LABEL,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Hosts,
    Containers,
    Endpoints,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Hosts, Self::Containers, Self::Endpoints];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hosts => "hosts",
            Self::Containers => "containers",
            Self::Endpoints => "endpoints",
        }
    }
}

/// The body of one row.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "table", content = "body")]
pub enum Fact {
    #[serde(rename = "hosts")]
    Host(HostFact),
    #[serde(rename = "containers")]
    Container(ContainerFact),
    #[serde(rename = "endpoints")]
    Endpoint(EndpointFact),
}

impl Fact {
    pub fn table(&self) -> Table {
        match self {
            Self::Host(_) => Table::Hosts,
            Self::Container(_) => Table::Containers,
            Self::Endpoint(_) => Table::Endpoints,
        }
    }

    /// Tells the row from its owner's others in the same table.
    pub fn key(&self) -> &str {
        match self {
            Self::Host(_) => "host",
            Self::Container(container) => container.name.as_str(),
            Self::Endpoint(endpoint) => endpoint.id.as_str(),
        }
    }
}

/// One row's change, as its owner makes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "nearly every change is a put")]
pub enum Change {
    Put(Fact),
    Delete { table: Table, key: String },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostFact {
    pub name: String,
    pub region: Region,
    /// Must be the subnet in the host's certificate.
    pub subnet: Ipv4Net,
    pub mesh_address: SocketAddr,
    /// Absent on a host that runs no containers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wireguard: Option<WireGuardFact>,
    pub version: String,
    /// Absent on a host that runs no containers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
}

/// What a host has to run containers with. What is free is published only when it has moved by a
/// twentieth of the whole, so that a quiet cluster writes nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// As images name it: `amd64`, `arm64`.
    pub architecture: String,
    /// Thousandths of a core.
    pub cpu_millis: u32,
    pub cpu_idle_millis: u32,
    pub memory_bytes: u64,
    pub memory_available_bytes: u64,
    /// Of the disk that holds its images.
    #[serde(default)]
    pub disk_bytes: u64,
    #[serde(default)]
    pub disk_available_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WireGuardFact {
    /// Base64.
    pub public_key: String,
    pub endpoint: SocketAddr,
    /// Changes when the device is made anew and has lost its sessions, which only the other side of a
    /// NAT can start again.
    #[serde(default)]
    pub device: u32,
    /// Present if some hosts cannot send to `endpoint`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nat: Option<NatFact>,
}

/// How other hosts that are behind NAT reach this one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NatFact {
    /// The public host that it has chosen to pass their packets on.
    pub relay: Option<HostId>,
    /// Those that see it at its own address, being on its side of the NAT.
    pub beside: BTreeSet<HostId>,
}

/// A container that coold made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerFact {
    pub id: String,
    pub name: ContainerName,
    /// Absent on a container that is in no network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    /// Must lie in its host's subnet.
    pub address: Ipv4Addr,
    pub image: String,
    pub state: ContainerState,
    /// How the last run ended, if one has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// How often the restart policy has started it again.
    #[serde(default)]
    pub restarts: u32,
    /// It kept exiting, and is held stopped for a while before its next start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backing_off: bool,
    pub health: Health,
    /// Why the last probe failed, while the container is not healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health_detail: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

impl ContainerFact {
    /// Whether traffic may be sent to it.
    pub fn is_serving(&self) -> bool {
        self.state == ContainerState::Running && self.health.is_passing()
    }

    pub fn is_ingress(&self) -> bool {
        self.name.as_str() == ContainerName::INGRESS
    }

    /// See [`OPEN_INGRESS_LABEL`].
    pub fn is_open_ingress(&self) -> bool {
        self.is_ingress() && self.labels.get(OPEN_INGRESS_LABEL).is_some_and(|value| value == "true")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContainerState {
    Created,
    Running,
    Paused,
    Stopping,
    Exited,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// There is no probe.
    Unchecked,
    /// No probe has passed since it started.
    Starting,
    Healthy,
    #[serde(other)]
    Unhealthy,
}

impl Health {
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Unchecked | Self::Healthy)
    }
}

/// One address and port of a service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointFact {
    pub id: EndpointId,
    pub service: ServiceName,
    pub namespace: Namespace,
    /// With a container, it must lie in its host's subnet.
    pub address: Ipv4Addr,
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerName>,
    pub healthy: bool,
    /// Out of DNS but still let through the firewall, so that requests in flight can finish.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
    /// The caller's number for what the endpoint serves; a higher one supersedes a lower.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<u64>,
}

impl EndpointFact {
    /// Whether DNS gives it out, while its host is up.
    pub fn is_serving(&self) -> bool {
        self.healthy && !self.draining
    }
}

/// One life of a host's replica. A host takes a higher one at every start, and at every recovery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Incarnation {
    pub counter: u32,
    pub random: u32,
}

/// A place in one host's history of writes. A replica that has reached it has every write up to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub origin: HostId,
    pub incarnation: Incarnation,
    pub seq: u64,
}

/// A host as one replica's failure detector sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: HostId,
    pub state: MemberState,
    #[serde(default)]
    pub region: Option<Region>,
    #[serde(default)]
    pub address: Option<SocketAddr>,
    /// Absent until it has been measured.
    #[serde(default)]
    pub round_trip_us: Option<u64>,
    /// How many of its writes this replica has heard of and not yet applied.
    #[serde(default)]
    pub lag: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberState {
    Alive,
    /// It said that it was going.
    Left,
    /// It stopped answering. Its rows are unknown, not absent.
    #[serde(other)]
    Down,
}
